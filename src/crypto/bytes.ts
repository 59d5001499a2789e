import { binding } from "#crypto";
import { CounterfoilError } from "../errors.js";
import type { EncodingName } from "./binding.js";

const decoder = new TextDecoder("utf-8", { fatal: true });

export function utf8(text: string): Uint8Array {
  return binding.utf8(text);
}

/** Drops a leading byte-order mark. */
export function textOf(bytes: Uint8Array): string {
  try {
    return decoder.decode(bytes);
  } catch {
    throw new CounterfoilError("invalid_utf8", "invalid UTF-8; save or send the text as UTF-8");
  }
}

export interface Encoding {
  encode(bytes: Uint8Array): string;
  /** Undefined unless `text` is the one spelling that `encode` gives, of `length` bytes if stated. */
  decode(text: string, length?: number): Uint8Array | undefined;
}

function oneSpelling(name: EncodingName): Encoding {
  return {
    encode: (bytes) => binding.encode(bytes, name),
    decode(text, length) {
      try {
        const bytes = binding.decode(text, name);
        return bytes.length === (length ?? bytes.length) && binding.encode(bytes, name) === text
          ? bytes
          : undefined;
      } catch {
        return undefined;
      }
    },
  };
}

export const base64 = oneSpelling("base64");
/** Unpadded. */
export const base64url = oneSpelling("base64url");
/** Lowercase. */
export const hex = oneSpelling("hex");

export function equalBytes(a: Uint8Array, b: Uint8Array): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

export function concat(parts: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    joined.set(part, offset);
    offset += part.length;
  }
  return joined;
}

/** Eight bytes, big-endian. */
export function uint64(value: number): Uint8Array {
  const bytes = binding.allocate(8);
  for (let i = 7, rest = value; i >= 0; i--, rest = Math.floor(rest / 256)) bytes[i] = rest % 256;
  return bytes;
}

/** Exact up to 2^53 - 1; the caller refuses anything larger. */
export function readUint64(bytes: Uint8Array, offset = 0): number {
  return bytes.subarray(offset, offset + 8).reduce((value, byte) => value * 256 + byte, 0);
}
