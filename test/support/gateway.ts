import { join } from "node:path";
import { onTestFinished } from "vitest";
import { Gateway, type GatewayOptions } from "../../src/gateway/gateway.js";
import { keptReceipts, withRecords } from "../../src/gateway/records.js";
import { readFolder } from "../../src/gateway/folder.js";
import {
  ApproverClient,
  CallRefused,
  initGateway,
  type JsonObject,
  type NewGateway,
} from "../../src/index.js";
import { serveApprovers } from "../../src/server/index.js";
import type { LevelStore as Store } from "../../src/store/level.js";
import { addKey, testKey } from "./receipts.js";
import { withLedger } from "./work.js";

export const [alice, bob] = [testKey("alice"), testKey("bob")];
export const ALLOW_ALL = { permissions: { defaultMode: "bypassPermissions" } };

interface OpenOptions extends GatewayOptions {
  wrap?: (store: Store) => Store;
}

/** ./gateway and ./policy.json beside a running ./ledger that knows the approvers alice and bob. Nothing has it open. */
export async function withGatewayFolder(
  policy: object,
  { registered = true, ...settings }: Partial<NewGateway> & { registered?: boolean } = {},
) {
  const work = await withLedger([]);
  const { cwd, client, admin, paths, url } = work;
  const setPolicy = (content: object) => work.save("policy.json", JSON.stringify(content));
  setPolicy(policy);
  const folder = join(cwd, "gateway");
  const { publicKey } = await initGateway(folder, {
    agent: "agent",
    policy: join(cwd, "policy.json"),
    url,
    trust: paths.trust,
    ...settings,
  });
  const register = () => client.administer(addKey({ ...alice, key: publicKey, name: "agent" }), admin);
  if (registered) await register();
  for (const approver of [alice, bob]) await client.administer(addKey(approver, { role: "approver" }), admin);

  const events: string[] = [];
  /** The gateway's clock runs with the real one, this far ahead. */
  const clock = { ahead: 0, set: (time: string) => (clock.ahead = Date.parse(time) - Date.now()) };
  async function open({ wrap, ...options }: OpenOptions = {}, dir = folder) {
    const now = () => Date.now() + clock.ahead;
    const gateway = await Gateway.open(
      dir,
      { now, onNotice: (_, event) => events.push(event), ...options },
      wrap,
    );
    onTestFinished(() => gateway.close());
    return gateway;
  }

  /** The gateway's own receipts and approvals, in order. */
  const journal = async () =>
    withRecords(await readFolder(folder), async (rows) => {
      const receipts: JsonObject[] = [];
      for await (const { receipt } of keptReceipts(rows)) receipts.push(receipt);
      return receipts;
    });
  /** The same as the ledger has them, with the codes of any findings. */
  async function logged() {
    const { items } = (await (await work.get("/v1/receipts?order=oldest&limit=1000")).json()) as {
      items: { receipt: JsonObject; findings: { code: string }[] }[];
    };
    const own = items.filter(({ receipt }) => !("origin" in receipt));
    return {
      receipts: own.map(({ receipt }) => receipt),
      findings: own.flatMap(({ findings }) => findings.map(({ code }) => code)),
    };
  }
  return { ...work, folder, publicKey, register, setPolicy, open, events, clock, journal, logged };
}

export async function withGateway(policy: object, options: OpenOptions = {}) {
  const work = await withGatewayFolder(policy);
  return { ...work, gateway: await work.open(options) };
}

export async function approversOf(gateway: Gateway, options: Parameters<typeof serveApprovers>[1] = {}) {
  const server = await serveApprovers(gateway, { port: 0, onError: () => undefined, ...options });
  onTestFinished(() => server.close());
  const { url } = server;
  const as = (signer = alice) => new ApproverClient({ url, signer });
  const approve = async (id: string, signer = alice) => as(signer).approve(await as(signer).show(id));
  return { url, as, approve };
}

export async function refusalOf(running: Promise<unknown>): Promise<CallRefused> {
  const outcome = await running.then(
    (value) => new Error(`it ran, and gave ${JSON.stringify(value)}`),
    (error: unknown) => error,
  );
  if (outcome instanceof CallRefused) return outcome;
  throw outcome;
}

export async function requestOf(running: Promise<unknown>): Promise<string> {
  const refusal = await refusalOf(running);
  if (refusal.request === undefined) throw refusal;
  return refusal.request;
}

/** "allow", "success" and so on, with "approval" for an approval. */
export function gistOf(receipts: readonly JsonObject[]): unknown[] {
  return receipts.map(({ decision, outcome }) => decision ?? outcome ?? "approval");
}

/** Fails the next commit that writes a key starting with `prefix`. */
export function failing(fate: "lost" | "saved") {
  const control = { prefix: undefined as string | undefined };
  const wrap = (store: Store): Store => ({
    ...store,
    async commit(given) {
      const writes = [...given];
      const { prefix } = control;
      if (prefix === undefined || !writes.some(({ key }) => Buffer.from(key).toString().startsWith(prefix)))
        return store.commit(writes);
      control.prefix = undefined;
      if (fate === "saved") await store.commit(writes);
      throw new Error("the disk is full");
    },
  });
  return Object.assign(control, { wrap });
}
