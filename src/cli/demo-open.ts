import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ApproverClient } from "../client/approver.js";
import { present } from "../errors.js";
import { createFolder } from "../gateway/folder.js";
import { Gateway } from "../gateway/gateway.js";
import { CallRefused } from "../gateway/guard.js";
import { initLedger } from "../ledger/folder.js";
import { pathsIn } from "../ledger/paths.js";
import { shellWord } from "../rules/mend.js";
import { serveApprovers } from "../server/approver-routes.js";
import { actor, type OnClose, startLedger, startWitness } from "./demo-scene.js";
import { report } from "./output.js";

// `demo --open`: a month in the life of a support agent, behind a real gateway, left running.

const DAY_MS = 86_400_000;

const POLICY = `name: support-desk
permissions:
  allow: [look_up_order, send_email, refund]
  deny: [delete_customer]
conditions:
  - name: small-refunds-only
    for: refund
    require: args.amount <= 50
    otherwise: ask
    message: A refund of over 50 needs a person.
`;

export async function stayOpen(
  dir: string,
  options: { json?: boolean },
  onClose: OnClose,
  stopped: Promise<void>,
): Promise<void> {
  const [ledgerDir, gatewayDir, policy] = [
    join(dir, "ledger"),
    join(dir, "gateway"),
    join(dir, "policy.yaml"),
  ];
  const { trust, readerToken } = pathsIn(ledgerDir);
  await startWitness(
    dir,
    (await initLedger(ledgerDir, { origin: "demo.example/ledger" })).verifierKey,
    onClose,
  );
  const [manager, cleanup] = [actor("duty-manager", "approver"), actor("cleanup-agent")];
  const { url, client, register } = await startLedger(ledgerDir, [manager, cleanup], onClose);

  await writeFile(policy, POLICY);
  const { publicKey } = await createFolder(gatewayDir, { agent: "support-agent", policy, url, trust });
  await register({ name: "support-agent", role: "gateway", key: publicKey });
  const clock = { behind: 0 };
  const gateway = await Gateway.open(gatewayDir, { now: () => Date.now() - clock.behind });
  onClose(() => gateway.close());
  const desk = await serveApprovers(gateway, { port: 0 });
  onClose(() => desk.close());

  const agent = new SupportAgent(gateway);
  for (let day = 29; day > 0; day--) {
    const isWeekend = new Date(Date.now() - day * DAY_MS).getDay() % 6 === 0;
    for (let chat = (isWeekend ? 1 : 4) + ((day * day) % 5); chat > 0; chat--) {
      clock.behind = day * DAY_MS + chat * 600_000;
      await agent.chat();
    }
  }
  clock.behind = 0;
  await gateway.sweep();

  // Another tool's gateway has lost a receipt, which the ledger notices.
  for (const path of ["a.log", "b.log", "c.log"]) await cleanup.call("delete_file", { path });
  await gateway.flush();
  for (const receipt of cleanup.receipts.toSpliced(1, 1)) await client.append(receipt);

  const approver = new ApproverClient({ url: desk.url, signer: manager.signer });
  const [rejected, approved] = [await agent.askRefund(4200), await agent.askRefund(120)];
  await approver.reject(rejected, "The order was for 42.");
  await approver.approve(await approver.show(approved));
  await agent.resume(approved);

  // Whoever answers the pending request sees it run, and gets another to try.
  await agent.askRefund(380);
  gateway.desk.events.on("answer", ({ id }) => {
    agent
      .resume(id)
      .then(() => agent.askRefund(75))
      .catch(console.error);
  });
  await gateway.flush();

  const token = (await readFile(readerToken, "utf8")).trim();
  const pages = { ledger_url: `${url}/#/?token=${token}`, approver_url: `${desk.url}/` };
  report(options, { url, ...pages, token, trust, dir: ledgerDir }, [
    "A ledger, its witness and a gateway are running, and a refund is waiting for approval.",
    "",
    `Auditors:   ${pages.ledger_url}`,
    `  The link carries a reader token. The trust file to pin is ${trust}`,
    `Approvers:  ${pages.approver_url}`,
    `  The page shows a command that registers your key. Run it with: --dir ${shellWord(ledgerDir)}`,
    "",
    "Press Ctrl-C to stop.",
  ]);
  await stopped;
}

class SupportAgent {
  readonly #gateway: Gateway;
  #chats = 0;

  constructor(gateway: Gateway) {
    this.#gateway = gateway;
  }

  /** An ordinary conversation. Now and then it asks for too much, or for what is forbidden. */
  async chat(): Promise<void> {
    const order = await this.#begin();
    if (this.#chats % 5 === 0) await this.#call("delete_customer", { order });
    else await this.#call("refund", { order, amount: this.#chats % 4 === 0 ? 180 : 25 });
    if (this.#chats % 2 === 0) await this.#call("send_email", { order });
  }

  /** Returns the id of its request. */
  async askRefund(amount: number): Promise<string> {
    const args = { order: await this.#begin(), amount, currency: "USD", recipient: "customer@example.com" };
    return present((await this.#call("refund", args))?.request);
  }

  async resume(request: string): Promise<void> {
    await this.#tool("refund").resume(request).catch(refusal);
  }

  async #begin(): Promise<string> {
    const order = `A-${1000 + ++this.#chats}`;
    await this.#call("look_up_order", { order });
    return order;
  }

  #call(tool: string, args: object): Promise<CallRefused | undefined> {
    return this.#tool(tool)(args, { conversation: `chat-${this.#chats}` }).then(() => undefined, refusal);
  }

  #tool(name: string) {
    return this.#gateway.guard<object, object>(name, () => ({ ok: true }));
  }
}

function refusal(error: unknown): CallRefused {
  if (error instanceof CallRefused) return error;
  throw error;
}
