import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cliIn, ROOT, run } from "../support/cli.js";
import { tempDir } from "../support/ledger.js";
import { at } from "../support/receipts.js";
import { has } from "../support/work.js";

async function example(name: string) {
  const temporary = tempDir();
  const { code, stdout, stderr } = await run(process.execPath, [`examples/${name}/run.js`], {
    cwd: ROOT,
    env: { TMPDIR: temporary },
  });
  expect([code, stderr]).toEqual([0, ""]);
  return { stdout, lines: stdout.split("\n"), cli: cliIn(join(temporary, at(readdirSync(temporary), 0))) };
}

test("the property agency's assistant", async () => {
  const { stdout, lines, cli } = await example("agency");
  const limited = "chat-1 prebook_visit: deny: this contact already has a pre-booking today";
  expect(lines.filter((line) => line.startsWith("chat-"))).toEqual([
    'chat-1 search_catalogue: ["AP-101","AP-202","CA-303"]',
    'chat-1 read_calendar: ["10:00","14:00","16:00"]',
    "chat-1 prebook_visit: deny: this listing is not available",
    'chat-1 prebook_visit: {"visit":1}',
    limited,
    'chat-2 prebook_visit: {"visit":2}',
    has("chat-2 get_owner_details: deny"),
    has("chat-1 confirm_visit: ask"),
    has("chat-1 send_registration_form: ask"),
    limited,
    'chat-1 confirm_visit: {"confirmed":1}',
    'chat-1 send_registration_form: {"sent_to":"tenant@example.com"}',
  ]);
  expect(stdout).toMatch(/broker reads.*"to": "\+5511900000001".*broker reads.*"to": "tenant@example\.com"/s);
  expect(lines.filter((line) => line.startsWith("  chat-"))).toHaveLength(12);
  expect(lines).toContain("  chat-2 deny get_owner_details (permissions.deny[0])");
  expect((await cli("gateway show --conversation chat-2")).stdout).toMatch(
    /allow prebook_visit\n.*\+5511900000002.*success prebook_visit\n.*\{"visit":2\}.*deny get_owner_details/s,
  );
});

test("the refund", async () => {
  const { stdout, lines } = await example("refund");
  expect(lines.slice(0, 7).map((line) => line.split(": ")[1])).toEqual([
    "approval_mismatch",
    '{"order":"A-1","refunded":50,"payment":1}',
    "approval_replayed",
    "stale_policy",
    "approval_expired",
    "approval_revoked",
    "[50]",
  ]);
  expect(stdout).toMatch(
    /SOUND.*no open findings.*Approvals:\n[^\n]+\n +\d+ +supervisor +support +refund +\S+ +\S+ +\d+\n/s,
  );
});
