export type EncodingName = "base64" | "base64url" | "hex";

export type Signed = [signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array];

/** What a platform supplies. Every binding gives the same answer on every input. */
export interface Binding {
  /** SHA-256 of the parts, joined. */
  sha256: (...parts: Uint8Array[]) => Uint8Array;
  /**
   * Ed25519 with libsodium's verdict: S is reduced, the key and R are canonical
   * and not of small order, and the equation holds without the cofactor.
   */
  verify: (...signed: Signed) => boolean;
  /** Many at once, off this thread. It says true only where `verify` would. Anything else is for `verify` to judge. */
  verifyMany: (all: readonly Signed[]) => Promise<boolean[]>;
  keyPair: (seed: Uint8Array) => { publicKey: Uint8Array; sign: (message: Uint8Array) => Uint8Array };

  // Conversions are here too, since Node's own are several times faster than any portable ones.
  /** Bytes that may hold anything, and may share their buffer with others. */
  allocate: (length: number) => Uint8Array;
  utf8: (text: string) => Uint8Array;
  /** Base64 is padded, base64url is not, and hex is lowercase. */
  encode: (bytes: Uint8Array, encoding: EncodingName) => string;
  /** For text that `encode` cannot have written, it may throw or return anything. */
  decode: (text: string, encoding: EncodingName) => Uint8Array;
}
