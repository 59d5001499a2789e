import { readFileSync, writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished, vi } from "vitest";
import { parseVerifierKey } from "../../src/checkpoint/note.js";
import { addWitness } from "../../src/checkpoint/trust-edit.js";
import { originHash } from "../../src/checkpoint/witness-protocol.js";
import { pathsIn } from "../../src/ledger/paths.js";
import { openWitness, type Refusal, serveWitness } from "../../src/server/index.js";
import { serveHttp } from "./http.js";
import { tempDir } from "./ledger.js";

export const until = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 20_000, interval: 10 });

export function logKeyOf(dir: string): string {
  return /^log (\S+)/.exec(readFileSync(pathsIn(dir).trust, "utf8"))?.[1] ?? "";
}

/** A real witness behind a real server, stopped when the test ends. */
export async function startWitness(
  logs: string[],
  { name = "w1", dir = join(tempDir(), name), port = 0 }: { name?: string; dir?: string; port?: number } = {},
) {
  const refusals: Refusal[] = [];
  const witness = await openWitness(dir, { logs, name, onRefusal: (refusal) => refusals.push(refusal) });
  const server = await serveWitness(witness, { port });
  let stopping: Promise<void> | undefined;
  const stop = () => (stopping ??= server.close().then(() => witness.close()));
  onTestFinished(stop);

  const { url } = server;
  const held = (origin: string) => fetch(`${url}/${originHash(origin)}/checkpoint`);
  return {
    dir,
    name,
    url,
    vkey: witness.verifierKey,
    refusals,
    held,
    add: (body: string) => submit(url, body),
    stop,
  };
}

export async function submit(url: string, body: string | Uint8Array) {
  const response = await fetch(`${url}/add-checkpoint`, { method: "POST", body: Buffer.from(body) });
  return { status: response.status, text: await response.text(), type: response.headers.get("content-type") };
}

/** Adds witnesses to a ledger folder's trust file, and returns its text. */
export function enlist(dir: string, witnesses: { vkey: string; url: string }[], quorum = "all"): string {
  const { trust } = pathsIn(dir);
  const policy = witnesses.reduce(
    (before, { vkey, url }, i) =>
      addWitness(before, parseVerifierKey(vkey), url, i === witnesses.length - 1 ? quorum : undefined),
    readFileSync(trust, "utf8"),
  );
  writeFileSync(trust, policy);
  return policy;
}

/** Undefined leaves the request unanswered. `pass` asks the real witness. */
export type Meddle = (request: {
  path: string;
  body: string;
  pass: () => Promise<[number, string]>;
  response: ServerResponse;
}) => Promise<[status: number, body: string] | undefined> | [number, string] | undefined;

/** Stands in front of a witness, under its key. `meddle` may be replaced while it runs. */
export async function inFrontOf(
  witness: { vkey: string; url: string },
  meddle: Meddle = ({ pass }) => pass(),
) {
  const front = { vkey: witness.vkey, url: "", meddle, pushes: [] as string[] };
  front.url = await serveHttp(async (request, response) => {
    const { url: path = "", method } = request;
    const body = await text(request);
    if (method === "POST") front.pushes.push(body);
    const pass = async (): Promise<[number, string]> => {
      const answer = await fetch(witness.url + path, { method, body: method === "POST" ? body : undefined });
      return [answer.status, await answer.text()];
    };
    const reply = await front.meddle({ path, body, pass, response });
    if (reply) response.writeHead(reply[0]).end(reply[1]);
  });
  return front;
}
