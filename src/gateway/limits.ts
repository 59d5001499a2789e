import { present } from "../errors.js";
import type { Charge } from "../policy/limit.js";
import { CHARGES, type Counter, COUNTERS } from "./layout.js";
import type { Transaction } from "./state.js";

// A counter is a total and a queue of the charges in it. Each charge is added once and taken out once, so a call costs
// the same whatever the window holds. Until it is taken out, a charge that has run its time is still in the total.

/** The first charge for which there is no room. It charges nothing. */
export async function exceeded(
  rows: Transaction,
  charges: readonly Charge[],
  now: number,
): Promise<Charge | undefined> {
  for (const charge of charges) {
    const counter = await rows.get(COUNTERS(charge.counter));
    if (!counter) continue;
    const isOver = () => BigInt(counter.total) + charge.amount > charge.max;
    // Two for each that is added keep the queue from growing.
    for (let taken = 0; (taken < 2 || isOver()) && (await takeOldest(rows, charge.counter, counter, now));)
      taken++;
    if (isOver()) return charge;
  }
  return undefined;
}

export async function charge(rows: Transaction, charges: readonly Charge[], now: number): Promise<void> {
  for (const each of charges) {
    const { counter: id, amount } = each;
    const counter = (await rows.get(COUNTERS(id))) ?? { total: "0", first: 0, next: 0, until: 0 };
    // Never before the last one's, though the clock goes back or the window is shortened: the queue stays in order.
    const until = Math.max(each.until(now), counter.until);
    // A calendar day's charges all end together, and so are one.
    const last =
      until === counter.until && counter.next > counter.first
        ? await rows.get(CHARGES(id, counter.next - 1))
        : undefined;
    const next = counter.next + (last ? 0 : 1);
    rows.put(CHARGES(id, next - 1), { amount: String(BigInt(last?.amount ?? 0) + amount), until });
    rows.put(COUNTERS(id), {
      total: String(BigInt(counter.total) + amount),
      first: counter.first,
      next,
      until,
    });
  }
}

/** Deletes a counter in which nothing counts any more. */
export async function dropIfSpent(rows: Transaction, id: string, now: number): Promise<void> {
  const counter = await rows.get(COUNTERS(id));
  if (!counter || counter.until > now) return;
  for (let place = counter.first; place < counter.next; place++) rows.delete(CHARGES(id, place));
  rows.delete(COUNTERS(id));
}

async function takeOldest(rows: Transaction, id: string, counter: Counter, now: number): Promise<boolean> {
  if (counter.first === counter.next) return false;
  const { amount, until } = present(await rows.get(CHARGES(id, counter.first)));
  if (until > now) return false;
  rows.delete(CHARGES(id, counter.first++));
  counter.total = String(BigInt(counter.total) - BigInt(amount));
  rows.put(COUNTERS(id), counter);
  return true;
}
