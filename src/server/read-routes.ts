import * as v from "valibot";
import { formatTrust } from "../checkpoint/trust.js";
import * as api from "../client/api.js";
import { base64 } from "../crypto/bytes.js";
import { CounterfoilError, present } from "../errors.js";
import type { EntryReference, LedgerReads } from "../ledger/reads.js";
import { toJwk } from "../receipt/keys.js";
import { Count, Hash } from "../receipt/shape.js";
import type { AddRoute } from "./route.js";

const MAX_TIMES = 256;
const whichEntry = { hash: v.optional(Hash), index: v.optional(Count) };

/** Tree heads, proofs, keys and evidence. */
export function addReadRoutes(get: AddRoute, reads: LedgerReads): void {
  get({
    url: "/v1/tree-head",
    summary: "The newest signed tree head",
    access: "public",
    reply: api.TreeHeadReply,
    handle() {
      const { size, root, time, note } = reads.head;
      return { tree_size: size, root_hash: base64.encode(root), timestamp: present(time), checkpoint: note };
    },
  });

  get({
    url: "/v1/proofs/inclusion",
    summary: "An inclusion proof, by hash or index, for the newest tree or an earlier size",
    access: "public",
    query: v.strictObject({ ...whichEntry, tree_size: v.optional(Count) }),
    reply: api.InclusionReply,
    async handle({ query }) {
      // Read once: the head may move while the proof is built.
      const { size, note } = reads.head;
      const tree_size = query.tree_size ?? size;
      const { index, proof } = await reads.inclusion(referenceOf(query), tree_size);
      return { index, tree_size, proof, checkpoint: query.tree_size === undefined ? note : undefined };
    },
  });

  get({
    url: "/v1/proofs/consistency",
    summary: "A proof that the tree of size second extends the tree of size first",
    access: "public",
    query: v.strictObject({ first: Count, second: Count }),
    reply: api.ConsistencyReply,
    handle: async ({ query: { first, second } }) => ({
      first,
      second,
      proof: await reads.consistency(first, second),
    }),
  });

  get({
    url: "/v1/control/head",
    summary: "The control entry that the next one must link to",
    access: "public",
    reply: api.ControlHeadReply,
    handle: () => ({ origin: reads.head.origin, ...reads.controlHead() }),
  });

  get({
    url: "/.well-known/agent-keys.json",
    summary: "The gateway keys that are not revoked, as a JWK Set",
    access: "public",
    reply: v.object({ keys: v.array(v.looseObject({ kty: v.string(), alg: v.string() })) }),
    handle: () => ({ keys: reads.gatewayKeys().map(toJwk) }),
  });

  get({
    url: "/v1/trust",
    summary: "The log's key, witnesses and quorum, as the server states them",
    access: "public",
    reply: api.TrustReply,
    handle: () => ({ trust: formatTrust(reads.trust) }),
  });

  get({
    url: "/v1/witnesses",
    summary: "How the ledger is getting on with each witness",
    access: "reader",
    isLight: true,
    reply: api.WitnessesReply,
    handle: () => ({ items: reads.witnesses.map(({ name, key, state }) => ({ name, key, state })) }),
  });

  get({
    url: "/v1/logged-times",
    summary: `When entries were logged, from one index up to another at most ${MAX_TIMES} further`,
    access: "reader",
    query: v.strictObject({ from: Count, to: Count }),
    reply: api.LoggedTimesReply,
    async handle({ query: { from, to } }) {
      if (from >= to || to - from > MAX_TIMES)
        throw new CounterfoilError("usage", `to must be beyond from, by at most ${MAX_TIMES}`);
      return { times: await reads.loggedTimes(from, to) };
    },
  });

  get({
    url: "/v1/evidence",
    summary: "An evidence bundle for one entry, by hash or index",
    access: "reader",
    query: v.strictObject(whichEntry),
    ...BUNDLE,
    handle: ({ query }) => reads.evidence(referenceOf(query)),
  });

  get({
    url: "/v1/control",
    summary: "An evidence bundle of every control entry",
    access: "gateway",
    ...BUNDLE,
    handle: () => reads.controlEvidence(),
  });
}

const BUNDLE = { reply: v.unknown(), contentType: "application/json; charset=utf-8" };

function referenceOf({
  hash,
  index,
}: {
  hash?: string | undefined;
  index?: number | undefined;
}): EntryReference {
  if ((hash === undefined) === (index === undefined))
    throw new CounterfoilError("usage", "give one of hash and index");
  return present(hash ?? index);
}
