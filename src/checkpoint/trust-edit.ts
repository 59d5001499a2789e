import { hex } from "../crypto/bytes.js";
import { CounterfoilError, quote } from "../errors.js";
import { isCosigner } from "./cosignature.js";
import { formatVerifierKey, type NoteKey } from "./note.js";
import { LINE_END, parseTrust, type Trust, wordsOf } from "./trust.js";

// Edits that keep the rest of a trust file as it was written. A quorum that is one flat group is kept in step.
// Nested groups are the author's own design, and are never rewritten.

const GROUP = "witnesses";

/** How many witnesses must cosign: a number, "all", "any" or "none". */
export type Threshold = string;

/** Adds a witness, or changes the URL of one that is listed. Without a threshold, a new one makes it at least a majority. */
export function addWitness(text: string, key: NoteKey, url: string, threshold?: Threshold): string {
  if (!isCosigner(key))
    throw new CounterfoilError(
      "usage",
      `the key ${key.name} has type ${key.type}, and a witness's has type 4 or 6`,
    );
  const trust = parseTrust(text);
  const verifierKey = formatVerifierKey(key);
  const listed = trust.witnesses.find((witness) => formatVerifierKey(witness.key) === verifierKey);
  const name = listed?.name ?? unusedName(trust, key.name, hex.encode(key.id));
  const lines = new Lines(text);
  lines.set(["witness", name], [verifierKey, url], ["group", "quorum"]);

  const flat = flatQuorum(trust, lines);
  if (!flat && threshold !== undefined) throw nested();
  if (flat && (threshold !== undefined || !listed)) {
    const members = [...new Set([...flat.members, name])];
    const majority = Math.floor(members.length / 2) + 1;
    const kept = flat.threshold === "all" ? "all" : String(Math.max(flat.needed, majority));
    lines.setQuorum(flat.name, members, threshold ?? kept);
  }
  return lines.checked();
}

/** Without a threshold, the quorum needs as many as before; if too few are left for that, this throws. */
export function removeWitness(text: string, name: string, threshold?: Threshold): string {
  const trust = parseTrust(text);
  if (!trust.witnesses.some((witness) => witness.name === name)) {
    const names = trust.witnesses.map((witness) => witness.name).join(", ") || "none";
    throw new CounterfoilError("usage", `${quote(name)} is not among the witnesses, which are: ${names}`);
  }
  const lines = new Lines(text);
  lines.remove(["witness", name]);
  const flat = flatQuorum(trust, lines);
  if (!flat) throw nested();
  const members = flat.members.filter((member) => member !== name);
  lines.setQuorum(flat.name, members, threshold ?? flat.threshold);
  return lines.checked();
}

/** Puts a successor's key in place of its predecessor's. Any URL and the witnesses stay. */
export function replaceLog(text: string, origin: string, key: NoteKey): string {
  const lines = new Lines(text);
  const old = parseTrust(text).logs.filter((log) => log.key.name === origin);
  lines.set(["log", formatVerifierKey(key)], old.flatMap(({ url }) => url ?? []).slice(0, 1), ["log"]);
  for (const log of old) lines.remove(["log", formatVerifierKey(log.key)]);
  return lines.checked();
}

/** The quorum as one group of witnesses, if it can be put so. */
function flatQuorum(trust: Trust, lines: Lines) {
  const { groups, quorum, witnesses } = trust;
  const [group] = groups;
  if (groups.length > 1 || (group && group.name !== quorum)) return undefined;
  if (group) return { ...group, threshold: lines.wordsAt(["group", group.name])[2] ?? "" };
  const name = unusedName(trust, GROUP, "group");
  return quorum === "none"
    ? { name, needed: 0, threshold: "none", members: witnesses.map((witness) => witness.name) }
    : { name, needed: 1, threshold: "1", members: [quorum] };
}

function unusedName({ witnesses, groups }: Trust, name: string, suffix: string): string {
  const isTaken = name === "none" || [...witnesses, ...groups].some((listed) => listed.name === name);
  return isTaken ? `${name}-${suffix}` : name;
}

function nested(): CounterfoilError {
  return new CounterfoilError(
    "usage",
    "this trust file has groups of its own design; change its quorum in an editor",
  );
}

class Lines {
  readonly #lines: string[];

  constructor(text: string) {
    this.#lines = text.trimEnd().split(LINE_END);
  }

  wordsAt(start: string[]): string[] {
    return wordsOf(this.#lines[this.#indexOf(start)] ?? "");
  }

  /** Replaces the line that starts so, or adds it before the first line with one of the keywords `before`. */
  set(start: string[], rest: string[], before: string[] = []): void {
    const [at, line] = [this.#indexOf(start), [...start, ...rest].join(" ")];
    if (at >= 0) this.#lines[at] = line;
    else
      this.#lines.splice(
        this.#lines.findIndex((each) => before.includes(wordsOf(each)[0] ?? "")),
        0,
        line,
      );
  }

  remove(start: string[]): void {
    const at = this.#indexOf(start);
    if (at >= 0) this.#lines.splice(at, 1);
  }

  /** At the end, where every member is defined already. */
  setQuorum(group: string, members: string[], threshold: Threshold): void {
    this.remove(["group", group]);
    this.remove(["quorum"]);
    if (threshold === "none") {
      this.#lines.push("quorum none");
    } else if (members.length < (Number(threshold) || 1)) {
      throw new CounterfoilError(
        "usage",
        `a quorum of ${threshold} cannot be met by the ${members.length} that would be listed; pass a --quorum that can, or --quorum none`,
      );
    } else {
      this.#lines.push(["group", group, threshold, ...members].join(" "), `quorum ${group}`);
    }
  }

  /** The text, unless it is no longer a trust file. */
  checked(): string {
    const text = `${this.#lines.join("\n")}\n`;
    parseTrust(text);
    return text;
  }

  #indexOf(start: string[]): number {
    return this.#lines.findIndex((line) => start.every((word, i) => wordsOf(line)[i] === word));
  }
}
