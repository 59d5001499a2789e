import { domainToASCII } from "node:url";
import { matchesAgent } from "../rules/agents.js";

/** The host that a web address leads to, as the WHATWG parser spells it, without a final dot. */
export function hostOf(address: string): string | undefined {
  // A host takes quadratic time to parse, and no real one is near this long.
  const [authority = ""] = /^[^/\\?#]*/.exec(address.replace(/^[^:]*:[/\\\s]*/, "")) ?? [];
  if (authority.length - authority.lastIndexOf("@") > 4096 || !URL.canParse(address)) return undefined;
  const { protocol, hostname } = new URL(address);
  return protocol === "http:" || protocol === "https:" ? hostname.replace(/\.$/, "") : undefined;
}

/** A rule's domain in the spelling of `hostOf`. Undefined if it is more than a host, or not one. */
export function domainPattern(text: string): string | undefined {
  if (/[/@?#\s]|:\d*$/.test(text)) return undefined;
  if (!text.includes("*")) return hostOf(`http://${text}`);
  const labels = text.toLowerCase().replace(/\.$/, "").split(".");
  return labels.map((label) => (/^[\w*-]*$/.test(label) ? label : domainToASCII(label))).join(".");
}

export function matchesDomain(pattern: string, host: string): boolean {
  if (pattern === "*") return true;
  const [wanted, labels] = [pattern.split("."), host.split(".")];
  const extra = labels.length - wanted.length;
  if (extra < 0 || (extra > 0 && wanted[0] !== "*")) return false;
  return wanted.every((label, i) => matchesAgent(label, labels[extra + i] ?? ""));
}
