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

export interface Writable extends Reads {
  /**
   * All or nothing, and synced before it resolves. After a rejection the writes may still be on disk,
   * and later ones may be lost though they succeed: stop writing, and reopen to find out.
   */
  commit(writes: Iterable<Write>): Promise<void>;
}

/** An ordered key-value store. Keys compare as bytes. It may return damaged bytes: callers check what they read. */
export interface Store extends Writable {
  /** Present if other nodes use it too. */
  readonly shared?: Sharing;
  /** Reads wait for it, and go on after a rejection if they can. No commit may be under way. */
  reopen(): Promise<void>;
  /** Checks what only the engine can, a little at each step. It throws `damaged`. */
  scrub(): AsyncIterable<void>;
  close(): Promise<void>;
}

/** Why no node may sign on a shared store any more. */
export interface Stop {
  kind: "conflict" | "damaged" | "moved";
  reason: string;
}

/** What the node that deals with the witnesses leaves for the others. */
export interface Board {
  cosigned: string | undefined;
  statuses: unknown;
}

/** `join`, `inTurn` and `look` throw unless nodes may sign. After any rejection, reopen. */
export interface Sharing {
  /** After each opening, once the node has found there all that it has shown. It may wait for the others to do so. */
  join(): Promise<void>;
  /** What its operator should mend before it matters. */
  caveat(): Promise<string | undefined>;
  /** No other node commits until `work` does, or ends. A turn that stalls is taken away, and its calls then fail. */
  inTurn<T>(work: (turn: Writable) => Promise<T>): Promise<T>;
  /**
   * What another node committed can be read before it would survive a failover. With `confirm`, this resolves only
   * once all that was read so far would.
   */
  look(options: { confirm: boolean }): Promise<Board>;
  /** No commit comes after it. */
  stop(stop: Stop): Promise<void>;
  /** Whether this node deals with the witnesses for the next so many milliseconds. If so, it leaves their statuses. */
  lease(milliseconds: number, statuses: unknown): Promise<boolean>;
  /** Unless a larger one is kept. */
  keepCosigned(head: { size: number; note: string }): Promise<void>;
}
