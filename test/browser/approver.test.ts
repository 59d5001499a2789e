import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { CLI, cliIn, startIn } from "../support/cli.js";
import { approversOf, gistOf, refusalOf, requestOf, withGateway } from "../support/gateway.js";
import { tempDir } from "../support/ledger.js";
import { at, range, revokeKey } from "../support/receipts.js";
import { until } from "../support/witness.js";
import { expectOnlyText, follow, MARKUP, OVERRIDDEN, PHONE, press, sees, useChromium } from "./support.js";

const newPage = useChromium();
const POLICY = {
  permissions: { ask: ["refund", "wire"] },
  approvals: [
    { for: "wire", by: ["alice"] },
    { for: "*", by: ["carol", "alice"] },
  ],
};

async function addPasskeys(page: Page, { hasPrf = true } = {}) {
  const session = await page.context().newCDPSession(page);
  await session.send("WebAuthn.enable");
  const { authenticatorId } = await session.send("WebAuthn.addVirtualAuthenticator", {
    options: {
      protocol: "ctap2",
      ctap2Version: "ctap2_1",
      transport: "internal",
      hasResidentKey: true,
      hasUserVerification: true,
      isUserVerified: true,
      hasPrf,
    },
  });
  return (isUserVerified: boolean) =>
    session.send("WebAuthn.setUserVerified", { authenticatorId, isUserVerified });
}

/** Makes a key as carol, and has the admin run the very command that the page shows. Returns the public key. */
async function enrol(page: Page, button: string, run: (words: string) => Promise<{ code: number | null }>) {
  await page.getByRole("textbox").fill("carol");
  await press(page, button);
  await sees(page, "counterfoil key add");
  expect(await page.locator("article").count()).toBe(0);
  const [key = "", command = ""] = await page.locator("section .copyable code").allInnerTexts();
  expect(command).toBe(`counterfoil key add --key ${key} --name carol --role approver`);
  expect((await run(command.slice("counterfoil ".length))).code).toBe(0);
  return key;
}

async function withDesk(options = {}) {
  const work = await withGateway(POLICY);
  const approvers = await approversOf(work.gateway);
  const paid: object[] = [];
  const refund = work.gateway.guard("refund", (args: object) => paid.push(args));
  const page = await newPage(options);
  return { ...work, approvers, paid, refund, page, cards: page.locator("article") };
}

async function enrolled(options = {}) {
  const work = await withDesk(options);
  await work.page.goto(work.approvers.url);
  const key = await enrol(work.page, "Create a key without a passkey", work.cli);
  await sees(work.page, "Nothing to approve");
  return { ...work, key };
}

/** What the browser holds, with any private key as whether a script could read it out. */
function storedIn(page: Page) {
  return page.evaluate(async () => {
    const done = <T>(request: IDBRequest<T>) =>
      new Promise<T>((resolve) => (request.onsuccess = () => resolve(request.result)));
    const keys = (await done(indexedDB.open("counterfoil-approver"))).transaction("keys").objectStore("keys");
    const all = (await done(keys.getAll())) as { privateKey?: CryptoKey; locked?: object }[];
    return all.map(({ privateKey, locked }) => ({
      extractable: privateKey?.extractable,
      isLocked: Boolean(locked),
    }));
  });
}

test("with a passkey: enrol, see a request arrive, and approve it only with the passkey", async () => {
  const { page, approvers, cli, refund, paid, cards, gateway, logged } = await withDesk(PHONE);
  const setVerified = await addPasskeys(page);
  await page.goto(approvers.url);
  await enrol(page, "Create a key with a passkey", cli);
  await sees(page, "Nothing to approve");
  expect(await storedIn(page)).toEqual([{ isLocked: true }]);

  const args = { order: "A-1", amount: 80.5, lines: [{ sku: "ação" }] };
  const running = refund(args, { waitMs: 50_000, context: { summary: "Only a tiny refund" } });
  await sees(
    cards,
    "agent wants to call refund",
    JSON.stringify(args, null, 2),
    "Rule\nrefund",
    "in 23 hours",
  );
  expect(await page.content()).not.toContain("tiny refund");
  expect(await page.title()).toMatch(/^\(1\)/);
  await expectOnlyText(page);

  await page.reload();
  await sees(page, "Unlock to see requests");
  expect(await cards.count()).toBe(0);
  await press(page, "Unlock with your passkey");
  await sees(cards, "A-1");
  await press(cards, "Approve");
  await running;
  await sees(cards, "Approved and used · carol");

  await requestOf(refund({ order: "A-2" }));
  await setVerified(false);
  await press(cards.nth(1), "Approve");
  await sees(cards.nth(1), "The passkey was not given");

  await gateway.flush();
  const { receipts, findings } = await logged();
  expect([paid, findings, gistOf(receipts)]).toEqual([
    [args],
    [],
    ["ask", "approval", "allow", "success", "ask"],
  ]);
  expect(at(receipts, 1).approver_id).toBe("carol");
});

test("a passkey without PRF makes no key by itself; the key made instead cannot be read out", async () => {
  const { page, approvers, cli, refund, cards } = await withDesk();
  await addPasskeys(page, { hasPrf: false });
  await page.goto(approvers.url);
  await page.getByRole("textbox").fill("carol");
  await press(page, "Create a key with a passkey");
  await sees(page, "This passkey cannot guard a key");
  expect(await storedIn(page)).toEqual([]);

  await enrol(page, "Create a key without a passkey", cli);
  expect(await storedIn(page)).toEqual([{ extractable: false, isLocked: false }]);
  const request = await requestOf(refund({ amount: 1 }));
  await page.goto("about:blank");
  await page.goto(`${approvers.url}/#${request}`);
  await press(cards, "Approve");
  await sees(cards, "Approved to run once");
  expect(await refund.resume(request)).toBe(1);
});

test("a rejection needs a reason, which the agent is told; all by keyboard", async () => {
  const { page, refund, cards, paid } = await enrolled();
  const refused = refusalOf(refund({ amount: 4200 }, { waitMs: 50_000 }));
  await cards.getByRole("button", { name: "Reject…" }).press("Enter");
  await page.getByLabel("The reason").and(page.locator(":focus")).waitFor();
  await page.keyboard.press("Enter");
  await page.keyboard.type("The order was for 42.");
  await page.keyboard.press("Enter");
  await sees(cards.locator(":focus"), "Rejected · carol");
  expect([(await refused).reason, paid]).toEqual(["carol rejected it: The order was for 42.", []]);
});

test("only a registered approver sees requests, and only those that the policy gives them", async () => {
  const { page, refund, gateway, cards, client, admin, key, approvers } = await enrolled();
  const others = await requestOf(gateway.guard("wire", () => 0)({ secret: "for alice" }));
  await requestOf(refund({ amount: 7 }));
  await sees(page, "1 is waiting", '"amount": 7');
  await page.evaluate((id) => (location.hash = id), others);
  await sees(page, "This is for another approver");
  expect(await page.content()).not.toContain("for alice");
  await follow(page, "See all requests");
  await sees(cards, '"amount": 7');

  await client.administer(revokeKey({ key }), admin);
  await sees(page, "The key was revoked");
  expect(await cards.count()).toBe(0);
  expect((await fetch(`${approvers.url}/v1/requests`)).status).toBe(401);
  await page.locator("summary").click();
  await press(page, "Delete this key");
  await sees(page, "Set up this device");
});

test("what is signed is what is on the screen, whatever the gateway holds", async () => {
  const { page, refund, cards, paid, gateway, logged } = await enrolled();
  await page.route("**/v1/requests/*", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, body: (await response.text()).replace('"amount":5000', '"amount":50') });
  });
  const lied = await requestOf(refund({ amount: 5000 }));
  await sees(cards, '"amount": 50\n');
  await press(cards, "Approve");
  await sees(cards, "The approval is for another action");

  // As an extension or a translator might.
  await requestOf(refund({ to: "mallory" }));
  await cards.getByText('"mallory"').evaluate((text) => (text.textContent = '"alice"'));
  await press(cards.nth(1), "Approve");
  await sees(cards.nth(1), "The approval is for another action");

  await refusalOf(refund.resume(lied));
  await gateway.flush();
  expect(paid).toEqual([]);
  expect(gistOf((await logged()).receipts)).not.toContain("approval");
});

test("markup and a direction override are shown as text, in order, and approved exactly", async () => {
  const { page, gateway, cards } = await enrolled(PHONE);
  const args = {
    recipient: OVERRIDDEN,
    [MARKUP]: [MARKUP, "\\u202e", "a\nb", "w".repeat(200)],
    סכום: 100,
    "": null,
  };
  const tool = gateway.guard(`${MARKUP}\\`, (given: object) => given);
  const running = tool(args, { waitMs: 50_000, conversation: MARKUP + OVERRIDDEN, subject: OVERRIDDEN });
  await sees(
    cards,
    '"recipient": "bob@\\u202emoc.live\\u202c"',
    "<img src=x onerror=alert(1)>",
    "holds invisible",
  );
  await expectOnlyText(page);
  expect(await cards.locator("pre mark").allInnerTexts()).toEqual(["\\u202e", "\\u202c"]);
  // A name in Hebrew must not pull its value to its left.
  const [name, value] = await cards.getByText('"סכום":').evaluate((element) => {
    const range = new Range();
    const after = element.nextSibling ?? element;
    range.setStart(after, 1);
    range.setEnd(after, 4);
    return [element.getBoundingClientRect().right, range.getBoundingClientRect().left];
  });
  expect(value).toBeGreaterThan(name);

  await press(cards, "Approve");
  expect(await running).toEqual(args);

  await requestOf(tool({ note: "R$\u00a080,00 ❤️ 👩🏽‍🔬" }));
  await sees(cards.nth(1), "R$\\u00a080,00");
  expect(await cards.nth(1).innerText()).not.toContain("holds invisible");
});

test("requests keep their places, come ten at a time, and one too long to read cannot be approved", async () => {
  const { page, refund, cards, approvers, clock } = await enrolled();
  const ids = [];
  for (const n of range(12))
    ids.push(await requestOf(refund({ n, text: n === 11 ? "x".repeat(100_000) : "" })));
  await sees(page, "12 are waiting", '"n": 9');
  expect(await cards.count()).toBe(10);
  const place = () => cards.nth(1).getByRole("button", { name: "Approve" }).boundingBox();
  const before = await place();

  await approvers.approve(at(ids, 0));
  await sees(cards.first(), "Approved to run once · alice");
  await sees(page, '"n": 10');
  expect(await place()).toEqual(before);

  await press(page, "Show more");
  await sees(cards.nth(11), "too long to show here");
  expect(await cards.nth(11).getByRole("button").allInnerTexts()).toEqual(["Copy", "Reject…"]);

  clock.ahead = 25 * 3_600_000;
  await sees(cards.nth(11), "Expired");
  await press(page, "Clear those that are answered");
  await sees(page, "Nothing to approve");
});

test("it says when the gateway cannot say who may approve, and keeps what is on the screen", async () => {
  const { page, refund, cards, stop } = await enrolled();
  await requestOf(refund({ amount: 3 }));
  await sees(cards, '"amount": 3');
  await stop();
  await sees(page, "A server cannot be reached", '"amount": 3');
});

test("demo --open leaves a full ledger and a pending approval, which a Brazilian newcomer can answer", async () => {
  const cwd = tempDir();
  const { banner, stop } = await startIn(cwd, [process.execPath, CLI, "demo", "--open"]);
  const [ledgerUrl = "", approverUrl = ""] = banner.match(/http:\S+/g) ?? [];
  const page = await newPage({ locale: "pt-BR" });

  await page.goto(approverUrl);
  await enrol(page, "Criar uma chave sem passkey", (words) =>
    cliIn(cwd)(words, ...(/--dir \S+/.exec(banner)?.[0].split(" ") ?? [])),
  );
  await sees(page, "support-agent solicita executar refund", '"amount": 380');
  await press(page, "Aprovar");
  await sees(page, "Aprovado e usado · carol", '"amount": 75');

  await page.goto(ledgerUrl);
  await sees(page, "Ativa", "Falta um recibo anterior");
  await until(async () => expect(await page.locator(".bars a:has(i)").count()).toBeGreaterThan(27));
  await follow(page, "Busca");
  await sees(page, "carol aprovou uma chamada de refund");
  expect(await stop("SIGINT")).toBe(0);
});

test("a tab that shows an old key does not delete the new one", async () => {
  const { page, approvers } = await enrolled();
  const remove = async (tab: Page) => {
    await tab.locator("summary").click();
    await press(tab, "Delete this key");
  };
  const other = await page.context().newPage();
  await other.goto(approvers.url);
  await remove(other);
  await other.getByRole("textbox").fill("dana");
  await press(other, "Create a key without a passkey");
  await sees(other, "--name dana");
  await remove(page);
  await sees(page, "--name dana");
});
