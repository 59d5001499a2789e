import { type Command, Option } from "commander";
import {
  algorithmOption,
  command,
  lazily,
  once,
  OUTSIDE_KEY,
  period,
  periodWithUnit,
  port,
  positive,
  repeated,
  TZ,
  webhookOption,
} from "./options.js";

const MANAGED = [
  "--managed-policy <file>",
  "an operator's policy, which the other adds to and cannot lift",
] as const;

/** The shape of `policy`, `gateway` and `approve`. */
export function addGatewayCommands(program: Command): void {
  const policies = () => import("./policy.js");
  const policy = program.command("policy").description("check a gateway's policy, and try calls against it");
  const judging = (usage: string, description: string) =>
    command(policy, usage, description)
      .option("--policy <file>", "JSON or YAML, such as a Claude Code settings file")
      .option(...MANAGED)
      .addOption(
        new Option("--dir <dir>", "take the policy from this gateway's folder").conflicts([
          "policy",
          "managedPolicy",
        ]),
      );
  judging("check", "load a policy, and warn of rules that cannot mean what they seem to")
    .option("--strict", "exit 3 if there are warnings")
    .action(lazily(policies, "check"));
  judging("explain", "show how a call would be decided; it records nothing, and counts against no limit")
    .requiredOption("--tool <tool>", "the tool")
    .option("--args <json>", "its arguments, or @FILE", "{}")
    .option("--cwd <dir>", "where the call is made (default: here)")
    .option("--facts <json>", "what the policy's functions and tools return, by name, or @FILE", "{}")
    .action(lazily(policies, "explain"));
  policy
    .command("schema")
    .description("print the policy's JSON Schema, for editors")
    .action(lazily(policies, "schema"));

  const running = () => import("./gateway.js");
  const reading = () => import("./gateway-records.js");
  const gateway = program
    .command("gateway")
    .description("decide agents' tool calls, and sign receipts for them");
  const inFolder = (usage: string, description: string) =>
    command(gateway, usage, description).option("--dir <dir>", "the gateway's own folder", "gateway");
  inFolder("init", "create a gateway's folder and key")
    .requiredOption("--agent <agent>", "the agent's name in receipts")
    .requiredOption("--policy <file>", "it stays where it is, and is read at each start")
    .option(...MANAGED)
    .addOption(
      new Option("--url <url>", "the ledger's address (default: that of ./ledger)").env("COUNTERFOIL_URL"),
    )
    .addOption(
      new Option("--trust <file>", "the ledger's trust file (default: that of ./ledger)").env(
        "COUNTERFOIL_TRUST",
      ),
    )
    .option("--retention-days <n>", "how long arguments and results are kept (default: 400)", positive)
    .option("--protect <dir>", "another folder to deny to tools; repeatable", repeated)
    .option("--key <file>", `its key, which stays where it is: ${OUTSIDE_KEY} (default: a new file)`)
    .addOption(algorithmOption("Ed25519").conflicts("key"))
    .action(lazily(running, "init"));
  inFolder("serve", "run a gateway for agents in other processes; SIGHUP reloads its policy")
    .option("--port <port>", "for agents, on loopback; 0 takes any free port", port, 8964)
    .option(
      "--agent-file <file>",
      "where to write its address and the agent's token (default: agent.json in the folder)",
    )
    .option("--approver-port <port>", "for approvers (default: the next after --port)", port)
    .option("--approver-host <host>", "the address to listen on for approvers", "127.0.0.1")
    .option("--approver-url <url>", "the address that approvers use; needed beyond loopback")
    .option("--tls-cert <file>", "serve approvers HTTPS with this PEM certificate")
    .option("--tls-key <file>", "the certificate's private key")
    .option("--behind-proxy", "allow approvers plain HTTP beyond loopback, since a proxy provides TLS")
    .option("--ledger <dir>", "also run this ledger, at the address where the gateway looks for it")
    .addOption(webhookOption("approval is requested or answered"))
    .action(lazily(running, "serve"));
  inFolder("rotate", "change the gateway's key, running or stopped, and strand no receipt")
    .option("--admin-key <file>", "also register the new key and revoke the old one")
    .option("--key <file>", `the next key: ${OUTSIDE_KEY} (default: a new file)`)
    .addOption(algorithmOption("the old key's"))
    .action(lazily(running, "rotate"));
  inFolder("status", "show undelivered and refused receipts, open requests, and policy versions").action(
    lazily(reading, "status"),
  );
  inFolder("show", "show a conversation with its arguments and results, or a version of the policy")
    .option("--conversation <id>", "the conversation")
    .addOption(new Option("--policy <id>", "a policy_id").conflicts("conversation"))
    .action(lazily(reading, "show"));
  inFolder("export", "write receipts, with their arguments, results and salts, for submit and audit")
    .option("--out <file>", "where to write it (default: standard output)")
    .option("--conversation <id>", "only this conversation")
    .option("--since <time>", "only from this time on: RFC 3339, or a date")
    .option("--until <time>", "only before this time; a date includes that whole day")
    .option(...TZ)
    .option("--receipts-only", "leave out arguments, results and salts")
    .action(lazily(reading, "exportRecords"));

  const privacy = () => import("./privacy.js");
  inFolder(
    "erase",
    "remove the arguments, results and salts of the calls that meet all that is given, running or stopped",
  )
    .option("--conversation <id>", "in this conversation", once)
    .option("--value <text>", "that hold this word, number or address, in any case", once)
    .option("--anywhere", "also where the value is part of a longer one")
    .option("--older-than <duration>", "made longer ago than this, such as 90d", periodWithUnit)
    .addOption(new Option("--before <time>", "made before this: RFC 3339, or a date").conflicts("olderThan"))
    .option(...TZ)
    .option("--dry-run", "only count them")
    .action(lazily(privacy, "erase"));
  command(program, "disclose <bundle>", "add some of what a gateway's receipts hide to an evidence bundle")
    .requiredOption(
      "--field <name>",
      "such as args.amount, or all of args, result, context, rule, reason or policy; repeatable",
      repeated,
    )
    .requiredOption("--out <file>", "where to write the new bundle")
    .option("--dir <dir>", "the gateway's own folder", "gateway")
    .option("--add", "keep what the bundle discloses already")
    .action(lazily(privacy, "disclose"));

  command(program, "approve [request]", "read an agent's requests, and approve or reject them")
    .requiredOption("--url <url>", "the gateway's address for approvers, or the link to one request")
    .requiredOption("--key <file>", "the approver's private key")
    .addOption(
      new Option("--list", "only list the requests, or show the one that is named").conflicts([
        "yes",
        "reject",
      ]),
    )
    .addOption(new Option("--yes", "approve the named request without asking").conflicts("reject"))
    .option("--reject <reason>", "reject the named request; the agent is told the reason")
    .option("--valid-for <duration>", "end the approval sooner than the request, such as in 10m", period)
    .action(lazily(() => import("./approve.js"), "approve"));
}
