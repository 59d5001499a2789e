import { unwatchFile, watchFile } from "node:fs";
import { type Answer, Call, type Outcome, type Release, type RequestStatus } from "../client/gateway-api.js";
import { CounterfoilError, messageOf } from "../errors.js";
import { trySigning } from "../keyfile/outside.js";
import { usesDirectory } from "../permissions/index.js";
import { type FactFunctions, LookupNeeded } from "../policy/facts.js";
import type { Policy } from "../policy/policy.js";
import { shaped } from "../receipt/shape.js";
import type { LevelStore } from "../store/level.js";
import { Attempt, trippedGround } from "./attempt.js";
import { type Books, type BooksOptions, openBooks, openStore } from "./books.js";
import { boundedJson } from "./bounded.js";
import { Desk } from "./desk.js";
import { carryOutOrder, erase, type Erased, eraserOf, forgetOldValues } from "./erasure.js";
import { type GatewayFolder, readFolder } from "./folder.js";
import { Gate, type WaitOptions } from "./gate.js";
import { loadWhole, type PolicyInForce, putInForce } from "./in-force.js";
import { REQUESTS } from "./layout.js";
import { recordOutcome } from "./outcome.js";
import { findRequest, noSuchRequest } from "./requests.js";
import type { Selection } from "./selection.js";
import { dropSpentCounters, lapseCalls, settleRequests, voidClaimedRequests } from "./sweep.js";

const SWEEP_MS = 60_000;
const HOUR_MS = 3_600_000;
/** A waiting caller also learns of an expiry, a new policy or a closed gateway, which send no answer. */
const RECHECK_MS = 1000;

export interface GatewayOptions extends BooksOptions {
  /** What the policy's `function` facts call, by name. */
  facts?: FactFunctions | undefined;
}

/** A gateway in this process. Only one process at a time can have a folder open. */
export class Gateway extends Gate {
  /** The approvers' side, which `serveApprovers` exposes. */
  readonly desk: Desk;
  readonly #books: Books;
  readonly #functions: FactFunctions;
  readonly #timer = setInterval(() => void this.#sweepQuietly(), SWEEP_MS).unref();
  readonly #onOrder = () => void this.#sweepQuietly();
  #inForce: PolicyInForce;
  #sweeping: Promise<unknown> = Promise.resolve();
  #forgotAt = -Infinity;
  #closing: Promise<void> | undefined;

  /** `wrapStore` lets a test fail or pause the store. */
  static async open(
    dir: string,
    options: GatewayOptions = {},
    wrapStore = (store: LevelStore) => store,
  ): Promise<Gateway> {
    const folder = await readFolder(dir);
    const { facts = {} } = options;
    const policy = await loadWhole(folder, facts);
    const books = await openBooks(folder, wrapStore(await openStore(folder)), options);
    try {
      // A program may give a signer that is not ready yet.
      if (!options.signer) await trySigning(books.journal.signer);
      await lapseCalls(books, Infinity);
      await voidClaimedRequests(books);
      // Before any call can use what is to be erased.
      await carryOutOrder(books);
      const inForce = await putInForce(books, policy);
      await settleRequests(books, () => inForce.id);
      const gateway = new Gateway(books, inForce, facts);
      void gateway.#sweepQuietly();
      return gateway;
    } catch (error) {
      await books.close();
      throw error;
    }
  }

  private constructor(books: Books, inForce: PolicyInForce, functions: FactFunctions) {
    super();
    this.#books = books;
    this.#inForce = inForce;
    this.#functions = functions;
    this.desk = new Desk(books, () => this.policyId);
    watchFile(books.folder.paths.erasure, { interval: 250, persistent: false }, this.#onOrder);
  }

  get folder(): GatewayFolder {
    return this.#books.folder;
  }

  get offLimits(): Policy["offLimits"] {
    return this.#inForce.policy.offLimits;
  }

  get policyId(): string {
    return this.#inForce.id;
  }

  async consult(given: Call): Promise<Answer> {
    const { request, context, tripped, ...call } = shaped(
      Call,
      boundedJson(given, "the call"),
      "the call",
      "usage",
    );
    const found = request === undefined ? undefined : await findRequest(this.#books.state, request);
    const stored = call.args ? undefined : found?.asked;
    const tool = call.tool ?? found?.request.fields.tool_name;
    if (tool === undefined)
      throw request === undefined
        ? new CounterfoilError("usage", 'the call: "tool" is missing')
        : noSuchRequest(request);

    const args = call.args ?? stored?.args ?? {};
    const place = call.cwd ?? stored?.cwd ?? process.cwd();
    const cwd = usesDirectory(tool) ? place : undefined;
    // A request's receipts all go to the conversation in which it was made.
    const conversation = found ? found.request.fields.conversation_id : call.conversation;
    const attempted = {
      ...call,
      tool,
      args,
      place,
      cwd,
      conversation,
      context,
      request,
      tripped: tripped && trippedGround(tripped),
    };
    const attempt = new Attempt(this.#books, () => this.#inForce, attempted);
    const answer = await attempt.decide().catch((error: unknown): Answer => {
      if (error instanceof LookupNeeded) return { decision: "lookup", ...error.lookup };
      throw error;
    });
    if (attempt.opened) this.desk.announce("request", attempt.opened);
    return stored && answer.decision === "allow" ? { ...answer, resumed: { tool, args, cwd } } : answer;
  }

  report(id: string, outcome: Outcome): Promise<Release> {
    return recordOutcome(this.#books, this.#inForce.policy, id, outcome);
  }

  async status(id: string, { waitMs = 0, signal }: WaitOptions = {}): Promise<RequestStatus> {
    const deadline = performance.now() + waitMs;
    let wake: () => void = () => undefined;
    const onAbort = () => wake();
    const onAnswer = (answered: RequestStatus) => {
      if (answered.id === id) wake();
    };
    this.desk.events.on("answer", onAnswer);
    signal?.addEventListener("abort", onAbort);
    try {
      for (;;) {
        signal?.throwIfAborted();
        const changed = new Promise<void>((resolve) => (wake = resolve));
        const request = await this.#books.state.transact((rows) => rows.get(REQUESTS(id)));
        if (!request) throw noSuchRequest(id);
        const status = this.desk.statusOf(request);
        const left = deadline - performance.now();
        if (status.status !== "pending" || left <= 0) return status;
        const timer = setTimeout(wake, Math.min(left, RECHECK_MS));
        await changed;
        clearTimeout(timer);
      }
    } finally {
      this.desk.events.off("answer", onAnswer);
      signal?.removeEventListener("abort", onAbort);
    }
  }

  deniedTools(tools: readonly string[]): Promise<string[]> {
    return Promise.resolve(tools.filter((tool) => this.#inForce.policy.denies(tool)));
  }

  /** Reads the policy again, and returns its id. If it does not load, the old one stays in force. */
  async reload(): Promise<string> {
    this.#inForce = await putInForce(this.#books, await loadWhole(this.folder, this.#functions));
    await settleRequests(this.#books, () => this.policyId);
    return this.policyId;
  }

  /** Resolves once every receipt so far is proved to be in the log, or set aside. They are sent without this too. */
  flush(): Promise<void> {
    return this.#books.outbox.flush();
  }

  /** Erases the values of the chosen calls from the store and its files, and signs a receipt that says how many. */
  erase(selection: Selection): Promise<Erased> {
    return this.#inTurn((books) => erase(eraserOf(books), selection));
  }

  /** Does now what it does every minute: gives up on calls after an hour, closes requests, and forgets on time. */
  sweep(): Promise<void> {
    return this.#inTurn(async (books) => {
      await lapseCalls(books, books.now() - HOUR_MS);
      await settleRequests(books, () => this.policyId);
      await carryOutOrder(books);
      if (books.now() - this.#forgotAt < HOUR_MS) return;
      this.#forgotAt = books.now();
      await forgetOldValues(books);
      await dropSpentCounters(books, () => this.#inForce.policy);
    });
  }

  /** Tries for three seconds to deliver what is left. The rest goes when the folder is next opened. */
  close(): Promise<void> {
    clearInterval(this.#timer);
    unwatchFile(this.folder.paths.erasure, this.#onOrder);
    // Values that are deleted and not yet shredded would stay in the files.
    return (this.#closing ??= this.#sweeping.then(() => this.#books.close()));
  }

  #inTurn<T>(work: (books: Books) => Promise<T>): Promise<T> {
    const working = this.#sweeping.then(() => work(this.#books));
    this.#sweeping = working.catch(() => undefined);
    return working;
  }

  #sweepQuietly(): Promise<void> {
    return this.sweep().catch((error: unknown) => {
      if (!this.#closing)
        this.#books.onNotice(`upkeep failed, and will be tried again: ${messageOf(error)}`, "upkeep_failed");
    });
  }
}
