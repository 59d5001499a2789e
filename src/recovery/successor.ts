import { signCheckpoint, type SignedHead } from "../checkpoint/checkpoint.js";
import { replaceLog } from "../checkpoint/trust-edit.js";
import { CounterfoilError, present } from "../errors.js";
import { createFile } from "../keyfile/files.js";
import { createData, share } from "../ledger/data.js";
import { createSecrets, type GivenKeys, type InStore } from "../ledger/folder.js";
import { pathsIn } from "../ledger/paths.js";
import type { Tree } from "../merkle/tree.js";
import { type Control, originsOf } from "../receipt/control.js";
import { readEntry } from "../receipt/entry.js";
import { parseJson } from "../receipt/json.js";
import { signControl } from "../receipt/sign.js";
import type { Copy, Entries, Kept } from "./backup-file.js";
import { rebuild } from "./rebuild.js";

// A successor is a new log, under a new key and origin, that holds its predecessor's receipts in their order. So chains
// go on, approvals stay spent, and a key's receipts stay before its revocation.
//
// Admin keys and reader tokens are not carried over: one that was revoked after the backup would come back to life.

export interface Succession extends InStore {
  backup: Copy;
  /** The newest that the old log is known to have signed. */
  last: SignedHead;
  origin: string;
  keys: GivenKeys;
  onProgress: (done: number) => void;
}

export interface Successor {
  head: SignedHead;
  /** The names of the gateways and approvers with a key that is not revoked. */
  signers: string[];
}

/** Creates a whole ledger in `dir`, which is empty. */
export async function createSuccessor(dir: string, succession: Succession): Promise<Successor> {
  const { backup, last, origin, store: url, onProgress } = succession;
  const paths = pathsIn(dir);
  const { origins, loggedAt: began } = await genesisOf(backup);
  if (origins.includes(origin))
    throw new CounterfoilError("usage", `${origin} must never be signed again; choose another origin`);
  const lineage = {
    predecessor: last.note,
    ...(origins.length > 1 && { earlier_origins: origins.slice(1) }),
  };
  const {
    signer,
    admin,
    key,
    record,
    entries: first,
  } = await createSecrets(dir, origin, lineage, succession.keys);
  await createFile(paths.trust, replaceLog(backup.trust, backup.head.origin, key), 0o644);

  let link = { sequence: first.length - 1, receipt_hash: present(first.at(-1)).hash };
  const names = new Map<string, string>();
  async function carried(control: Control): Promise<Uint8Array | undefined> {
    if (control.type !== "ledger.key.v1") return undefined;
    if (control.action === "add" && control.role !== "admin") names.set(control.public_key, control.name);
    else if (!names.delete(control.public_key)) return undefined;
    const { leaf, hash } = await signControl(control, origin, link, admin);
    link = { sequence: link.sequence + 1, receipt_hash: hash };
    return leaf;
  }

  let newest = Date.now();
  async function* entries(): Entries {
    yield first.map(({ leaf }) => ({ leaf, loggedAt: began }));
    for await (const some of backup.entries()) {
      const kept: Kept[] = [];
      for (const entry of some) {
        const control = controlIn(entry);
        const leaf = control ? await carried(control) : entry.leaf;
        if (leaf) kept.push({ ...entry, leaf });
        newest = Math.max(newest, entry.loggedAt);
      }
      yield kept;
    }
  }
  const headOf = (tree: Tree) =>
    signCheckpoint(origin, { size: tree.size, root: tree.root() }, Math.floor(newest / 1000), signer);

  const head = await createData(paths, url, (store) =>
    rebuild(store, { origin, entries: entries(), dropsRepeats: true, headOf, onProgress }),
  );
  await record.write(head.note);
  if (url !== undefined) await share(paths);
  return { head, signers: [...new Set(names.values())] };
}

async function genesisOf(backup: Copy): Promise<{ origins: string[]; loggedAt: number }> {
  for await (const [entry] of backup.entries()) {
    if (!entry) continue;
    const genesis = controlIn(entry);
    if (genesis?.type !== "ledger.genesis.v1") break;
    return { origins: originsOf(genesis), loggedAt: entry.loggedAt };
  }
  throw new CounterfoilError("malformed", "the backup's log has no genesis");
}

/** A leaf is canonical, so only those with this text need parsing. */
function controlIn({ leaf }: Kept): Control | undefined {
  const mayBe = Buffer.from(leaf.buffer, leaf.byteOffset, leaf.length).includes('"type":"ledger.');
  return mayBe ? readEntry(parseJson(leaf)).claims.control : undefined;
}
