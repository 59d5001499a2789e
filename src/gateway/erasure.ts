import { existsSync } from "node:fs";
import { link, rm } from "node:fs/promises";
import * as v from "valibot";
import { pause } from "../client/http.js";
import { codeOf, CounterfoilError, messageOf, present, within } from "../errors.js";
import { createFile, readIfThere, syncFolder } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { trySigning } from "../keyfile/outside.js";
import { checkVersion } from "../receipt/document.js";
import { parseJsonText } from "../receipt/json.js";
import { keyOf } from "../receipt/keys.js";
import { Count, shaped } from "../receipt/shape.js";
import { formatTime } from "../receipt/time.js";
import { removeCopies } from "../store/level-copy.js";
import { type Books, openBooks, openStoreIfFree } from "./books.js";
import type { GatewayFolder } from "./folder.js";
import { newId } from "./journal.js";
import { DETAILS, SIGNING_KEY } from "./layout.js";
import { keptReceipts, withRecords } from "./records.js";
import { select, type Selected, type Selection } from "./selection.js";
import { Rows } from "./state.js";
import { endCalls } from "./sweep.js";

// An erasure begins as an order in the gateway's folder, and whoever has the store open carries it out. The order stays
// until the values have left the files and the receipt is stored, so a crash only has it done again. It names
// receipts by number, and holds none of what is to be erased.

const VERSION = 1;
const WAIT_MS = 600_000;
const DAY_MS = 86_400_000;
/** After the first, a round takes what the same calls stored meanwhile. Their requests are gone by then, so that ends. */
const ROUNDS = 3;
/** Rows further apart than this share no file, and what lies between them need not be rewritten. */
const NEARBY_ROWS = 20_000;

const Order = v.strictObject({
  version: v.literal(VERSION),
  /** Rising. */
  numbers: v.array(Count),
  /** The end of the retention period has none. */
  receipt: v.optional(
    v.strictObject({
      /** It cannot be in the journal before this number. */
      from: Count,
      id: v.string(),
      erased_by: v.array(v.string()),
      erased_before: v.optional(v.string()),
      conversation_id: v.optional(v.string()),
    }),
  ),
});
type Order = Omit<v.InferOutput<typeof Order>, "version">;

export interface Erased {
  calls: number;
  receipts: number;
  /** Calls that were left: they have not ended, or they hold the value only inside a longer one. */
  running: number;
  partial: number;
}

/** Whoever erases: the gateway itself, or a command beside it. */
export interface Eraser {
  folder: GatewayFolder;
  read: (work: (rows: Rows) => Promise<Selected>) => Promise<Selected>;
  /** Returns once there is no order. */
  finishOrder: () => Promise<void>;
}

export function eraserOf(books: Books): Eraser {
  return { folder: books.folder, read: (work) => work(books.state), finishOrder: () => carryOutOrder(books) };
}

export function eraserBeside(folder: GatewayFolder): Eraser {
  return { folder, read: (work) => withRecords(folder, work), finishOrder: () => seeOrderThrough(folder) };
}

export async function erase(eraser: Eraser, selection: Selection, { dryRun = false } = {}): Promise<Erased> {
  // One that was cut short must not hide behind "nothing matches".
  if (!dryRun) await eraser.finishOrder();
  const erased = { calls: 0, receipts: 0, running: 0, partial: 0 };
  let selected: Selected | undefined;
  for (let round = 0; round < ROUNDS; round++) {
    const earlier = selected;
    selected = await eraser.read((rows) => select(rows, selection, earlier));
    const { numbers, callOf, size, running, partial } = selected;
    erased.calls = new Set(callOf.values()).size;
    erased.receipts += numbers.length;
    erased.running += running;
    erased.partial += partial;
    if (dryRun || numbers.length === 0) break;

    const { conversation, value, before } = selection;
    const receipt = {
      from: size,
      id: newId(),
      erased_by: Object.entries({ conversation, value, age: before }).flatMap(([name, given]) =>
        given === undefined ? [] : name,
      ),
      erased_before: before === undefined ? undefined : formatTime(before),
      conversation_id: conversation,
    };
    await fulfil(eraser, { numbers, receipt });
  }
  return erased;
}

/** Removes the values that are past the retention period. */
export async function forgetOldValues(books: Books): Promise<void> {
  const before = books.now() - books.folder.settings.retention_days * DAY_MS;
  const numbers = [];
  // A few at a time, since one row may be large.
  for await (const [key, { time }] of books.state.scan(DETAILS.prefix, DETAILS.prefix, 16)) {
    if (time >= before) break;
    numbers.push(Number(key.slice(DETAILS.prefix.length)));
  }
  if (numbers.length > 0) await fulfil(eraserOf(books), { numbers });
}

async function fulfil({ folder: { paths }, finishOrder }: Eraser, order: Order): Promise<void> {
  const draft = `${paths.erasure}.${newId()}`;
  // Unlike a rename, a link replaces no other order.
  const place = () =>
    link(draft, paths.erasure).then(
      () => true,
      (error: unknown) => {
        if (codeOf(error) === "EEXIST") return false;
        throw error;
      },
    );
  try {
    await createFile(draft, JSON.stringify({ version: VERSION, ...order }), 0o644);
    while (!(await place())) await finishOrder();
  } finally {
    await rm(draft, { force: true });
  }
  await syncFolder(paths.secrets);
  await finishOrder();
}

/** One call at a time. */
export async function carryOutOrder(books: Books): Promise<void> {
  const { folder, state, journal } = books;
  const path = folder.paths.erasure;
  const text = await readIfThere(path);
  if (text === undefined) return;
  const value = within(path, () => parseJsonText(text), "usage");
  checkVersion(value, path, VERSION);
  const { numbers, receipt } = shaped(Order, value, path, "usage");

  await state.shred(await endCalls(books, numbers));
  for (let start = 0, end = 1; start < numbers.length; end++) {
    if ((numbers[end] ?? Infinity) - present(numbers[end - 1]) <= NEARBY_ROWS) continue;
    await state.shred(numbers.slice(start, (start = end)).map((number) => DETAILS(number)));
  }
  if (receipt) {
    // A command that is reading the store holds links to the old files. Retention can wait for it; a person need not.
    await removeCopies(folder.paths.data);
    const { from, ...fields } = receipt;
    let isSigned = false;
    for await (const kept of keptReceipts(state, undefined, from)) isSigned ||= kept.receipt.id === fields.id;
    const all = { ...fields, agent_id: folder.settings.agent, erased_receipts: numbers.length };
    if (!isSigned) await state.transact((rows) => journal.erasure(rows, all));
  }
  await rm(path);
}

/** Returns once there is no order. It leaves that to a running gateway, and stands in for one that is stopped. */
async function seeOrderThrough(folder: GatewayFolder): Promise<void> {
  const { paths } = folder;
  for (let waited = 0; existsSync(paths.erasure); waited += 100) {
    if (waited % 5000 === 0) await standIn(folder);
    if (waited >= WAIT_MS)
      throw new CounterfoilError(
        "timed_out",
        "the running gateway has not finished the erasure; its log says why, and it tries again",
      );
    await pause(100);
  }
}

async function standIn(folder: GatewayFolder): Promise<void> {
  const store = await openStoreIfFree(folder);
  if (!store) return;
  try {
    // A receipt under a key that the ledger does not know would hold up all that follow it.
    const [signer, last] = [await loadSigner(folder.paths.key), await new Rows(store).get(SIGNING_KEY)];
    if ((last ?? keyOf(signer).publicKey) !== keyOf(signer).publicKey)
      throw new Error("the gateway last signed with another key than its folder's");
    await trySigning(signer);
  } catch (cause) {
    await store.close();
    const message = `nothing is erased yet, since it could not be recorded; the gateway will do it when it next starts: ${messageOf(cause)}`;
    throw new CounterfoilError("signer_failed", message, { cause });
  }
  const books = await openBooks(folder, store, { onNotice: () => undefined });
  await carryOutOrder(books).finally(() => books.close());
}
