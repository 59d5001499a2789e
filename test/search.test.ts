import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  digest,
  type Found,
  type JsonObject,
  type LedgerClient,
  type Query,
  signReceipt,
} from "../src/index.js";
import { findMatches } from "../src/ledger/search.js";
import type { Log } from "../src/ledger/log.js";
import { approve, approver, REFUND } from "./support/approvals.js";
import { startLedger } from "./support/ledger.js";
import { addKey, at, bytesOf, call, chainOf, range, testKey } from "./support/receipts.js";

const [gateway, other] = [testKey("gateway"), testKey("other")];
const START = Date.parse("2026-07-08T00:00:00Z");
const iso = (minutes: number) => new Date(START + minutes * 60_000).toISOString();

interface Item {
  index: number;
  receipt_hash: string;
  logged_at: string;
  receipt: Record<string, unknown>;
}
interface Page {
  items: Item[];
  next: string | null;
}

async function foundBy(client: LedgerClient, query: Query): Promise<Found[]> {
  const all = [];
  for await (const found of client.search(query)) all.push(found);
  return all;
}

test("every query and every count of activity gives what a full scan gives, before and after a restart", async () => {
  let now = START;
  const wrap = () => ({ now: () => now + 1e12 });
  let running = await startLedger({ wrap });
  for (const signer of [gateway, other])
    await running.client.administer(addKey(signer, { agents: ["*"] }), running.admin);
  await running.client.administer(addKey(approver, { role: "approver" }), running.admin);

  const approvals = await Promise.all(range(3).map(() => approve({ policy_version: "p1" })));
  const some = <T>(...values: T[]) => fc.option(fc.constantFrom(...values), { nil: undefined, freq: 3 });
  const fields = fc.record({
    type: fc.constantFrom("agent.tool_call.v1", "agent.decision.v1", "x"),
    agent_id: some("a", "a=b", "gateway", "ação"),
    tool_name: some("refund", "book", ""),
    policy_id: some("p1", "p2"),
    decision: some("allow", "ask", "deny", "defer"),
    parent_approval_ref: some(...approvals.map(digest)),
    decision_ref: some(digest(1), digest(2)),
    action_digest: some(digest(3), digest(REFUND)),
  });
  const receipts = await Promise.all(
    fc.sample(fields, 3400).map((each, i) => {
      // Mostly in step with the log, but with a few clocks far off, and a few missing.
      const timestamp = i % 97 === 0 ? undefined : iso(i % 1301 === 0 ? 3400 - i : i);
      return signReceipt(
        { ...each, i, timestamp, conversation_id: `c${Math.floor(i / 700)}` },
        i % 3 ? gateway : other,
      );
    }),
  );
  for (const [i, approval] of approvals.entries()) receipts.splice(i * 1500, 0, approval);
  for (let next = 0, size = 1; next < receipts.length; size = (size * 7) % 311, now += 60_000)
    await running.ledger.append(receipts.slice(next, (next += size)).map(bytesOf));

  const scanned = await Promise.all(
    range(running.ledger.reads.head.size).map((index) => running.ledger.reads.entry(index)),
  );
  const rows = scanned.map(({ index, leaf, loggedAt }) => {
    const r = JSON.parse(Buffer.from(leaf).toString()) as Record<string, string | undefined> & {
      signature: JsonObject;
    };
    const isApproval = r.type === "human.approval.v1";
    const signer = isApproval
      ? "approver"
      : [gateway, other].find(({ key }) => key === r.signature.public_key)?.name;
    const values: Record<string, string | undefined> = {
      type: r.type,
      signer: signer ?? "admin",
      agent: r.agent_id ?? (isApproval ? undefined : signer),
      tool: isApproval ? "refund.issue" : r.tool_name,
      policy: r.policy_version ?? r.policy_id,
      decision: r.decision,
      conversation: r.conversation_id,
      approver: r.approver_id,
      approval: isApproval ? digest(r) : r.parent_approval_ref,
      cites: r.decision_ref,
      action:
        isApproval || (r.type === "agent.decision.v1" && r.decision !== "allow")
          ? r.action_digest
          : undefined,
    };
    return { index, values, loggedAt, time: Date.parse(r.approved_at ?? r.timestamp ?? "") };
  });

  const rarely = <T>(arbitrary: fc.Arbitrary<T>) =>
    fc.oneof({ weight: 4, arbitrary: fc.constant(undefined) }, arbitrary);
  const valuesOf = (field: string) => [
    ...new Set(rows.flatMap(({ values }) => values[field] ?? [])),
    "no such value",
  ];
  const claimed = rarely(fc.integer({ min: -5, max: 3405 }).map(iso));
  const logged = rarely(fc.integer({ min: -1, max: 30 }).map((minutes) => iso(minutes + 1e12 / 60_000)));
  const queries = fc.record({
    terms: fc.record(
      Object.fromEntries(
        Object.keys(at(rows, 0).values).map((field) => [field, rarely(fc.constantFrom(...valuesOf(field)))]),
      ),
    ),
    times: fc.record({ since: claimed, until: claimed, logged_since: logged, logged_until: logged }),
    order: fc.constantFrom("newest", "oldest"),
    limit: fc.constantFrom(97, 1000, 10_000),
  });
  const within = (time: number, from?: string, to?: string) =>
    (!from || time >= Date.parse(from)) && (!to || time < Date.parse(to));

  let nonEmpty = 0;
  const agrees = fc.asyncProperty(queries, async ({ terms, times, order, limit }) => {
    const expected = rows
      .filter(({ values }) =>
        Object.entries(terms).every(([field, value]) => value === undefined || values[field] === value),
      )
      .filter(
        ({ time, loggedAt }) =>
          within(time, times.since, times.until) && within(loggedAt, times.logged_since, times.logged_until),
      )
      .map(({ index }) => index);
    const given = Object.entries({ ...terms, ...times, order, limit: String(limit) }).filter(
      ([, value]) => value !== undefined,
    );
    const found = [];
    for (let cursor: string | null = ""; cursor !== null;) {
      const params = new URLSearchParams([...given, ...(cursor ? [["cursor", cursor]] : [])] as [
        string,
        string,
      ][]);
      const page = (await (await running.get(`/v1/matches?${params.toString()}`)).json()) as {
        indexes: number[];
        next: string | null;
      };
      found.push(...page.indexes);
      cursor = page.next;
    }
    expect(found).toEqual(order === "oldest" ? expected : expected.reverse());
    if (found.length > 0) nonEmpty++;
  });
  const minutes = fc.uniqueArray(fc.integer({ min: -5, max: 3405 }), { minLength: 2, maxLength: 12 });
  const counts = fc.asyncProperty(minutes, async (unsorted) => {
    const bounds = unsorted.sort((a, b) => a - b).map(iso);
    const periods = bounds.slice(1).map((until, i) => {
      const inside = rows.filter(({ time }) => within(time, bounds[i], until));
      const [allow = 0, ask = 0, deny = 0] = ["allow", "ask", "deny"].map(
        (decision) => inside.filter(({ values }) => values.decision === decision).length,
      );
      return { allow, ask, deny, other: inside.length - allow - ask - deny };
    });
    const reply = await running.get(`/v1/activity?bounds=${bounds.map((bound) => Date.parse(bound)).join()}`);
    expect(await reply.json()).toEqual({ periods });
  });
  await fc.assert(agrees);
  await fc.assert(counts, { numRuns: 40 });
  await running.stop();
  running = await startLedger({ dir: running.dir, wrap });
  await fc.assert(agrees, { seed: 1, numRuns: 150 });
  expect(nonEmpty).toBeGreaterThan(100);
});

test("a page searches a bounded stretch of a huge log, and says where to go on", async () => {
  let searched = 0;
  const find = (_store: unknown, _filter: unknown, from: number, to: number) => (
    (searched += to - from),
    Promise.resolve([])
  );
  const { next } = await findMatches(
    { search: { find } } as unknown as Log,
    { order: "newest", limit: 10 },
    2 ** 40,
  );
  expect(searched).toBeLessThan(5_000_000);
  expect(next).toBe(2 ** 40 - searched);
});

describe("GET /v1/receipts", () => {
  test("a cursor neither skips nor repeats while the log grows", async () => {
    const { client, get } = await startLedger({ gateways: [gateway] });
    const grow = async (count: number) =>
      Promise.all((await chainOf(gateway, count)).map((each) => client.append(each)));
    const page = async (query: string) =>
      (await (await get(`/v1/receipts?agent=gateway&limit=4&${query}`)).json()) as Page;
    await grow(6);
    const [newest, oldest] = [await page(""), await page("order=oldest")];
    await grow(2);
    const pages = [
      newest,
      await page(`cursor=${newest.next}`),
      oldest,
      await page(`order=oldest&cursor=${oldest.next}`),
    ];
    expect(pages.map(({ items }) => items.map(({ index }) => index))).toEqual([
      [8, 7, 6, 5],
      [4, 3],
      [3, 4, 5, 6],
      [7, 8, 9, 10],
    ]);
    expect([at(pages, 1).next, at(pages, 3).next]).toEqual([null, null]);
    expect(at(newest.items, 0)).toEqual(await (await get("/v1/entries/8")).json());

    for (const query of [
      `order=oldest&cursor=${newest.next}`,
      "cursor=x",
      "limit=1001",
      "since=2027-01-02",
      "agnet=a",
      "agent=a&agent=b",
    ])
      expect([query, (await get(`/v1/receipts?${query}`)).status]).toEqual([query, 400]);
  });

  test("a page of large entries ends early, and the next has the rest", async () => {
    const { ledger, get } = await startLedger({ gateways: [gateway] });
    const large = await Promise.all(
      range(150).map(() => signReceipt(call("gateway", { pad: "a".repeat(60_000) }), gateway)),
    );
    await ledger.append(large.map(bytesOf));
    const first = (await (await get("/v1/receipts?limit=1000")).json()) as Page;
    const second = (await (await get(`/v1/receipts?limit=1000&cursor=${first.next}`)).json()) as Page;
    expect(first.items.length).toBeLessThan(150);
    expect([...first.items, ...second.items].map(({ index }) => index)).toEqual(range(153).reverse());
  });
});

describe("the client", () => {
  test("draws a sample in which every match has its chance", async () => {
    const { client } = await startLedger({ gateways: [gateway] });
    await Promise.all((await chainOf(gateway, 6)).map((each) => client.append(each)));
    const seen = new Set<number>();
    // One is missed by chance less than once in ten billion runs.
    for (let round = 0; round < 40; round++) {
      const drawn = (await foundBy(client, { agent: "gateway", sample: 3 })).map(({ index }) => index);
      expect(new Set(drawn).size).toBe(3);
      for (const index of drawn) seen.add(index);
    }
    expect([...seen].sort()).toEqual(range(6, 3));
    expect(await foundBy(client, { sample: 100 })).toHaveLength(9);
  });

  test.each([
    ["bad_proof", "v1/entries", (text: string) => text.replace('"refund"', '"lookup"')],
    ["bad_proof", "v1/matches", (text: string) => text.replace("[4,3]", "[4,2]")],
    ["bad_reply", "v1/matches", (text: string) => text.replace("[4,3]", "[4,4]")],
    ["bad_reply", "v1/entries", () => '{"items":[]}'],
  ])("refuses a false answer: %s from %s", async (code, route, edit) => {
    const { client, newClient } = await startLedger({ gateways: [gateway] });
    await Promise.all((await chainOf(gateway, 2)).map((each) => client.append(each)));
    const deceived = newClient({
      async fetch(url, init) {
        const reply = await fetch(url, init);
        return (url as URL).pathname === `/${route}` ? new Response(edit(await reply.text())) : reply;
      },
    });
    await expect(foundBy(deceived, { tool: "refund" })).rejects.toMatchObject({ code });
  });
});
