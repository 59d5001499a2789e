import { existsSync } from "node:fs";
import { link, rm } from "node:fs/promises";
import * as v from "valibot";
import { pause } from "../client/http.js";
import { CounterfoilError, messageOf, within } from "../errors.js";
import { createFile, readIfThere, syncFolder } from "../keyfile/files.js";
import { loadSigner } from "../keyfile/keys.js";
import { trySigning } from "../keyfile/outside.js";
import { checkVersion } from "../receipt/document.js";
import { parseJsonText } from "../receipt/json.js";
import { keyOf } from "../receipt/keys.js";
import { Count, shaped } from "../receipt/shape.js";
import { formatTime } from "../receipt/time.js";
import { type Books, openBooks, openStoreIfFree } from "./books.js";
import type { GatewayFolder } from "./folder.js";
import { newId } from "./journal.js";
import { SIGNING_KEY } from "./layout.js";
import type { Selection } from "./selection.js";
import { Rows } from "./state.js";
import { shredValues } from "./sweep.js";

// An erasure begins as an order in the gateway's folder, and whoever has the store open carries it out. The order stays
// until the values have left the files and the receipt is stored, so a crash only has it done again. It names
// receipts by number, and holds none of what is to be erased.

const VERSION = 1;
const WAIT_MS = 600_000;

const Order = v.strictObject({
  version: v.literal(VERSION),
  numbers: v.array(Count),
  receipt: v.strictObject({
    id: v.string(),
    erased_by: v.array(v.string()),
    erased_before: v.optional(v.string()),
    conversation_id: v.optional(v.string()),
  }),
});

/** False if there is another order still. */
export async function placeOrder(
  { paths }: GatewayFolder,
  numbers: number[],
  selection: Selection,
): Promise<boolean> {
  const { conversation, value, before } = selection;
  const receipt = {
    id: newId(),
    erased_by: Object.entries({ conversation, value, age: before }).flatMap(([name, given]) =>
      given === undefined ? [] : name,
    ),
    erased_before: before === undefined ? undefined : formatTime(before),
    conversation_id: conversation,
  };
  const draft = `${paths.erasure}.${receipt.id}`;
  try {
    await createFile(draft, JSON.stringify({ version: VERSION, numbers, receipt }), 0o644);
    // Unlike a rename, this replaces no other order.
    await link(draft, paths.erasure);
    return true;
  } catch (error) {
    if ((error as { code?: string }).code === "EEXIST") return false;
    throw error;
  } finally {
    await rm(draft, { force: true });
    await syncFolder(paths.secrets);
  }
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

  await shredValues(books, numbers);
  const fields = { ...receipt, agent_id: folder.settings.agent, erased_receipts: numbers.length };
  await state.transact((rows) => journal.erasure(rows, fields));
  await rm(path);
}

/** Returns once there is no order. It leaves that to a running gateway, and stands in for one that is stopped. */
export async function seeOrderThrough(folder: GatewayFolder): Promise<void> {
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
