import { Command, Option } from "commander";
import { VERSION } from "../version.js";
import { addGatewayCommands } from "./gateway-program.js";
import { addHookCommands } from "./hook-program.js";
import { addMcpCommand } from "./mcp-program.js";
import {
  adminCommand,
  algorithmOption,
  command,
  filtered,
  lazily,
  listening,
  MAX_AGE,
  OUTSIDE_KEY,
  period,
  periodWithUnit,
  repeated,
  searching,
  threshold,
  TZ,
  WAIT,
  webhookOption,
} from "./options.js";

// Only the shape of the commands. Each loads its own code when it runs, so `verify` never pays for the server.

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

  command(program, "init", "create a ledger folder", "dir", "store")
    .option("--origin <origin>", "the log's permanent name: its URL without the scheme")
    .option(
      "--log-key <file>",
      `the log's key, which stays where it is: ${OUTSIDE_KEY} (default: a new file)`,
    )
    .option("--admin-key <file>", "the admin's key, likewise")
    .action(lazily(folder, "init"));
  listening(command(program, "serve", "run the ledger", "dir", "store"), 8962)
    .option(
      "--witness-interval <duration>",
      "the least time between checkpoints sent to a witness (default: 0.25s)",
      period,
    )
    .option("--witness-refresh <duration>", "how often an idle log is cosigned again (default: 60s)", period)
    .action(lazily(folder, "serve"));
  command(program, "keygen <file>", "write a new private key and print its public key")
    .option("--passphrase", "encrypt it; the passphrase is asked for, or read from COUNTERFOIL_PASSPHRASE")
    .addOption(algorithmOption("Ed25519"))
    .action(lazily(signing, "keygen"));

  const keyHelp = "base64url or hex, or a file holding that, a PEM, an OpenSSH key, a JWK or a JWK Set";
  const key = program.command("key").description("register, revoke and list keys");
  adminCommand(key, "add", "register a key, or change the agents or window of a registered one")
    .requiredOption("--key <key>", keyHelp)
    .requiredOption("--name <name>", "its signer; a new key under a known name inherits that name's agents")
    .addOption(
      new Option("--role <role>", "what it may sign")
        .choices(["gateway", "approver", "admin"])
        .default("gateway"),
    )
    .option("--companion <key>", "an ML-DSA-65 key that must sign each of its receipts too")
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
  command(key, "show <file>", "print the public key of a key that can sign").action(
    lazily(signing, "showKey"),
  );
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
    "verify [file...]",
    "check bundles, receipts, C2SP proofs and conflict files offline; - is stdin",
    "trust",
  )
    .option("--key <key>", `a gateway key to trust; repeatable: ${keyHelp}`, repeated)
    .addOption(new Option("--dir <dir>", "use this ledger folder's trust file").env("COUNTERFOIL_DIR"))
    .option("--args <file>", "also check that a receipt is for the arguments in this JSON file")
    .option("--result <file>", "and for this result")
    .option("--entry <file>", "the entry that a .tlog-proof is about, if it travels apart")
    .option(...MAX_AGE)
    .option("--disclosures <file>", "also check these disclosed fields of its receipts; repeatable", repeated)
    .option("--page <file>", "only write the verifier as one HTML file, which works offline")
    .action(lazily(() => import("./verify.js"), "verify"));
  const comparing = (flags: string, help: string) =>
    new Option(flags, help).argParser(repeated).conflicts(["state", "follow"]);
  filtered(reading("audit", "check every entry of a log; with filters, list all that match"))
    .option("--tiles <place>", "audit a published copy, with no ledger: a folder, or s3://BUCKET/PREFIX")
    .option("--hashes-only", "check only the checkpoints and the hash tiles, as for a copy without entries")
    .option(
      "--state <dir>",
      "remember the log here: hold it to this history, and read and report only what is new",
    )
    .option("--follow", "keep watching")
    .option("--interval <duration>", "how often to look for more", period, 2)
    .option(...WAIT)
    .option(...MAX_AGE)
    .addOption(webhookOption("the audit fails"))
    .addOption(new Option("--html <file>", "also write the report as one HTML file").conflicts("follow"))
    .addOption(comparing("--receipts <file>", "compare a gateway's own receipts with the log; repeatable"))
    .addOption(
      comparing("--records <file>", 'compare your own rows of {"tool", "arguments", "result"}; repeatable'),
    )
    .addOption(
      comparing(
        "--salts <file>",
        "a gateway's export, to open its salted receipts for --records; repeatable",
      ),
    )
    .action(lazily(() => import("./audit.js"), "audit"));

  addGatewayCommands(program);
  addHookCommands(program);
  addMcpCommand(program);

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
    "store",
  )
    .option("--out <file>", "where to write it")
    .addOption(new Option("--check <file>", "only verify this backup").conflicts("out"))
    .option(...WAIT)
    .action(lazily(recovery, "backup"));
  command(
    program,
    "restore <file>",
    "rebuild or move a ledger, from a backup or a published copy: the same log if that is safe, or else a successor",
    "dir",
    "trust",
    "store",
  )
    .option("--from <url>", "the database that the log is moved from, which never signs again")
    .option(
      "--origin <origin>",
      "make a successor with this name (default: the old name and a random ending)",
    )
    .option("--admin-key <file>", "a successor's admin key (default: a new one, in its secrets)")
    .option("--log-key <file>", "a successor's log key, likewise")
    .action(lazily(recovery, "restore"));
  command(
    program,
    "fsck",
    "check everything in a stopped ledger's folder, or in its database",
    "dir",
    "store",
  )
    .option("--reindex", "if the entries are whole, replace the data with what is rebuilt from them")
    .option("--backup <file>", "take the entries that this backup has from it, to mend damaged ones")
    .action(lazily(recovery, "fsck"));
  command(
    program,
    "accept-store",
    "vouch that a database has all that was signed, after a change that stopped its nodes",
    "dir",
    "store",
  ).action(lazily(recovery, "acceptStore"));
  reading("publish <place>", "keep a static copy of the log in a folder, or at s3://BUCKET/PREFIX")
    .option("--entries", "include the entries, which are private (default: only hashes and the checkpoint)")
    .option("--follow", "keep publishing")
    .option("--interval <duration>", "how often to look for more", period, 2)
    .option(...WAIT)
    .option(
      "--lock <duration>",
      "put each file under Object Lock for this long, such as 365d",
      periodWithUnit,
    )
    .addOption(
      new Option(
        "--lock-mode <mode>",
        "in governance mode, an administrator can lift it (default: compliance)",
      ).choices(["compliance", "governance"]),
    )
    .action(lazily(() => import("./publish.js"), "publish"));

  command(program, "demo", "record some calls, then tamper with them and see it caught")
    .option("--keep", "keep its temporary folder")
    .option("--open", "instead, keep a busy ledger and a pending approval running, and print their pages")
    .action(lazily(() => import("./demo.js"), "demo"));
  return program;
}
