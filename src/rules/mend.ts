import * as v from "valibot";
import { Name, type Role } from "../receipt/control.js";

// Refusals end with the command that would mend them. An admin will paste it, and the sender chose the agent's
// name: so every word is quoted, and a name that would act as a pattern or hide its text is never offered.

function isPlainName(text: string | undefined): text is string {
  return v.is(Name, text) && !/[\p{C}\p{Zl}\p{Zp}]/u.test(text);
}

export function shellWord(text: string): string {
  return /^[\w@%+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** `key` is the public key, or just the id by which an entry named it. */
export function registerCommand(
  key: { publicKey: string } | { id: string },
  role: Role,
  name: string | undefined,
): string {
  const words = [
    ...("publicKey" in key
      ? ["--key", key.publicKey]
      : ["--key", "KEY", "--id", isPlainName(key.id) ? key.id : "ID"]),
    ...["--name", isPlainName(name) ? name : "NAME"],
    ...(role === "gateway" ? [] : ["--role", role]),
  ];
  return `counterfoil key add ${words.map(shellWord).join(" ")}`;
}

export function addAgentCommand(
  key: { publicKey: string; name: string; agents: readonly string[] },
  agent: string,
): string {
  const agents = [...key.agents, isPlainName(agent) ? agent : "PATTERN"].map(
    (each) => ` --agent ${shellWord(each)}`,
  );
  return registerCommand(key, "gateway", key.name) + agents.join("");
}
