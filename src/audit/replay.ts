import { equalBytes } from "../crypto/bytes.js";
import { awaitedLater, CounterfoilError, type Failure, failureOf, present } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { type Tile, TILE_WIDTH, tileAbove } from "../merkle/tile.js";
import type { TreeHead } from "../merkle/verify.js";
import { type Checked, type Refused, signerOf } from "../rules/check.js";
import type { Grant } from "../rules/keys.js";
import type { Registry } from "../rules/registry.js";
import type { Ruled } from "../rules/rulebook.js";
import { LogFault, type LogSource, ServedTree } from "./served-tree.js";

/** Entry bundles that are being fetched and checked while an earlier one is replayed. */
const BUNDLES_AHEAD = 8;

export interface Replay {
  source: LogSource;
  /** From a checkpoint that the caller has verified. */
  head: TreeHead;
  /** How many of its entries were replayed before. */
  replayed: number;
  /** A fault that was found among the tiles already. */
  doubt: LogFault | undefined;
  /** As it stands after the entries that were replayed before. */
  registry: Registry;
  /** `check`, on any threads. */
  check(leaves: Uint8Array[]): Promise<(Checked | Refused)[]>;
}

export interface Replayed extends Ruled {
  signer: Grant;
  leaf: Uint8Array;
  /** The operator's claim. */
  loggedAt: number | undefined;
}

/**
 * Yields, a tile at a time, the entries that were not replayed before. Each is in the signed tree, was signed by
 * its key, and was admissible at its place. If it ends without a throw, they were all of them.
 */
export async function* replay(options: Replay): AsyncGenerator<{ entries: Replayed[]; tile: Tile }> {
  const { source, head, registry } = options;
  if (head.size === 0) throw new LogFault("malformed", "the log has no genesis", 0);
  const tree = await ServedTree.open(source, head);
  // Once the hashes have failed nothing more is yielded, but reading goes on, to find the very entry if it can.
  let { doubt } = options;

  async function load(from: number, to: number) {
    const [path, leaves, times] = await Promise.all([
      tree.path(from),
      tree.entries(tileAbove(from, 0)).then((all) => all.slice(from % TILE_WIDTH)),
      source.loggedTimes?.(from, to),
    ]);
    return { ...path, from, to, leaves, times, checked: await options.check(leaves) };
  }
  const ahead: ReturnType<typeof load>[] = [];
  try {
    for (let next = options.replayed; ;) {
      while (ahead.length < BUNDLES_AHEAD && next < head.size) {
        const from = next;
        next = Math.min((tileAbove(from, 0) + 1) * TILE_WIDTH, head.size);
        ahead.push(awaitedLater(load(from, next)));
      }
      const bundle = await ahead.shift();
      if (!bundle) break;
      const { tiles, fault, from, to, leaves, times, checked } = bundle;
      if (fault && (!doubt || fault.end - fault.index < doubt.end - doubt.index)) doubt = fault;

      const tile = present(tiles[0]);
      const entries = Array.from({ length: to - from }, (_, i): Replayed => {
        const index = from + i;
        const entry = inTile(tile, index, leaves[i], checked[i]);
        const { hash, claims } = entry;
        try {
          const signer = registry.admit({ hash, claims, signedBy: signerOf(entry, registry.keys) }, index);
          return { index, hash, claims, signer, leaf: entry.leaf, loggedAt: times?.[i] };
        } catch (error) {
          throw inadmissible(index, failureOf(error));
        }
      });
      if (!doubt) yield { entries, tile };
      else if (to >= doubt.end) break;
    }
  } catch (error) {
    throw doubt && error instanceof CounterfoilError && error.kind === "unchecked" ? doubt : error;
  }
  if (doubt) throw doubt;
}

/** Throws unless every hash tile over the entries from `first` on is the signed tree's. It reads no entry. */
export async function checkHashes(
  source: LogSource,
  head: TreeHead,
  first: number,
  onProgress: (done: number, total: number) => void,
): Promise<void> {
  const tree = await ServedTree.open(source, head);
  const step = BUNDLES_AHEAD * TILE_WIDTH;
  for (let from = first - (first % TILE_WIDTH); from < head.size; from += step) {
    const length = Math.ceil(Math.min(step, head.size - from) / TILE_WIDTH);
    const paths = await Promise.all(Array.from({ length }, (_, i) => tree.path(from + i * TILE_WIDTH)));
    for (const { fault } of paths) if (fault) throw fault;
    onProgress(Math.min(from + step, head.size), head.size);
  }
}

/** The checked form of the entry that the tile has at `index`. */
function inTile(
  tile: Tile,
  index: number,
  leaf: Uint8Array | undefined,
  checked: Checked | Refused | undefined,
): Checked {
  if (!leaf || !checked) throw new LogFault("bad_proof", "it was dropped from its entry bundle", index);
  const isAsChecked = "leaf" in checked && equalBytes(checked.leaf, leaf);
  if (!equalBytes(isAsChecked ? checked.leafHash : leafHash(leaf), tile.node(0, index % TILE_WIDTH))) {
    const message =
      "it is not the entry that the tree has there: one was edited, dropped or moved, or a tile is damaged";
    throw new LogFault("bad_proof", message, index);
  }
  if ("error" in checked) throw inadmissible(index, checked.error);
  if (isAsChecked) return checked;
  throw new LogFault("malformed", "it is not in the one form in which a log may hold it", index);
}

/** Text that is no JSON cannot be an entry of any format, however new. */
function inadmissible(index: number, { code, message }: Failure): LogFault {
  const isJunk = code === "invalid_json" || code === "invalid_utf8";
  // An auditor has no use for the command that would have let it in.
  const cause = message.replace(/; (an admin can|sign with a new key).*/s, "");
  return new LogFault(isJunk ? "malformed" : code, `no log may admit it: ${cause}`, index);
}
