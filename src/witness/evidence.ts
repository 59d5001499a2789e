import { existsSync } from "node:fs";
import { mkdir, readdir } from "node:fs/promises";
import { join } from "node:path";
import { areInConflict, formatConflict } from "../audit/conflict.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { originHash } from "../checkpoint/witness-protocol.js";
import { hex } from "../crypto/bytes.js";
import { messageOf } from "../errors.js";
import { replaceFile } from "../keyfile/files.js";
import type { Proof } from "../merkle/verify.js";

/**
 * Only a log's key can cause a fork. Anyone can cause the other two, by resending a public checkpoint, so each
 * reason has its own room on disk and its own turn to be told.
 */
export const REASONS = ["fork", "bad_proof", "older"] as const;
type Reason = (typeof REASONS)[number];

const KEPT_PER_REASON = 100;
const QUIET_MS = 60_000;

/** A checkpoint that its log did sign, and that the witness would not. */
export interface Refusal {
  origin: string;
  reason: Reason;
  message: string;
  /** The conflict file, if it could be kept. */
  file: string | undefined;
}

export interface Refused {
  sent: SignedHead;
  held: SignedHead | undefined;
  /** Absent if the request did not get as far as its proof. */
  proof?: Proof;
}

/** The conflict files about one log, by reason. */
export async function evidenceOn(folder: string, origin: string): Promise<Record<Reason, string[]>> {
  const own = join(folder, originHash(origin));
  const names = existsSync(own) ? (await readdir(own)).filter((name) => name.endsWith(".json")) : [];
  const filesFor = (reason: Reason) =>
    names.filter((name) => name.startsWith(reason)).map((name) => join(own, name));
  return { fork: filesFor("fork"), bad_proof: filesFor("bad_proof"), older: filesFor("older") };
}

/** Keeps what was refused, and tells of it. It never deletes. */
export class Evidence {
  readonly #folder: string;
  readonly #onRefusal: (refusal: Refusal) => void;
  readonly #toldAt = new Map<string, number>();

  constructor(folder: string, onRefusal: (refusal: Refusal) => void) {
    this.#folder = folder;
    this.#onRefusal = onRefusal;
  }

  /** One at a time for each log. It never throws: the refusal stands whether or not it can be kept. */
  async add(refused: Refused): Promise<void> {
    const judged = judge(refused);
    if (!judged) return;
    const { origin } = refused.sent;
    let { message } = judged;
    let file;
    try {
      file = await this.#keep(refused, judged.reason);
      if (!file) message += `. It was not kept, since ${KEPT_PER_REASON} like it are`;
    } catch (error) {
      message += `. It could not be kept: ${messageOf(error)}`;
    }
    const topic = `${judged.reason} ${origin}`;
    if (performance.now() - (this.#toldAt.get(topic) ?? -Infinity) < QUIET_MS) return;
    this.#toldAt.set(topic, performance.now());
    this.#onRefusal({ origin, reason: judged.reason, message, file });
  }

  async #keep({ sent, held, proof }: Refused, reason: Reason): Promise<string | undefined> {
    const folder = join(this.#folder, originHash(sent.origin));
    const file = join(folder, `${reason}-${sent.size}-${hex.encode(sent.root.subarray(0, 16))}.json`);
    if (existsSync(file)) return file;
    if ((await evidenceOn(this.#folder, sent.origin))[reason].length >= KEPT_PER_REASON) return undefined;
    await mkdir(folder, { recursive: true });
    await replaceFile(file, [formatConflict(held ? [held, sent] : [sent], proof)]);
    return file;
  }
}

/** Undefined for a log that has only lost track of what the witness holds, which is routine. */
function judge({ sent, held = sent, proof }: Refused): Pick<Refusal, "reason" | "message"> | undefined {
  const about = `${sent.origin} signed a tree of ${sent.size} entries`;
  const before = `the one of ${held.size} that this witness cosigned`;
  if (sent.size < held.size ? areInConflict(sent, held, []) : areInConflict(held, sent, proof ?? []))
    return {
      reason: "fork",
      message: `${about} that cannot be true${held === sent ? "" : ` together with ${before}`}`,
    };
  if (sent.size < held.size)
    return {
      reason: "older",
      message: `${about}, which came after ${before}: the log was rolled back, or someone resent an old checkpoint`,
    };
  if (proof)
    return {
      reason: "bad_proof",
      message: `${about}, which came with a false proof: the log has forked, or someone else sent it`,
    };
  return undefined;
}
