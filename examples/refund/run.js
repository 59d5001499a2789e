// One approved refund, and five ways in which an approval does not stretch. Run it with: node examples/refund/run.js

import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { CallRefused, openGateway } from "counterfoil";
import { serveApprovers } from "counterfoil/server";
import { setUp } from "../setting.js";

const { dir, at, approverAt, revokeApprover, stop } = await setUp({
  files: import.meta.dirname,
  agent: "support",
  approver: "supervisor",
});
const gateway = await openGateway(at("gateway"));
const listener = await serveApprovers(gateway, { port: 0 });
const supervisor = approverAt(listener.url);

const paid = [];
const refund = gateway.guard("refund", ({ order, amount }) => ({
  order,
  refunded: amount,
  payment: paid.push(amount),
}));

/** The agent asks for a refund of 50, and the supervisor approves it. */
async function approved(order, options) {
  const { request } = await refund({ order, amount: 50 }).catch((refusal) => refusal);
  await supervisor.approve(await supervisor.show(request), options);
  return request;
}

async function attempt(what, running) {
  try {
    console.log(`${what}: ${JSON.stringify(await running)}`);
  } catch (error) {
    if (!(error instanceof CallRefused)) throw error;
    console.log(`${what}: ${error.code}: ${error.reason}`);
  }
}

const first = await approved("A-1");
await attempt("5,000 under the approval of 50", refund({ order: "A-1", amount: 5000 }, { request: first }));
await attempt("50, as approved", refund.resume(first));
await attempt("the same approval again", refund.resume(first));

const second = await approved("A-2");
await writeFile(at("policy.yaml"), (await readFile(at("policy.yaml"), "utf8")).replace("10000", "8000"));
await gateway.reload();
await attempt("after the policy changed", refund.resume(second));

const third = await approved("A-3", { validMs: 2000 });
await sleep(2000);
await attempt("after it expired", refund.resume(third));

const fourth = await approved("A-4");
await revokeApprover();
await attempt("after the approver was revoked", refund.resume(fourth));

console.log(`Paid: ${JSON.stringify(paid)}\n`);
await listener.close();
await gateway.close();

const cli = fileURLToPath(new URL("dist/cli/main.js", import.meta.resolve("counterfoil/package.json")));
console.log((await promisify(execFile)(process.execPath, [cli, "audit"], { cwd: dir })).stdout);
await stop();
console.log(`The ledger and the gateway are in ${dir}`);
