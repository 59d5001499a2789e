import { formatConflict, openConflict } from "../audit/conflict.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import type { NoteKey } from "../checkpoint/note.js";
import type { Trust } from "../checkpoint/trust.js";
import { messageOf, within } from "../errors.js";
import { readIfThere, replaceFile } from "../keyfile/files.js";
import { parseJsonText } from "../receipt/json.js";
import { WAYS_ON } from "./head.js";
import type { Log } from "./log.js";
import type { OnNotice } from "./notices.js";
import type { Peers } from "./peers.js";

interface GuardParts {
  log: Log;
  peers: Peers | undefined;
  key: NoteKey;
  /** Where the evidence is kept. While it holds, it also keeps the ledger stopped across restarts. */
  path: string;
  stop: (cause: string) => void;
  onNotice: OnNotice;
}

/** Stops the ledger once its key is proved to have signed a tree that the log does not contain. */
export class ConflictGuard {
  /** In the log's own key alone. */
  readonly trust: Pick<Trust, "logs">;
  readonly #parts: GuardParts;
  #hasStopped = false;

  private constructor(parts: GuardParts) {
    this.trust = { logs: [{ key: parts.key }] };
    this.#parts = parts;
  }

  static async open(parts: GuardParts): Promise<ConflictGuard> {
    const guard = new ConflictGuard(parts);
    const { log, path } = parts;
    const text = await readIfThere(path);
    if (text === undefined) return guard;
    const { older, newer } = within(path, () => openConflict(parseJsonText(text), guard.trust), "bad_folder");
    for (const head of [newer, older]) if (!(await log.contains(head))) guard.#stop(head, path);
    return guard;
  }

  get hasStopped(): boolean {
    return this.#hasStopped;
  }

  /** Whether the log contains a tree that its key signed. `holder` says who has it. */
  async check(signed: SignedHead, holder: string): Promise<boolean> {
    const { log, peers, path, onNotice } = this.#parts;
    if (signed.size > log.head.size) await peers?.follow();
    if (await log.contains(signed)) return true;
    if (this.#hasStopped) return false;
    this.#stop(signed, holder);
    try {
      const { head } = log;
      const proof =
        signed.size < head.size ? (await log.prefixProver(signed.size, head.size)).prefix(signed.size) : [];
      await replaceFile(path, [formatConflict([signed, head], proof)]);
    } catch (error) {
      onNotice(`cannot write ${path}, so a restart will not remember this: ${messageOf(error)}`, "conflict");
    }
    return false;
  }

  #stop({ size }: SignedHead, holder: string): void {
    if (this.#hasStopped) return;
    this.#hasStopped = true;
    const { stop, onNotice, path } = this.#parts;
    const cause = "this key has signed a tree that the log does not contain";
    // Senders hear the cause. Only the operator hears of files.
    stop(cause);
    onNotice(
      `ALARM: the ledger has stopped signing: ${cause}. It has ${size} entries, and ${holder} holds it. ` +
        `The folder was rolled back, or a second ledger has its key. The evidence is in ${path}. ` +
        WAYS_ON,
      "conflict",
    );
  }
}
