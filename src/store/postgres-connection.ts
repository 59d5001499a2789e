import { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { codeOf, CounterfoilError, messageOf, present } from "../errors.js";
import { isLoopback } from "../loopback.js";
import type { Query } from "./postgres-rows.js";
import { STARTED, TIMELINE } from "./postgres-standing.js";

const CONNECT_MS = 2000;
/** A server that is silent for this long counts as lost. */
export const QUERY_MS = 10_000;
const MAX_CONNECTIONS = 10;

/** Whatever the server's defaults are. A plan made while the table is small must still suit it when it is large. */
const SETTINGS = `
  SET default_transaction_isolation = 'read committed';
  SET client_min_messages = warning;
  SET lock_timeout = ${QUERY_MS - 1000};
  SET plan_cache_mode = force_generic_plan;
  SET enable_seqscan = off;
  SET enable_bitmapscan = off;
  SET jit = off`;

interface Life {
  started: string;
  timeline: number | null;
  version: number;
}

/**
 * Connections to one primary, for as long as it keeps running: after a restart or a failover, every query fails.
 * So what one connection has committed or seen, each of the others sees too.
 */
export class Connection {
  /** Its address, without a password. */
  readonly name: string;
  readonly #pool: pg.Pool;
  readonly #sockets = new Set<Socket>();
  readonly #statements = new Map<string, string>();
  #life: Life | undefined;
  #closing: Promise<void> | undefined;

  private constructor(url: URL) {
    this.name = `the database ${url.host}${url.pathname}`;
    this.#pool = new pg.Pool({
      connectionString: url.href,
      fallback_application_name: "counterfoil",
      max: MAX_CONNECTIONS,
      connectionTimeoutMillis: CONNECT_MS,
      query_timeout: QUERY_MS,
      stream: () => {
        const socket: Socket = new Socket().once("close", () => this.#sockets.delete(socket));
        this.#sockets.add(socket);
        return socket;
      },
      // eslint-disable-next-line @typescript-eslint/no-misused-promises -- the pool awaits it, whatever its type says
      onConnect: (client) => this.#prepare(client.on("error", () => undefined)),
    }).on("error", () => undefined);
  }

  /** Of several hosts it takes the primary, and of two primaries the one that was promoted last. */
  static async open(url: string): Promise<Connection> {
    const all = addressesIn(url).map((address) => new Connection(address));
    const tries = await Promise.allSettled(all.map((each) => each.query("SELECT")));
    const [best] = all
      .filter((_, i) => tries[i]?.status === "fulfilled")
      .sort((a, b) => (b.#life?.timeline ?? 0) - (a.#life?.timeline ?? 0));
    await Promise.all(all.filter((each) => each !== best).map((each) => each.close()));
    if (best) return best;
    const reasons = tries.flatMap((each) => (each.status === "rejected" ? messageOf(each.reason) : []));
    throw new CounterfoilError("unreachable", reasons.join("; "));
  }

  readonly query: Query = (text, values) => this.session((query) => query(text, values));

  /** On one connection. If `work` throws, that is closed, which ends any transaction. */
  async session<T>(work: (query: Query) => Promise<T>): Promise<T> {
    const client = await this.#pool.connect().catch(this.#failed);
    let isCancelled = false;
    // If someone cancels the wait for the standby, COMMIT succeeds all the same, with only this warning.
    const onNotice = ({ routine }: { routine?: string }) => (isCancelled ||= routine === "SyncRepWaitForLSN");
    const query: Query = async <Row>(text: string, values?: unknown[]) => {
      const name = values && this.#nameOf(text);
      const { rows } = await client.query({ text, values, name }).catch(this.#failed);
      return isCancelled ? this.#failed("the wait for its standby was cancelled") : (rows as Row[]);
    };
    client.on("notice", onNotice);
    try {
      const result = await work(query);
      client.off("notice", onNotice).release();
      return result;
    } catch (error) {
      client.release(true);
      throw error;
    }
  }

  /** It does not wait for a server that is gone. */
  close(): Promise<void> {
    return (this.#closing ??= Promise.race([this.#pool.end(), sleep(200)]).then(() => {
      for (const socket of this.#sockets) socket.destroy();
    }));
  }

  async #prepare(client: pg.ClientBase): Promise<void> {
    const { rows } = await client.query<Life>(
      `SELECT ${STARTED} AS started, ${TIMELINE} AS timeline, current_setting('server_version_num')::int AS version`,
    );
    const life = present(rows[0]);
    if (life.version < 14_00_00) throw new Error("it needs PostgreSQL 14 or later");
    if (life.timeline === null) throw new Error("it is a standby");
    this.#life ??= life;
    if (life.started !== this.#life.started || life.timeline !== this.#life.timeline)
      throw new Error("it was restarted or replaced");
    await client.query(SETTINGS);
  }

  #nameOf(text: string): string {
    if (!this.#statements.has(text)) this.#statements.set(text, `counterfoil${this.#statements.size}`);
    return present(this.#statements.get(text));
  }

  readonly #failed = (cause: unknown): never => {
    // data_corrupted and index_corrupted.
    const code = ["XX001", "XX002"].includes(codeOf(cause) ?? "") ? "damaged" : "unreachable";
    // A name with several addresses fails with an error for each, and no message of its own.
    const why = messageOf(cause) || (codeOf(cause) ?? "");
    const [, advice] = ADVICE.find(([pattern]) => pattern.test(why)) ?? [];
    throw new CounterfoilError(code, `cannot use ${this.name}: ${why}${advice ? `; ${advice}` : ""}`, {
      cause,
    });
  };
}

/** The driver gives these no code. Only the message depends on them. */
const ADVICE: [RegExp, string][] = [
  [/password must be/, "give a password, in the URL or in PGPASSWORD"],
  [/certificate/, "name its authority's certificate with ?sslrootcert=FILE"],
  [/permission denied for schema/, "make the role the database's owner, or GRANT CREATE on the schema"],
  [/read timeout/, "if it has a synchronous standby, that may be down"],
];

const PARAMETERS =
  "host port user password options application_name sslmode sslrootcert sslcert sslkey".split(" ");
const SSL_MODES = ["disable", "require", "verify-ca", "verify-full"];

/** One for each host of a libpq URL. No error quotes it, since it may hold a password. */
export function addressesIn(url: string): URL[] {
  const [, start, hosts, rest] =
    /^(postgres(?:ql)?:\/\/(?:[^/?]*@)?)([^/?]*)([^@]*|[^@]*\?.*)$/.exec(url) ?? [];
  return (hosts ?? "").split(",").map((host) => {
    // A URL cannot have a user without a host. The `host` parameter, a socket's folder as a rule, then names it.
    const text = `${start}${host || "localhost"}${rest}`;
    if (start === undefined || !URL.canParse(text) || text.includes("#")) {
      throw new CounterfoilError(
        "usage",
        "a store is named like postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any / ? # or % in the password percent-encoded",
      );
    }
    const address = new URL(text);
    const { searchParams: parameters } = address;
    // The driver would ignore a misspelt one, which may have been meant to turn TLS on.
    const stranger = [...parameters.keys()].find((name) => !PARAMETERS.includes(name));
    if (stranger !== undefined)
      throw new CounterfoilError(
        "usage",
        `the store's URL may have only these parameters: ${PARAMETERS.join(", ")}`,
      );
    const named = parameters.get("host") ?? address.hostname;
    const isLocal = /^(\/|%2f)/i.test(named) || isLoopback(named);
    const mode = parameters.get("sslmode") ?? process.env.PGSSLMODE ?? (isLocal ? undefined : "verify-full");
    if (mode !== undefined && !SSL_MODES.includes(mode))
      throw new CounterfoilError("usage", `sslmode is one of ${SSL_MODES.join(", ")}`);
    if (mode !== undefined) parameters.set("sslmode", mode);
    // So that each mode means what it does to psql.
    parameters.set("uselibpqcompat", "true");
    return address;
  });
}
