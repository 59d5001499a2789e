import { CounterfoilError, present } from "../errors.js";
import { exportedRecord } from "../receipt/exported.js";
import { digestOf, type JsonObject } from "../receipt/json.js";
import { readRunning } from "../store/level-copy.js";
import type { GatewayFolder } from "./folder.js";
import {
  CONVERSATIONS,
  type DecisionDetails,
  DELIVERED,
  DETAILS,
  HEAD,
  POLICIES,
  POLICY_ID,
  RECEIPTS,
  RUNNING,
  SET_ASIDE,
  SIGNING_KEY,
} from "./layout.js";
import { openRequests } from "./requests.js";
import { Rows } from "./state.js";

// What the operator reads. It takes the folder's files and no token, so no agent or approver can ask for it.

/** On the store as it stood a moment ago, whether or not the gateway is running. */
export function withRecords<T>(folder: GatewayFolder, work: (rows: Rows) => Promise<T>): Promise<T> {
  return readRunning(folder.paths.data, (reads) => work(new Rows(reads)));
}

export interface Kept {
  number: number;
  receipt: JsonObject;
  /** What its commitments hide. Absent for an approval, and past the retention period. */
  record?: ReturnType<typeof exportedRecord> | undefined;
}

/** In the order in which they were signed, from the number `from` on. */
export async function* keptReceipts(
  rows: Rows,
  conversation?: string,
  from = 0,
): AsyncGenerator<Omit<Kept, "record">> {
  if (conversation === undefined) {
    for await (const [key, receipt] of rows.scan(RECEIPTS.prefix, RECEIPTS(from)))
      yield { number: Number(key.slice(RECEIPTS.prefix.length)), receipt };
    return;
  }
  const id = digestOf(conversation);
  for await (const [, number] of rows.scan(CONVERSATIONS(id, ""), CONVERSATIONS(id, from)))
    yield { number, receipt: present(await rows.get(RECEIPTS(number))) };
}

export async function recordOf(rows: Rows, { number, receipt }: Kept): Promise<Kept["record"]> {
  const details = await rows.get(DETAILS(number));
  const decided =
    details && "decision" in details
      ? (details.changed ?? (await rows.get(DETAILS(details.decision))))
      : details;
  if (!details || !decided) return undefined;
  const { args, cwd, argSalts } = decided as DecisionDetails;
  const { reason, context, salts } = details;
  const own = "decision" in details ? { result: details.result } : { rule: details.rule };
  return exportedRecord(receipt, {
    arguments: args,
    cwd,
    ...own,
    reason,
    context,
    salts: { ...argSalts, ...salts },
  });
}

export async function policyVersions(rows: Rows) {
  return (await all(rows.scan(POLICIES.prefix))).sort((a, b) => a.since - b.since);
}

export async function policyVersion(rows: Rows, id: string) {
  const version = (await policyVersions(rows)).find((each) => each.id === id);
  if (version) return version;
  throw new CounterfoilError(
    "not_found",
    'this gateway has had no such policy; "counterfoil gateway status" lists them',
  );
}

export async function standing(rows: Rows, origin: string) {
  const size = (await rows.get(HEAD))?.size ?? 0;
  const delivered = (await rows.get(DELIVERED(origin)))?.size ?? 0;
  return {
    size,
    delivered,
    policyId: await rows.get(POLICY_ID),
    signingKey: await rows.get(SIGNING_KEY),
    running: (await all(rows.scan(RUNNING.prefix))).length,
    setAside: await all(rows.scan(SET_ASIDE.prefix)),
    requests: await openRequests(rows),
  };
}

async function all<Row>(scan: AsyncIterable<[string, Row]>): Promise<Row[]> {
  const found = [];
  for await (const [, row] of scan) found.push(row);
  return found;
}
