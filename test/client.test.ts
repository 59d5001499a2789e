import { cpSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { digest, signReceipt } from "../src/index.js";
import { newFolder, startLedger, tempDir } from "./support/ledger.js";
import { addKey, at, call, chainOf, range, revokeKey, testKey } from "./support/receipts.js";

const gateway = testKey("gateway");
const gateways = [gateway];
const receipt = () => signReceipt(call("gateway"), gateway);

/** A `fetch` that stands between a client and its real ledger. */
function between(
  meddle: (send: (url?: URL) => Promise<Response>, url: URL, init: RequestInit) => Promise<Response>,
) {
  const calls: string[] = [];
  const proxy: typeof fetch = (input, init = {}) => {
    const url = input as URL;
    calls.push(`${init.method ?? ""} ${url.pathname}`);
    return meddle((to = url) => fetch(to, init), url, init);
  };
  return { calls, fetch: proxy };
}

const silence: Parameters<typeof between>[0] = (_send, _url, { signal }) =>
  new Promise((_, reject) => signal?.addEventListener("abort", () => reject(signal.reason as Error)));

const editing = (edit: (text: string) => string) =>
  between(async (send) => new Response(edit(await (await send()).text())));

describe("appending", () => {
  test("concurrent calls share a few requests and keep their order", async () => {
    const { newClient } = await startLedger({ gateways });
    const { calls, fetch } = between((send) => send());
    const client = newClient({ fetch });
    const chain = await chainOf(gateway, 2500);

    const logged = await Promise.all(chain.map((each) => client.append(each)));
    expect(logged.map(({ index, receiptHash }) => [index, receiptHash])).toEqual(
      chain.map((each, i) => [i + 3, digest(each)]),
    );
    expect(calls).toEqual(Array(3).fill("POST /v1/receipts"));
    expect(client.checkpoint?.size).toBe(2503);
  });

  test("large receipts are sent in requests that fit", async () => {
    const { client } = await startLedger({ gateways });
    const large = await Promise.all(
      range(300).map(() => signReceipt(call("gateway", { pad: "a".repeat(60_000) }), gateway)),
    );
    expect((await Promise.all(large.map((each) => client.append(each)))).map(({ index }) => index)).toEqual(
      range(300, 3),
    );
  });

  test("a refusal fails its own call alone, and is not retried", async () => {
    const { newClient } = await startLedger({ gateways });
    const { calls, fetch } = between((send) => send());
    const client = newClient({ fetch, retryMs: 5000 });
    const sent = [
      await receipt(),
      await signReceipt(call("other"), gateway),
      { type: "unsigned" },
      await receipt(),
    ];
    expect(await Promise.allSettled(sent.map((each) => client.append(each)))).toMatchObject([
      { value: { index: 3 } },
      {
        reason: {
          code: "wrong_agent",
          kind: "false",
          message: expect.stringMatching(/^the key of/) as string,
        },
      },
      { reason: { code: "malformed" } },
      { value: { index: 4 } },
    ]);
    expect(calls).toHaveLength(1);
  });

  test("a lost reply, a time-out and a busy proxy are retried, and the receipt is logged once", async () => {
    const { newClient, ledger } = await startLedger({ gateways });
    const faults: Parameters<typeof between>[0][] = [
      (send) => send().then(() => Promise.reject(new TypeError("connection reset"))),
      silence,
      () => Promise.resolve(new Response("<h1>Bad gateway</h1>", { status: 502 })),
    ];
    const { fetch } = between((send, ...rest) => faults.shift()?.(send, ...rest) ?? send());
    expect(
      await newClient({ fetch, retryMs: 20_000, timeoutMs: 1000 }).append(await receipt()),
    ).toMatchObject({ index: 3, duplicate: true });
    expect([faults.length, ledger.reads.head.size]).toEqual([0, 4]);
  });

  test("a time-out is retried even if it took longer than the time for retries", async () => {
    const { newClient } = await startLedger();
    let silences = 1;
    const { fetch } = between((send, url, init) => (silences-- > 0 ? silence(send, url, init) : send()));
    expect((await newClient({ fetch, retryMs: 500, timeoutMs: 1000 }).treeHead()).size).toBe(2);
  });

  test("when it gives up on a batch, nothing queued behind overtakes it", async () => {
    const { newClient, ledger } = await startLedger({ gateways });
    let failures = 1;
    const client = newClient({
      fetch: between((send) => (failures-- > 0 ? Promise.reject(new TypeError("down")) : send())).fetch,
    });
    const chain = await chainOf(gateway, 1200);

    const results = await Promise.allSettled(chain.map((each) => client.append(each)));
    expect(results).toMatchObject(chain.map(() => ({ reason: { code: "unreachable", kind: "unchecked" } })));
    expect(ledger.reads.head.size).toBe(3);
    expect(await client.append(at(chain, 0))).toMatchObject({ index: 3 });
  });

  test("admins who race each land their change", async () => {
    const { newClient, admin, client } = await startLedger();
    const racers = range(6).map((i) => testKey(`racer ${i}`));
    await Promise.all(racers.map((racer) => newClient().administer(addKey(racer), admin)));
    expect((await client.registry()).keys).toHaveLength(7);
  });
});

describe("a dishonest ledger is caught when it", () => {
  test.each<[string, string, (text: string) => string]>([
    ["gives another index", "bad_proof", (text) => text.replace('"index":3', '"index":2')],
    [
      "gives another proof",
      "bad_proof",
      (text) => text.replace(/"proof":\["(.)/, (_, char) => `"proof":["${char === "A" ? "B" : "A"}`),
    ],
    ["alters its checkpoint", "bad_checkpoint", (text) => text.replace("\\n4\\n", "\\n5\\n")],
    ["leaves out a result", "bad_reply", (text) => text.replace(/"results":.*/, '"results":[]}')],
    ["answers with something else", "bad_reply", () => "<html>"],
  ])("%s", async (_, code, edit) => {
    const { newClient } = await startLedger({ gateways });
    await expect(newClient({ fetch: editing(edit).fetch }).append(await receipt())).rejects.toMatchObject({
      code,
    });
  });

  test("has another key for the same origin", async () => {
    const [ours, theirs] = [await startLedger(), await startLedger({ gateways })];
    await expect(ours.newClient({ url: theirs.url }).append(await receipt())).rejects.toMatchObject({
      code: "bad_checkpoint",
    });
  });

  test("answers with the evidence of another entry", async () => {
    const { newClient } = await startLedger({ gateways });
    const { fetch } = between((send, url) => send(new URL("?index=1", url)));
    await expect(newClient({ fetch }).prove(2)).rejects.toMatchObject({ code: "bad_proof" });
  });

  test("hides a revocation from its list of keys", async () => {
    const { newClient, client, admin } = await startLedger({ gateways });
    await client.administer(revokeKey(gateway), admin);
    await client.administer(addKey(testKey("next")), admin);
    const { fetch } = editing((text) => text.replace(/^.*"action":"revoke".*\n/m, ""));
    await expect(newClient({ fetch }).registry()).rejects.toMatchObject({ code: "wrong_link" });
  });

  test.each([
    ["is rolled back", 0, /rolled back/],
    ["forks at the same size", 3, /two histories/],
    ["forks and grows", 9, /two histories/],
  ])("%s", async (_, count, message) => {
    const dir = await newFolder();
    const copy = join(tempDir(), "copy");
    cpSync(dir, copy, { recursive: true });
    const [honest, twin] = [await startLedger({ dir, gateways }), await startLedger({ dir: copy, gateways })];
    for (const each of await chainOf(gateway, 3)) await honest.client.append(each);
    for (const each of await chainOf(gateway, count)) await twin.client.append(each);

    const client = twin.newClient({ checkpoint: honest.client.checkpoint?.note });
    const caught = {
      code: "inconsistent_log",
      kind: "false",
      message: expect.stringMatching(message) as string,
    };
    await expect(client.treeHead()).rejects.toMatchObject(caught);
    await expect(client.append(await receipt())).rejects.toMatchObject(caught);
    expect(client.checkpoint?.note).toBe(honest.client.checkpoint?.note);
  });
});

test("an older checkpoint that the newest extends is no rollback", async () => {
  const { newClient, client, get } = await startLedger({ gateways });
  const old = await (await get("/v1/tree-head")).text();
  const { checkpoint } = await client.append(await receipt());
  const { fetch } = between((send, url) =>
    url.pathname === "/v1/tree-head" ? Promise.resolve(new Response(old)) : send(),
  );
  const cached = newClient({ fetch, checkpoint: checkpoint.note });
  expect([(await cached.treeHead()).size, cached.checkpoint?.size]).toEqual([3, 4]);
});

test("the token goes only with requests that need it", async () => {
  const { newClient, token } = await startLedger({ gateways });
  const withToken: string[] = [];
  const { fetch } = between((send, url, { headers }) => {
    if (JSON.stringify(headers).includes(token)) withToken.push(url.pathname);
    return send();
  });
  const client = newClient({ fetch });
  const sent = await receipt();
  await client.append(sent);
  expect(await client.inclusion(sent)).toMatchObject({ index: 3 });
  await expect(client.inclusion(await receipt())).rejects.toMatchObject({ code: "not_found" });
  await client.prove(3);
  expect(withToken).toEqual(["/v1/evidence"]);
});
