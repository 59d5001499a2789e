import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type * as v from "valibot";
import { TrustReply } from "../../client/api.js";
import { Transport } from "../../client/transport.js";
import { present, quote, within } from "../../errors.js";
import {
  type Checkpoint,
  CounterfoilError,
  LedgerClient,
  openCheckpoint,
  parseTrust,
  type Trust,
} from "../../verify.js";
import { type Loaded, useLoad } from "../hooks.js";
import { memory, tokenInUse } from "./memory.js";

/** A person is waiting, and can try again. */
export const CONNECTION = { url: location.origin + location.pathname, retryMs: 1500, witnessWaitMs: 5000 };

/** The page's dealings with its ledger, under one trust file and one token. */
export class Session {
  readonly trust: Trust;
  readonly isPinned: boolean;
  readonly hasToken: boolean;
  /** The note that this browser had from before, if any. */
  readonly remembered = memory.checkpoint.get();
  readonly #client: LedgerClient;
  readonly #transport: Transport;
  readonly #onFalse: (error: CounterfoilError) => void;

  /** `onFalse` is told of each failed check, whichever view made it. */
  static async open(onFalse: (error: CounterfoilError) => void): Promise<Session> {
    const pinned = memory.trust.get();
    const text = pinned ?? (await new Transport(CONNECTION).json(TrustReply, { path: "v1/trust" })).trust;
    return new Session(parseTrust(text), pinned !== undefined, onFalse);
  }

  private constructor(trust: Trust, isPinned: boolean, onFalse: (error: CounterfoilError) => void) {
    const token = tokenInUse();
    this.trust = trust;
    this.isPinned = isPinned;
    this.hasToken = token !== undefined;
    this.#client = new LedgerClient({ ...CONNECTION, token, trust });
    this.#transport = new Transport({ ...CONNECTION, token });
    this.#onFalse = onFalse;
  }

  /** The newest tree head, proved to extend the last that this browser saw. */
  head(): Promise<Checkpoint> {
    return this.checked(async (client) => {
      const remembered = memory.checkpoint.get();
      const head = await client.treeHead();
      const before = remembered === undefined ? undefined : (await this.#compare(remembered)).size;
      // Though it can still prove the larger tree, it is hiding that tree's newest entries.
      if (before !== undefined && head.size < before) {
        throw new CounterfoilError(
          "inconsistent_log",
          `the ledger was rolled back: it showed this browser ${before} entries, and now shows ${head.size}`,
        );
      }
      return head;
    });
  }

  /** All verified reading goes through this, so that no checkpoint is forgotten and no failure goes unnoticed. */
  async checked<T>(read: (client: LedgerClient) => Promise<T>): Promise<T> {
    try {
      const value = await read(this.#client);
      // Another tab may have been shown another history, and may store more while that is compared.
      for (let compared, kept; (kept = memory.checkpoint.get()) !== compared; compared = kept)
        if (kept !== undefined) await this.#compare(kept);
      memory.checkpoint.set(present(this.#client.checkpoint).note);
      return value;
    } catch (error) {
      if (error instanceof CounterfoilError && error.kind === "false") this.#onFalse(error);
      throw error;
    }
  }

  /** What no proof covers. */
  ledgersWord<S extends v.GenericSchema>(schema: S, path: string): Promise<v.InferOutput<S>> {
    return this.#transport.json(schema, { path, withToken: true });
  }

  #compare(note: string): Promise<Checkpoint> {
    const { origin } = present(this.#client.checkpoint);
    if (note !== this.#client.checkpoint?.note)
      within(
        `this address now serves ${quote(origin)} under a key that did not sign what this browser saw here before`,
        () => openCheckpoint(note, this.trust),
        "inconsistent_log",
      );
    return this.#client.compare(note);
  }
}

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  return present(useContext(SessionContext));
}

export function useChecked<T>(
  read: (client: LedgerClient) => Promise<T>,
  inputs: readonly unknown[],
  everyMs?: number,
): Loaded<T> {
  const session = useSession();
  return useLoad(() => session.checked(read), [session, ...inputs], everyMs);
}
