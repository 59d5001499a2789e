import type { Books } from "./books.js";
import { COUNTERS, DETAILS, type Key, LAPSED, OPEN_REQUESTS, REQUESTS, RUNNING } from "./layout.js";
import { dropIfSpent } from "./limits.js";
import { closeRequest, faultOf, refusal } from "./requests.js";
import type { Transaction } from "./state.js";

// What time alone changes. A scan only nominates rows: each step looks again at what it is about to change.

const DAY_MS = 86_400_000;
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

export function closeExpiredRequests(books: Books): Promise<void> {
  const { state, journal, now } = books;
  async function* steps(): AsyncGenerator<Step> {
    for await (const [, id] of state.scan(OPEN_REQUESTS.prefix)) {
      yield async (rows) => {
        const request = await rows.get(REQUESTS(id));
        if (request && now() >= request.expires)
          await closeRequest(rows, journal, {
            ...request,
            fault: faultOf(request, request.fields.policy_id, now()),
          });
      };
    }
  }
  return inSteps(books, steps());
}

/** Deletes arguments, results and salts that are past the retention period, and counters that count nothing. */
export function forget(books: Books): Promise<void> {
  const { state, journal, folder, now } = books;
  const before = now() - folder.settings.retention_days * DAY_MS;
  const remove =
    (key: string): Step =>
    (rows) =>
      rows.delete(key);

  async function* steps(): AsyncGenerator<Step> {
    // A few at a time, since one row may be large.
    for await (const [key, details] of state.scan(DETAILS.prefix, DETAILS.prefix, 16)) {
      if (details.time >= before) break;
      const opened = "opened" in details ? details.opened : undefined;
      yield async (rows) => {
        rows.delete(key);
        const request = opened === undefined ? undefined : await rows.get(REQUESTS(opened));
        if (!request) return;
        await closeRequest(rows, journal, {
          ...request,
          fault: refusal("approval_expired", "it was forgotten"),
        });
        rows.delete(REQUESTS(request.id));
      };
    }
    for await (const [key, { started }] of state.scan(LAPSED.prefix)) if (started < before) yield remove(key);
    for await (const [key, { until }] of state.scan(COUNTERS.prefix))
      if (until <= now()) yield (rows) => dropIfSpent(rows, idIn(key, COUNTERS), now());
  }
  return inSteps(books, steps());
}
