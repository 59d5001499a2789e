// What both examples need before they can begin: a real ledger, a gateway and an approver, in one new folder.
// In production these are three parties, set up with the commands in docs/gateway.md.

import { cp, mkdtemp, readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ApproverClient, createKeyFile, initGateway, LedgerClient, loadSigner } from "counterfoil";
import { initLedger, openLedger, serveLedger } from "counterfoil/server";

export async function setUp({ files, agent, approver }) {
  const dir = await mkdtemp(join(tmpdir(), `counterfoil-${agent}-`));
  await cp(files, dir, { recursive: true, filter: (name) => !name.endsWith(".js") });
  const at = (...names) => join(dir, ...names);

  await initLedger(at("ledger"));
  const ledger = await openLedger(at("ledger"));
  const server = await serveLedger(ledger, { port: 0 });
  await writeFile(at("ledger", "url"), server.url);
  const trust = at("ledger", "trust.policy");
  const token = (await readFile(at("ledger", "secrets", "reader.token"), "utf8")).trim();
  const client = new LedgerClient({ url: server.url, trust: await readFile(trust, "utf8"), token });
  const admin = await loadSigner(at("ledger", "secrets", "admin.key"));
  const changeKey = (change) => client.administer({ type: "ledger.key.v1", ...change }, admin);

  const { publicKey } = await initGateway(at("gateway"), {
    agent,
    policy: at("policy.yaml"),
    url: server.url,
    trust,
  });
  await changeKey({
    action: "add",
    algorithm: "Ed25519",
    role: "gateway",
    name: agent,
    public_key: publicKey,
  });
  const signer = await createKeyFile(at(`${approver}.key`), "an example's passphrase");
  const approverKey = Buffer.from(signer.publicKey).toString("base64url");
  await changeKey({
    action: "add",
    algorithm: "Ed25519",
    role: "approver",
    name: approver,
    public_key: approverKey,
  });

  return {
    dir,
    at,
    client,
    approverAt: (url) => new ApproverClient({ url, signer }),
    revokeApprover: () => changeKey({ action: "revoke", public_key: approverKey }),
    async stop() {
      await server.close();
      await ledger.close();
    },
  };
}
