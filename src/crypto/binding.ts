/** What a platform supplies. Every binding gives the same answer on every input. */
export interface Binding {
  /** SHA-256 of the parts, joined. */
  sha256: (...parts: Uint8Array[]) => Uint8Array;
  /**
   * Ed25519 with libsodium's verdict: S is reduced, the key and R are canonical
   * and not of small order, and the equation holds without the cofactor.
   */
  verify: (signature: Uint8Array, message: Uint8Array, publicKey: Uint8Array) => boolean;
  keyPair: (seed: Uint8Array) => { publicKey: Uint8Array; sign: (message: Uint8Array) => Uint8Array };
}
