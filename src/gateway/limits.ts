import { present } from "../errors.js";
import type { Charge } from "../policy/limit.js";
import { CHARGES, type Counter, COUNTERS } from "./layout.js";
import type { Transaction } from "./state.js";

// A counter is a total and a queue of the charges in it. Each charge is added once and taken out once, so a call costs
// the same whatever the window holds. Until it is taken out, a charge that has run its time is still in the total.
// How long that time is, the policy in force says.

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
    for (let taken = 0; (taken < 2 || isOver()) && (await takeOldest(rows, charge, counter, now));) taken++;
    if (isOver()) return charge;
  }
  return undefined;
}

export async function charge(rows: Transaction, charges: readonly Charge[], now: number): Promise<void> {
  for (const { counter: id, amount, name: limit, until } of charges) {
    const { total = "0", first = 0, next = 0, last = 0 } = (await rows.get(COUNTERS(id))) ?? {};
    // Never before the last one, though the clock goes back: the queue stays in order.
    const time = Math.max(now, last);
    // A calendar day's charges all end together, and so are one.
    const joined =
      next > first && until(last) === until(time) ? await rows.get(CHARGES(id, next - 1)) : undefined;
    const place = joined ? next - 1 : next;
    rows.put(CHARGES(id, place), { amount: String(BigInt(joined?.amount ?? 0) + amount), time });
    rows.put(COUNTERS(id), {
      limit,
      total: String(BigInt(total) + amount),
      first,
      next: place + 1,
      last: time,
      until: until(time),
    });
  }
}

export async function dropCounter(
  rows: Transaction,
  id: string,
  isSpent: (counter: Counter) => boolean,
): Promise<void> {
  const counter = await rows.get(COUNTERS(id));
  if (!counter || !isSpent(counter)) return;
  for (let place = counter.first; place < counter.next; place++) rows.delete(CHARGES(id, place));
  rows.delete(COUNTERS(id));
}

async function takeOldest(
  rows: Transaction,
  { counter: id, until }: Charge,
  counter: Counter,
  now: number,
): Promise<boolean> {
  if (counter.first === counter.next) return false;
  const { amount, time } = present(await rows.get(CHARGES(id, counter.first)));
  if (until(time) > now) return false;
  rows.delete(CHARGES(id, counter.first++));
  counter.total = String(BigInt(counter.total) - BigInt(amount));
  rows.put(COUNTERS(id), counter);
  return true;
}
