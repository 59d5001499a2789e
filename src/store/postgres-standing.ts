import { CounterfoilError, newerFormat } from "../errors.js";
import type { Query } from "./postgres-rows.js";
import type { Stop } from "./store.js";

// Whether nodes may sign on a database. One row says where the log was last written, and which standbys had to have
// each commit. Since that row is replicated too, a promoted server can be held to it.

export const FORMAT = 1;

export const STARTED = "extract(epoch FROM pg_postmaster_start_time())::text";
/** Each promotion begins a new one. Null on a standby. */
export const TIMELINE = `CASE WHEN NOT pg_is_in_recovery()
  THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END`;

/** A dump, a template or pg_upgrade puts the tables in another place. */
const PLACE = `(SELECT system_identifier FROM pg_control_system())
  || '/' || (SELECT oid FROM pg_database WHERE datname = current_database())
  || '/' || 'counterfoil_rows'::regclass::oid`;

export const CREATE_STATE = `
  CREATE TABLE counterfoil_state (
    format int NOT NULL, id text NOT NULL, stopped jsonb,
    place text, timeline int, started text, standbys jsonb, signs_from timestamptz,
    pusher text, pushes_until timestamptz, statuses jsonb, cosigned text, cosigned_size bigint
  )`;

export const DROP = "DROP TABLE counterfoil_rows, counterfoil_state";

/** Takes the server as it is now for the log's own, and has nodes wait $1 milliseconds. */
export const ADOPT = `
  UPDATE counterfoil_state SET
    standbys = CASE WHEN timeline = ${TIMELINE} THEN standbys END,
    place = ${PLACE}, timeline = ${TIMELINE}, started = ${STARTED},
    signs_from = now() + $1 * interval '1 ms'`;

export interface Standing {
  format: number;
  id: string;
  stopped: Stop | null;
  timeline: number;
  /** Those without which no commit ends, by application_name. Null unless commits on this timeline waited for any. */
  standbys: string[] | null;
  cosigned: string | null;
  statuses: unknown;
  /** Until `signs_from`. */
  waitMs: number;

  isInPlace: boolean;
  isRestarted: boolean;
  timelineNow: number;
  fsync: string;
  synchronousCommit: string;
  standbyNames: string;
  isLogged: boolean;
  connected: string[];
}

/** It holds synchronous_commit at what it reports, until the transaction ends. With $1, that ending waits for it. */
const READ = `
  SELECT format, id, stopped, timeline, standbys, cosigned, statuses,
    greatest(0, 1000 * extract(epoch FROM signs_from - now()))::int AS "waitMs",
    place = ${PLACE} AS "isInPlace",
    started <> ${STARTED} AS "isRestarted",
    ${TIMELINE} AS "timelineNow",
    current_setting('fsync') AS fsync,
    set_config('synchronous_commit', current_setting('synchronous_commit'), true) AS "synchronousCommit",
    current_setting('synchronous_standby_names') AS "standbyNames",
    (SELECT bool_and(relpersistence = 'p') FROM pg_class
      WHERE oid IN ('counterfoil_rows'::regclass, 'counterfoil_state'::regclass)) AS "isLogged",
    CASE WHEN current_setting('synchronous_standby_names') = '' THEN '{}'
      ELSE ARRAY(SELECT application_name FROM pg_stat_replication ORDER BY 1) END AS connected,
    CASE WHEN $1 THEN pg_logical_emit_message(true, 'counterfoil', '') END
  FROM counterfoil_state`;

export async function readStanding(query: Query, { confirm = false } = {}): Promise<Standing> {
  const [standing] = await query<Standing>(READ, [confirm]);
  if (!standing) throw new CounterfoilError("damaged", "the table counterfoil_state is empty");
  requireFormat(standing.format);
  return standing;
}

export function requireFormat(format: number): void {
  if (format > FORMAT) throw newerFormat("the database", format, FORMAT);
}

export function requireDurable({ fsync, synchronousCommit, standbyNames, isLogged }: Standing): void {
  const refusal = (why: string) =>
    new CounterfoilError("halted", `the database could lose what it acknowledges: ${why}`);
  if (fsync !== "on") throw refusal("fsync is off, and must be on");
  if (!isLogged) throw refusal("the ledger's tables are UNLOGGED");
  const isWaitedFor = ["on", "remote_apply"].includes(synchronousCommit);
  if (synchronousCommit === "off" || (standbyNames !== "" && !isWaitedFor))
    throw refusal(`synchronous_commit is ${synchronousCommit}, and must be on`);
}

const WAYS_ON: Record<Stop["kind"], string> = {
  conflict:
    'It must never be signed on again. Point the nodes at the server that has all that was signed, if there is one; if not, go on in a successor log with "counterfoil restore --origin"',
  damaged: '"counterfoil fsck" says what can be done',
  moved: "This copy never signs again",
};

export function requireNotStopped({ stopped }: Standing): void {
  if (stopped)
    throw new CounterfoilError(
      "halted",
      `the database is stopped: ${stopped.reason}. ${WAYS_ON[stopped.kind]}`,
    );
}

/** Throws unless this is the very server that the log was last written on, and as safe. */
export function requireUnchanged(standing: Standing, whyUnsafe = "no node has checked that yet"): void {
  const { isInPlace, timeline, timelineNow, standbys, standbyNames } = standing;
  const change = !isInPlace
    ? "this is a copy of the database that the log was written to"
    : timeline !== timelineNow
      ? `the database went from timeline ${timeline} to ${timelineNow}, and ${whyUnsafe}`
      : standbys && standbyNames === ""
        ? "the database no longer waits for a standby, so one that is promoted could lack entries"
        : undefined;
  if (change !== undefined) {
    throw new CounterfoilError(
      "halted",
      `${change}. If it has all that was signed, and no other server will sign, say so with "counterfoil accept-store"`,
    );
  }
}

/** Undefined if this server was promoted as a standby without which no commit ended. */
export async function whyUnsafe(query: Query, standing: Standing): Promise<string | undefined> {
  const { timeline, timelineNow, standbys } = standing;
  if (timelineNow !== timeline + 1) return "that is not one failover";
  if (!standbys) return "commits did not wait for a standby";
  if (standbys.length === 0) return "commits did not wait for any one standby";
  // pg_settings leaves out what the role may not read.
  const [own] = await query<{ hasStreamed: boolean; conninfo: string | null; cluster: string }>(`
    SELECT pg_last_wal_receive_lsn() IS NOT NULL AS "hasStreamed", current_setting('cluster_name') AS cluster,
      (SELECT setting FROM pg_settings WHERE name = 'primary_conninfo') AS conninfo`);
  if (!own?.hasStreamed) return "this server was recovered from files, or restarted since its promotion";
  // The primary never heard of a standby that streams from another, so only the name can rule that out.
  if (own.conninfo === null)
    return "this role cannot read from primary_conninfo which standby it was; GRANT pg_read_all_settings TO it, and nodes check again";
  if (own.conninfo === "") return "primary_conninfo no longer says which standby it was";
  const [, stated] = /\bapplication_name\s*=\s*('[^']*'|[^\s&]+)/.exec(own.conninfo) ?? [];
  const name = stated?.replaceAll("'", "") ?? (own.cluster || "walreceiver");
  return standbys.includes(name) ? undefined : `commits did not wait for this standby, ${name}`;
}

/** Undefined while none that commits could wait for is connected. Then none ends, and what is recorded still holds. */
export function standbysOf({
  standbyNames,
  connected,
}: Pick<Standing, "standbyNames" | "connected">): string[] | undefined {
  // "[FIRST | ANY] number (names)", or only names. Case does not count, and * matches any.
  const [, needed = "1", list = standbyNames] =
    /^\s*(?:(?:first|any)\s+)?(\d+)\s*\((.*)\)\s*$/is.exec(standbyNames) ?? [];
  const names = Array.from(list.toLowerCase().matchAll(/"((?:[^"]|"")*)"|[^\s,]+/g), ([plain, quoted]) =>
    (quoted ?? plain).replaceAll('""', '"'),
  );
  const eligible = connected.filter((name) => names.includes("*") || names.includes(name.toLowerCase()));
  if (eligible.length === 0) return undefined;
  // With one to spare, any of them may lag.
  return eligible.length <= Number(needed) ? eligible : [];
}
