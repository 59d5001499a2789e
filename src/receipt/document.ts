import { newerFormat } from "../errors.js";
import { isObject, type Json } from "./json.js";

// Counterfoil's own JSON files open with {"format", "version"}.

/** A receipt may have any fields, but it has a signature, and these have none. */
export function isOfFormat(value: Json, format: string): boolean {
  return isObject(value) && value.format === format && !("signature" in value);
}

/** Refuses a newer version by name, before its shape is judged. */
export function checkVersion(value: Json, what: string, known: number): void {
  if (!isObject(value) || typeof value.version !== "number" || value.version <= known) return;
  throw newerFormat(what, value.version, known);
}
