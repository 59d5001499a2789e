import { cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { signReceipt } from "../../src/index.js";
import { pathsIn } from "../../src/ledger/paths.js";
import { cliIn, serveIn } from "../support/cli.js";
import { gateway, joining } from "../support/cluster.js";
import { copyOf, grow } from "../support/folder.js";
import { newFolder, startLedger, tempDir } from "../support/ledger.js";
import { Postgres, sql } from "../support/postgres.js";
import { bytesOf, call } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { has, parse } from "../support/work.js";

let server: Postgres;
beforeAll(async () => void (server = await Postgres.create()));
afterAll(() => server.remove());

const receipt = () => signReceipt(call("gateway"), gateway);
const refused = (why: string) => ({ code: 2, stderr: has(why) });
const tablesIn = (database: string) =>
  server.sql("SELECT FROM pg_tables WHERE schemaname = 'public'", database);

test("a ledger moves to PostgreSQL, to another database and back, with its root, and no old copy signs again", async () => {
  const dir = await newFolder();
  await grow(dir, 1500);
  const [first, second] = [await server.newDatabase(), await server.newDatabase()];
  const cli = cliIn(dir);
  const json = async (words: string) => parse((await cli(`${words} --dir . --json`)).stdout);
  expect(await cli(`serve --dir . --store ${first.url}`)).toMatchObject(
    refused('"counterfoil restore --store"'),
  );

  const { root_hash } = await json("backup --out ../1.gz");
  expect(await json(`restore ../1.gz --store ${first.url}`)).toMatchObject({
    root_hash,
    tree_size: 1503,
    moved: true,
  });
  expect(await cli("serve --dir .")).toMatchObject(refused("name the database with --store"));
  const node = await startLedger({ dir, store: first.url });
  const other = await joining(node, first.url);
  await node.stop();
  await other.client.append(await receipt());

  // This folder has not seen that receipt, and the other node is still running.
  const grown = await json(`backup --out ../2.gz --store ${first.url}`);
  expect(await cli(`restore ../2.gz --dir . --store ${second.url}`)).toMatchObject(refused("--from"));
  expect(await json(`restore ../2.gz --from ${first.url} --store ${second.url}`)).toMatchObject({
    root_hash: grown.root_hash,
    tree_size: 1504,
  });
  expect((await other.post(bytesOf(await receipt()))).status).toBe(503);
  await until(() => expect(other.notices).toContainEqual(has("its log was moved")));
  await other.stop();
  expect(await cliIn(other.dir)(`restore ${dir}/../2.gz --dir . --from ${first.url}`)).toMatchObject(
    refused("was moved"),
  );
  await expect(startLedger({ dir: other.dir, store: second.url })).rejects.toThrow("not this folder's");

  const lastNode = copyOf(dir);
  expect(await json(`restore ../2.gz --from ${second.url}`)).toMatchObject({ root_hash: grown.root_hash });
  await expect(startLedger({ dir: lastNode, store: second.url })).rejects.toThrow("never signs again");
  expect(readdirSync(pathsIn(dir).secrets)).toEqual([
    "admin.key",
    "last-checkpoint",
    "log.key",
    "reader.token",
  ]);
  expect(await cli("fsck --dir .")).toMatchObject({ code: 0 });
  const back = await startLedger({ dir });
  expect(await back.client.append(await receipt())).toMatchObject({ index: 1504 });
  await back.stop();

  rmSync(pathsIn(dir).data, { recursive: true });
  renameSync(join(dir, "data.moved"), pathsIn(dir).data);
  expect(await cli("serve --dir .")).toMatchObject(refused("was moved to PostgreSQL"));
});

test("a move is refused, and changes nothing, while the ledger runs or has more than the backup", async () => {
  const { url: store, name } = await server.newDatabase();
  const running = await startLedger({ gateways: [gateway] });
  const cli = cliIn(running.dir);
  const move = `restore ../b.gz --dir . --store ${store}`;
  await cli(`backup --out ../b.gz --dir . --url ${running.url}`);
  expect(await cli(move)).toMatchObject(refused("in use by another process"));
  await running.client.append(await receipt());
  await running.stop();
  expect(await cli(move)).toMatchObject(
    refused("the backup, of 3 entries, is not the log as it is now, with 4"),
  );
  expect(await tablesIn(name)).toEqual([]);

  await cli("backup --out ../b.gz --dir .");
  expect(await cli(move.replace(`/${name}`, "/absent"))).toMatchObject(refused('"absent" does not exist'));
  expect(await cli(move)).toMatchObject({ code: 0 });
  const node = await startLedger({ dir: running.dir, store });
  await node.client.append(await receipt());
  expect(await cli(`restore ../b.gz --dir . --from ${store}`)).toMatchObject(refused("stop it everywhere"));
  await cli(`backup --out ../b.gz --dir . --url ${node.url}`);
  const ontoItself = await cli(`${move} --from ${store}`);
  expect(ontoItself).toMatchObject(refused("holds a ledger already"));
  expect(ontoItself.stderr).not.toContain("DROP");
  expect(await node.client.append(await receipt())).toMatchObject({ index: 5 });
});

test("a move that was cut off after retiring the database can be finished by that folder alone", async () => {
  const { url: store } = await server.newDatabase();
  const dir = await newFolder(store);
  await cliIn(dir)(`backup --out ../b.gz --dir . --store ${store}`);
  const move = `restore ${dir}/../b.gz --dir . --from ${store}`;
  const stranger = copyOf(dir);
  // The folder as that crash would leave it.
  writeFileSync(`${pathsIn(dir).database}.moving`, "a claim");
  const cutOff = copyOf(dir);
  expect(await cliIn(dir)(move)).toMatchObject({ code: 0 });
  expect(await cliIn(stranger)(move)).toMatchObject(refused("was moved"));
  expect(await cliIn(cutOff)(move)).toMatchObject({ code: 0 });
});

test("a lost database goes on only as a successor, on either engine", async () => {
  const [lost, fresh] = [await server.newDatabase(), await server.newDatabase()];
  const dir = await newFolder(lost.url);
  await grow(dir, 10);
  await cliIn(dir)(`backup --out ../b.gz --dir . --store ${lost.url}`);
  for (const store of [fresh.url, undefined]) {
    const folder = copyOf(dir);
    const cli = cliIn(folder, { env: store === undefined ? {} : { COUNTERFOIL_STORE: store } });
    expect(await cli(`restore ${dir}/../b.gz --dir .`)).toMatchObject(refused("--origin"));
    expect(await cli(`restore ${dir}/../b.gz --dir . --origin next.example/log`)).toMatchObject({ code: 0 });
    expect(existsSync(pathsIn(folder).data)).toBe(store === undefined);
    const { client } = await startLedger({ dir: folder, store });
    expect(await client.append(await receipt())).toMatchObject({
      index: 13,
      checkpoint: { origin: "next.example/log" },
    });
  }
});

test("a first serve creates its ledger in the database, and no command prints the password", async () => {
  const { url, name } = await server.newDatabase();
  const [cwd, store] = [tempDir(), url.replace("@", ":p%40ss-word@")];
  const first = await serveIn(cwd, ["--port", "0", "--store", store]);
  cpSync(join(cwd, "ledger"), join(cwd, "second"), { recursive: true });
  const second = await serveIn(cwd, ["--port", "0", "--dir", "second", "--store", store]);
  expect(await cliIn(cwd)("audit --dir second")).toMatchObject({ code: 0 });
  expect(await tablesIn(name)).toHaveLength(2);
  await Promise.all([first.stop(), second.stop()]);

  const wrong = {
    [store.replace(String(server.port), "1")]: "ECONNREFUSED",
    [store.replace("%40", "/")]: "percent-encoded",
    [store.replace("%40", "#")]: "percent-encoded",
    [store.replace("%40", "?")]: "percent-encoded",
    [store.replace("postgres", "mysql")]: "postgres://",
    [`${store}?ssl_mode=require`]: "only these parameters",
    [`${store}?sslmode=required`]: "sslmode is one of",
    [`${store}?sslmode=require`]: "does not support SSL",
    [`${store}?sslrootcert=/absent.pem`]: "/absent.pem",
  };
  for (const [each, why] of Object.entries(wrong)) {
    const outcome = await cliIn(cwd)("serve --store", each);
    expect(outcome).toMatchObject(refused(why));
    expect(outcome.stderr).not.toContain("ss-word");
  }
  expect(first.banner + (await first.stderr)).not.toContain("ss-word");
  const bySocket = `postgres://${name}@/${name}?host=${server.home}&port=${server.port}`;
  expect(await cliIn(cwd)("fsck --store", bySocket)).toMatchObject({ code: 0 });
});

test("tables and a folder of format 1 open whole, and take more", async () => {
  const { url: store } = await server.newDatabase();
  const fixture = join(import.meta.dirname, "../fixtures/postgres-1");
  await sql(store, readFileSync(join(fixture, "tables.sql"), "utf8"));
  const dir = copyOf(join(fixture, "ledger"));
  const cli = cliIn(dir, { env: { COUNTERFOIL_STORE: store, COUNTERFOIL_DIR: "." } });
  expect(await cli("accept-store")).toMatchObject({ code: 0 });
  expect(await cli("fsck")).toMatchObject({ code: 0, stdout: has("5 entries: sound") });
  const { client } = await startLedger({ dir, store, gateways: [gateway] });
  expect(await client.append(await receipt())).toMatchObject({ index: 6 });
});
