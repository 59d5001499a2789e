import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { approversOf, withGateway } from "./support/gateway.js";
import { startLedger } from "./support/ledger.js";
import { has, workIn } from "./support/work.js";

// How the pages are served. test/browser has what they do.

async function expectStrict(reply: Response): Promise<void> {
  const policy = reply.headers.get("content-security-policy") ?? "";
  expect(reply.headers.get("content-type")).toBe("text/html; charset=utf-8");
  expect(policy).toMatch(
    /^default-src 'none'; script-src 'sha256-\S+'; style-src 'sha256-\S+'; connect-src 'self';/,
  );
  expect(policy).toContain("frame-ancestors 'none'");
  expect(await reply.text()).toMatch(/^<!doctype html>/);
}

test("the ledger's page needs no token, and is sent again only when it changes", async () => {
  const { url } = await startLedger();
  const reply = await fetch(url);
  expect(reply.headers.get("content-encoding")).toBe("gzip");
  await expectStrict(reply);
  await expectStrict(await fetch(url, { headers: { "accept-encoding": "identity" } }));
  expect((await fetch(url, { headers: { "if-none-match": reply.headers.get("etag") ?? "" } })).status).toBe(
    304,
  );
});

test("the approver's page has one origin on loopback, and no other program can answer there", async () => {
  const { gateway } = await withGateway({});
  const { url } = await approversOf(gateway);
  const { port } = new URL(url);
  const reply = await fetch(url);
  expect(reply.url).toBe(`http://localhost:${port}/`);
  await expectStrict(reply);
  expect((await fetch(`http://[::1]:${port}/`)).url).toBe(reply.url);

  const squatter = createServer().listen(0, "::1");
  onTestFinished(() => void squatter.close());
  await once(squatter, "listening");
  await expect(approversOf(gateway, { port: (squatter.address() as AddressInfo).port })).rejects.toThrow(
    /EADDRINUSE/,
  );
});

test("verify --page writes one file that may connect nowhere, and replaces no evidence", async () => {
  const { cli, read, save } = workIn();
  expect((await cli("verify --page v.html")).code).toBe(0);
  expect(read("v.html")).toContain("connect-src 'none'");

  save("evidence.json", "[]");
  for (const words of ["verify --page evidence.json", "verify --page w.html evidence.json", "verify"])
    expect(await cli(words)).toMatchObject({ code: 2, stderr: has("[usage]") });
  expect(read("evidence.json")).toBe("[]");
});
