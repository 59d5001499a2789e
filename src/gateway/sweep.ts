import { inPages } from "../client/lists.js";
import type { Policy } from "../policy/policy.js";
import { textIn } from "../receipt/claims.js";
import type { Books } from "./books.js";
import {
  type Counter,
  COUNTERS,
  type Key,
  LAPSED,
  OPEN_REQUESTS,
  RECEIPTS,
  type Request,
  REQUESTS,
  RUNNING,
} from "./layout.js";
import { dropCounter } from "./limits.js";
import { closeRequest, faultOf, refusal, saveRequest } from "./requests.js";
import type { Transaction } from "./state.js";

// What time alone changes. A scan only nominates rows: each step looks again at what it is about to change.

/** They share a commit, and no call waits long behind them. */
const STEPS_AT_ONCE = 100;

type Step = (rows: Transaction) => unknown;

async function inSteps({ state }: Books, steps: AsyncIterable<Step>): Promise<void> {
  let batch: Step[] = [];
  const run = () => Promise.all(batch.map((step) => state.transact(step)));
  for await (const step of steps) {
    if (batch.push(step) < STEPS_AT_ONCE) continue;
    await run();
    batch = [];
  }
  await run();
}

function idIn(key: string, { prefix }: { prefix: Key<unknown> }): string {
  return key.slice(prefix.length);
}

/** Gives the outcome "unknown" to calls that started before `time` and were never reported. */
export async function lapseCalls(books: Books, time: number): Promise<void> {
  const { state, journal, onNotice } = books;
  let count = 0;
  async function* steps(): AsyncGenerator<Step> {
    for await (const [key, call] of state.scan(RUNNING.prefix)) {
      if (call.started >= time) continue;
      yield async (rows) => {
        if (!(await rows.get(key))) return;
        rows.delete(key);
        rows.put(LAPSED(idIn(key, RUNNING)), {
          ...call,
          unknown: await journal.outcome(rows, call, { outcome: "unknown" }),
        });
        count++;
      };
    }
  }
  await inSteps(books, steps());
  if (count > 0)
    onNotice(
      `calls that were allowed and never reported now have the outcome "unknown": ${count}`,
      "outcome_unknown",
    );
}

function forOpenRequests(
  books: Books,
  change: (rows: Transaction, request: Request) => Promise<void> | undefined,
): Promise<void> {
  async function* steps(): AsyncGenerator<Step> {
    for await (const [, id] of books.state.scan(OPEN_REQUESTS.prefix)) {
      yield async (rows) => {
        const request = await rows.get(REQUESTS(id));
        if (request) await change(rows, request);
      };
    }
  }
  return inSteps(books, steps());
}

/** Makes the faults of requests final, so that none revives if an old policy returns. */
export function settleRequests(books: Books, policyId: () => string): Promise<void> {
  const { journal, now } = books;
  return forOpenRequests(books, (rows, request) => {
    const fault = faultOf(request, policyId(), now());
    if (!fault) return undefined;
    // One that was answered stays open for its time, so that the agent is told what became of it.
    if (request.state === "pending" || now() >= request.expires)
      return closeRequest(rows, journal, { ...request, fault });
    return request.fault ? undefined : saveRequest(rows, { ...request, fault });
  });
}

/** This folder may be a copy. The ledger would confirm the same use to each copy, and the call would run in each. */
export function voidClaimedRequests(books: Books): Promise<void> {
  const fault = refusal("approval_replayed", "its use was recorded before the gateway restarted; ask again");
  return forOpenRequests(
    books,
    (rows, request) => request.use && closeRequest(rows, books.journal, { ...request, fault }),
  );
}

/** Ends what could still store or use the values of these receipts. Returns the keys of the requests that they opened. */
export async function endCalls(books: Books, numbers: readonly number[]): Promise<string[]> {
  const { state, journal } = books;
  const requests = new Set<string>();
  async function* steps(): AsyncGenerator<Step> {
    for await (const page of inPages(numbers, STEPS_AT_ONCE)) {
      // Receipts stay, so this finds the same requests when it is repeated. A damaged one must not save its values.
      const receipts = await Promise.all(
        page.map((number) => state.get(RECEIPTS(number)).catch(() => undefined)),
      );
      for (const [i, id] of receipts.map((receipt) => textIn(receipt?.request_id)).entries()) {
        if (id === undefined) continue;
        yield async (rows) => {
          const request = await rows.get(REQUESTS(id));
          if (request && request.decision !== page[i]) return;
          requests.add(REQUESTS(id));
          if (request)
            await closeRequest(rows, journal, {
              ...request,
              fault: refusal("approval_expired", "it was forgotten"),
            });
        };
      }
    }
    // A late report would bring their values back.
    const chosen = new Set(numbers);
    for await (const [key, { number }] of state.scan(LAPSED.prefix))
      if (chosen.has(number)) yield (rows) => rows.delete(key);
  }
  await inSteps(books, steps());
  return [...requests];
}

/** Removes the counters that count nothing. */
export async function dropSpentCounters(books: Books, policy: () => Policy): Promise<void> {
  const { state, now } = books;
  async function* steps(): AsyncGenerator<Step> {
    const isSpent = ({ limit, last, until }: Counter) =>
      (policy().endOfCharge(limit, last) ?? until) <= now();
    for await (const [key, counter] of state.scan(COUNTERS.prefix))
      if (isSpent(counter)) yield (rows) => dropCounter(rows, idIn(key, COUNTERS), isSpent);
  }
  await inSteps(books, steps());
}
