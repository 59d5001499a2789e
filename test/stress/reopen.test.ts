import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { openLevelStore } from "../../src/store/level.js";
import { tempDir } from "../support/ledger.js";
import { range } from "../support/receipts.js";

test("a store that is reopened while it compacts is not taken for damaged, and reads go on", async () => {
  const folder = tempDir();
  await (await openLevelStore(folder, { create: true })).close();
  const store = await openLevelStore(folder, { vet: () => Promise.resolve() });
  onTestFinished(() => store.close());
  const [first, value] = [randomBytes(8), randomBytes(4096)];
  await store.commit([{ key: first, value }]);
  for (const round of range(12)) {
    // Enough to fill the write buffer, which starts a compaction.
    for (let i = 0; i < 17; i++)
      await store.commit(range(1000).map(() => ({ key: randomBytes(8), value: randomBytes(4096) })));
    await sleep((round % 4) * 50);
    const reopening = store.reopen();
    let isDone = false;
    const done = () => (isDone = true);
    reopening.then(done, done);
    while (!(isDone as boolean))
      expect(Buffer.from((await store.get([first]))[0] ?? []).equals(value)).toBe(true);
    await reopening;
  }
});
