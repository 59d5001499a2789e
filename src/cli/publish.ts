import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { SignedHead } from "../checkpoint/checkpoint.js";
import { History } from "../client/history.js";
import { httpSource } from "../client/log-source.js";
import { isOutage, Transport } from "../client/transport.js";
import { WitnessWait } from "../client/witnessed.js";
import { count, CounterfoilError, failureOf, present } from "../errors.js";
import type { Lock } from "../publish/bucket.js";
import { Publisher } from "../publish/publisher.js";
import { openSite } from "../publish/site.js";
import { formatTime } from "../receipt/time.js";
import { connect, type ConnectOptions, locate } from "./connect.js";
import { describeFailure, describeHead, headOf, report, warn } from "./output.js";
import { startProgress } from "./progress.js";

interface PublishOptions extends ConnectOptions {
  entries?: boolean;
  follow?: boolean;
  /** In seconds, all three. */
  interval: number;
  wait: number;
  lock?: number;
  lockMode?: Lock["mode"];
}

export async function publish(place: string, options: PublishOptions): Promise<void> {
  const { entries: asReader = false, lock, lockMode } = options;
  if (lockMode !== undefined && lock === undefined)
    throw new CounterfoilError("usage", "--lock-mode goes with --lock");
  const mode = lockMode ?? "compliance";
  const site = openSite(place, lock === undefined ? undefined : { mode, seconds: lock });
  const locked = () =>
    lock === undefined
      ? ""
      : `. What it writes now is locked in ${mode} mode until ${formatTime(Date.now() + lock * 1000)}`;
  if (["secrets", "log.key"].some((name) => existsSync(join(place, name))))
    throw new CounterfoilError("usage", `${place} holds a ledger's secrets; publish to a folder of its own`);
  const newest = present((await connect(options, { asReader })).client.checkpoint);
  const { url, trust, token } = await locate(options, { asReader });
  const transport = new Transport({ url, token });
  const history = new History(transport, trust, newest.note);
  const witnessed = new WitnessWait(transport, history, options.wait * 1000);

  const progress = await startProgress("entries");
  const publisher = new Publisher({
    source: httpSource(transport),
    site,
    withEntries: asReader,
    accept(note) {
      if (note.startsWith(`${newest.origin}\n`)) return history.accept(note);
      throw new CounterfoilError(
        "usage",
        `${place} has a checkpoint that is not of ${newest.origin}; publish elsewhere`,
      );
    },
    onProgress: (done, total) => progress.show(done, total),
    onWarning: warn,
  });

  let last: SignedHead | undefined;
  async function copy(head: SignedHead): Promise<void> {
    if (head.note === last?.note) return;
    const { head: held, files } = await publisher.publish(head).finally(() => progress.clear());
    if (held.size !== last?.size) {
      report(options, { to: place, ...headOf(held), entries: asReader, files_written: files }, [
        `${place} has ${describeHead(held)}, ${asReader ? "with the entries" : "as hashes only"}; wrote ${count(files, "file")}${locked()}.`,
      ]);
    }
    last = head;
  }
  if (!options.follow) return copy(await witnessed.covering(newest.size));

  // It may stop at any moment, since the checkpoint goes last.
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit());
  for (let isDown = false; ;) {
    try {
      await copy(await witnessed.covering(1));
      isDown = false;
    } catch (error) {
      const failure = failureOf(error);
      if (!isOutage(failure)) throw error;
      if (!isDown) warn(`still publishing: ${describeFailure(failure)}`);
      isDown = true;
    }
    await sleep(options.interval * 1000);
  }
}
