import { randomBytes } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import {
  ApproverClient,
  connectGateway,
  CounterfoilError,
  digest,
  type RemoteGateway,
} from "../../src/index.js";
import { CLI, startIn } from "../support/cli.js";
import { alice, ALLOW_ALL, withGatewayFolder } from "../support/gateway.js";
import { tempDir } from "../support/ledger.js";
import { range } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { parse } from "../support/work.js";

const ROUNDS = Number(process.env.CRASH_ROUNDS ?? 20);
const SERVE = [process.execPath, CLI, "gateway", "serve", "--port", "0", "--json"];

test(
  `a gateway is killed ${ROUNDS} times under load: every call that ran is logged, no limit is passed, no approval runs twice`,
  async () => {
    const limits = [{ name: "each", for: "book", key: "args.contact", max: 3, window: "7d" }];
    const { cwd, cli, journal, open } = await withGatewayFolder({ permissions: { allow: ["book"] }, limits });
    const ran = { decisions: [] as string[], contacts: new Map<number, number>(), refunds: [] as string[] };
    const counts = { bookings: 0, orders: 0 };
    /** Each is tried again after every kill, whatever became of it. */
    const requests: string[] = [];

    async function book(gate: RemoteGateway): Promise<never> {
      for (;;) {
        const contact = counts.bookings++ >> 3;
        const answer = await gate.authorize({ tool: "book", args: { contact } });
        if (answer.decision !== "allow") continue;
        ran.decisions.push(answer.receipt);
        ran.contacts.set(contact, (ran.contacts.get(contact) ?? 0) + 1);
        // Not awaited, since a report waits for the gateway to come back.
        gate.report(answer.call, { outcome: "success" }).catch(() => undefined);
      }
    }
    async function refund(gate: RemoteGateway, approver: ApproverClient): Promise<never> {
      const resume = async (request: string) => {
        if ((await gate.authorize({ request })).decision === "allow") ran.refunds.push(request);
      };
      for (const request of requests.slice(-4)) await resume(request);
      for (;;) {
        const { request } = (await gate.authorize({ tool: "refund", args: { order: counts.orders++ } })) as {
          request: string;
        };
        requests.push(request);
        await approver.approve(await approver.show(request));
        await Promise.all([resume(request), resume(request)]);
      }
    }

    for (const delay of fc.sample(fc.integer({ min: 0, max: 20 }), ROUNDS)) {
      const { banner, stop } = await startIn(cwd, SERVE);
      const gate = await connectGateway(join(cwd, "gateway/agent.json"));
      const approver = new ApproverClient({ url: String(parse(banner).approver_url), signer: alice });
      const work = Promise.allSettled([
        ...range(4).map(() => book(gate)),
        refund(gate, approver),
        refund(gate, approver),
      ]);
      // However slow the machine, the kill comes while approvals are being used.
      const refunded = ran.refunds.length;
      await until(() => expect(ran.refunds.length).toBeGreaterThan(refunded));
      await sleep(delay * 23);
      await stop("SIGKILL");
      expect(await work).toMatchObject(range(6).map(() => ({ reason: { code: "unreachable" } })));
    }
    await (await open()).flush();

    const receipts = await journal();
    const allowed = new Set(receipts.filter(({ decision }) => decision === "allow").map(digest));
    expect(ran.decisions.filter((hash) => !allowed.has(hash))).toEqual([]);
    expect(Math.max(...ran.contacts.values())).toBe(3);
    expect(new Set(ran.refunds).size).toBe(ran.refunds.length);
    const ended = new Set(receipts.map(({ decision_ref }) => decision_ref));
    expect(ran.decisions.filter((hash) => !ended.has(hash))).toEqual([]);
    await cli("gateway export --out all.jsonl");
    expect((await cli("audit --receipts all.jsonl --records all.jsonl")).code).toBe(0);
    console.log(
      `${receipts.length} receipts, ${ran.decisions.length} bookings, ${ran.refunds.length} refunds`,
    );
  },
  Math.max(300_000, ROUNDS * 5000),
);

test("on a disk that fills, no call runs unrecorded, and the gateway goes on once there is room", async () => {
  const { cwd, folder, logged } = await withGatewayFolder(ALLOW_ALL);
  const disk = tempDir();
  const script =
    'mount -t tmpfs -o size=6m small "$1" && cp -a "$2" "$1/gateway" && cd "$1" && shift 2 && exec "$@"';
  const agentFile = join(cwd, "agent.json");
  const { pid, stop } = await startIn(cwd, [
    "unshare",
    "-rm",
    "sh",
    "-c",
    script,
    "sh",
    disk,
    folder,
    ...SERVE,
    "--agent-file",
    agentFile,
  ]);
  const ballast = `/proc/${pid}/root${disk}/ballast`;
  writeFileSync(ballast, Buffer.alloc(5 << 20));
  const gate = await connectGateway(agentFile);
  const ran: string[] = [];
  async function call(): Promise<void> {
    const answer = await gate.authorize({
      tool: "pay",
      args: { padding: randomBytes(20_000).toString("base64") },
    });
    if (answer.decision !== "allow") throw new Error(answer.reason);
    ran.push(answer.receipt);
  }

  const failure = await (async () => {
    for (;;) await call();
  })().catch((error: unknown) => error as CounterfoilError);
  expect([failure.code, failure.message]).toEqual(["halted", expect.stringContaining("No space left")]);
  await expect(call()).rejects.toBeInstanceOf(CounterfoilError);
  rmSync(ballast);
  await vi.waitFor(call, 10_000);
  expect(await stop()).toBe(0);
  const { receipts, findings } = await logged();
  expect([receipts.map(digest), findings]).toEqual([ran, []]);
});
