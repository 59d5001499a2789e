import { Command, InvalidArgumentError, Option } from "commander";
import type { Field } from "../rules/filter.js";
import { VERSION } from "../version.js";

// Only the shape of the commands. Each loads its own code when it runs, so `verify` never pays for the server.

const repeated = (value: string, earlier: string[] = []) => [...earlier, value];

const SHARED = {
  dir: "the ledger's folder, where the other settings are found (default: ./ledger)",
  url: "the ledger's address",
  trust: "the trust file",
  token: "a reader token, or a file holding one",
};

function command(
  parent: Command,
  usage: string,
  description: string,
  ...shared: (keyof typeof SHARED)[]
): Command {
  const added = parent.command(usage).description(description).option("--json", "print JSON");
  for (const name of shared) {
    const value = name === "trust" ? "file" : name;
    added.addOption(
      new Option(`--${name} <${value}>`, SHARED[name]).env(`COUNTERFOIL_${name.toUpperCase()}`),
    );
  }
  return added;
}

function adminCommand(parent: Command, usage: string, description: string): Command {
  return command(parent, usage, description, "dir", "url", "trust").option(
    "--admin-key <file>",
    "the admin's private key (default: secrets/admin.key in the folder)",
  );
}

function listening(added: Command, defaultPort: number): Command {
  return added
    .option("--port <port>", `0 takes any free port (default: ${defaultPort})`, port)
    .option("--host <host>", "the address to listen on", "127.0.0.1")
    .option("--tls-cert <file>", "serve HTTPS with this PEM certificate")
    .option("--tls-key <file>", "the certificate's private key")
    .option("--behind-proxy", "allow plain HTTP beyond loopback, since a proxy provides TLS");
}

/** Commander passes the arguments, then the options, as each function declares them. */
function lazily<Module>(load: () => Promise<Module>, name: keyof Module) {
  return async (...args: unknown[]) => {
    await ((await load())[name] as (...args: unknown[]) => Promise<void>)(...args);
  };
}

function port(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65_535) throw new InvalidArgumentError("A port is 0 to 65535.");
  return Number(text);
}

function positive(text: string): number {
  if (!/^[1-9]\d{0,14}$/.test(text)) throw new InvalidArgumentError("It is a whole number, 1 or more.");
  return Number(text);
}

const SECONDS = { s: 1, m: 60, h: 3600, d: 86_400 };

/** In seconds. */
function duration(text: string): number {
  const [, number, unit] = /^(\d{1,9}(?:\.\d+)?)([smhd])?$/.exec(text) ?? [];
  if (number === undefined)
    throw new InvalidArgumentError("It is a number of seconds, or like 90s, 15m, 2h or 7d.");
  return Number(number) * SECONDS[(unit ?? "s") as keyof typeof SECONDS];
}

function period(text: string): number {
  if (duration(text) === 0) throw new InvalidArgumentError("It must be more than 0.");
  return duration(text);
}

function threshold(text: string): string {
  if (!/^(0|[1-9]\d*|all|any|none)$/.test(text))
    throw new InvalidArgumentError("It is a number, all, any or none.");
  return text === "0" ? "none" : text;
}

const MAX_AGE = [
  "--max-age <duration>",
  "require cosignatures this recent, such as 10m or 1d",
  duration,
] as const;
const WAIT = [
  "--wait <duration>",
  "how long to wait for the quorum to cosign the newest entries",
  duration,
  10,
] as const;

function webhookOption(when: string): Option {
  return new Option("--webhook <url>", `POST JSON here when ${when}`).env("COUNTERFOIL_WEBHOOK");
}

/** Commander would keep the last of two, and search for less than was asked. */
function once(value: string, earlier: string | undefined): string {
  if (earlier !== undefined)
    throw new InvalidArgumentError("A filter takes one value; run the command once for each.");
  return value;
}

const TZ = ["--tz <zone>", "the zone of a bare date, such as America/Sao_Paulo (default: UTC)"] as const;

const FIELD_HELP: Record<Field, string> = {
  agent: "only this agent's entries",
  signer: "only those signed under this registered name",
  tool: "only calls of this tool",
  type: "only entries of this type",
  policy: "only those under this policy",
  decision: "only this decision, such as allow or deny",
  conversation: "only this conversation",
  approver: "only this approver's approvals",
  approval: "only the approval with this hash, and what cites it",
};

/** The filters on signed fields. */
function filtered(added: Command): Command {
  for (const [field, help] of Object.entries(FIELD_HELP)) added.option(`--${field} <value>`, help, once);
  return added
    .option("--since <time>", "only those that claim this time or later: RFC 3339, or a date", once)
    .option("--until <time>", "only those that claim an earlier time; a date includes that whole day", once)
    .option(...TZ);
}

function searching(added: Command): Command {
  return filtered(added)
    .option("--logged-since <time>", "like --since, by when the ledger says it logged them", once)
    .option("--logged-until <time>", "like --until", once)
    .addOption(
      new Option("--order <order>", "which come first (default: newest)").choices(["newest", "oldest"]),
    )
    .option("--limit <n>", "at most this many", positive)
    .option("--sample <n>", "this many, drawn at random from all that match", positive);
}

export function buildProgram(): Command {
  const program = new Command("counterfoil")
    .description("An append-only ledger of signed receipts, with proofs that anyone can check.")
    .version(VERSION, "--version")
    // Otherwise a key that starts with "-" could be taken for an option of a parent command.
    .enablePositionalOptions()
    .exitOverride()
    .addHelpText(
      "after",
      "\nExit codes: 0 verified or done; 1 false, or refused; 2 could not check; 3 sound, but with findings.",
    );
  const folder = () => import("./serve.js");
  const admin = () => import("./admin.js");
  const signing = () => import("./sign.js");

  command(program, "init", "create a ledger folder", "dir")
    .option("--origin <origin>", "the log's permanent name: its URL without the scheme")
    .action(lazily(folder, "init"));
  listening(command(program, "serve", "run the ledger", "dir"), 8962)
    .option(
      "--witness-interval <duration>",
      "the least time between checkpoints sent to a witness (default: 0.25s)",
      period,
    )
    .option("--witness-refresh <duration>", "how often an idle log is cosigned again (default: 60s)", period)
    .action(lazily(folder, "serve"));
  command(program, "keygen <file>", "write a new private key and print its public key")
    .option("--passphrase", "encrypt it; the passphrase is asked for, or read from COUNTERFOIL_PASSPHRASE")
    .action(lazily(signing, "keygen"));

  const keyHelp = "base64url or hex, or a file holding that, a PEM, a JWK or a JWK Set";
  const key = program.command("key").description("register, revoke and list keys");
  adminCommand(key, "add", "register a key, or change the agents or window of a registered one")
    .requiredOption("--key <key>", keyHelp)
    .requiredOption("--name <name>", "its signer; a new key under a known name inherits that name's agents")
    .addOption(
      new Option("--role <role>", "what it may sign")
        .choices(["gateway", "approver", "admin"])
        .default("gateway"),
    )
    .option("--id <id>", "its key_id (default: its JWK's kid, or else its thumbprint)")
    .option(
      "--agent <glob>",
      "an agent it may sign for, where * matches anything; repeatable (default: the name)",
      repeated,
    )
    .option("--valid-from <time>", "refuse entries dated before this: RFC 3339, or a date")
    .option("--valid-until <time>", "refuse entries dated at or after this")
    .option(...TZ)
    .action(lazily(admin, "addKey"));
  adminCommand(key, "revoke", "refuse a key's entries from now on, for good")
    .requiredOption("--key <key>", keyHelp)
    .action(lazily(admin, "revokeKey"));
  command(key, "list", "list every key", "dir", "url", "trust", "token").action(lazily(admin, "listKeys"));

  const reader = program.command("reader").description("grant, end and list read access");
  adminCommand(reader, "add <name>", "grant read access and print the token, once")
    .option("--expires <time>", "RFC 3339, or a date")
    .option(...TZ)
    .action(lazily(admin, "addReader"));
  adminCommand(reader, "revoke <name>", "end read access").action(lazily(admin, "revokeReader"));
  command(reader, "list", "list the readers", "dir", "url", "trust", "token").action(
    lazily(admin, "listReaders"),
  );

  command(program, "sign", "sign a receipt for a tool call and print it")
    .requiredOption("--key <file>", "the gateway's private key")
    .requiredOption("--agent <agent>", "the agent that made the call")
    .requiredOption("--tool <tool>", "the tool it called")
    .requiredOption("--args <json>", "the arguments, or @FILE; only their hash goes in the receipt")
    .requiredOption("--result <json>", "the result, likewise")
    .option("--policy <id>", "the policy that was in force", "none")
    .option("--after <file>", "continue the chain from this file's last receipt")
    .action(lazily(signing, "sign"));
  command(
    program,
    "submit <file...>",
    "log receipts: one, an array or JSON Lines; - is stdin",
    "dir",
    "url",
    "trust",
  ).action(lazily(() => import("./submit.js"), "submit"));
  const reading = (usage: string, description: string) =>
    command(program, usage, description, "dir", "url", "trust", "token");
  searching(reading("search", "list the entries that match, each with its proof checked"))
    .addOption(new Option("--csv", "print CSV").conflicts("json"))
    .action(lazily(() => import("./search.js"), "search"));
  searching(
    reading("prove [hash|index]", "fetch and check the evidence bundle of an entry, or of all that match"),
  )
    .option("--out <file>", "where to write it (default: standard output)")
    .addOption(
      new Option(
        "--format <format>",
        "tlog-proof is C2SP's file for one entry (default: by the name in --out, or bundle)",
      ).choices(["bundle", "tlog-proof"]),
    )
    .option(...WAIT)
    .option(...MAX_AGE)
    .action(lazily(() => import("./prove.js"), "prove"));
  command(
    program,
    "verify <file...>",
    "check bundles, receipts, C2SP proofs and conflict files offline; - is stdin",
    "trust",
  )
    .option("--key <key>", `a gateway key to trust; repeatable: ${keyHelp}`, repeated)
    .addOption(new Option("--dir <dir>", "use this ledger folder's trust file").env("COUNTERFOIL_DIR"))
    .option("--args <file>", "also check that a receipt is for the arguments in this JSON file")
    .option("--result <file>", "and for this result")
    .option("--entry <file>", "the entry that a .tlog-proof is about, if it travels apart")
    .option(...MAX_AGE)
    .action(lazily(() => import("./verify.js"), "verify"));
  const comparing = (flags: string, help: string) =>
    new Option(flags, help).argParser(repeated).conflicts(["state", "follow"]);
  filtered(reading("audit", "check every entry of a log; with filters, list all that match"))
    .option("--tiles <dir>", "audit this folder of tiles, with no server")
    .option(
      "--state <dir>",
      "remember the log here: hold it to this history, and read and report only what is new",
    )
    .option("--follow", "keep watching")
    .option("--interval <seconds>", "how often to look for more", positive, 2)
    .option(...WAIT)
    .option(...MAX_AGE)
    .addOption(webhookOption("the audit fails"))
    .addOption(new Option("--html <file>", "also write the report as one HTML file").conflicts("follow"))
    .addOption(comparing("--receipts <file>", "compare a gateway's own receipts with the log; repeatable"))
    .addOption(
      comparing("--records <file>", 'compare your own rows of {"tool", "arguments", "result"}; repeatable'),
    )
    .action(lazily(() => import("./audit.js"), "audit"));

  const trusting = () => import("./trust.js");
  const trust = program.command("trust").description("change the witnesses in a trust file");
  // Not from COUNTERFOIL_TRUST: an auditor's own copy is not the file that the ledger reads.
  const editing = (usage: string, description: string, otherwise: string) =>
    command(trust, usage, description, "dir")
      .option("--trust <file>", "edit this file, and not the folder's")
      .option(
        "--quorum <k>",
        `how many must cosign: a number, all, any or none (default: ${otherwise})`,
        threshold,
      );
  editing(
    "add-witness <vkey> <url>",
    "add a witness by its key, or a file holding it",
    "at least a majority",
  ).action(lazily(trusting, "addWitness"));
  editing("remove-witness <name>", "remove a witness", "as before").action(lazily(trusting, "removeWitness"));

  const witnessing = () => import("./witness.js");
  const witness = listening(
    command(program, "witness", "run a witness, which cosigns only one history of each log"),
    8963,
  )
    .option("--dir <dir>", "the witness's own folder", "witness")
    .option(
      "--log <vkey...>",
      'a log to follow: its key, "KEY ORIGIN", or its trust file (default: those of the last run)',
    )
    .option("--name <name>", "its permanent name, such as witness.example.com (default: random)")
    .addOption(webhookOption("a signed checkpoint is refused"))
    .action(lazily(witnessing, "run"));
  command(witness, "status", "show what it holds of each log, and what it refused")
    .option("--dir <dir>", "the witness's own folder (default: ./witness)")
    .action(lazily(witnessing, "status"));

  const recovery = () => import("./recovery.js");
  command(
    program,
    "backup",
    "copy a ledger, running or stopped, to one file, and verify that",
    "dir",
    "url",
    "trust",
    "token",
  )
    .option("--out <file>", "where to write it")
    .addOption(new Option("--check <file>", "only verify this backup").conflicts("out"))
    .option(...WAIT)
    .action(lazily(recovery, "backup"));
  command(
    program,
    "restore <file>",
    "rebuild a ledger from a backup: the same log if that is safe, or else a successor",
    "dir",
    "trust",
  )
    .option(
      "--origin <origin>",
      "make a successor with this name (default: the old name and a random ending)",
    )
    .option("--admin-key <file>", "a successor's admin key (default: a new one, in its secrets)")
    .action(lazily(recovery, "restore"));
  command(program, "fsck", "check everything in a stopped ledger's folder", "dir")
    .option("--reindex", "if the entries are whole, replace the data with what is rebuilt from them")
    .option("--backup <file>", "take the entries that this backup has from it, to mend damaged ones")
    .action(lazily(recovery, "fsck"));

  command(program, "demo", "record some calls, then tamper with them and see it caught")
    .option("--keep", "keep its temporary folder")
    .action(lazily(() => import("./demo.js"), "demo"));
  return program;
}
