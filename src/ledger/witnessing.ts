import { setTimeout as sleep } from "node:timers/promises";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { formatVerifierKey } from "../checkpoint/note.js";
import { meetsQuorum, type Trust } from "../checkpoint/trust.js";
import { messageOf } from "../errors.js";
import type { Board } from "../store/store.js";
import { type Cosigned, type CosignedCache, openCosigned, signedHead } from "./cosigned.js";
import type { PolicyFile } from "./policy.js";
import { type LinkParts, WitnessLink, type WitnessStatus } from "./witness-link.js";

/** How often an idle ledger looks at its trust file. */
const POLICY_POLL_MS = 500;

interface WitnessingParts extends LinkParts {
  policy: PolicyFile;
  cache: CosignedCache;
}

interface Waiter {
  size: number;
  end: () => void;
}

/**
 * Gathers cosignatures, in rounds. Witnesses answer at different speeds, so if each were sent the newest
 * checkpoint, a busy log might never have a quorum on any one. A round offers them all the same one, and lasts
 * until it has a quorum or no healthy witness is left to answer. Nothing here holds up an append.
 */
export class Witnessing {
  readonly #parts: WitnessingParts;
  readonly #waiters = new Set<Waiter>();
  readonly #pushes = new Set<Promise<void>>();
  #trust: Trust | undefined;
  #links: WitnessLink[] = [];
  #round: Cosigned;
  #roundBegan = -Infinity;
  /** The newest that met the quorum, and the same once it is on disk. */
  #newest: Cosigned | undefined;
  #published: Cosigned | undefined;
  #saving: Promise<void> | undefined;
  #isUnsaved = false;
  #timer: NodeJS.Timeout | undefined;
  #knowsOfGrowth = false;
  #isClosed = false;
  /** What was last taken from the cache, and under which trust file. */
  #adopted: { note: string; trust: Trust; done: Promise<void> } | undefined;
  #othersStatuses: WitnessStatus[] = [];

  private constructor(parts: WitnessingParts) {
    this.#parts = parts;
    this.#round = { head: parts.log.head, lines: new Map() };
  }

  /** Gives the witnesses a moment to answer, so that a folder that was rolled back stops before it signs anything. */
  static async start(parts: WitnessingParts): Promise<Witnessing> {
    const witnessing = new Witnessing(parts);
    const cosigned = await parts.cache.read().catch(witnessing.#ignore);
    await witnessing.adopt({ cosigned, statuses: [] });
    witnessing.#step();
    await Promise.all([witnessing.#briefly(witnessing.#pushes), witnessing.consult()]);
    return witnessing;
  }

  /** The same for a shared store, which may be another after each reopening, and where this node may not be pushing. */
  async consult(): Promise<void> {
    if (this.#parts.peers) await this.#briefly(this.#links.map((link) => link.showsConflict()));
  }

  /** Whether the witnesses that answer this node are too few. */
  get isStuck(): boolean {
    return !meetsQuorum(
      this.trust,
      this.#links.filter(({ isUp }) => isUp).map(({ witness }) => witness),
    );
  }

  get trust(): Trust {
    return this.#follow();
  }

  get hasQuorum(): boolean {
    return this.trust.quorum !== "none";
  }

  /** The newest checkpoint that meets the quorum, with its cosignatures. */
  get checkpoint(): SignedHead | undefined {
    const { head } = this.#parts.log;
    if (!this.hasQuorum) return head === this.#round.head ? signedHead(this.#round) : head;
    return this.#published && this.#meetsQuorum(this.#published) ? signedHead(this.#published) : undefined;
  }

  get statuses(): WitnessStatus[] {
    this.#follow();
    const others = this.#isPushing ? [] : this.#othersStatuses;
    return this.#links.map(({ status }) => others.find(({ key }) => key === status.key) ?? status);
  }

  /** Takes over what an earlier run, or another node, had from the witnesses. */
  async adopt({ cosigned: note, statuses }: Board): Promise<void> {
    this.#othersStatuses = (statuses ?? []) as WitnessStatus[];
    if (note === undefined) return;
    const trust = this.#parts.policy.current();
    if (note !== this.#adopted?.note || trust !== this.#adopted.trust) {
      const done = this.#take(note, trust).catch((error: unknown) => {
        this.#adopted = undefined;
        throw error;
      });
      this.#adopted = { note, trust, done };
    }
    await this.#adopted.done;
  }

  /** Call after a commit. It returns at once. */
  grew(): void {
    if (this.#knowsOfGrowth || this.#links.length === 0) return;
    this.#knowsOfGrowth = true;
    this.#stepIn(0);
  }

  /** `checkpoint`, once it has `size` entries. Undefined if the wait runs out, or `release` ends it. */
  async covering(size: number): Promise<SignedHead | undefined> {
    const covers = (head = this.checkpoint) => (head && head.size >= size ? head : undefined);
    if (covers() || this.#isOver) return covers();
    await new Promise<void>((resolve) => {
      const end = () => {
        clearTimeout(timer);
        this.#waiters.delete(waiter);
        resolve();
      };
      const [timer, waiter] = [setTimeout(end, this.#parts.timing.wait), { size, end }];
      this.#waiters.add(waiter);
    });
    return covers();
  }

  /** Ends the waits that are under way, or those for up to `size` entries. */
  release(size = Infinity): void {
    for (const waiter of this.#waiters) if (waiter.size <= size) waiter.end();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    for (const link of this.#links) link.close();
    this.release();
    await Promise.all(this.#pushes);
    await this.#saving;
  }

  get #isOver(): boolean {
    return this.#isClosed || this.#parts.guard.hasStopped;
  }

  async #briefly(answers: Iterable<Promise<unknown>>): Promise<void> {
    await Promise.race([Promise.all(answers), sleep(this.#parts.timing.slow, null, { ref: false })]);
  }

  get #isPushing(): boolean {
    return this.#parts.peers?.isPushing ?? true;
  }

  async #take(note: string, trust: Trust): Promise<void> {
    const { guard, log, cache } = this.#parts;
    let kept: Cosigned;
    try {
      kept = openCosigned(note, { ...trust, ...guard.trust });
    } catch (error) {
      this.#ignore(error);
      return;
    }
    if (!(await guard.check(kept.head, cache.name))) return;
    const { size } = kept.head;
    // The node that pushes has its own, perhaps with later lines.
    if (size < (this.#published?.head.size ?? 0) + (this.#isPushing ? 1 : 0)) return;
    if (size === log.head.size && this.#pushes.size === 0)
      kept = this.#round = { head: log.head, lines: kept.lines };
    this.#published = kept;
    if (size >= (this.#newest?.head.size ?? 0)) this.#newest = kept;
    if (this.#meetsQuorum(kept)) this.release(size);
  }

  readonly #ignore = (error: unknown): undefined => {
    this.#parts.onNotice(`ignoring ${this.#parts.cache.name}: ${messageOf(error)}`, "cosignatures_lost");
  };

  /** Starts whatever is due, and sets the timer for what is not. */
  #step(): void {
    if (this.#isOver) {
      this.release();
      return;
    }
    const { log, timing } = this.#parts;
    this.#follow();
    const now = performance.now();
    let next = now + POLICY_POLL_MS;

    const round = this.#round;
    const links = this.#isPushing ? this.#links : [];
    if (
      log.head !== round.head &&
      (this.#meetsQuorum(round) || !links.some((link) => link.isExpected(round.head)))
    ) {
      const due = this.#roundBegan + timing.interval;
      if (due > now) next = Math.min(next, due);
      else [this.#round, this.#roundBegan] = [{ head: log.head, lines: new Map() }, now];
    }
    this.#knowsOfGrowth = log.head !== this.#round.head;

    for (const link of links) {
      const due = link.dueAt(this.#round.head);
      if (due > now) {
        next = Math.min(next, due);
      } else {
        const pushing = this.#push(link, this.#round).finally(() => this.#pushes.delete(pushing));
        this.#pushes.add(pushing);
      }
    }
    this.#stepIn(next - now);
  }

  #stepIn(milliseconds: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#step(), Math.ceil(milliseconds)).unref();
  }

  async #push(link: WitnessLink, round: Cosigned): Promise<void> {
    const line = await link.push(round.head);
    if (line !== undefined) {
      round.lines.set(link.key, line);
      this.#offer(round);
    }
    this.#step();
  }

  /** A line may come late, for a round that has been overtaken. */
  #offer(round: Cosigned): void {
    if (
      round.lines.size === 0 ||
      !this.#meetsQuorum(round) ||
      round.head.size < (this.#newest?.head.size ?? 0)
    )
      return;
    this.#newest = round;
    this.#isUnsaved = true;
    this.#saving ??= this.#save();
  }

  /** On disk before it is shown, so that `/checkpoint` does not go back after a restart. */
  async #save(): Promise<void> {
    const { cache, onNotice } = this.#parts;
    while (this.#isUnsaved && this.#newest) {
      const saved = this.#newest;
      this.#isUnsaved = false;
      await cache.write(signedHead(saved)).catch((error: unknown) => {
        onNotice(`cannot keep the cosignatures: ${messageOf(error)}`, "cosignatures_lost");
      });
      if (saved.head.size >= (this.#published?.head.size ?? 0)) this.#published = saved;
      if (this.#meetsQuorum(saved)) this.release(saved.head.size);
    }
    this.#saving = undefined;
  }

  #meetsQuorum({ lines }: Cosigned): boolean {
    const cosigners = this.#links.filter(({ key }) => lines.has(key)).map(({ witness }) => witness);
    return this.#trust !== undefined && meetsQuorum(this.#trust, cosigners);
  }

  /** The policy as it stands. A witness whose line is unchanged keeps its link. */
  #follow(): Trust {
    const trust = this.#parts.policy.current();
    if (trust === this.#trust || this.#isClosed) return trust;
    const before = this.#links;
    this.#trust = trust;
    this.#links = trust.witnesses.map((witness) => {
      const isSame = ({ key, witness: { name, url } }: WitnessLink) =>
        key === formatVerifierKey(witness.key) && name === witness.name && url === witness.url;
      return before.find(isSame) ?? new WitnessLink(witness, this.#parts);
    });
    for (const link of before) if (!this.#links.includes(link)) link.close();
    // A smaller quorum may be met already.
    this.#offer(this.#round);
    if (trust.quorum === "none") this.release();
    this.#stepIn(0);
    return trust;
  }
}
