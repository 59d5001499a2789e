import type { SignedHead } from "../checkpoint/checkpoint.js";
import { equalBytes, utf8 } from "../crypto/bytes.js";
import { awaitedLater, CounterfoilError, present, within } from "../errors.js";
import { type Derived, Draft, emptyDerived } from "../ledger/derived.js";
import * as layout from "../ledger/layout.js";
import type { Tree } from "../merkle/tree.js";
import { CheckPool } from "../pool/pool.js";
import { type Checked, type Refused, signerOf } from "../rules/check.js";
import type { Store, Write } from "../store/store.js";
import type { Entries, Kept } from "./backup-file.js";

interface Rebuild {
  origin: string;
  entries: Entries;
  /** For a new log, which need not inherit that fault. */
  dropsRepeats?: boolean;
  /** The checkpoint of the finished tree. */
  headOf: (tree: Tree) => SignedHead | Promise<SignedHead>;
  onProgress: (done: number) => void;
}

/**
 * Fills an empty store with a log, checking each signature and admitting each entry as a ledger would.
 * The checkpoint and the versions go in last, so a store that was not finished never opens.
 */
export async function rebuild(store: Store, { origin, entries, ...options }: Rebuild): Promise<SignedHead> {
  const derived = emptyDerived(store, origin);
  const { tree } = derived;
  const pool = new CheckPool(derived.registry.keys);
  try {
    // The threads check one batch while the last is written.
    let writing = Promise.resolve();
    try {
      for await (const batch of entries) {
        const checked = await pool.checkAll(batch.map(({ leaf }) => leaf));
        await writing;
        options.onProgress(tree.size);
        writing = awaitedLater(write(store, derived, batch, checked, options.dropsRepeats));
      }
    } finally {
      await writing;
    }
  } finally {
    await pool.close();
  }

  const head = await options.headOf(tree);
  if (head.size !== tree.size || !equalBytes(head.root, tree.root()))
    throw new CounterfoilError("damaged", "the entries do not have their checkpoint's root");
  await store.commit([{ key: layout.checkpointKey(head.size), value: utf8(head.note) }, ...layout.VERSIONS]);
  return head;
}

async function write(
  store: Store,
  derived: Derived,
  batch: readonly Kept[],
  results: (Checked | Refused)[],
  dropsRepeats = false,
): Promise<void> {
  const draft = await Draft.begin(
    store,
    derived,
    results.filter((result) => "leaf" in result),
  );
  const runs: layout.Run[] = [];
  for (const [i, entry] of results.entries()) {
    const place = `entry ${derived.tree.size} is damaged`;
    if ("error" in entry) throw new CounterfoilError("damaged", `${place}: ${entry.error.message}`);
    if (dropsRepeats && draft.indexOf(entry.hash) !== undefined) continue;
    const first = within(place, () => draft.add(entry, signerOf(entry, derived.registry.keys)), "damaged");
    const { loggedAt } = present(batch[i]);
    const run = runs.at(-1);
    if (run?.loggedAt === loggedAt) run.leaves.push(entry.leaf);
    else runs.push({ first, loggedAt, leaves: [entry.leaf] });
  }
  await draft.commit(store, runs.flatMap<Write>(layout.encodeRuns));
}
