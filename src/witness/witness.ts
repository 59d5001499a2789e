import pLimit, { type LimitFunction } from "p-limit";
import { parseCheckpointText } from "../checkpoint/body.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { cosignLine } from "../checkpoint/cosignature.js";
import * as notes from "../checkpoint/note.js";
import { originHash, parseSubmission, type Submission } from "../checkpoint/witness-protocol.js";
import { equalBytes, textOf } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError, failureOf, quote } from "../errors.js";
import { emptyRoot } from "../merkle/hash.js";
import { checkConsistency, type Proof, type TreeHead } from "../merkle/verify.js";
import type { Evidence } from "./evidence.js";
import type { Held, WitnessFolder } from "./folder.js";
import type { LogKey } from "./logs.js";

/** An HTTP status and its body, as c2sp.org/tlog-witness gives them. */
export interface Reply {
  status: 200 | 400 | 403 | 404 | 409 | 422;
  text: string;
}

export interface WitnessParts {
  folder: WitnessFolder;
  signer: Signer;
  logs: readonly LogKey[];
  held: ReadonlyMap<string, Held>;
  evidence: Evidence;
  /** Gives the folder up. */
  unlock: () => Promise<void>;
}

interface Followed {
  keys: notes.NoteKey[];
  held: Held | undefined;
  /** Comparing and storing are one step, or two requests could each extend the same tree. */
  inTurn: LimitFunction;
}

/** A submission whose checkpoint the log is proved to have signed. */
interface Request extends Omit<Submission, "note"> {
  log: Followed;
  text: string;
  sent: SignedHead;
}

/** Cosigns a log's checkpoint only if it extends every one that it cosigned before. */
export class Witness {
  readonly name: string;
  /** For the `witness` line of a trust file. */
  readonly verifierKey: string;
  readonly origins: readonly string[];
  readonly #parts: WitnessParts;
  /** By the hash of the origin. */
  readonly #logs = new Map<string, Followed>();
  #isClosed = false;

  constructor(parts: WitnessParts) {
    this.name = parts.folder.key.name;
    this.verifierKey = notes.formatVerifierKey(parts.folder.key);
    this.origins = [...new Set(parts.logs.map(({ origin }) => origin))];
    this.#parts = parts;
    for (const { origin, key } of parts.logs) {
      const log = this.#logs.get(originHash(origin)) ?? {
        keys: [],
        held: parts.held.get(origin),
        inTurn: pLimit(1),
      };
      log.keys.push(key);
      this.#logs.set(originHash(origin), log);
    }
  }

  /** The last checkpoint that it cosigned for the log with this hash of its origin. */
  checkpoint(hash: string): string | undefined {
    return this.#logs.get(hash)?.held?.note;
  }

  /** It throws only if it cannot store the checkpoint, and has then shown no cosignature. */
  async addCheckpoint(body: Uint8Array): Promise<Reply> {
    if (this.#isClosed) throw new CounterfoilError("halted", "the witness is closed");
    const request = this.#read(body);
    return "status" in request ? request : request.log.inTurn(() => this.#cosign(request));
  }

  /** Finishes the requests under way. */
  async close(): Promise<void> {
    if (this.#isClosed) return;
    this.#isClosed = true;
    await Promise.all([...this.#logs.values()].map(({ inTurn }) => inTurn(() => undefined)));
    await this.#parts.unlock();
  }

  /** The checks that need no state, in the protocol's order. `status` is that of the one under way. */
  #read(body: Uint8Array): Request | Reply {
    let status: Reply["status"] = 400;
    try {
      const { old, proof, note } = parseSubmission(textOf(body));
      const [origin = ""] = note.split("\n", 1);
      const log = this.#logs.get(originHash(origin));
      if (!log) return { status: 404, text: `this witness does not follow the log ${quote(origin)}\n` };
      status = 403;
      const { text, lines } = signedBy(log.keys, note);
      status = 400;
      return {
        log,
        old,
        proof,
        text,
        sent: { ...parseCheckpointText(text), note: `${text}\n${lines}`, time: undefined },
      };
    } catch (error) {
      return { status, text: `${failureOf(error).message}\n` };
    }
  }

  async #cosign({ log, old, proof, text, sent }: Request): Promise<Reply> {
    const { folder, signer, evidence } = this.#parts;
    const { held } = log;
    const refusal = refusalOf(held ?? { size: 0, root: emptyRoot() }, sent, old, proof);
    if (refusal) {
      await evidence.add({ sent, held, proof: refusal.status === 422 ? proof : undefined });
      return refusal;
    }
    const time = Math.floor(Date.now() / 1000);
    const line = await cosignLine(text, time, this.name, signer);
    const next = { ...sent, time, note: sent.note + line };
    // A crash after this loses only the reply. Answering first could let a restart cosign another history.
    if (next.note !== held?.note) await folder.writeHeld(next);
    log.held = next;
    return { status: 200, text: line };
  }
}

/** The text, and the lines of these keys. There must be one, and all must be true. Strangers' lines are dropped. */
function signedBy(keys: readonly notes.NoteKey[], signed: string): { text: string; lines: string } {
  const note = notes.parseNote(signed);
  const signers = keys.filter((key) => notes.signaturesBy(note, key).length > 0);
  for (const key of signers.length > 0 ? signers : keys) notes.checkSignature(note, key);
  return { text: note.text, lines: signers.map((key) => notes.lineOf(note, key)).join("") };
}

function refusalOf(held: TreeHead, sent: TreeHead, old: number, proof: Proof): Reply | undefined {
  if (old > sent.size) return { status: 400, text: "the old size exceeds the checkpoint's\n" };
  if (old !== held.size) return { status: 409, text: `${held.size}\n` };
  if (old === 0 && proof.length > 0) return { status: 422, text: "there is no proof from size 0\n" };
  if (sent.size === 0 && !equalBytes(sent.root, held.root))
    return { status: 422, text: "that is not the root of the empty tree\n" };
  try {
    if (old > 0) checkConsistency(held, sent, proof);
    return undefined;
  } catch (error) {
    return { status: 422, text: `${failureOf(error).message}\n` };
  }
}
