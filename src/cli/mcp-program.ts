import { type Command, InvalidArgumentError, Option } from "commander";
import { command, lazily, period, port, repeated } from "./options.js";

/** With two underscores, or one at the end, a rule for one server could match the tools of another. */
function serverName(text: string): string {
  if (text.length > 64 || !/^[A-Za-z\d-]+(_[A-Za-z\d-]+)*$/.test(text))
    throw new InvalidArgumentError(
      "It is up to 64 letters, digits and dashes, with single underscores between them.",
    );
  return text;
}

/** The shape of `mcp` and `setup`. The first has no `--json`, since its standard output is the protocol's. */
export function addMcpCommand(program: Command): void {
  const oauth = (flags: string, help: string) => new Option(flags, help).conflicts("auth");
  const sandboxing = (flags: string, help: string) => new Option(flags, help).implies({ sandbox: true });
  program
    .command("mcp [command...]")
    .description("put the gateway in front of an MCP server, whose command follows --")
    .requiredOption("--gateway <file>", 'the agent.json that "gateway serve" wrote')
    .requiredOption("--name <server>", "the policy knows its tools as mcp__SERVER__TOOL", serverName)
    .option("--env <name[=value]>", "give the command this variable too; repeatable", repeated)
    .option("--sandbox", "show the command no network, and no files but the system's and those named below")
    .addOption(sandboxing("--allow-read <path>", "it may read this; repeatable").argParser(repeated))
    .addOption(
      sandboxing("--allow-write <path>", "it may read and change this; repeatable").argParser(repeated),
    )
    .addOption(sandboxing("--allow-network", "it may use the network, all of it"))
    .addOption(
      new Option("--upstream <url>", "a Streamable HTTP server, in place of a command").conflicts([
        "env",
        "sandbox",
      ]),
    )
    .option("--upstream-token-env <name>", "the variable that holds that server's bearer token")
    .option(
      "--conversation <id>",
      "the conversation in receipts (default: from _meta, or one for the connection)",
    )
    .option(
      "--hold <duration>",
      "how long a call waits for an approver before it answers pending",
      period,
      45,
    )
    .option("--port <port>", "serve Streamable HTTP at /mcp, and not stdio; 0 takes any free port", port)
    .option("--host <host>", "the address to listen on (default: 127.0.0.1)")
    .option("--tls-cert <file>", "serve HTTPS with this PEM certificate")
    .option("--tls-key <file>", "the certificate's private key")
    .option("--behind-proxy", "allow plain HTTP beyond loopback, since a proxy provides TLS")
    .addOption(oauth("--issuer <url>", "the OAuth issuer of callers' tokens"))
    .addOption(oauth("--resource <url>", "the address that clients use, and the audience of their tokens"))
    .addOption(oauth("--jwks <url|file>", "the issuer's keys"))
    .addOption(
      oauth("--scope <glob=scope>", "tools that match need this scope; repeatable").argParser(repeated),
    )
    .option("--no-auth", "serve HTTP on loopback with no tokens")
    .action(lazily(() => import("./mcp.js"), "run"));

  command(
    program,
    "setup <command...>",
    "put a ledger, a gateway and an approver in front of an MCP server; give its command after --",
  )
    .option("--dir <dir>", "where to create them", ".")
    .option(
      "--name <name>",
      "the server's name in rules and in the client's configuration",
      serverName,
      "server",
    )
    .option("--approver <name>", "the approver's name in the ledger", "approver")
    .option("--env <name>", "a variable that the server needs; repeatable", repeated)
    .option("--ledger-port <port>", "the ledger's port", port, 8962)
    .action(lazily(() => import("./setup.js"), "setup"));
}
