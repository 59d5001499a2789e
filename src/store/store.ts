export interface Write {
  key: Uint8Array;
  /** Undefined deletes the key. */
  value: Uint8Array | undefined;
}

export interface Range {
  /** Inclusive. */
  from: Uint8Array;
  /** Exclusive. */
  to: Uint8Array;
  limit: number;
}

export interface Reads {
  get(keys: Uint8Array[]): Promise<(Uint8Array | undefined)[]>;
  scan(range: Range): Promise<[key: Uint8Array, value: Uint8Array][]>;
}

/** An ordered key-value store. Keys compare as bytes. It may return damaged bytes: callers check what they read. */
export interface Store extends Reads {
  /**
   * All or nothing, and synced before it resolves. After a rejection the writes may still be on disk,
   * and later ones may be lost though they succeed: stop writing, and reopen to find out.
   */
  commit(writes: Iterable<Write>): Promise<void>;
  /** Reads wait for it, and go on after a rejection if they can. No commit may be under way. */
  reopen(): Promise<void>;
  /** Checks what only the engine can, a little at each step. It throws `damaged`. */
  scrub(): AsyncIterable<void>;
  close(): Promise<void>;
}
