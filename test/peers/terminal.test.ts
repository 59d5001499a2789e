import { expect, test } from "vitest";
import { CLI, run } from "../support/cli.js";
import { chainOf, jsonLines, testKey } from "../support/receipts.js";
import { has, withLedger } from "../support/work.js";

test("on a terminal, long work shows a bar, and a search stops at one screenful", async () => {
  const { cwd, save } = await withLedger();
  save("chain.jsonl", jsonLines(await chainOf(testKey("gateway"), 600)));
  const onTerminal = (words: string) =>
    run("script", ["-qec", `stty cols 200; "${process.execPath}" "${CLI}" ${words}`, "/dev/null"], { cwd });

  for (const [words, shown] of Object.entries({
    "submit chain.jsonl": /\] \d+% \| \d+ receipts.*600 receipts logged/s,
    "prove --agent gateway --out all.json": /\] \d+% \| \d+ entries.*evidence for 600 entries/s,
    audit: /\] \d+% \| \d+ entries.*SOUND/s,
    search: /^(?:.*\r\n){51}The first 50 entries/,
  }))
    expect(await onTerminal(words)).toMatchObject({ code: 0, stdout: has(shown) });
});
