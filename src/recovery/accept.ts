import type { SignedHead } from "../checkpoint/checkpoint.js";
import { parseTrust } from "../checkpoint/trust.js";
import { WitnessClient } from "../client/witness-client.js";
import { equalBytes } from "../crypto/bytes.js";
import { CounterfoilError, failureOf } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { recordOf, withDatabase } from "../ledger/data.js";
import { storedTiles } from "../ledger/derived.js";
import { requireLedger } from "../ledger/folder.js";
import { readHead } from "../ledger/head.js";
import { Tree } from "../merkle/tree.js";
import { requireNotStopped } from "../store/postgres-standing.js";

const WITNESS_TIMEOUT_MS = 5000;

/**
 * Lets nodes sign on a database that they stopped trusting, on its operator's word. It refuses where this folder or
 * a witness proves that word wrong. `unasked` says which witnesses could not help.
 */
export async function acceptStore(
  dir: string,
  url: string,
): Promise<{ head: SignedHead; unasked: string[] }> {
  const paths = requireLedger(dir, url);
  const { publicKey } = await loadSigner(paths.logKey);
  const trust = parseTrust(await readText(paths.trust, "the trust file"));
  const seen = await recordOf(paths, publicKey).read();
  const shown = new Map<string, SignedHead>([["this node", seen]]);
  const unasked: string[] = [];
  await Promise.all(
    trust.witnesses.map(async (witness) => {
      const client = new WitnessClient(witness, { timeoutMs: WITNESS_TIMEOUT_MS });
      const held = await client.held(seen.origin, trust).catch((error: unknown) => {
        unasked.push(`${witness.name}: ${failureOf(error).message}`);
      });
      if (held) shown.set(`the witness ${witness.name}`, held);
    }),
  );

  let head: SignedHead = seen;
  await withDatabase(paths, url, async (store) => {
    await store.amend(async (rows, standing) => {
      if (standing.stopped?.kind !== "damaged") requireNotStopped(standing);
      head = await readHead(rows, publicKey, 0);
      const tree = await Tree.open(storedTiles(rows), head);
      for (const [who, { size, root }] of shown) {
        if (size <= head.size && equalBytes(await tree.rootAt(size), root)) continue;
        throw new CounterfoilError(
          "inconsistent_log",
          `the database has ${head.size} entries, and lacks the tree of ${size} that ${who} has shown. Find the server that has it, or go on in a successor log with "counterfoil restore --origin"`,
        );
      }
      await rows.adopt();
      return standing.stopped;
    });
    // It waits as nodes do, and throws if one of them objects meanwhile.
    await store.join();
  });
  return { head, unasked };
}
