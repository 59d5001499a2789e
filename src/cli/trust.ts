import { realpath } from "node:fs/promises";
import { parseVerifierKey } from "../checkpoint/note.js";
import { parseTrust, type Trust } from "../checkpoint/trust.js";
import * as edit from "../checkpoint/trust-edit.js";
import { httpUrl } from "../client/http.js";
import { within } from "../errors.js";
import { readText, replaceFile } from "../keyfile/files.js";
import { pathsIn } from "../ledger/paths.js";
import { type CommonOptions, DEFAULT_DIR, readVerifierKeyText } from "./inputs.js";
import { report, table } from "./output.js";

interface TrustOptions extends CommonOptions {
  trust?: string;
  quorum?: string;
}

export async function addWitness(vkey: string, url: string, options: TrustOptions): Promise<void> {
  const text = await readVerifierKeyText(vkey);
  const key = within("the witness's key", () => parseVerifierKey(text.trim()), "usage");
  // Parsed, it has no space or line break that could become another field of the file.
  const prefix = httpUrl(url, "a witness's URL").href.replace(/\/(add-checkpoint)?$/, "");
  await change(options, (policy) => edit.addWitness(policy, key, prefix, options.quorum));
}

export async function removeWitness(name: string, options: TrustOptions): Promise<void> {
  await change(options, (policy) => edit.removeWitness(policy, name, options.quorum));
}

async function change(options: TrustOptions, edited: (policy: string) => string): Promise<void> {
  const path = options.trust ?? pathsIn(options.dir ?? DEFAULT_DIR).trust;
  const before = await readText(path, "the trust file");
  const after = within(path, () => edited(before), "usage");
  await replaceFile(await realpath(path), [after]);

  const trust = parseTrust(after);
  const witnesses = trust.witnesses.map(({ name, url }) => ({ name, url, in_quorum: counts(trust, name) }));
  report(options, { trust: path, witnesses, groups: trust.groups, quorum: trust.quorum }, [
    `${path} now requires ${requirement(trust, trust.quorum)}.`,
    ...table(
      witnesses.map(({ name, url = "no URL", in_quorum }) => [
        name,
        url,
        in_quorum ? "" : "not in the quorum",
      ]),
      "  ",
    ),
    "A running ledger picks this up. Give auditors and gateways the new file.",
  ]);
}

function counts(trust: Trust, name: string): boolean {
  const group = trust.groups.find(({ members }) => members.includes(name));
  return name === trust.quorum || (group !== undefined && counts(trust, group.name));
}

function requirement(trust: Trust, name: string): string {
  const group = trust.groups.find((each) => each.name === name);
  if (!group) return name === "none" ? "no witness" : name;
  return `${group.needed} of (${group.members.map((member) => requirement(trust, member)).join(", ")})`;
}
