import { readFileSync, statSync } from "node:fs";
import { parseTrust, type Trust } from "../checkpoint/trust.js";
import { textOf } from "../crypto/bytes.js";
import { CounterfoilError, messageOf } from "../errors.js";
import type { OnNotice } from "./notices.js";

/** A ledger's trust file, which may be edited while it runs. Asking is one `stat`, so no answer is ever stale. */
export class PolicyFile {
  readonly #path: string;
  readonly #onNotice: OnNotice;
  #stamp: string;
  #trust: Trust;

  /** A ledger that started without its policy would serve unwitnessed checkpoints in silence, so this throws. */
  constructor(path: string, onNotice: OnNotice) {
    this.#path = path;
    this.#onNotice = onNotice;
    this.#stamp = this.#stampNow();
    this.#trust = this.#read();
  }

  /** The same object until the file changes. A file that is missing or wrong leaves the last good one in force. */
  current(): Trust {
    const stamp = this.#stampNow();
    if (stamp === this.#stamp) return this.#trust;
    this.#stamp = stamp;
    try {
      this.#trust = this.#read();
      const names = this.#trust.witnesses.map(({ name }) => name).join(", ") || "none";
      this.#onNotice(`${this.#path} has changed; its witnesses are now: ${names}`, "trust_changed");
    } catch (error) {
      this.#onNotice(`keeping the witnesses as they were: ${messageOf(error)}`, "trust_ignored");
    }
    return this.#trust;
  }

  #read(): Trust {
    try {
      return parseTrust(textOf(readFileSync(this.#path)));
    } catch (cause) {
      const message = `cannot read the witnesses from ${this.#path}: ${messageOf(cause)}`;
      throw new CounterfoilError("bad_folder", message, { cause });
    }
  }

  #stampNow(): string {
    try {
      const { ino, size, ctimeMs } = statSync(this.#path);
      return `${ino} ${size} ${ctimeMs}`;
    } catch {
      return "";
    }
  }
}
