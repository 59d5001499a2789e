import { CounterfoilError, type Failure } from "../errors.js";
import type { Control } from "./control.js";
import { canonical, digestOf, isObject, type Json, type JsonObject } from "./json.js";
import { parseTime } from "./time.js";

// What an entry says, in the same words whatever its format. All of it comes from signed fields, and all of it is
// plain JSON. Until the signature is checked, these are only claims.

export const APPROVAL = "human.approval.v1";
export const ACTION = "agent.action.v1";
export const DECISION = "agent.decision.v1";
export const ERASURE = "agent.erasure.v1";
export const TOOL_CALL = "agent.tool_call.v1";

/** How an entry names its key. Public keys are unpadded base64url throughout. */
export type KeyReference = { publicKey: string } | { id: string };

export interface Claims {
  type: string;
  key: KeyReference;
  /** The ML-DSA-65 key of the second signature that it carries, if it does. */
  companion?: string | undefined;
  /** The signed time in Unix milliseconds. */
  time?: number | undefined;
  agent?: string | undefined;
  approver?: string | undefined;
  tool?: string | undefined;
  policy?: string | undefined;
  /** In lower case. */
  decision?: string | undefined;
  conversation?: string | undefined;
  /** The hashes of the approval and the decision that it cites. */
  approvalRef?: string | undefined;
  decisionRef?: string | undefined;
  /** The digest of an action that was put to someone: of an approval, or of a decision that did not allow it. */
  action?: string | undefined;
  /** Absent if the entry has no place in a chain. */
  link?: Link | undefined;
  /** Of an approval, what it allows. Of a use of one, what was done. */
  terms?: Terms | undefined;
  control?: Control | undefined;
}

export interface Link {
  /** A receipt hash. Absent in a first receipt, and where there is a `fault`. */
  previous?: string;
  /** Why the link, though present, can name no receipt. */
  fault?: Failure;
  /** What is not a number is kept as its JSON. */
  sequence?: number | string | undefined;
}

export interface Terms {
  /** The stated digest of the action, or else the stated action's. */
  digest?: string | undefined;
  /** Both are stated, and the digest is not the action's. */
  hasFalseDigest?: boolean;
  agent?: string | undefined;
  tool?: string | undefined;
  policy?: string | undefined;
  origin?: string | undefined;
  /** Unix milliseconds. */
  expires?: number | undefined;
}

export function termsOf(fields: JsonObject): Terms {
  const action = isObject(fields.action) ? fields.action : {};
  const stated = spelled(fields.action_digest);
  const actual = fields.action === undefined ? undefined : digestOf(fields.action);
  return {
    digest: stated ?? actual,
    hasFalseDigest: stated !== undefined && actual !== undefined && stated !== actual,
    agent: spelled(fields.agent_id ?? action.agent_id),
    tool: spelled(fields.tool_name ?? action.tool_name),
    policy: spelled(fields.policy_version ?? fields.policy_id),
    origin: spelled(fields.origin ?? action.origin),
    expires: timeIn(fields.expires_at),
  };
}

/** For a member that a rule compares: one of the wrong type must differ, not count as unstated. */
export function spelled(value: Json | undefined): string | undefined {
  if (value === undefined || value === null) return undefined;
  return typeof value === "string" ? value : canonical(value);
}

/** For a member that is only searched by. An authentic entry is kept whatever it holds there. */
export function textIn(value: Json | undefined): string | undefined {
  return typeof value === "string" ? value : undefined;
}

export function timeIn(value: Json | undefined): number | undefined {
  return typeof value === "string" ? parseTime(value) : undefined;
}

/** For a member that admission rests on. */
export function optionalString(fields: JsonObject, name: string): string | undefined {
  const value = fields[name];
  if (value === undefined || typeof value === "string") return value;
  throw new CounterfoilError("malformed", `"${name}" must be a string`);
}

export function requiredString(fields: JsonObject, name: string): string {
  const value = optionalString(fields, name);
  if (!value) throw new CounterfoilError("malformed", `a receipt needs a "${name}" string`);
  return value;
}
