import * as v from "valibot";
import { qualified } from "../adapters/mcp/names.js";
import type { OAuthSettings } from "../adapters/mcp/oauth.js";
import type { ProxySettings } from "../adapters/mcp/proxy.js";
import { sandboxed } from "../adapters/mcp/sandbox.js";
import { spawnServer } from "../adapters/mcp/spawn.js";
import { serveStdio } from "../adapters/mcp/stdio.js";
import { httpUrl } from "../client/http.js";
import { CounterfoilError, quote } from "../errors.js";
import { isLoopback } from "../loopback.js";
import { connectGateway } from "../gateway/remote.js";
import { Label } from "../receipt/control.js";
import { shaped } from "../receipt/shape.js";
import { type ListenFlags, logError, readListening, untilSignal } from "./daemon.js";
import { warn } from "./output.js";

// Whatever only HTTP needs is loaded when it is asked for, so that a stdio proxy starts quickly.

interface McpOptions extends Partial<ListenFlags> {
  gateway: string;
  name: string;
  env?: string[];
  sandbox?: boolean;
  allowRead?: string[];
  allowWrite?: string[];
  allowNetwork?: boolean;
  upstream?: string;
  upstreamTokenEnv?: string;
  conversation?: string;
  /** In seconds. */
  hold: number;
  issuer?: string;
  resource?: string;
  jwks?: string;
  scope?: string[];
  auth: boolean;
}

/** Once the proxy has stopped, for what a gateway or a client has yet to take. */
const LINGER_MS = 2000;

const usage = (message: string) => new CounterfoilError("usage", message);

export async function run(command: string[], options: McpOptions): Promise<void> {
  const hungUp = new Promise<void>((resolve) => process.on("SIGHUP", () => resolve()));
  try {
    await proxy(command, options, Promise.race([untilSignal(), hungUp]));
  } finally {
    setTimeout(() => process.exit(), LINGER_MS).unref();
  }
}

async function proxy(command: string[], options: McpOptions, stopped: Promise<void>): Promise<void> {
  const settings: ProxySettings = {
    connect: await connectorOf(command, options),
    gate: await connectGateway(options.gateway),
    server: options.name,
    holdMs: options.hold * 1000,
    conversation: shaped(v.optional(Label), options.conversation, "--conversation", "usage"),
    onError: logError,
  };
  const { port, host, tlsCert, tlsKey, behindProxy, issuer, resource, jwks, scope, auth } = options;
  if (port !== undefined) return serve(settings, { ...options, port }, stopped);
  if (!auth || [host, tlsCert, tlsKey, behindProxy, issuer, resource, jwks, scope].some(Boolean))
    throw usage("the options for listening and for OAuth need --port");
  await serveStdio(settings, process.stdin, process.stdout, stopped);
}

async function connectorOf(command: string[], options: McpOptions): Promise<ProxySettings["connect"]> {
  const { upstream, upstreamTokenEnv, env = [] } = options;
  if (command.length > 0 === (upstream !== undefined))
    throw usage("give either the server's command, after --, or --upstream");
  if (upstream === undefined) {
    if (upstreamTokenEnv !== undefined)
      throw usage("--upstream-token-env needs --upstream; a command takes --env");
    const unset = env.find((each) => !each.includes("=") && process.env[each] === undefined);
    if (unset !== undefined) throw usage(`--env names ${quote(unset)}, which is not set`);
    const {
      sandbox,
      allowRead: read = [],
      allowWrite: write = [],
      allowNetwork: network = false,
      gateway: agentFile,
    } = options;
    const confined = sandbox ? await sandboxed(command, { read, write, network, agentFile }) : command;
    return () => spawnServer({ command: confined, env });
  }
  const token = upstreamTokenEnv === undefined ? undefined : (process.env[upstreamTokenEnv] ?? "");
  if (token !== undefined && !/^[!-~]+$/.test(token))
    throw usage(`the variable ${quote(upstreamTokenEnv ?? "")} holds no token`);
  const url = httpUrl(upstream, "--upstream");
  if (token !== undefined) requireTls(url, "--upstream");
  const { HttpUpstream } = await import("../adapters/mcp/http-upstream.js");
  return () => new HttpUpstream(url, token);
}

async function serve(
  settings: ProxySettings,
  options: McpOptions & { port: number },
  stopped: Promise<void>,
): Promise<void> {
  const { port, host = "127.0.0.1", behindProxy, auth } = options;
  const [{ serveHttp }, { ResourceServer }] = await Promise.all([
    import("../adapters/mcp/http-server.js"),
    import("../adapters/mcp/oauth.js"),
  ]);
  if (!auth && (!isLoopback(host) || behindProxy))
    throw usage("--no-auth is only for loopback, with no proxy in front");
  const listening = await readListening({ ...options, host });
  const oauth = auth ? await ResourceServer.open(oauthOf(options)) : undefined;
  const server = await serveHttp(settings, { ...listening, port }, oauth);
  warn(`Listening on ${server.url}`);
  await stopped;
  await server.close();
}

function oauthOf({ name: server, issuer, resource, jwks, scope = [] }: McpOptions): OAuthSettings {
  if (issuer === undefined || resource === undefined || jwks === undefined)
    throw usage("--port needs --issuer, --resource and --jwks, or on loopback --no-auth");
  httpUrl(issuer, "--issuer");
  httpUrl(resource, "--resource");
  const keys = /^https?:/i.test(jwks) ? requireTls(httpUrl(jwks, "--jwks"), "--jwks") : jwks;
  const scopes = scope.map((text) => {
    // The characters of RFC 6749 §3.3, which are safe in a challenge.
    const [, glob, name] = /^([^=]+)=([!#-[\]-~]+)$/.exec(text) ?? [];
    if (glob === undefined || name === undefined)
      throw usage(`--scope is TOOL_GLOB=SCOPE, not ${quote(text)}`);
    return { glob: ownGlob(server, glob), scope: name };
  });
  return { issuer, resource, jwks: keys, scopes };
}

/** A glob may be written as in the policy. One that could match no tool of this server's would guard nothing. */
function ownGlob(server: string, glob: string): string {
  if (!glob.startsWith("mcp__")) return glob;
  if (glob === `mcp__${server}`) return "*";
  const prefix = qualified(server, "");
  if (glob.startsWith(prefix) && glob !== prefix) return glob.slice(prefix.length);
  throw usage(`--scope names ${quote(glob)}, which is no tool of the server ${quote(server)}`);
}

function requireTls(url: URL, flag: string): URL {
  if (url.protocol === "https:" || isLoopback(url.hostname)) return url;
  throw usage(`${flag} needs https:// beyond loopback, or a credential would cross the network in the clear`);
}
