// The ledger's side of witnessing, against real witnesses and against fronts that meddle with them.

import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { signCheckpoint } from "../src/checkpoint/checkpoint.js";
import { cosignLine } from "../src/checkpoint/cosignature.js";
import { formatSubmission } from "../src/checkpoint/witness-protocol.js";
import * as counterfoil from "../src/index.js";
import { pathsIn } from "../src/ledger/paths.js";
import { openLedger, type WitnessTiming } from "../src/server/index.js";
import { gate, newFolder, ORIGIN, startLedger, tempDir } from "./support/ledger.js";
import { at, bytesOf, call, chainOf, range, testKey, thrownBy } from "./support/receipts.js";
import { enlist, inFrontOf, logKeyOf, type Meddle, startWitness, until } from "./support/witness.js";
import { has, parse } from "./support/work.js";

const gateway = testKey("gateway");
const gateways = [gateway];
const receipt = () => counterfoil.signReceipt(call("gateway"), gateway);
const QUICK = { threads: 1, witnessTiming: { interval: 10 } };

/** A ledger with a front before each of its witnesses. */
async function witnessed(
  meddles: (Meddle | undefined)[],
  quorum = "all",
  timing: Partial<WitnessTiming> = {},
) {
  const dir = await newFolder();
  const witnesses = await Promise.all(
    meddles.map((_, i) => startWitness([logKeyOf(dir)], { name: `w${i + 1}` })),
  );
  const fronts = await Promise.all(witnesses.map((witness, i) => inFrontOf(witness, meddles[i])));
  const trust = counterfoil.parseTrust(enlist(dir, fronts, quorum));
  const running = await startLedger({
    dir,
    gateways,
    threads: 1,
    witnessTiming: { interval: 10, slow: 100, ...timing },
  });
  const { get, post } = running;
  const served = async () => counterfoil.openCheckpoint(await (await get("/checkpoint")).text(), trust);
  async function postAndWait(body: unknown) {
    const response = await post(JSON.stringify(body), "application/json", "?wait=witnessed");
    return { code: response.status, ...parse(await response.text()) } as Record<string, unknown>;
  }
  const metrics = async () => (await get("/metrics")).text();
  return { ...running, witnesses, fronts, front: at(fronts, 0), served, postAndWait, metrics, policy: trust };
}

const delayed =
  (ms: number): Meddle =>
  ({ pass }) =>
    sleep(ms).then(pass);
const silent: Meddle = () => undefined;

describe("waiting to be witnessed", () => {
  test("answers with proofs for a checkpoint that has its quorum", async () => {
    const { postAndWait, policy, served, get } = await witnessed([undefined, undefined]);
    const [first, ...rest] = await chainOf(gateway, 3);
    const one = await postAndWait(first);
    const checkpoint = counterfoil.openCheckpoint(one.checkpoint as string, policy);
    expect([one, checkpoint]).toMatchObject([
      { code: 201, status: "witnessed", index: 3 },
      { status: "witnessed", size: 4 },
    ]);
    const leaf = Buffer.from(
      (await (await get("/tile/entries/000.p/4")).arrayBuffer()).slice(-bytesOf(first).length),
    );
    counterfoil.checkInclusion(counterfoil.leafHash(leaf), 3, one.proof as string[], checkpoint);

    expect(await postAndWait([...rest, {}])).toMatchObject({
      code: 200,
      status: "witnessed",
      tree_size: 6,
      results: [{ index: 4 }, { index: 5 }, { error: {} }],
    });
    expect(await postAndWait(first)).toMatchObject({ code: 200, duplicate: true, status: "witnessed" });
    expect(await served()).toMatchObject({ size: 6, status: "witnessed" });
    expect(
      counterfoil.verifyBundle(await (await get("/v1/evidence?index=5")).text(), policy).checkpoint.size,
    ).toBe(6);
  });

  test("says so when the wait runs out", async () => {
    const { postAndWait, get, front } = await witnessed([silent], "all", { wait: 300 });
    expect(await postAndWait(await receipt())).toMatchObject({
      code: 202,
      status: "logged",
      index: 3,
      message: has("not yet witnessed"),
    });
    expect([(await get("/checkpoint")).status, (await get("/readyz")).status, front.pushes.length]).toEqual([
      503, 200, 1,
    ]);
    expect(await postAndWait({})).toMatchObject({ code: 400 });
  });

  test("without a quorum answers at once, and claims no witness", async () => {
    const { postAndWait, served } = await witnessed([silent], "none", { wait: 600_000 });
    expect(await postAndWait(await receipt())).toMatchObject({ code: 201, status: "logged" });
    expect(await served()).toMatchObject({ size: 4, status: "logged" });
  });

  test("without a quorum, evidence still carries the cosignatures that there are", async () => {
    const { client, ledger } = await witnessed([undefined], "none");
    await client.append(await receipt());
    await until(() => expect(ledger.reads.witnesses).toMatchObject([{ size: 4 }]));
    const first = await client.proveAll({ tool: "refund" }).next();
    expect([first.value, await client.prove(3)]).toMatchObject(
      Array(2).fill({ checkpoint: { witnesses: [{ name: "w1" }] } }),
    );
  });

  test("holds up no other append; too many are answered at once, and the rest when the server stops", async () => {
    const { ledger, postAndWait, stop } = await witnessed([silent], "all", { wait: 600_000 });
    const waiting = postAndWait(await receipt());
    await until(() => expect(ledger.reads.head.size).toBe(4));
    const appended = await ledger.append([bytesOf(await receipt())]);
    const heavy = ledger.witnessed(appended, 128 << 20);
    expect(await ledger.witnessed(appended)).toBeUndefined();
    expect((await ledger.append([bytesOf(await receipt())])).results).toMatchObject([{ index: 5 }]);
    await stop();
    expect([await waiting, await heavy]).toMatchObject([{ code: 202 }, undefined]);
  });

  test("the client judges by its own trust file, and never by the ledger's word", async () => {
    const { client, newClient, trust, fronts } = await witnessed([undefined, silent], "1");
    const sent = await chainOf(gateway, 50);
    const logged = await Promise.all(sent.map((each) => client.append(each, { wait: "witnessed" })));
    expect(logged).toMatchObject(
      sent.map((_, i) => ({ index: i + 3, duplicate: false, status: "witnessed" })),
    );
    expect(await client.append(await receipt())).toMatchObject({ status: "logged" });

    const strict = newClient({ trust: trust.replace("witnesses 1", "witnesses all"), witnessWaitMs: 100 });
    expect(await strict.append(await receipt(), { wait: "witnessed" })).toMatchObject({
      index: 54,
      status: "logged",
    });
    await expect(strict.prove(3)).rejects.toMatchObject({
      code: "quorum_not_met",
      message: has("w1 cosigned"),
    });
    expect(at(fronts, 1).pushes).toHaveLength(1);
  });

  test("proving waits for the quorum, and needs it only for what is proved", async () => {
    const { client, newClient, front, served } = await witnessed([undefined]);
    await client.append(await counterfoil.signReceipt(call("gateway", { tool_name: "early" }), gateway), {
      wait: "witnessed",
    });
    const held = gate();
    front.meddle = ({ pass }) => held.pass().then(pass);
    await client.append(await receipt());
    const proveAll = async (by: counterfoil.LedgerClient, tool: string) => {
      const pieces = [];
      for await (const { checkpoint } of by.proveAll({ tool })) pieces.push(checkpoint);
      return at(pieces, 0).size;
    };
    const hasty = newClient({ witnessWaitMs: 0 });
    expect([
      (await served()).size,
      (await hasty.prove(3)).checkpoint.size,
      await proveAll(hasty, "early"),
    ]).toEqual([4, 4, 4]);
    await expect(proveAll(hasty, "refund")).rejects.toMatchObject({ code: "quorum_not_met" });

    const patient = Promise.all([client.prove(4), proveAll(client, "refund")]);
    held.open();
    expect(await patient).toMatchObject([{ checkpoint: { status: "witnessed" } }, 5]);
  });
});

describe("pushing", () => {
  test("under load, witnesses of different speeds still meet on checkpoints, at a polite rate", async () => {
    const start = performance.now();
    const { client, served, fronts } = await witnessed([undefined, delayed(23), delayed(71), silent], "3", {
      interval: 50,
    });
    const load = { isOn: true };
    const loading = (async () => {
      while (load.isOn) await client.append(await receipt());
    })();
    let size = 3;
    for (let advances = 0; advances < 6; advances++) {
      const checkpoint = await until(async () => {
        const next = await served();
        expect(next.size).toBeGreaterThan(size);
        return next;
      });
      expect(checkpoint.witnesses.map(({ name }) => name)).toEqual(["w1", "w2", "w3"]);
      ({ size } = checkpoint);
    }
    load.isOn = false;
    await loading;
    expect(at(fronts, 0).pushes.length).toBeLessThanOrEqual((performance.now() - start) / 50 + 2);
  });

  test("witnesses that limit their rate, out of step, still meet under load, and are logged once", async () => {
    // Each takes a checkpoint only in its own half of every 200 ms.
    const inHalf =
      (half: number): Meddle =>
      ({ pass }) =>
        Math.floor(Date.now() / 100) % 2 === half ? pass() : [429, ""];
    const { client, ledger, notices } = await witnessed([inHalf(0), inHalf(1)], "all", { slow: 10_000 });
    const sizes = new Set<number | undefined>();
    for (
      const start = Date.now();
      sizes.size < 5 && Date.now() - start < 20_000;
      sizes.add(ledger.reads.witnessed?.size)
    )
      await client.append(await receipt());
    expect([sizes.size, notices.filter((notice) => notice.includes("429")).length]).toEqual([5, 2]);
  });

  test("a healthy witness is kept up to date while the quorum cannot be met", async () => {
    const { client, ledger } = await witnessed([undefined, silent, silent], "all", { timeout: 200 });
    await client.append(await receipt());
    await until(() =>
      expect(ledger.reads.witnesses).toMatchObject([{ size: 4 }, { state: "failing" }, { state: "failing" }]),
    );
  });

  test("an idle log's cosignatures are renewed", async () => {
    const { served, client } = await witnessed([undefined], "all", { refresh: 100 });
    const { checkpoint } = await client.append(await receipt(), { wait: "witnessed" });
    await until(async () =>
      expect(at((await served()).witnesses, 0).time).toBeGreaterThan(at(checkpoint.witnesses, 0).time),
    );
  });

  test("cosignatures outlast a restart with the witness gone, and a damaged copy is ignored", async () => {
    const { dir, paths, client, stop, front, served } = await witnessed([undefined]);
    await client.append(await receipt(), { wait: "witnessed" });
    front.meddle = () => [500, ""];
    await client.append(await receipt());
    const { note } = await served();
    await stop();
    const again = await startLedger({ dir, ...QUICK });
    expect([await (await again.get("/checkpoint")).text(), again.ledger.reads.head.size]).toEqual([note, 5]);
    await again.stop();

    writeFileSync(paths.cosigned, note.replace("\n4\n", "\n5\n"));
    const damaged = await startLedger({ dir, ...QUICK });
    expect([(await damaged.get("/checkpoint")).status, damaged.notices[0]]).toEqual([503, has("ignoring")]);
    front.meddle = ({ pass }) => pass();
    await until(() => expect(damaged.ledger.reads.witnessed?.size).toBe(5));
  });

  test("a witness's state shows in the metrics and the log, once for each change", async () => {
    const { metrics, notices, client, front } = await witnessed([delayed(150), () => [404, "who?"]], "1");
    await client.append(await receipt(), { wait: "witnessed" });
    await until(async () => expect(await metrics()).toMatch(/failures_total{witness="w2"} [3-9]/));
    const text = await metrics();
    for (const line of ['up{witness="w1"} 1', 'up{witness="w2"} 0', 'tree_size{witness="w1"} 4'])
      expect(text).toContain(`\ncounterfoil_witness_${line}\n`);
    expect(text).toContain("\ncounterfoil_witnessed_tree_size 4\n");
    expect(Number(/answer_seconds{witness="w1"} (.*)/.exec(text)?.[1])).toBeGreaterThan(0.1);
    expect(notices.toSorted()).toEqual([
      has(/w1 took .* s to cosign/),
      has(/w2 did not cosign: it answered 404 "who\?"; its operator/),
    ]);
    front.meddle = () => [500, ""];
    await client.append(await receipt());
    await until(() => expect(notices.at(-1)).toMatch(/w1 did not cosign/));
  });

  test("no bad answer is kept or stops the ledger, and the witness is used again once it mends", async () => {
    const { client, front, ledger, witnesses, notices } = await witnessed([undefined], "all", {
      timeout: 300,
    });
    const { dir, name } = at(witnesses, 0);
    const signer = await counterfoil.loadSigner(join(dir, "witness.key"));
    const textOf = (body: string) => `${at(body.split("\n\n"), 1)}\n`;
    const editing =
      (edit: (line: string) => string): Meddle =>
      async ({ pass }) => {
        const [status, line] = await pass();
        return [status, status === 200 ? edit(line) : line];
      };
    let claimed = 0;
    const faults: [Meddle, string, RegExp][] = [
      ...[400, 403, 404, 429, 500, 302].map((status): [Meddle, string, RegExp] => [
        () => [status, "no"],
        "failing",
        RegExp(`answered ${status}`),
      ]),
      [() => [422, ""], "alarm", /ALARM.*answered 422.*ledger goes on/],
      [() => [409, ""], "alarm", /ALARM.*answered 409/],
      [
        ({ path }) => [409, path === "/add-checkpoint" ? "1000000\n" : ""],
        "alarm",
        /ALARM.*claims to hold a tree of 1000000/,
      ],
      [() => [409, `${claimed++ % 3}\n`], "failing", /keeps changing/],
      [silent, "failing", /no answer in 300 ms/],
      [({ response }) => void response.writeHead(200).write("— "), "failing", /no answer in 300 ms/],
      [({ response }) => void response.destroy(), "failing", /cannot reach/],
      [() => [200, "<html>\u001b[2J"], "failing", /no cosignature/],
      [() => [200, "a".repeat(1 << 20)], "failing", /is over 131072 bytes/],
      [
        editing((line) =>
          line.replace(/.(.{30})$/s, (all, rest) => (all.startsWith("A") ? "B" : "A") + String(rest)),
        ),
        "failing",
        /is false/,
      ],
      [editing((line) => line.replace("w1", "w9")), "failing", /no dated line/],
      [
        async ({ body }) => [200, await cosignLine(textOf(body), 0, name, signer)],
        "failing",
        /no dated line/,
      ],
      [
        async ({ body }) => [200, `more\n\n${await cosignLine(`${textOf(body)}\nmore\n`, 5, name, signer)}`],
        "failing",
        /no dated line/,
      ],
    ];
    await client.append(await receipt(), { wait: "witnessed" });
    for (const [meddle, state, message] of faults) {
      front.meddle = meddle;
      const sent = await receipt();
      const { index } = await client.append(sent);
      await until(() =>
        expect([ledger.reads.witnesses[0]?.state, notices.at(-1)]).toEqual([state, has(message)]),
      );
      expect([ledger.halt, ledger.reads.witnessed?.size]).toEqual([undefined, index]);
      front.meddle = editing((line) => `— stranger AAAAAAAA\n${line}`);
      const { status, checkpoint } = await client.append(sent, { wait: "witnessed" });
      expect([status, checkpoint.note.includes("stranger")]).toEqual(["witnessed", false]);
    }
  });

  test("a witness that asks for a pause gets one", async () => {
    const { client, front } = await witnessed([
      ({ response }) => void response.writeHead(429, { "retry-after": "600" }).end(),
    ]);
    for (const each of await chainOf(gateway, 5)) await client.append(each);
    await sleep(200);
    expect(front.pushes).toHaveLength(1);
  });
});

test("a running ledger follows its trust file, and keeps the last good one", async () => {
  const { dir, paths, get, post, notices, stop, trust } = await startLedger({ gateways, ...QUICK });
  const [w1, w2] = [await startWitness([logKeyOf(dir)]), await startWitness([logKeyOf(dir)], { name: "w2" })];
  const cosigners = async () =>
    (await (await post(JSON.stringify(await receipt()), undefined, "?wait=witnessed")).text())
      .match(/— w\d/g)
      ?.sort();
  enlist(dir, [w1]);
  expect(await cosigners()).toEqual(["— w1"]);
  enlist(dir, [w2]);
  expect([(await get("/checkpoint")).status, await cosigners()]).toEqual([503, ["— w1", "— w2"]]);

  writeFileSync(paths.trust, "quorom none\n");
  expect([await cosigners(), notices.at(-1)]).toEqual([
    ["— w1", "— w2"],
    has(/keeping the witnesses.*line 1/),
  ]);
  writeFileSync(paths.trust, trust);
  expect(await cosigners()).toBeUndefined();
  await stop();
  rmSync(paths.trust);
  await expect(openLedger(dir)).rejects.toThrow(/cannot read the witnesses from .*trust\.policy/);
});

describe("a witness that holds what the log lacks", () => {
  /** A folder whose copy was taken after 3 entries, and whose witness has seen 6. */
  async function withCopy() {
    const running = await witnessed([undefined]);
    await running.stop();
    const copy = join(tempDir(), "copy");
    cpSync(running.dir, copy, { recursive: true });
    const newest = await startLedger({ dir: running.dir, ...QUICK });
    for (const each of await chainOf(gateway, 3)) await newest.client.append(each, { wait: "witnessed" });
    await newest.stop();
    return { ...running, copy, conflict: pathsIn(copy).conflict };
  }

  test("stops a folder that was rolled back before it signs, and for good", async () => {
    const { dir, copy, front, conflict } = await withCopy();
    for (const restart of [false, true]) {
      const { post, get, notices, stop, ledger } = await startLedger({ dir: copy, ...QUICK });
      const refused = await post(JSON.stringify(await receipt()));
      expect([refused.status, await refused.text()]).toEqual([503, has("stopped signing")]);
      expect([
        (await get("/readyz")).status,
        (await get("/v1/entries/2")).status,
        ledger.reads.head.size,
      ]).toEqual([503, 200, 3]);
      expect(notices[0]).toMatch(
        restart ? /ALARM.*6 entries.*conflict\.json/ : /ALARM.*6 entries, and the witness w1 holds it/,
      );
      await stop();
      front.meddle = silent;
    }

    // With the newest data back, the evidence no longer holds.
    front.meddle = ({ pass }) => pass();
    cpSync(conflict, pathsIn(dir).conflict);
    const { client } = await startLedger({ dir, ...QUICK });
    expect(await client.append(await receipt(), { wait: "witnessed" })).toMatchObject({
      index: 6,
      status: "witnessed",
    });
  });

  test.each([3, 7])(
    "stops a second writer of %i more entries, with a file that proves the fork",
    async (count) => {
      const { copy, front, conflict, policy } = await withCopy();
      front.meddle = () => [503, ""];
      const { client, ledger } = await startLedger({ dir: copy, ...QUICK });
      for (const each of await chainOf(gateway, count)) await client.append(each);
      front.meddle = ({ pass }) => pass();
      await until(() => expect([ledger.halt?.code, existsSync(conflict)]).toEqual(["halted", true]));
      const { older, newer } = counterfoil.verifyConflict(readFileSync(conflict, "utf8"), policy);
      expect([older.size, newer.size]).toEqual([6, 3 + count]);
    },
  );

  test("cannot stop it with a checkpoint that is forged, another log's, or its own", async () => {
    const { client, front, ledger, paths, witnesses } = await witnessed([undefined]);
    const { checkpoint } = await client.append(await receipt(), { wait: "witnessed" });
    const tree = { size: 99, root: checkpoint.root };
    const shown = [
      (await signCheckpoint(ORIGIN, tree, 1, testKey("thief"))).note,
      (await signCheckpoint("other.example", tree, 1, await counterfoil.loadSigner(paths.logKey))).note,
      checkpoint.note,
    ];
    front.meddle = ({ path }) => (path === "/add-checkpoint" ? [409, "99\n"] : [200, shown.shift() ?? ""]);
    const { checkpoint: next } = await client.append(await receipt());
    await until(() => expect([shown, ledger.reads.witnesses[0]?.state]).toEqual([[], "alarm"]));
    await sleep(20);
    expect([ledger.halt, existsSync(paths.conflict)]).toEqual([undefined, false]);

    // Nor does a stranger do harm by handing the witness a newer checkpoint first.
    const proof = await ledger.reads.consistency(4, 5);
    expect((await at(witnesses, 0).add(formatSubmission({ old: 4, proof, note: next.note }))).status).toBe(
      200,
    );
    front.meddle = ({ pass }) => pass();
    expect(await client.append(await receipt(), { wait: "witnessed" })).toMatchObject({
      status: "witnessed",
    });
  });
});

test.each([1, 2, 5])(
  "a client that holds %i more entries of another history keeps the proof",
  async (count) => {
    const dir = await newFolder();
    const copy = join(tempDir(), "copy");
    cpSync(dir, copy, { recursive: true });
    const [honest, twin] = [
      await startLedger({ dir, gateways, ...QUICK }),
      await startLedger({ dir: copy, gateways, ...QUICK }),
    ];
    await Promise.all(range(count).map(async () => honest.client.append(await receipt())));
    await Promise.all(range(2).map(async () => twin.client.append(await receipt())));
    const error = await twin
      .newClient({ checkpoint: honest.client.checkpoint?.note })
      .treeHead()
      .catch((error: unknown) => error);
    const { conflict = "" } = error as counterfoil.CounterfoilError;
    // A ledger that is the smaller cannot be made to show what the larger tree holds.
    expect(
      thrownBy(() => counterfoil.verifyConflict(conflict, counterfoil.parseTrust(honest.trust))),
    ).toMatchObject({
      code: count > 2 ? "conflict_unproved" : "nothing was thrown",
    });
  },
);
