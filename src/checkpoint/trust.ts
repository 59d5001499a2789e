import { base64 } from "../crypto/bytes.js";
import { CounterfoilError, quote, within } from "../errors.js";
import { ED25519, formatVerifierKey, type NoteKey, parseVerifierKey } from "./note.js";

export interface TrustedWitness {
  /** It means something only in this file. */
  name: string;
  key: NoteKey;
  url?: string;
}

/** Whom a verifier believes: a parsed trust file (c2sp.org/tlog-policy). */
export interface Trust {
  logs: { key: NoteKey; url?: string }[];
  witnesses: TrustedWitness[];
  /** In the file's order, so each group comes after its members. */
  groups: { name: string; needed: number; members: string[] }[];
  /** A witness, a group, or "none". */
  quorum: string;
}

/** Without the addresses, which verifying does not need and which may be private. */
export function formatTrust({ logs, witnesses, groups, quorum }: Trust): string {
  const lines = [
    ...logs.map(({ key }) => `log ${formatVerifierKey(key)}`),
    ...witnesses.map(({ name, key }) => `witness ${name} ${formatVerifierKey(key)}`),
    ...groups.map(({ name, needed, members }) => `group ${name} ${needed} ${members.join(" ")}`),
    `quorum ${quorum}`,
  ];
  return `${lines.join("\n")}\n`;
}

export function formatLogTrust(key: NoteKey): string {
  return formatTrust({ logs: [{ key }], witnesses: [], groups: [], quorum: "none" });
}

export function meetsQuorum(trust: Trust, cosigners: readonly { name: string }[]): boolean {
  const met = new Set(["none", ...cosigners.map(({ name }) => name)]);
  for (const { name, needed, members } of trust.groups) {
    if (members.filter((member) => met.has(member)).length >= needed) met.add(name);
  }
  return met.has(trust.quorum);
}

export const LINE_END = /\r\n?|\n/;

/** Trimming also takes the byte-order mark that some editors add. */
export function wordsOf(line: string): string[] {
  return line.trim().split(/[ \t]+/);
}

/** What the lines so far have used, so that no line has to search those before it. */
type Taken = Record<"keys" | "names" | "members", Set<string>>;

export function parseTrust(text: string): Trust {
  const trust: Trust = { logs: [], witnesses: [], groups: [], quorum: "" };
  const taken: Taken = { keys: new Set(), names: new Set(), members: new Set() };
  text.split(LINE_END).forEach((line, i) => {
    const [keyword = "", ...fields] = wordsOf(line);
    if (keyword === "" || keyword.startsWith("#")) return;
    within(`line ${i + 1} of the trust file`, () => addLine(trust, taken, keyword, fields), "usage");
  });
  if (trust.logs.length === 0) throw invalid('the trust file has no "log" line');
  if (trust.quorum === "")
    throw invalid('the trust file has no "quorum" line; without witnesses, add "quorum none"');
  return trust;
}

function addLine(trust: Trust, taken: Taken, keyword: string, fields: string[]): void {
  const [first = "", second = "", ...rest] = fields;
  if (keyword === "log" && fields.length <= 2) {
    const key = newKey(taken, first);
    if (key.type !== ED25519) throw invalid("a log needs an Ed25519 key (type 0x01)");
    trust.logs.push({ key, url: fields[1] });
  } else if (keyword === "witness" && fields.length <= 3) {
    const key = newKey(taken, second);
    if (key.type === ED25519)
      throw invalid("a witness needs a cosignature key (type 0x04 or 0x06), not a log's");
    trust.witnesses.push({ name: newName(taken, first), key, url: rest[0] });
  } else if (keyword === "group" && rest.length > 0) {
    const needed =
      second === "all" ? rest.length : second === "any" ? 1 : /^[1-9]\d*$/.test(second) ? Number(second) : 0;
    if (needed === 0 || needed > rest.length)
      throw invalid(`a group needs all, any, or 1 to ${rest.length} members`);
    for (const member of rest) {
      if (taken.members.has(knownName(taken, member))) throw invalid(`${quote(member)} is a member twice`);
      taken.members.add(member);
    }
    trust.groups.push({ name: newName(taken, first), needed, members: rest });
  } else if (keyword === "quorum" && fields.length === 1) {
    if (trust.quorum !== "") throw invalid('there is a second "quorum" line');
    trust.quorum = first === "none" ? first : knownName(taken, first);
  } else {
    throw invalid(
      "expected log VKEY [URL], witness NAME VKEY [URL], group NAME all|any|K MEMBER..., or quorum NAME",
    );
  }
}

/** No key is listed twice, so no party counts twice and a log's own time line never counts as a witness. */
function newKey({ keys }: Taken, text: string): NoteKey {
  const key = parseVerifierKey(text);
  if (keys.size === keys.add(base64.encode(key.publicKey)).size) {
    throw invalid("this public key is already listed; logs and witnesses each need their own");
  }
  return key;
}

function newName({ names }: Taken, name: string): string {
  if (name === "none" || names.has(name)) throw invalid(`the name ${quote(name)} is taken`);
  names.add(name);
  return name;
}

function knownName({ names }: Taken, name: string): string {
  if (!names.has(name)) throw invalid(`${quote(name)} is not a witness or group defined above`);
  return name;
}

function invalid(message: string): CounterfoilError {
  return new CounterfoilError("usage", message);
}
