import { existsSync } from "node:fs";
import { mkdir, readdir } from "node:fs/promises";
import { join } from "node:path";
import { parseCheckpointText } from "../checkpoint/body.js";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { cosignedAt } from "../checkpoint/cosignature.js";
import * as note from "../checkpoint/note.js";
import { originHash } from "../checkpoint/witness-protocol.js";
import { hex, utf8 } from "../crypto/bytes.js";
import { randomBytes } from "../crypto/index.js";
import { CounterfoilError, quote, within } from "../errors.js";
import { createFile, overwrite, readText, replaceFile, syncFolder } from "../keyfile/files.js";
import { checkFolder, markFolder } from "../keyfile/format.js";
import { createKeyFile } from "../keyfile/keys.js";
import { formatLogKey, type LogKey, parseLogKey } from "./logs.js";

const FORMAT = { kind: "witness", version: 1 };
/** A disk writes this much whole or not at all, as PostgreSQL's control file also assumes. It saves a sync. */
const SECTOR_BYTES = 512;

export function witnessPaths(dir: string) {
  return {
    verifierKey: join(dir, "witness.vkey"),
    privateKey: join(dir, "witness.key"),
    logs: join(dir, "logs"),
    checkpoints: join(dir, "checkpoints"),
    evidence: join(dir, "evidence"),
    lock: join(dir, "lock"),
  };
}

/** A checkpoint that the witness cosigned, with `time` as its own. */
export type Held = SignedHead & { time: number };

/** A witness's memory, in plain files, so that it can be read while the witness runs. */
export class WitnessFolder {
  readonly paths: ReturnType<typeof witnessPaths>;
  readonly key: note.NoteKey;
  /** By origin, of the files that are known to be synced, names and all. */
  readonly #lengths = new Map<string, number>();

  private constructor(dir: string, key: note.NoteKey) {
    this.paths = witnessPaths(dir);
    this.key = key;
  }

  /** True if the folder has none of a witness's files. One that has lost some must never start afresh. */
  static isNew(dir: string): boolean {
    return ![join(dir, "format"), ...Object.values(witnessPaths(dir))].some((path) => existsSync(path));
  }

  static async create(
    dir: string,
    name = `counterfoil.local/witness-${hex.encode(randomBytes(4))}`,
  ): Promise<void> {
    if (!note.isKeyName(name) || name.includes("://")) {
      throw new CounterfoilError(
        "usage",
        `${quote(name)} cannot name a witness; a name is like witness.example.com, with no scheme, spaces or "+"`,
      );
    }
    const paths = witnessPaths(dir);
    await mkdir(dir, { recursive: true });
    // Not recursive, so that of two starts at once, one fails here.
    await mkdir(paths.checkpoints);
    const { publicKey } = await createKeyFile(paths.privateKey);
    const verifierKey = note.formatVerifierKey(note.noteKey(name, note.COSIGNATURE, publicKey));
    await createFile(paths.verifierKey, `${verifierKey}\n`, 0o644);
    await createFile(paths.logs, "", 0o644);
    await markFolder(dir, FORMAT);
  }

  static async open(dir: string): Promise<WitnessFolder> {
    await checkFolder(dir, FORMAT);
    const { verifierKey } = witnessPaths(dir);
    const text = await readText(verifierKey, "the witness's public key");
    return new WitnessFolder(
      dir,
      within(verifierKey, () => note.parseVerifierKey(text.trim()), "bad_folder"),
    );
  }

  async readLogs(): Promise<LogKey[]> {
    const lines = (await readText(this.paths.logs, "the list of logs"))
      .split("\n")
      .filter((line) => line.trim());
    return within(this.paths.logs, () => lines.map(parseLogKey));
  }

  writeLogs(logs: readonly LogKey[]): Promise<void> {
    return replaceFile(
      this.paths.logs,
      logs.map((log) => `${formatLogKey(log)}\n`),
    );
  }

  /** By origin, each checked against the witness's own cosignature. To forget one would be to cosign any history. */
  async readHeld(): Promise<Map<string, Held>> {
    const held = new Map<string, Held>();
    for (const name of await readdir(this.paths.checkpoints)) {
      // A crash can leave a partial file beside them.
      if (!hex.decode(name, 32)) continue;
      const path = join(this.paths.checkpoints, name);
      const read = async () => {
        const signed = await readText(path, path);
        return within(`${path} is damaged`, () => this.#openHeld(signed, name), "damaged");
      };
      // Twice, since a read can overlap a running witness's write.
      const head = await read().catch(read);
      held.set(head.origin, head);
    }
    return held;
  }

  /** Atomic, and synced before it resolves. One at a time for each log. */
  async writeHeld({ origin, note: signed }: Held): Promise<void> {
    const path = join(this.paths.checkpoints, originHash(origin));
    const bytes = utf8(signed);
    const fitsInPlace = bytes.length === this.#lengths.get(origin) && bytes.length <= SECTOR_BYTES;
    this.#lengths.delete(origin);
    if (fitsInPlace) {
      await overwrite(path, bytes);
    } else {
      await replaceFile(path, [signed]);
      await syncFolder(this.paths.checkpoints);
    }
    this.#lengths.set(origin, bytes.length);
  }

  #openHeld(signed: string, name: string): Held {
    const parsed = note.parseNote(signed);
    const [head, time] = [parseCheckpointText(parsed.text), cosignedAt(parsed, this.key)];
    if (time !== undefined && originHash(head.origin) === name) return { ...head, time, note: signed };
    throw new CounterfoilError("damaged", "it is not what this witness cosigned");
  }
}
