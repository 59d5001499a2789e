import { readBundle, type VerifiedBundle } from "../audit/bundle.js";
import { formatTlogProof } from "../audit/tlog-proof.js";
import { type Checkpoint, requireFresh } from "../checkpoint/checkpoint.js";
import { parseTrust, type Trust } from "../checkpoint/trust.js";
import { textOf, utf8 } from "../crypto/bytes.js";
import type { Signer } from "../crypto/index.js";
import { CounterfoilError, present } from "../errors.js";
import { leafHash } from "../merkle/hash.js";
import { checkInclusion } from "../merkle/verify.js";
import type { Change } from "../receipt/control.js";
import { type Entry, readEntry } from "../receipt/entry.js";
import { canonical, hashOf, parseJson, toJson } from "../receipt/json.js";
import { signControl } from "../receipt/sign.js";
import type { KeyStanding } from "../rules/keys.js";
import type { Reader } from "../rules/readers.js";
import type { Registry } from "../rules/registry.js";
import { ControlHeadReply, InclusionReply, TreeHeadReply } from "./api.js";
import { Appender, type Logged } from "./appender.js";
import { History } from "./history.js";
import { poll } from "./http.js";
import { type BundlePiece, type Found, type Query, Searcher } from "./search.js";
import { Snapshot } from "./snapshot.js";
import { Transport, type TransportOptions } from "./transport.js";
import { type Included, WitnessWait } from "./witnessed.js";

/** How often a control entry is signed anew because another admin's came first. */
const CONTROL_ATTEMPTS = 50;

export interface ClientOptions extends TransportOptions {
  /** The text of a trust file, or what `parseTrust` made of it. */
  trust: string | Trust;
  /** The note of a checkpoint from an earlier run, which the ledger must still be consistent with. */
  checkpoint?: string | undefined;
  /** How long to wait for the trust file's quorum, where one is needed or asked for. The default is 10 seconds. */
  witnessWaitMs?: number | undefined;
  /** In seconds. With it, evidence is refused unless its quorum cosigned that recently. */
  maxAge?: number | undefined;
}

/** Talks to a ledger without believing it: what a method returns has been verified against the trust file. */
export class LedgerClient {
  readonly #trust: Trust;
  readonly #transport: Transport;
  readonly #history: History;
  readonly #appender: Appender;
  readonly #wait: WitnessWait;
  readonly #waitMs: number;
  readonly #maxAge: number | undefined;
  #changes: Promise<unknown> = Promise.resolve();
  #lastControl: { checkpoint: Checkpoint; registry: Registry } | undefined;

  constructor(options: ClientOptions) {
    this.#trust = typeof options.trust === "string" ? parseTrust(options.trust) : options.trust;
    this.#transport = new Transport(options);
    this.#history = new History(this.#transport, this.#trust, options.checkpoint);
    this.#appender = new Appender(this.#transport, this.#history);
    this.#waitMs = options.witnessWaitMs ?? 10_000;
    this.#wait = new WitnessWait(this.#transport, this.#history, this.#waitMs);
    this.#maxAge = options.maxAge;
  }

  /** The newest checkpoint verified so far. Keep its `note` to hold the ledger to it after a restart. */
  get checkpoint(): Checkpoint | undefined {
    return this.#history.newest;
  }

  /**
   * Logs a receipt, given as an object or as the bytes of its JSON. Concurrent calls are batched, and logged in
   * the order they were made. After an "unchecked" error the receipt may or may not be logged; send it again.
   * With `wait`, its status is "witnessed" if the quorum cosigns in time, and "logged" otherwise.
   */
  async append(receipt: object, { wait }: { wait?: "witnessed" } = {}): Promise<Logged> {
    const entry = entryOf(receipt);
    const logged = await this.#appender.append(entry);
    if (!wait || logged.checkpoint.quorumMet) return logged;
    const upgraded = await this.#wait.upgrade(logged, leafHash(entry.leaf));
    return { ...logged, ...upgraded, status: upgraded.checkpoint.status };
  }

  /** The same for the RFC 8785 bytes of a well-formed receipt, which it does not read. Other bytes get no proof. */
  appendLeaf(leaf: Uint8Array): Promise<Logged> {
    return this.#appender.append({ leaf, hash: hashOf(leaf) });
  }

  async treeHead(): Promise<Checkpoint> {
    return this.#history.accept(
      (await this.#transport.json(TreeHeadReply, { path: "v1/tree-head" })).checkpoint,
    );
  }

  /** The newest checkpoint that the ledger shows as cosigned. Its `witnesses` and `status` are by your trust file. */
  cosignedHead(): Promise<Checkpoint | undefined> {
    return this.#wait.published();
  }

  /** Holds the ledger to the note of a checkpoint that was seen elsewhere, too. */
  compare(note: string): Promise<Checkpoint> {
    return this.#history.accept(note);
  }

  /** Proves that a receipt you hold is in the log, without sending it. It needs no token. `wait` is as for `append`. */
  async inclusion(receipt: object, { wait }: { wait?: "witnessed" } = {}): Promise<Included> {
    const { hash, leaf } = entryOf(receipt);
    const { index, proof, ...reply } = await this.#transport.json(InclusionReply, {
      path: `v1/proofs/inclusion?hash=${hash}`,
    });
    if (reply.checkpoint === undefined)
      throw new CounterfoilError("bad_reply", "the ledger's proof has no checkpoint");
    const checkpoint = await this.#history.accept(reply.checkpoint);
    checkInclusion(leafHash(leaf), index, proof, checkpoint);
    const included = { index, proof, checkpoint };
    return wait && !checkpoint.quorumMet ? this.#wait.upgrade(included, leafHash(leaf)) : included;
  }

  /**
   * Fetches and verifies the evidence bundle of an entry, by index or `receipt_hash`, once it has its quorum.
   * `text` is the file to keep: that bundle, or the entry's C2SP proof.
   */
  async prove(
    entry: number | string,
    { format = "bundle" }: { format?: "bundle" | "tlog-proof" } = {},
  ): Promise<VerifiedBundle & { text: string }> {
    const query = typeof entry === "number" ? `index=${entry}` : `hash=${encodeURIComponent(entry)}`;
    const { bytes, verified } = await poll(
      () => this.#bundle(`v1/evidence?${query}`),
      ({ verified }) => verified.checkpoint.quorumMet,
      this.#waitMs,
    );
    const [proved, ...others] = verified.receipts;
    if (!proved || others.length > 0 || (proved.index !== entry && proved.receiptHash !== entry)) {
      throw new CounterfoilError("bad_proof", "the ledger answered with evidence of another entry");
    }
    const { checkpoint } = verified;
    requireFresh(checkpoint, this.#trust, this.#maxAge);
    if (format === "bundle") return { ...verified, text: textOf(bytes) };
    const { index, receipt, proof } = proved;
    return {
      ...verified,
      text: formatTlogProof({ index, leaf: utf8(canonical(receipt)), checkpoint }, proof),
    };
  }

  /**
   * The entries that match, each proved to be in the log, to be signed by a key registered for it, and to match.
   * Nothing proves that they are all; that takes an audit.
   */
  async *search(query: Query = {}): AsyncGenerator<Found> {
    yield* (await this.snapshot()).search(query);
  }

  /** The log as it is now, for several questions about one tree. */
  async snapshot(): Promise<Snapshot> {
    // The head comes first, so that the control entries are at least as new.
    const head = this.#lastControl && (await this.treeHead());
    const { checkpoint, registry } = await this.#control();
    return new Snapshot(this.#transport, head && head.size > checkpoint.size ? head : checkpoint, registry);
  }

  /** One evidence bundle about all that match, in pieces to be joined. It is whole only if this ends without a throw. */
  async *proveAll(query: Query): AsyncGenerator<BundlePiece> {
    let checkpoint = await this.treeHead();
    if (this.#trust.witnesses.length > 0) {
      // Any witnessed tree that holds the newest match will do, and none may leave that out in silence.
      const newest = await new Searcher(this.#transport, checkpoint, query).newest();
      if (newest === undefined) throw new CounterfoilError("not_found", "no entry matches");
      checkpoint = await this.#wait.covering(newest + 1, checkpoint.quorumMet ? checkpoint : undefined);
    }
    requireFresh(checkpoint, this.#trust, this.#maxAge);
    yield* new Searcher(this.#transport, checkpoint, query).evidence(this.#trust);
  }

  /** The keys and readers that the control entries establish. A ledger could withhold the newest of those. */
  async registry(): Promise<{ keys: KeyStanding[]; readers: Reader[] }> {
    const { checkpoint, registry } = await this.#control();
    return { keys: registry.keys.listAt(checkpoint.size), readers: registry.readers.list() };
  }

  /** Signs a change of keys or readers as the next control entry, and logs it. */
  administer(change: Change, admin: Signer): Promise<Logged> {
    // Control entries form one chain, so this client's own changes take turns.
    const done = this.#changes.then(() => this.#administer(change, admin));
    this.#changes = done.catch(() => undefined);
    return done;
  }

  async #administer(change: Change, admin: Signer): Promise<Logged> {
    // The origin comes from a verified head, so a server cannot have us sign for another log.
    const { origin } = this.checkpoint ?? (await this.treeHead());
    for (let attempt = 1; ; attempt++) {
      const head = await this.#transport.json(ControlHeadReply, { path: "v1/control/head" });
      try {
        return await this.#appender.append(await signControl(change, origin, head, admin));
      } catch (error) {
        if (
          !(error instanceof CounterfoilError && error.code === "wrong_link") ||
          attempt === CONTROL_ATTEMPTS
        )
          throw error;
      }
    }
  }

  /** A gateway asks for every approval and a page for every view, and the answer seldom changes. */
  async #control(): Promise<{ checkpoint: Checkpoint; registry: Registry }> {
    const known = this.#lastControl;
    if (known) {
      const head = await this.#transport.json(ControlHeadReply, { path: "v1/control/head" });
      if (known.registry.controlChain(Infinity).at(-1)?.receipt_hash === head.receipt_hash) return known;
    }
    const { verified, registry } = await this.#bundle("v1/control");
    const { checkpoint } = verified;
    const chain = registry.controlChain(checkpoint.size);
    if (present(chain.at(-1)).sequence !== chain.length - 1) {
      throw new CounterfoilError("wrong_link", "the ledger left entries out of its control chain");
    }
    return (this.#lastControl = { checkpoint, registry });
  }

  async #bundle(path: string) {
    const bytes = await this.#transport.bytes({ path, withToken: true });
    const { verified, registry } = await readBundle(bytes, this.#trust);
    await this.#history.accept(verified.checkpoint.note);
    return { bytes, verified, registry };
  }
}

/** The rest of the entry would be held in memory for as long as it waits. */
function entryOf(receipt: object): Pick<Entry, "leaf" | "hash"> {
  const { leaf, hash } = readEntry(receipt instanceof Uint8Array ? parseJson(receipt) : toJson(receipt));
  return { leaf, hash };
}
