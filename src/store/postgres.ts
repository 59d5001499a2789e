import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { CounterfoilError } from "../errors.js";
import { Connection, QUERY_MS } from "./postgres-connection.js";
import { CREATE_ROWS, type Query, readsOf, write } from "./postgres-rows.js";
import {
  ADOPT,
  CREATE_STATE,
  DROP,
  FORMAT,
  readStanding,
  requireDurable,
  requireFormat,
  requireNotStopped,
  requireUnchanged,
  standbysOf,
  type Standing,
  whyUnsafe,
} from "./postgres-standing.js";
import type { Board, Range, Reads, Sharing, Stop, Store, Writable, Write } from "./store.js";

/** After a restart or a failover nobody signs for this long, so that a node which has shown more can object first. */
const GRACE_MS = 3000;
/** A node that holds the turn and says nothing for this long loses it to one that waits. */
const STALL_MS = 3000;

/** The lock is granted in order, and ends with its transaction. */
const BEGIN_TURN = "BEGIN; SELECT pg_advisory_xact_lock('counterfoil_rows'::regclass::oid::bigint)";

/** Also ends the commits that still wait for a standby after their nodes gave up, or those would use up the server's connections. */
const END_STALLED = `
  SELECT pg_terminate_backend(pid) FROM pg_stat_activity
  WHERE datname = current_database() AND usename = current_user AND (
    wait_event_type = 'Client' AND state_change < now() - interval '${STALL_MS} ms' AND pid IN (
      SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = to_regclass('counterfoil_rows') AND granted)
    OR wait_event = 'SyncRep' AND state_change < now() - interval '${QUERY_MS} ms'
      AND application_name = current_setting('application_name'))`;

/** A ledger's store in two tables, which any number of nodes use at once. */
export class PostgresStore implements Store, Sharing {
  readonly shared: Sharing = this;
  /** Tells this copy of a log from any other. */
  readonly id: string;
  readonly #url: string;
  readonly #node = randomUUID();
  readonly #reads = readsOf((text, values) => this.#connection.query(text, values));
  #connection: Connection;

  private constructor(url: string, id: string, connection: Connection) {
    this.id = id;
    this.#url = url;
    this.#connection = connection;
  }

  /** The database must hold no ledger yet. */
  static async create(url: string): Promise<PostgresStore> {
    const id = randomUUID();
    const connection = await connect(url, async (found, connection) => {
      if (found) {
        const isEmpty = (await connection.query("SELECT FROM counterfoil_rows LIMIT 1")).length === 0;
        const advice =
          found.stopped?.kind === "moved" || isEmpty
            ? `That ${isEmpty ? "was never filled" : "was moved"}, so this clears it away: ${DROP}`
            : "A further node needs a copy of its folder. For anything else, name an empty database with --store or COUNTERFOIL_STORE, or unset that for LevelDB";
        throw new CounterfoilError("bad_folder", `${connection.name} holds a ledger already. ${advice}`);
      }
      await connection.session(async (query) => {
        await query(`BEGIN; ${CREATE_ROWS}; ${CREATE_STATE}`);
        await query("INSERT INTO counterfoil_state (format, id) VALUES ($1, $2)", [FORMAT, id]);
        await query(ADOPT, [0]);
        requireDurable(await readStanding(query));
        await query("COMMIT");
      });
    });
    return new PostgresStore(url, id, connection);
  }

  /** It can be read even where nodes may not sign. */
  static async open(url: string, id: string): Promise<PostgresStore> {
    return new PostgresStore(url, id, await connectTo(url, id));
  }

  get(keys: Uint8Array[]) {
    return this.#reads.get(keys);
  }

  scan(range: Range) {
    return this.#reads.scan(range);
  }

  commit(writes: Iterable<Write>): Promise<void> {
    return this.inTurn((turn) => turn.commit(writes));
  }

  async reopen(): Promise<void> {
    await this.#connection.close();
    this.#connection = await connectTo(this.#url, this.id);
  }

  /** The server checks its own pages as it reads them. */
  async *scrub(): AsyncGenerator<void> {
    // Nothing.
  }

  close(): Promise<void> {
    return this.#connection.close();
  }

  async join(): Promise<void> {
    const { query } = this.#connection;
    const standing = await readStanding(query);
    requireNotStopped(standing);
    requireDurable(standing);
    const isPromoted = standing.isInPlace && standing.timeline !== standing.timelineNow;
    const why = isPromoted ? await whyUnsafe(query, standing) : undefined;
    if (!isPromoted || why !== undefined) requireUnchanged(standing, why);
    if (isPromoted || standing.isRestarted) await query(ADOPT, [GRACE_MS]);
    await sleep((await readStanding(query)).waitMs);
    await this.look({ confirm: true });
  }

  async caveat(): Promise<string | undefined> {
    const blind = await this.#connection
      .query(`SELECT WHERE current_setting('synchronous_standby_names') <> ''
      AND NOT pg_has_role('pg_read_all_settings', 'USAGE')`);
    if (blind.length === 0) return undefined;
    return "nodes will stop after any failover, since their role cannot tell which standby was promoted; GRANT pg_read_all_settings TO it";
  }

  inTurn<T>(work: (turn: Writable) => Promise<T>): Promise<T> {
    return this.#locked(async (query, commit) => {
      const standing = await check(query);
      // Reads go through the transaction too, so that they fail once the turn is lost.
      return work({
        ...readsOf(query),
        async commit(writes) {
          await write(query, writes);
          // Only now, since `look` would wait for that row.
          await recordStandbys(query, standing);
          await commit();
          await requireStillWaiting(query, standing);
        },
      });
    });
  }

  async look(options: { confirm: boolean }): Promise<Board> {
    const { query } = this.#connection;
    const standing = await check(query, options);
    await recordStandbys(query, standing);
    if (options.confirm) await requireStillWaiting(query, standing);
    return { cosigned: standing.cosigned ?? undefined, statuses: standing.statuses };
  }

  stop(stop: Stop): Promise<void> {
    return this.#locked(async (query, commit) => {
      // Damage can be mended, so it must not hide what cannot.
      await query(
        "UPDATE counterfoil_state SET stopped = $1 WHERE coalesce(stopped->>'kind' = 'damaged', true)",
        [stop],
      );
      await commit();
    });
  }

  async lease(milliseconds: number, statuses: unknown): Promise<boolean> {
    const rows = await this.#connection.query(
      `UPDATE counterfoil_state SET pusher = $1, pushes_until = now() + $2 * interval '1 ms', statuses = $3
        WHERE coalesce(pusher = $1 OR pushes_until < now(), true) RETURNING 1`,
      [this.#node, milliseconds, JSON.stringify(statuses)],
    );
    return rows.length > 0;
  }

  async keepCosigned({ size, note }: { size: number; note: string }): Promise<void> {
    await this.#connection.query(
      "UPDATE counterfoil_state SET cosigned = $1, cosigned_size = $2 WHERE coalesce(cosigned_size <= $2, true)",
      [note, size],
    );
  }

  /** Lends the rows as they stand, once that would survive a failover, whatever nodes commit meanwhile. */
  snapshot<T>(work: (rows: Reads, standing: Standing) => Promise<T>): Promise<T> {
    return this.#connection.session(async (query) => {
      await query(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0; SELECT",
      );
      const result = await work(
        readsOf(query),
        await readStanding(this.#connection.query, { confirm: true }),
      );
      await query("COMMIT");
      return result;
    });
  }

  /**
   * A turn for an operator's command, whether or not nodes may sign. If `work` resolves, the store is then stopped
   * for the reason that it gives, or for none.
   */
  amend(work: (rows: Rows, standing: Standing) => Promise<Stop | null>): Promise<void> {
    return this.#locked(async (query, commit) => {
      const standing = await readStanding(query);
      requireDurable(standing);
      const rows: Rows = {
        ...readsOf(query),
        write: (writes) => write(query, writes),
        async clear() {
          await query("TRUNCATE counterfoil_rows");
        },
        async adopt() {
          await query(ADOPT, [GRACE_MS]);
          await query("UPDATE counterfoil_state SET standbys = NULL");
        },
      };
      await query("UPDATE counterfoil_state SET stopped = $1", [await work(rows, standing)]);
      await commit();
    });
  }

  /** For one that was created just now, and that nobody has seen. */
  async discard(): Promise<void> {
    await this.#connection.query(DROP);
  }

  #locked<T>(work: (query: Query, commit: () => Promise<void>) => Promise<T>): Promise<T> {
    const connection = this.#connection;
    return connection.session(async (query) => {
      const timer = setInterval(
        () => void connection.query(END_STALLED).catch(() => undefined),
        STALL_MS / 6,
      );
      await query(BEGIN_TURN).finally(() => clearInterval(timer));
      const state = { isOver: false };
      const result = await work(query, async () => {
        state.isOver = true;
        await query("COMMIT");
      });
      if (!state.isOver) await query("ROLLBACK");
      return result;
    });
  }
}

/** Changes to them take effect together, when the command ends. */
export interface Rows extends Reads {
  write(writes: Iterable<Write>): Promise<void>;
  clear(): Promise<void>;
  /** Takes this server for the log's own, whatever happened to it. */
  adopt(): Promise<void>;
}

/** Throws unless nodes may sign. */
async function check(query: Query, options?: { confirm: boolean }): Promise<Standing> {
  const standing = await readStanding(query, options);
  requireNotStopped(standing);
  requireDurable(standing);
  requireUnchanged(standing);
  return standing;
}

async function recordStandbys(query: Query, standing: Standing): Promise<void> {
  const standbys = standbysOf(standing);
  if (standbys && !isDeepStrictEqual(standbys, standing.standbys))
    await query("UPDATE counterfoil_state SET standbys = $1", [JSON.stringify(standbys)]);
}

/** Emptying synchronous_standby_names ends the commits that were waiting, as if a standby had them. */
async function requireStillWaiting(query: Query, { standbyNames }: Standing): Promise<void> {
  if (standbyNames === "") return;
  if ((await query("SELECT WHERE current_setting('synchronous_standby_names') = ''", [])).length > 0)
    throw new CounterfoilError("halted", "the database stopped waiting for its standby during a commit");
}

/** `vet` gets the ledger that the database holds, if any. */
async function connect(
  url: string,
  vet: (found: Standing | undefined, connection: Connection) => Promise<void> | void,
): Promise<Connection> {
  const connection = await Connection.open(url);
  try {
    const { query } = connection;
    await query(END_STALLED);
    const tables = await query("SELECT WHERE to_regclass('counterfoil_state') IS NOT NULL");
    const [found] = tables.length > 0 ? await query<Standing>("SELECT * FROM counterfoil_state") : [];
    if (found) requireFormat(found.format);
    await vet(found, connection);
    return connection;
  } catch (error) {
    await connection.close();
    throw error;
  }
}

function connectTo(url: string, id: string): Promise<Connection> {
  return connect(url, (found, { name }) => {
    if (found === undefined) throw new CounterfoilError("bad_folder", `${name} holds no ledger`);
    if (found.id !== id) {
      throw new CounterfoilError(
        "bad_folder",
        `${name} is not this folder's. Each node needs a copy of the folder that "init" or "restore" made with it`,
      );
    }
  });
}
