import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { digest, parseTrust, signReceipt, verifyBundle } from "../../src/index.js";
import { approve, approver } from "../support/approvals.js";
import { approversOf, requestOf, withGateway } from "../support/gateway.js";
import { newFolder, startLedger } from "../support/ledger.js";
import { NaiveTree } from "../support/naive-tree.js";
import { addKey, at, bytesOf, call, chainOf, range, revokeKey, testKey } from "../support/receipts.js";
import { enlist, logKeyOf, startWitness, until } from "../support/witness.js";
import { withLedger } from "../support/work.js";
import {
  downloaded,
  expectOnlyText,
  follow,
  frontOf,
  MARKUP,
  OVERRIDDEN,
  PHONE,
  press,
  sees,
  useChromium,
} from "./support.js";

const newPage = useChromium();
const gateway = testKey("gateway");

async function reading(
  { url, token }: { url: string; token: string },
  view = "",
  options = {},
): Promise<Page> {
  const page = await newPage(options);
  await page.goto(url);
  await page.goto(`${url}/#/?token=${token}`);
  await page.waitForURL(`${url}/#/`);
  await page.goto(`${url}/#/${view}`);
  return page;
}

function expectListed(page: Page, indexes: number[]): Promise<void> {
  return until(async () =>
    expect((await page.locator("tbody td:first-child").allInnerTexts()).map(Number)).toEqual(indexes),
  );
}

test("a reader pastes a token and pins a trust file, by keyboard, behind a path prefix", async () => {
  const ledger = await withLedger();
  await ledger.client.append(at(await chainOf(gateway, 1), 0));
  const { url } = await frontOf(ledger.url, "/logs/one");
  const page = await newPage();
  await page.goto(`${url}/#/entry/3`);
  await sees(page, "taking the server's word for the log's key", "Receipts are private");

  await page.getByLabel("Reader token").fill("cfr_wrong");
  await page.keyboard.press("Enter");
  await sees(page, "Access was refused", "unknown, expired or revoked");
  await page.getByLabel("Reader token").fill(` ${ledger.token} `);
  await page.keyboard.press("Enter");
  await sees(page, "gateway called refund", "Signature verified", "Inclusion verified", "Not witnessed");
  expect(await page.evaluate(() => JSON.stringify(localStorage))).not.toContain(ledger.token);

  // Early, since the browser starts to intercept choosers only a moment after it is asked to.
  const chooser = page.waitForEvent("filechooser");
  await page.getByRole("link", { name: "Pin a trust file" }).press("Enter");
  await sees(page, "Not pinned");
  await page.keyboard.press("Tab");
  expect(await page.locator("input[type=file]:focus").count()).toBe(1);
  await page.keyboard.press("Space");
  await (await chooser).setFiles(ledger.paths.readerToken);
  await sees(page, "line 1 of the trust file", "Not pinned");
  await page.getByLabel("Choose a trust file").setInputFiles(ledger.paths.trust);
  await page.getByRole("button", { name: "Unpin" }).waitFor();
  await page.reload();
  await sees(page, "Checking against your pinned trust file");
  expect(await page.getByText("taking the server's word").count()).toBe(0);

  await press(page, "Forget the token");
  await follow(page, "Search");
  await sees(page, "Receipts are private");

  await page.goto(`${url}/#/entry/3?token=${ledger.token}`);
  await sees(page, "Signature verified");
  await ledger.client.administer(
    { type: "ledger.reader.v1", action: "revoke", name: "operator" },
    ledger.admin,
  );
  await follow(page, "Overview");
  await sees(page, "expired or was revoked. Paste another", "Receipts are private", "Open findings\n–");
});

test("the overview shows size, age, witnesses, findings and activity, and follows the log", async () => {
  const dir = await newFolder();
  const [up, down] = [
    await startWitness([logKeyOf(dir)]),
    await startWitness([logKeyOf(dir)], { name: "w2" }),
  ];
  enlist(dir, [up, down], "any");
  await down.stop();
  const ledger = await startLedger({ dir, gateways: [gateway] });
  const threeDaysAgo = new Date(Date.now() - 3 * 86_400_000).toISOString();
  for (const decision of ["allow", "allow", "ask", "deny", "deny", "deny"])
    await ledger.client.append(
      await signReceipt(call("gateway", { decision, timestamp: threeDaysAgo }), gateway),
    );

  const page = await reading(ledger);
  expect(page.url()).not.toContain(ledger.token);
  await sees(page, "No open findings", "Allowed 2", "Asked 1", "Denied 3", "Other entries 3", "First visit");
  await sees(page.getByRole("listitem").filter({ hasText: "w1" }), "Cosigned 9 entries", "Answering");
  await sees(page.getByRole("listitem").filter({ hasText: "w2" }), "Has not cosigned", "Failing");
  await sees(page.locator(".figures"), "Entries\n9", "ago", "The quorum has cosigned them all");

  await ledger.client.append(at(await chainOf(gateway, 2), 1));
  await sees(page, "Entries\n10", "Open findings\n1", "Entry 9: An earlier receipt is missing");
  await page.locator(".bars a:has(.deny)").click();
  await expectListed(page, [8, 7, 6, 5, 4, 3]);
  await page.getByLabel("Decision", { exact: false }).first().selectOption("Denied");
  await press(page, "Search");
  await expectListed(page, [8, 7, 6]);
  await follow(page, "7");
  await sees(page, "Denied deny");
  await page.goBack();
  await sees(page.locator("td a:focus"), "7");
  await follow(page, "8");
  await sees(page.locator(".marks"), "Witnessed", "cosigned by w1");

  await up.stop();
  await ledger.client.append(at(await chainOf(gateway, 1), 0));
  await page.goto(`${ledger.url}/#/entry/10`);
  await sees(page.locator(".marks"), "Inclusion verified", "Not witnessed yet");
  await startWitness([logKeyOf(dir)], { dir: up.dir, port: Number(new URL(up.url).port) });
  await sees(page.locator(".marks"), "cosigned by w1");
  await page.goto(`${ledger.url}/#/entry/9`);
  await sees(page, "An earlier receipt is missing", "It links to a receipt that the ledger does not show");
});

test("a search has an address, pages both ways, and exports what the command line does", async () => {
  const ledger = await withLedger();
  const fields = (i: number) => ({
    tool_name: i % 2 ? "refund" : "=book",
    conversation_id: "ação",
    timestamp: new Date(Date.UTC(2026, 6, 1, i)).toISOString(),
  });
  const receipts = await Promise.all(range(120).map((i) => signReceipt(call("gateway", fields(i)), gateway)));
  await ledger.ledger.append(receipts.map(bytesOf));
  const booked = range(60).map((i) => 121 - 2 * i);

  const page = await reading(ledger, "search", { timezoneId: "America/Sao_Paulo" });
  await page.getByRole("textbox", { name: "Tool" }).fill("=book");
  await page.keyboard.press("Enter");
  await expectListed(page, booked.slice(0, 25));
  await follow(page, "Next");
  await expectListed(page, booked.slice(25, 50));
  await follow(page, "Next");
  await page.reload();
  await expectListed(page, booked.slice(50));
  expect(await page.getByRole("link", { name: "Next" }).count()).toBe(0);
  await follow(page, "Previous");
  await expectListed(page, booked.slice(25, 50));

  const csv = await downloaded(page, "Export CSV");
  expect(csv).toBe(`\ufeff${(await ledger.cli("search --csv --tool =book")).stdout}`);
  expect(csv).toContain(",'=book,");
  const bundle = verifyBundle(await downloaded(page, "Export evidence bundle"), parseTrust(ledger.trust));
  expect(bundle.receipts.map(({ index }) => index)).toEqual(booked.toReversed());

  // That day in São Paulo runs from 03:00 UTC, and the last date is included.
  for (const name of ["since", "until"]) await page.locator(`[name=${name}]`).fill("2026-07-02");
  await press(page, "Search");
  await expectListed(
    page,
    range(12).map((i) => 53 - 2 * i),
  );
  expect(decodeURIComponent(page.url())).toContain(
    "tool==book&since=2026-07-02T03:00:00Z&until=2026-07-03T03:00:00Z",
  );
  expect(await page.locator("[name=until]").inputValue()).toBe("2026-07-02");

  await page.getByLabel("An entry's number or hash").fill(digest(at(receipts, 7)).slice("sha256:".length));
  await page.keyboard.press("Enter");
  await sees(page, "Entry 10 ·");
});

test.each([
  ["search?agent=nobody", "No entry matches"],
  ["search?agnet=gateway", 'the unknown filter "agnet"'],
  ["search?since=yesterday", "since is not a time"],
  ["search?tool=a&tool=b", "it has tool twice"],
  ["entry/99", "no such entry"],
  ["conversation?id=none", "No entry belongs to this conversation"],
  ["findings", "No open findings"],
  ["?range=constructor", "This log has no witness"],
  ["constructor", "There is no such page"],
])("#/%s says: %s", async (view, text) => {
  const page = await reading(await startLedger(), view);
  await sees(page, text);
  expect(await page.locator(".alarm").count()).toBe(0);
});

test("a slow ledger shows as loading, and a silent one as unreachable, not as tampering", async () => {
  const ledger = await startLedger();
  const front = await frontOf(ledger.url);
  const page = await reading({ ...ledger, url: front.url });
  await sees(page, "Entries\n2");
  let release: (status: number) => void = () => undefined;
  const held = new Promise<number>((resolve) => (release = resolve));
  front.rewrite = (path, body) => (path.startsWith("/v1/matches") ? held : body);
  await follow(page, "Search");
  await sees(page, "Loading and checking");
  release(502);
  await sees(page, "A server cannot be reached");
  front.rewrite = (_, body) => body;
  await expectListed(page, [1, 0]);
  expect(await page.locator(".alarm").count()).toBe(0);
});

test("a receipt shows its call, its neighbours and its path, and its conversation is a timeline", async () => {
  const work = await withGateway({ permissions: { ask: ["refund"] } });
  const refund = work.gateway.guard("refund", () => "done");
  const request = await requestOf(refund({ amount: 80 }, { conversation: "chat/17?#" }));
  await (await approversOf(work.gateway)).approve(request);
  await refund.resume(request);
  await work.gateway.flush();
  const story = [
    "agent needed approval to call refund",
    "alice approved a call of refund",
    "agent was allowed to call refund",
    "agent called refund",
  ];

  const page = await reading(work, "entry/7");
  const told = () => page.locator(".timeline .sentence").allInnerTexts();
  await until(async () => expect(await told()).toEqual(story));
  await sees(page, "Previous\nEntry 5:", "Next\nEntry 8:", "Approval used", "registered in entry 2");
  const entries = await Promise.all(range(9).map((index) => work.ledger.reads.entry(index)));
  const tree = new NaiveTree((index) => at(entries, index).leaf);
  const siblings = page.locator(".path .sibling");
  expect(await siblings.evaluateAll((all) => all.map((each) => each.getAttribute("title")))).toEqual(
    tree.inclusion(7, 9).toReversed(),
  );
  expect((await siblings.allInnerTexts()).map((text) => text.slice(0, -9))).toEqual([
    "entry 8",
    "entries 0–3",
    "entries 4–5",
    "entry 6",
  ]);
  const { receipts, cited } = verifyBundle(
    await downloaded(page, "Download evidence bundle"),
    parseTrust(work.trust),
  );
  expect([...receipts, ...cited].map(({ index }) => index)).toEqual([7, 6]);

  await follow(page, "Read the conversation");
  await sees(page, "chat/17?#", "Timeline");
  expect(await told()).toEqual(story);
});

test("the keys say who could sign what, from which entry to which", async () => {
  const ledger = await startLedger({ gateways: [gateway] });
  const lapsed = { role: "approver", valid_until: "2020-01-01T00:00:00Z" };
  for (const change of [
    addKey(gateway, { agents: ["shop-*"] }),
    addKey(approver, lapsed),
    revokeKey(gateway),
    addKey(testKey("later"), { valid_from: "2999-01-01T00:00:00Z" }),
  ])
    await ledger.client.administer(change, ledger.admin);
  const rows = (await reading(ledger, "keys")).locator("tbody tr");
  await sees(rows.nth(0), "Changes of keys and readers", "0 to now", "In force");
  await sees(rows.nth(1), gateway.key, "Receipts of gateway", "2 to 3", "Terms changed");
  await sees(rows.nth(2), "Receipts of shop-*", "3 to 5", "Revoked");
  await sees(rows.nth(3), "Approvals in its own name", "Dated before 1 Jan 2020", "Outside its dates");
  await sees(rows.nth(4), "Dated from 1 Jan 2999", "Outside its dates");
});

test("markup and direction overrides stay text in every field and every view, at phone width", async () => {
  const text = OVERRIDDEN + MARKUP;
  const [signer, person] = [
    { ...gateway, name: text },
    { ...approver, name: `${text}!` },
  ];
  const ledger = await startLedger({ gateways: [signer] });
  await ledger.client.administer(addKey(person, { role: "approver" }), ledger.admin);
  const names =
    "type agent_id tool_name policy_id decision conversation_id rule code outcome timestamp sequence subject decision_ref approver_id";
  const everywhere = Object.fromEntries(
    [...names.split(" "), text, "__proto__", "constructor"].map((name) => [name, text]),
  );
  const action = { tool_name: text, params: { recipient: OVERRIDDEN, [text]: ["w".repeat(300)] } };
  await ledger.client.append(await signReceipt({ type: text, ...everywhere }, signer));
  await ledger.client.append(await approve({ action, conversation_id: text }, person));
  await ledger.client.append(
    await signReceipt(call(text, { decision: "constructor", outcome: "toString" }), signer),
  );

  const page = await reading(ledger, "", PHONE);
  const linked = encodeURIComponent(text);
  const views = [
    "entry/2",
    "entry/4",
    "entry/6",
    `search?agent=${linked}`,
    `conversation?id=${linked}`,
    "keys",
    "entry/5",
  ];
  for (const view of views) {
    await page.goto("about:blank");
    await page.goto(`${ledger.url}/#/${view}`);
    await sees(page, "<img src=x onerror=alert(1)>", "bob@\\u202emoc.live\\u202c");
    await expectOnlyText(page);
  }
  await sees(page, '"recipient": "bob@\\u202emoc.live\\u202c"');
  for (const view of ["Findings", "Overview"]) {
    await follow(page, view);
    await sees(page, "[chain_sequence]", "<img src=x");
    await expectOnlyText(page);
  }
});

test.each([
  ["pt-BR", "dark", "pt-BR", "Visão geral", "rgb(18, 20, 24)"],
  ["pt-PT", "light", "pt-BR", "Visão geral", "rgb(245, 244, 240)"],
  ["de-DE", "light", "en", "Overview", "rgb(245, 244, 240)"],
] as const)("a browser in %s and %s mode", async (locale, colorScheme, language, heading, background) => {
  const page = await reading(await startLedger(), "", { locale, colorScheme });
  await sees(page.locator("h1"), heading);
  expect(
    await page.evaluate(() => [
      document.documentElement.lang,
      getComputedStyle(document.body).backgroundColor,
    ]),
  ).toEqual([language, background]);
});

test("a receipt shows the fields that a bundle discloses, after they were erased too, and sends them nowhere", async () => {
  const work = await withGateway({ permissions: { allow: ["refund"] } });
  await work.gateway.guard("refund", () => 1)({ amount: 4217, recipient: "ana" }, { conversation: "c" });
  await work.gateway.flush();
  await work.cli("prove 6 --out plain.json");
  await work.cli("disclose plain.json --field args.amount --out amount.json");
  work.save("edited.json", work.read("amount.json").replaceAll(":4217,", ":42,"));
  await work.gateway.erase({ conversation: "c" });
  await work.gateway.flush();

  const page = await reading(work, "entry/6");
  const posts: string[] = [];
  page.on("request", (request) => request.method() !== "GET" && posts.push(request.url()));
  const open = (name: string) =>
    page.getByLabel("Choose a file of disclosures").setInputFiles(join(work.cwd, name));
  await open("amount.json");
  await sees(page, "Checked against the receipt", "args.amount\n4217");
  await follow(page, "Entry 5");
  await sees(page, "Entry 5 ·", "args.amount\n4217");
  await open("edited.json");
  await sees(page, "A disclosed field is false");
  expect([await page.locator(".disclosed, .alarm").count(), posts]).toEqual([0, []]);
  await follow(page, "Read the conversation");
  await sees(page, "The gateway of agent erased the values of some calls");
});
