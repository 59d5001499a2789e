import { type Command, InvalidArgumentError, Option } from "commander";
import { parseDuration } from "../receipt/time.js";
import type { Field } from "../rules/filter.js";

// The options that several commands take, and the parsers of their values.

export const repeated = (value: string, earlier: string[] = []) => [...earlier, value];

const SHARED = {
  dir: "the ledger's folder, where the other settings are found (default: ./ledger)",
  url: "the ledger's address",
  trust: "the trust file",
  token: "a reader token, or a file holding one",
  store:
    "the PostgreSQL database that holds the ledger's data, as postgres://… (default: LevelDB, in the folder)",
};

export function command(
  parent: Command,
  usage: string,
  description: string,
  ...shared: (keyof typeof SHARED)[]
): Command {
  const added = parent.command(usage).description(description).option("--json", "print JSON");
  for (const name of shared) {
    const value = name === "trust" ? "file" : name === "store" ? "url" : name;
    added.addOption(
      new Option(`--${name} <${value}>`, SHARED[name]).env(`COUNTERFOIL_${name.toUpperCase()}`),
    );
  }
  return added;
}

export function adminCommand(parent: Command, usage: string, description: string): Command {
  return command(parent, usage, description, "dir", "url", "trust").option(
    "--admin-key <file>",
    "the admin's private key (default: secrets/admin.key in the folder)",
  );
}

export const OUTSIDE_KEY = "the .pub file of a key in ssh-agent, or a module that signs";

export function algorithmOption(otherwise: string): Option {
  const help = `of the new key; the last signs twice (default: ${otherwise})`;
  return new Option("--algorithm <name>", help).choices(["Ed25519", "ML-DSA-65", "Ed25519+ML-DSA-65"]);
}

export function listening(added: Command, defaultPort: number): Command {
  return added
    .option("--port <port>", `0 takes any free port (default: ${defaultPort})`, port)
    .option("--host <host>", "the address to listen on", "127.0.0.1")
    .option("--tls-cert <file>", "serve HTTPS with this PEM certificate")
    .option("--tls-key <file>", "the certificate's private key")
    .option("--behind-proxy", "allow plain HTTP beyond loopback, since a proxy provides TLS");
}

/** Commander passes the arguments, then the options, as each function declares them. */
export function lazily<Module>(load: () => Promise<Module>, name: keyof Module) {
  return async (...args: unknown[]) => {
    await ((await load())[name] as (...args: unknown[]) => Promise<void>)(...args);
  };
}

export function port(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65_535) throw new InvalidArgumentError("A port is 0 to 65535.");
  return Number(text);
}

export function positive(text: string): number {
  if (!/^[1-9]\d{0,14}$/.test(text)) throw new InvalidArgumentError("It is a whole number, 1 or more.");
  return Number(text);
}

/** In seconds. */
function duration(text: string): number {
  const milliseconds = parseDuration(text);
  if (milliseconds === undefined)
    throw new InvalidArgumentError("It is a number of seconds, or like 90s, 15m, 2h or 7d.");
  return milliseconds / 1000;
}

export function period(text: string): number {
  if (duration(text) === 0) throw new InvalidArgumentError("It must be more than 0.");
  return duration(text);
}

/** Where a bare number would be taken for days. */
export function periodWithUnit(text: string): number {
  if (/\d$/.test(text)) throw new InvalidArgumentError("It needs a unit, as in 365d.");
  return period(text);
}

export function threshold(text: string): string {
  if (!/^(0|[1-9]\d*|all|any|none)$/.test(text))
    throw new InvalidArgumentError("It is a number, all, any or none.");
  return text === "0" ? "none" : text;
}

export const MAX_AGE = [
  "--max-age <duration>",
  "require cosignatures this recent, such as 10m or 1d",
  duration,
] as const;
export const WAIT = [
  "--wait <duration>",
  "how long to wait for the quorum to cosign the newest entries",
  duration,
  10,
] as const;

export function webhookOption(when: string): Option {
  return new Option("--webhook <url>", `POST JSON here when ${when}`).env("COUNTERFOIL_WEBHOOK");
}

/** Commander would keep the last of two, and search for less than was asked. */
export function once(value: string, earlier: string | undefined): string {
  if (earlier !== undefined)
    throw new InvalidArgumentError("A filter takes one value; run the command once for each.");
  return value;
}

export const TZ = [
  "--tz <zone>",
  "the zone of a bare date, such as America/Sao_Paulo (default: UTC)",
] as const;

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
  cites: "only the outcomes of the decision with this hash",
  action: "only the approvals of the action with this digest, and the decisions that asked or denied",
};

/** The filters on signed fields. */
export function filtered(added: Command): Command {
  for (const [field, help] of Object.entries(FIELD_HELP)) added.option(`--${field} <value>`, help, once);
  return added
    .option("--since <time>", "only those that claim this time or later: RFC 3339, or a date", once)
    .option("--until <time>", "only those that claim an earlier time; a date includes that whole day", once)
    .option(...TZ);
}

export function searching(added: Command): Command {
  return filtered(added)
    .option("--logged-since <time>", "like --since, by when the ledger says it logged them", once)
    .option("--logged-until <time>", "like --until", once)
    .addOption(
      new Option("--order <order>", "which come first (default: newest)").choices(["newest", "oldest"]),
    )
    .option("--limit <n>", "at most this many", positive)
    .option("--sample <n>", "this many, drawn at random from all that match", positive);
}
