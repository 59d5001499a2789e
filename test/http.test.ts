import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import * as v from "valibot";
import { describe, expect, onTestFinished, test } from "vitest";
import * as api from "../src/client/api.js";
import {
  checkConsistency,
  checkInclusion,
  digest,
  leafHash,
  newReaderToken,
  openCheckpoint,
  parseTrust,
  signReceipt,
} from "../src/index.js";
import { splitEntries } from "../src/merkle/tile.js";
import { canonical } from "../src/receipt/json.js";
import { thumbprint } from "../src/receipt/keys.js";
import { signControl } from "../src/receipt/sign.js";
import { serveLedger } from "../src/server/index.js";
import { ORIGIN, startLedger } from "./support/ledger.js";
import { NaiveTree } from "./support/naive-tree.js";
import {
  addKey,
  at,
  bytesOf,
  call,
  chainOf,
  jsonLines,
  range,
  revokeKey,
  testKey,
} from "./support/receipts.js";

const gateway = testKey("gateway");
const gateways = [gateway];
const NDJSON = "application/x-ndjson";

async function body<S extends v.GenericSchema>(
  schema: S,
  response: Promise<Response>,
): Promise<v.InferOutput<S>> {
  return v.parse(schema, await (await response).json());
}

async function refusal(pending: Promise<Response>): Promise<string> {
  const { error } = await body(api.ErrorReply, pending);
  return `${(await pending).status} ${error.code}: ${error.message}`;
}

describe("POST /v1/receipts", () => {
  test("answers one receipt with 201 and a proof, and the same again with 200", async () => {
    const { post, trust, get } = await startLedger({ gateways });
    const receipt = await signReceipt(call("gateway", { text: "ação 😀", 10: 1, 9: 2 }), gateway);

    const response = await post(JSON.stringify(receipt, null, 4), "application/x-www-form-urlencoded");
    const reply = v.parse(v.strictObject(api.AppendReply.entries), await response.json());
    expect([response.status, response.headers.get("content-type")]).toEqual([
      201,
      "application/json; charset=utf-8",
    ]);
    expect(reply).toMatchObject({
      index: 3,
      receipt_hash: digest(receipt),
      duplicate: false,
      findings: [],
      tree_size: 4,
    });
    checkInclusion(
      leafHash(Buffer.from(canonical(receipt))),
      3,
      reply.proof,
      openCheckpoint(reply.checkpoint, parseTrust(trust)),
    );

    const again = await post(bytesOf(receipt));
    expect([again.status, await again.json()]).toEqual([200, { ...reply, duplicate: true }]);
    const stored = await body(api.EntryReply, get(`/v1/receipts/${digest(receipt)}`));
    expect(stored).toMatchObject({ index: 3, receipt_hash: digest(receipt), receipt, findings: [] });
    expect(Math.abs(Date.parse(stored.logged_at ?? "") - Date.now())).toBeLessThan(60_000);
    expect(await (await get("/v1/entries/3")).json()).toEqual(stored);
  });

  test("refuses one with a fitting status, and stores nothing", async () => {
    const { post, ledger, admin } = await startLedger({ gateways });
    const receipt = await signReceipt(call("gateway"), gateway);
    const head = ledger.reads.controlHead();
    const cases: [RegExp, string | Uint8Array][] = [
      [/^400 invalid_json/, ""],
      [/^400 invalid_json/, jsonLines([receipt, receipt])],
      [/^400 malformed/, "null"],
      [/^400 duplicate_name/, JSON.stringify(receipt).replace("{", '{"tool_name":"x",')],
      [/^403 bad_signature/, bytesOf({ ...receipt, tool_name: "x" })],
      [/^403 unknown_key/, bytesOf(await signReceipt(call("gateway"), testKey("stranger")))],
      [/^403 wrong_agent/, bytesOf(await signReceipt(call("other"), gateway))],
      [/^413 entry_too_large/, bytesOf({ ...receipt, pad: "a".repeat(65_535) })],
      [
        new RegExp(`^409 wrong_origin.*${head.receipt_hash}`),
        (await signControl(revokeKey(gateway), "other", head, admin)).leaf,
      ],
      [
        new RegExp(`^409 wrong_link.*${head.receipt_hash}`),
        (await signControl(revokeKey(gateway), ORIGIN, undefined, admin)).leaf,
      ],
    ];
    for (const [expected, sent] of cases) expect(await refusal(post(sent))).toMatch(expected);
    expect(ledger.reads.head.size).toBe(3);
  });

  test.each([
    ["an array", "application/json", "[", ",\n", "]", (n: number) => `item ${n}, line ${n}`],
    ["JSON Lines", `${NDJSON}; charset=utf-8`, "\ufeff", "\r\n\r\n", "", (n: number) => `line ${2 * n - 1}`],
  ])(
    "in %s, names each bad entry's cause and place, and logs the rest",
    async (_, type, open, separator, close, place) => {
      const { post } = await startLedger({ gateways });
      const [first, second] = (await chainOf(gateway, 2)).map((receipt) => JSON.stringify(receipt));
      const bad = {
        duplicate_name: '{"a":1,"a":1}',
        lone_surrogate: '{"a":"\\ud800"}',
        unsafe_number: '{"a":9007199254740993}',
        invalid_utf8: '{"a":"?"}',
        invalid_json: "{oops}",
        malformed: "7",
      };
      const sent = Buffer.from(open + [first, ...Object.values(bad), second].join(separator) + close);
      sent[sent.indexOf("?")] = 0xff;

      expect(await body(api.BatchReply, post(sent, type))).toMatchObject({
        tree_size: 5,
        results: [
          { index: 3 },
          ...Object.keys(bad).map((code, i) => ({
            error: { code, message: expect.stringMatching(`^${place(i + 2)}: `) as string },
          })),
          { index: 4 },
        ],
      });
    },
  );

  test("refuses a whole request only if it is too large or cut off, and then logs none of it", async () => {
    const { post, ledger } = await startLedger({ gateways });
    const good = JSON.stringify(await signReceipt(call("gateway"), gateway));
    expect(await refusal(post(`${good}\n${"0\n".repeat(10_000)}`, NDJSON))).toMatch(
      /^413 request_too_large.*10000/,
    );
    expect(await refusal(post(`[${good},`))).toMatch(/^400 invalid_json.*never closed/);
    expect(ledger.reads.head.size).toBe(3);
    expect((await body(api.BatchReply, post(`${good}\n${"0\n".repeat(9999)}`, NDJSON))).results).toHaveLength(
      10_000,
    );
    expect((await body(api.BatchReply, post("[]"))).results).toEqual([]);
  });

  test("refuses over 16 MiB before it is sent", async () => {
    const { url } = await startLedger();
    const sending = request(`${url}/v1/receipts`, {
      method: "POST",
      headers: { "content-length": (16 << 20) + 1 },
    });
    sending.write("[");
    const [response] = (await once(sending, "response")) as [NodeJS.ReadableStream];
    expect(await json(response)).toMatchObject({ error: { code: "request_too_large" } });
    sending.destroy();
  });
});

describe("with 280 entries", () => {
  async function start() {
    const running = await startLedger({ gateways });
    await running.ledger.append((await chainOf(gateway, 277)).map(bytesOf));
    const bytes = async (path: string) => Buffer.from(await (await running.get(path)).arrayBuffer());
    const leaves =
      splitEntries(
        Buffer.concat([await bytes("/tile/entries/000"), await bytes("/tile/entries/001.p/24")]),
      ) ?? [];
    return { ...running, bytes, leaves, naive: new NaiveTree((index) => at(leaves, index)) };
  }

  test("tile/0/001 is 404 and tile/0/001.p/24 is served", async () => {
    const { get, bytes, naive, leaves, trust } = await start();
    expect(leaves).toHaveLength(280);
    expect(openCheckpoint(String(await bytes("/checkpoint")), parseTrust(trust))).toMatchObject(
      naive.head(280),
    );

    expect(await bytes("/tile/0/000")).toEqual(naive.tile({ level: 0, index: 0, width: 256 }));
    expect(await bytes("/tile/0/000.p/3")).toEqual(naive.tile({ level: 0, index: 0, width: 3 }));
    expect(await bytes("/tile/0/001.p/24")).toEqual(naive.tile({ level: 0, index: 1, width: 24 }));
    expect(await bytes("/tile/1/000.p/1")).toEqual(naive.tile({ level: 1, index: 0, width: 1 }));
    expect(splitEntries(await bytes("/tile/entries/001.p/5"))).toEqual(leaves.slice(256, 261));

    const absent = [
      "0/001",
      "0/001.p/25",
      "0/002.p/1",
      "1/000",
      "1/000.p/2",
      "2/000.p/1",
      "63/000.p/1",
      "00/000",
      "0/0",
      "entries/001",
      "entries/001.p/25",
    ];
    for (const path of absent) {
      const { status, headers } = await get(`/tile/${path}`);
      expect([path, status, headers.get("cache-control")]).toEqual([path, 404, "no-store"]);
    }
  });

  test("only what cannot change may be cached, and entries only privately", async () => {
    const { get } = await start();
    const headersOf = async (path: string) => {
      const { headers } = await get(path);
      return ["content-type", "cache-control", "content-encoding"].map((name) => headers.get(name));
    };
    expect(await headersOf("/checkpoint")).toEqual(["text/plain; charset=utf-8", "no-store", null]);
    expect(await headersOf("/tile/0/000")).toEqual([
      "application/octet-stream",
      "public, max-age=31536000, immutable",
      null,
    ]);
    expect(await headersOf("/tile/entries/000")).toEqual([
      "application/octet-stream",
      "private, max-age=31536000, immutable",
      null,
    ]);
  });

  test("entries are compressed for anyone beyond this machine", async () => {
    const { ledger, token } = await startLedger();
    const server = await serveLedger(ledger, { port: 0, behindProxy: true });
    onTestFinished(() => server.close());
    const headers = { authorization: `Bearer ${token}`, "x-forwarded-for": "192.0.2.1" };
    const reply = await fetch(`${server.url}/tile/entries/000.p/2`, { headers });
    expect(reply.headers.get("content-encoding")).toBe("gzip");
    expect(await reply.text()).toContain("ledger.genesis.v1");
  });

  test("proofs are given for any size up to the current one", async () => {
    const { get, naive, leaves } = await start();
    const hash = digest(JSON.parse(String(at(leaves, 100))));
    for (const size of [101, 255, 256, 257, 280]) {
      const expected = { index: 100, tree_size: size, proof: naive.inclusion(100, size) };
      expect(await (await get(`/v1/proofs/inclusion?index=100&tree_size=${size}`)).json()).toEqual(expected);
      expect(await (await get(`/v1/proofs/inclusion?hash=${hash}&tree_size=${size}`)).json()).toEqual(
        expected,
      );
      for (const first of [0, 1, 64, 101]) {
        const proof = first === 0 ? [] : naive.consistency(first, size);
        expect(await (await get(`/v1/proofs/consistency?first=${first}&second=${size}`)).json()).toEqual({
          first,
          second: size,
          proof,
        });
      }
    }

    const refused = {
      "inclusion?index=280": /^404 not_found/,
      [`inclusion?hash=${hash}&tree_size=100`]: /^404 not_found/,
      [`inclusion?hash=${digest(0)}`]: /^404 not_found/,
      "inclusion?index=0&tree_size=281": /^400 beyond_tree/,
      inclusion: /^400 usage: give one of hash and index/,
      "inclusion?index=-1": /^400 usage.*index/,
      "inclusion?index=1.5": /^400 usage.*index/,
      "inclusion?index=9007199254740992": /^400 usage.*index/,
      "inclusion?hash=abc": /^400 usage.*hash/,
      "inclusion?index=1&size=5": /^400 usage: unknown parameter "size"/,
      "consistency?first=5&second=4": /^400 usage/,
      "consistency?first=5&second=281": /^400 beyond_tree/,
      "consistency?first=5": /^400 usage.*second/,
      "%zz": /^400 usage/,
      other: /^404 not_found/,
    };
    for (const [path, expected] of Object.entries(refused))
      expect(await refusal(get(`/v1/proofs/${path}`))).toMatch(expected);
  });
});

test("proofs fetched during appends match their checkpoint", async () => {
  const { get, post, trust } = await startLedger({ threads: 2, gateways });
  const chain = await chainOf(gateway, 1500);
  const leaves = chain.map((receipt) => leafHash(Buffer.from(canonical(receipt))));
  await post(bytesOf(chain[0]));
  const sizes = new Set<number>();
  const open = (note = "") => openCheckpoint(note, parseTrust(trust));

  async function write(): Promise<void> {
    for (let i = 1; i < chain.length; i += 7) await post(bytesOf(chain.slice(i, i + 7)));
  }
  async function read(): Promise<void> {
    let known = open((await body(api.TreeHeadReply, get("/v1/tree-head"))).checkpoint);
    for (let turn = 0; known.size < chain.length + 3; turn++) {
      const index = turn % 2 === 0 ? known.size - 1 : 3 + ((turn * 7919) % (known.size - 3));
      const reply = await body(api.InclusionReply, get(`/v1/proofs/inclusion?index=${index}`));
      const head = open(reply.checkpoint);
      expect(reply.tree_size).toBe(head.size);
      checkInclusion(at(leaves, index - 3), index, reply.proof, head);
      const { proof } = await body(
        api.ConsistencyReply,
        get(`/v1/proofs/consistency?first=${known.size}&second=${head.size}`),
      );
      checkConsistency(known, head, proof);
      sizes.add((known = head).size);
    }
  }
  await Promise.all([write(), ...range(3).map(read)]);
  expect(sizes.size).toBeGreaterThan(20);
});

test("the tree head repeats what its checkpoint signs", async () => {
  const { get, trust } = await startLedger();
  const reply = await body(api.TreeHeadReply, get("/v1/tree-head", null));
  const { size, root, time, note } = openCheckpoint(reply.checkpoint, parseTrust(trust));
  expect(reply).toEqual({
    tree_size: size,
    root_hash: Buffer.from(root).toString("base64"),
    timestamp: time,
    checkpoint: note,
  });
});

test("the JWK Set has the gateway keys that are not revoked, and no others", async () => {
  const [gone, approver] = [testKey("gone"), testKey("approver")];
  const { get, client, admin } = await startLedger({ gateways: [gone] });
  const changes = [
    addKey(gateway, { valid_until: "2040-01-01T00:00:00Z" }),
    addKey(approver, { role: "approver" }),
    revokeKey(gone),
  ];
  for (const change of changes) await client.administer(change, admin);
  expect(await (await get("/.well-known/agent-keys.json", null)).json()).toEqual({
    keys: [
      {
        kty: "OKP",
        crv: "Ed25519",
        x: gateway.key,
        kid: thumbprint(gateway.key),
        use: "sig",
        alg: "EdDSA",
        valid_until: "2040-01-01T00:00:00Z",
      },
    ],
  });
});

describe("access", () => {
  test("every route is in the OpenAPI document, and those that it marks need a token", async () => {
    const { get, ledger, url } = await startLedger();
    const document = (await (await get("/openapi.json", null)).json()) as {
      paths: Record<string, { get?: { security: unknown[] }; post?: { requestBody: { content: object } } }>;
    };
    expect(Object.keys(document.paths["/v1/receipts"]?.post?.requestBody.content ?? {})).toEqual([
      "application/json",
      NDJSON,
    ]);

    const values: Record<string, string> = {
      hash: ledger.reads.controlHead().receipt_hash,
      index: "0",
      level: "0",
      "*": "000.p/2",
    };
    const queries: Record<string, string> = {
      "/v1/proofs/inclusion": "?index=0",
      "/v1/evidence": "?index=0",
      "/v1/entries": "?index=0&tree_size=2",
      "/v1/support": "?index=0&tree_size=2",
      "/v1/activity": "?bounds=0,1",
      "/v1/logged-times": "?from=0&to=2",
      "/v1/proofs/consistency": "?first=1&second=2",
    };
    const guarded = [];
    for (const [route, { get: operation }] of Object.entries(document.paths)) {
      if (!operation) continue;
      const path =
        route.replace(/\{(.*?)\}/g, (_, name: string) => values[name] ?? "") + (queries[route] ?? "");
      const [open, wrong, right] = [await get(path, null), await get(path, "cfr_wrong"), await get(path)];
      const expected = operation.security.length > 0 ? 401 : 200;
      expect([route, open.status, wrong.status, right.status]).toEqual([route, expected, expected, 200]);
      expect((await fetch(url + path, { method: "HEAD" })).status).toBe(expected);
      if (expected === 401) guarded.push(route);
      else expect(await open.text()).not.toContain("admin_key");
    }
    expect(guarded.sort()).toEqual([
      "/metrics",
      "/tile/entries/{*}",
      "/v1/activity",
      "/v1/control",
      "/v1/entries",
      "/v1/entries/{index}",
      "/v1/entries/{index}/neighbours",
      "/v1/evidence",
      "/v1/findings",
      "/v1/logged-times",
      "/v1/matches",
      "/v1/receipts",
      "/v1/receipts/{hash}",
      "/v1/support",
      "/v1/witnesses",
    ]);
    expect((await get("/tile/%65ntries/000.p/2", null)).status).toBe(401);
  });

  test("a token stops when it expires or is revoked", async () => {
    let clock = Date.UTC(2040, 0, 1) - 1;
    const { get, client, admin } = await startLedger({ wrap: () => ({ now: () => clock }) });
    const [brief, lasting] = [newReaderToken(), newReaderToken()];
    const reader = { type: "ledger.reader.v1", action: "add" } as const;
    await client.administer(
      { ...reader, name: "brief", token_hash: brief.hash, expires_at: "2040-01-01T00:00:00Z" },
      admin,
    );
    await client.administer({ ...reader, name: "lasting", token_hash: lasting.hash }, admin);
    const statuses = () =>
      Promise.all([brief, lasting].map(async ({ token }) => (await get("/v1/entries/0", token)).status));

    expect(await statuses()).toEqual([200, 200]);
    expect((await get("/v1/entries/0", lasting.hash)).status).toBe(401);
    clock++;
    expect(await statuses()).toEqual([401, 200]);
    await client.administer({ ...reader, action: "revoke", name: "lasting" }, admin);
    expect(await statuses()).toEqual([401, 401]);
  });

  test("plain HTTP stays on loopback", async () => {
    const { ledger } = await startLedger();
    await expect(serveLedger(ledger, { host: "0.0.0.0", port: 0 })).rejects.toThrow(
      /--tls-cert.*--behind-proxy/,
    );
  });
});

test("metrics count what became of each entry", async () => {
  const { get, post } = await startLedger({ gateways });
  const receipt = await signReceipt(call("gateway"), gateway);
  await post(bytesOf([receipt, receipt, { ...receipt, tool_name: "x" }]));
  expect((await (await get("/metrics")).text()).split("\n")).toEqual(
    expect.arrayContaining([
      "counterfoil_tree_size 4",
      'counterfoil_entries_total{outcome="logged"} 2',
      'counterfoil_entries_total{outcome="duplicate"} 1',
      'counterfoil_entries_total{outcome="bad_signature"} 1',
    ]),
  );
});
