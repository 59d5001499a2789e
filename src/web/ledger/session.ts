import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type * as v from "valibot";
import { formatConflict } from "../../audit/conflict.js";
import { unverifiedHead } from "../../checkpoint/checkpoint.js";
import { TreeHeadReply, TrustReply } from "../../client/api.js";
import { Transport } from "../../client/transport.js";
import { present, within } from "../../errors.js";
import {
  type Checkpoint,
  CounterfoilError,
  LedgerClient,
  openCheckpoint,
  parseTrust,
  type Trust,
} from "../../verify.js";
import { OWN_URL } from "../address.js";
import { type Loaded, useLoad } from "../hooks.js";
import { memory, tokenInUse } from "./memory.js";

/** A person is waiting, and can try again. */
export const CONNECTION = { url: OWN_URL, retryMs: 1500, witnessWaitMs: 5000 };

/** How often what is on the screen is asked for again. */
export const REFRESH_MS = 5000;

/** The page's dealings with its ledger, under one trust file and one token. */
export class Session {
  readonly trust: Trust;
  readonly isPinned: boolean;
  readonly hasToken: boolean;
  /** The note that this browser had from before, if any. */
  readonly remembered = memory.checkpoint.get();
  readonly #client: LedgerClient;
  readonly #transport: Transport;
  readonly #onFailure: (error: CounterfoilError) => void;

  /** `onFailure` is told of each failure, whichever view met it. */
  static async open(onFailure: (error: CounterfoilError) => void): Promise<Session> {
    const pinned = memory.trust.get();
    const text = pinned ?? (await new Transport(CONNECTION).json(TrustReply, { path: "v1/trust" })).trust;
    return new Session(parseTrust(text), pinned !== undefined, onFailure);
  }

  private constructor(trust: Trust, isPinned: boolean, onFailure: (error: CounterfoilError) => void) {
    const token = tokenInUse();
    this.trust = trust;
    this.isPinned = isPinned;
    this.hasToken = token !== undefined;
    this.#client = new LedgerClient({ ...CONNECTION, token, trust });
    this.#transport = new Transport({ ...CONNECTION, token });
    this.#onFailure = onFailure;
  }

  /** The newest tree head, proved to extend the last that this browser saw. */
  head(): Promise<Checkpoint> {
    return this.checked(async (client) => {
      const remembered = memory.checkpoint.get();
      const { checkpoint: note } = await this.#transport.json(TreeHeadReply, { path: "v1/tree-head" });
      // A wrongly chosen trust file is the reader's slip. Only one that fitted before shows that the log was replaced.
      const head =
        remembered !== undefined && this.#isTrusted(remembered)
          ? this.#open(note, "this address now serves another log")
          : openCheckpoint(note, this.trust);
      const before = remembered === undefined ? head : this.#recall(remembered);
      // No proof could excuse this, so none is waited for: at best the ledger is hiding its newest entries.
      if (head.size < before.size) {
        throw new CounterfoilError(
          "inconsistent_log",
          `the ledger was rolled back: it showed this browser ${before.size} entries, and now shows ${head.size}`,
          { conflict: formatConflict([head, before]) },
        );
      }
      return client.compare(note);
    });
  }

  /** All verified reading goes through this, so that no checkpoint is forgotten and no failure goes unnoticed. */
  async checked<T>(read: (client: LedgerClient) => Promise<T>): Promise<T> {
    try {
      const value = await read(this.#client);
      // Another tab may have been shown another history, and may store more while that is compared.
      for (let compared, kept; (kept = memory.checkpoint.get()) !== compared; compared = kept)
        if (kept !== undefined && kept !== this.#client.checkpoint?.note)
          await this.#client.compare(this.#recall(kept).note);
      memory.checkpoint.set(present(this.#client.checkpoint).note);
      return value;
    } catch (error) {
      this.#tell(error);
    }
  }

  /** What no proof covers. */
  ledgersWord<S extends v.GenericSchema>(schema: S, path: string): Promise<v.InferOutput<S>> {
    return this.#transport
      .json(schema, { path, withToken: true })
      .catch((error: unknown) => this.#tell(error));
  }

  #isTrusted(note: string): boolean {
    return this.trust.logs.some(({ key }) => key.name === unverifiedHead(note).origin);
  }

  #recall(note: string): Checkpoint {
    return this.#open(note, "the key that is trusted now did not sign what this browser saw here before");
  }

  #open(note: string, otherwise: string): Checkpoint {
    return within(otherwise, () => openCheckpoint(note, this.trust), "inconsistent_log");
  }

  #tell(error: unknown): never {
    if (error instanceof CounterfoilError) this.#onFailure(error);
    throw error;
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
