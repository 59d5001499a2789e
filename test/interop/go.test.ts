// The program in ./go, which is built on golang.org/x/mod, Tessera's client and transparency-dev/formats.

import { expect, test } from "vitest";
import { parseNote } from "../../src/checkpoint/note.js";
import { openCheckpoint, parseTrust, signReceipt, verifyTlogProof } from "../../src/index.js";
import { run } from "../support/cli.js";
import { serveHttp } from "../support/http.js";
import { newFolder, ORIGIN, startLedger } from "../support/ledger.js";
import { at, bytesOf, call, chainOf, range, testKey, thrownBy } from "../support/receipts.js";
import { enlist, logKeyOf, startWitness } from "../support/witness.js";
import { has, parse } from "../support/work.js";

const gateway = testKey("gateway");

async function go(args: string[], input: string, token?: string) {
  const { code, stdout, stderr } = await run("go-peer", args, {
    input,
    env: { READER_TOKEN: token, no_proxy: "*" },
  });
  return code === 0 ? parse(stdout) : { error: stderr };
}

async function witnessedLedger() {
  const dir = await newFolder();
  const witnesses = await Promise.all(["w1", "w2"].map((name) => startWitness([logKeyOf(dir)], { name })));
  enlist(dir, witnesses);
  return { ...(await startLedger({ dir, gateways: [gateway] })), witnesses };
}

test("it rebuilds the root of 70,000 entries, and derives the proofs that the API gives", async () => {
  const { dir, ledger, client, url, token, get } = await witnessedLedger();
  for (const count of [...Array<number>(13).fill(5000), 4996])
    await ledger.append((await chainOf(gateway, count)).map(bytesOf));
  const { checkpoint } = await client.append(await signReceipt(call("gateway"), gateway), {
    wait: "witnessed",
  });

  const edges = [256, 512, 65_536, 69_888].flatMap((edge) => [edge - 2, edge - 1, edge]);
  const places = [0, 1, ...edges, 69_998, 69_999, ...range(200).map((i) => (i * 7919) % 70_000)];
  expect(await go(["audit", url, logKeyOf(dir)], JSON.stringify(places), token)).toEqual({
    entries: 70_000,
    root: Buffer.from(checkpoint.root).toString("base64"),
    proofs: 2 * places.length,
  });

  // It can fail: through this, one entry or one proof is changed.
  for (const [path, error] of [
    ["/tile/entries/100", "the root differs"],
    ["/v1/proofs/inclusion", "inclusion proof of 5 differs"],
  ]) {
    const meddling = await serveHttp(async ({ url: asked = "" }, response) => {
      const isTarget = asked.startsWith(path ?? "");
      const body = Buffer.from(
        await (await get(isTarget ? asked.replace("index=5", "index=6") : asked)).arrayBuffer(),
      );
      response.end(isTarget && asked.startsWith("/tile") ? body.fill("x", 20, 21) : body);
    });
    expect(await go(["audit", meddling, logKeyOf(dir)], "[5]", token)).toEqual({ error: has(error ?? "") });
  }
}, 180_000);

test("it verifies our witnesses' cosignatures, under our trust file", async () => {
  const { client, witnesses, trust, get } = await witnessedLedger();
  const { checkpoint } = await client.append(await signReceipt(call("gateway"), gateway), {
    wait: "witnessed",
  });
  const { vkey, held } = at(witnesses, 0);
  const cosigned = (note: string) => go(["cosigned", trust, vkey], note);
  const { time } = at(checkpoint.witnesses, 0);
  expect(await cosigned(await (await get("/checkpoint")).text())).toEqual({ time, quorum: true });
  expect(await cosigned(await (await held(ORIGIN)).text())).toEqual({ time, quorum: false });
  expect(await cosigned(checkpoint.note.replace("\n4\n", "\n5\n"))).toEqual({
    error: has("invalid signature"),
  });
});

test("it reads our .tlog-proof, and we read the one that it writes", async () => {
  const { dir, client, trust } = await witnessedLedger();
  const receipt = await signReceipt(call("gateway", { text: "ação" }), gateway);
  const { text } = await client.prove((await client.append(receipt)).index, { format: "tlog-proof" });
  const { index, entry, rewritten } = (await go(["tlog-proof", logKeyOf(dir)], text)) as Record<
    string,
    string
  >;
  expect([index, JSON.parse(entry ?? "")]).toEqual([3, receipt]);
  expect(verifyTlogProof(rewritten ?? "", parseTrust(trust), Buffer.from(entry ?? ""))).toMatchObject({
    index: 3,
    checkpoint: { status: "witnessed" },
  });
});

test("we verify its ML-DSA-44 cosignature, and not on another tree", async () => {
  const { client, trust: own } = await startLedger({ gateways: [gateway] });
  const older = await client.treeHead();
  const { checkpoint } = await client.append(await signReceipt(call("gateway"), gateway));
  const { vkey, line } = (await go(["ml-dsa", "pq.example/é"], parseNote(checkpoint.note).text)) as Record<
    "vkey" | "line",
    string
  >;
  const trust = parseTrust(own.replace("quorum none", `witness pq ${vkey}\nquorum pq`));
  expect(openCheckpoint(checkpoint.note + line, trust)).toMatchObject({
    status: "witnessed",
    witnesses: [{ name: "pq" }],
  });
  expect(thrownBy(() => openCheckpoint(older.note + line, trust))).toMatchObject({ code: "bad_checkpoint" });
});
