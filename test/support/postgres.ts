import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";
import { freePort } from "./port.js";

const DEBIAN = "/usr/lib/postgresql";
/** Debian keeps the server's programs off the PATH. */
const program = (name: string) =>
  existsSync(DEBIAN) ? join(DEBIAN, readdirSync(DEBIAN).sort().at(-1) ?? "", "bin", name) : name;

/** The server refuses to run as root. */
function owner(): { uid?: number; gid?: number } {
  if (process.getuid?.() !== 0) return {};
  const id = (flag: string) => Number(execFileSync("id", [flag, "postgres"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

export async function sql<Row extends object>(url: string, text: string): Promise<Row[]> {
  const client = new pg.Client(url).on("error", () => undefined);
  await client.connect();
  return (await client.query<Row>(text).finally(() => client.end())).rows;
}

/** A real server on loopback, in a folder of its own. */
export class Postgres {
  readonly home = mkdtempSync(join(tmpdir(), "counterfoil-postgres-"));
  readonly data = join(this.home, "data");
  readonly port: number;
  #child: ChildProcess | undefined;

  private constructor(port: number) {
    this.port = port;
    const { uid = -1, gid = -1 } = owner();
    chownSync(this.home, uid, gid);
  }

  static async create(): Promise<Postgres> {
    const server = new Postgres(await freePort());
    await server.#run("initdb", "-D", server.data, "-U", "postgres", "-A", "trust", "--no-sync");
    return server.start();
  }

  get host(): string {
    return `127.0.0.1:${this.port}`;
  }

  /** As the superuser. */
  url(database = "postgres"): string {
    return `postgres://postgres@${this.host}/${database}`;
  }

  sql<Row extends object>(text: string, database?: string): Promise<Row[]> {
    return sql<Row>(this.url(database), text);
  }

  /** Its owner is a role with no other rights. */
  async newDatabase() {
    const name = await createDatabase(this.url());
    return { name, url: `postgres://${name}@${this.host}/${name}` };
  }

  /** A copy that is not yet started. With a name, it will stream from this server as a standby. */
  async clone(standby?: string): Promise<Postgres> {
    const copy = new Postgres(await freePort());
    const from = `${this.url()}?application_name=${standby ?? "copy"}`;
    const role = standby === undefined ? [] : ["--write-recovery-conf"];
    await copy.#run("pg_basebackup", "-D", copy.data, "-d", from, "-c", "fast", "--no-sync", ...role);
    appendFileSync(join(copy.data, "postgresql.auto.conf"), "synchronous_standby_names = ''\n");
    return copy;
  }

  async start(): Promise<this> {
    const settings = [
      `port=${this.port}`,
      "listen_addresses=127.0.0.1",
      `unix_socket_directories=${this.home}`,
    ];
    const words = ["-D", this.data, ...settings.flatMap((each) => ["-c", each])];
    const child = (this.#child = spawn(program("postgres"), words, {
      ...owner(),
      cwd: this.home,
      stdio: "ignore",
    }));
    while (!(await this.sql("SELECT").catch(() => undefined))) {
      if (child.exitCode !== null) throw new Error(`postgres exited with ${child.exitCode}`);
      await sleep(25);
    }
    return this;
  }

  /** It resolves once new connections have the value. */
  async set(name: string, value: string): Promise<void> {
    await this.sql(`ALTER SYSTEM SET ${name} = '${value}'`);
    await this.sql("SELECT pg_reload_conf()");
    while ((await this.sql(`SELECT WHERE current_setting('${name}') = '${value}'`)).length === 0)
      await sleep(10);
  }

  async promote(): Promise<void> {
    await this.sql("SELECT pg_promote()");
  }

  /** SIGINT is an orderly stop, and SIGQUIT a crash. */
  async stop(signal: "SIGINT" | "SIGQUIT" = "SIGQUIT"): Promise<void> {
    if (this.#child?.kill(signal)) await once(this.#child, "exit");
  }

  async remove(): Promise<void> {
    await this.stop();
    rmSync(this.home, { recursive: true, force: true });
  }

  #run(name: string, ...words: string[]) {
    return promisify(execFile)(program(name), words, { ...owner(), cwd: this.home });
  }
}

/** Returns its name, which is also its owner's. */
export async function createDatabase(superuser: string): Promise<string> {
  const name = `ledger_${randomUUID().slice(0, 8)}`;
  await sql(superuser, `CREATE ROLE ${name} LOGIN`);
  await sql(superuser, `CREATE DATABASE ${name} OWNER ${name}`);
  return name;
}
