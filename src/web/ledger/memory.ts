import { OWN_URL } from "../address.js";

// What this browser keeps about the ledger at this address. A change of meaning needs a new version in the key.

const PREFIX = `counterfoil.v1 ${OWN_URL}`;

function slot(name: string, storage = () => localStorage) {
  const key = `${PREFIX} ${name}`;
  return {
    get: () => storage().getItem(key) ?? undefined,
    set: (value: string | undefined) =>
      value === undefined ? storage().removeItem(key) : storage().setItem(key, value),
    /** Of changes by other tabs. Returns what ends that. */
    watch(onChange: () => void) {
      const listener = (event: StorageEvent) => (event.key ?? key) === key && onChange();
      addEventListener("storage", listener);
      return () => removeEventListener("storage", listener);
    },
  };
}

export const memory = {
  /** The text of the pinned trust file. */
  trust: slot("trust"),
  /** The note of the newest checkpoint that was verified. */
  checkpoint: slot("checkpoint"),
  alarm: slot("alarm"),
  /** Only if the reader asked for that. */
  keptToken: slot("token"),
  tabToken: slot("token", () => sessionStorage),
};

export function tokenInUse(): string | undefined {
  return memory.tabToken.get() ?? memory.keptToken.get();
}

export function setToken(token: string | undefined, { keep = false } = {}): void {
  memory.tabToken.set(keep ? undefined : token);
  memory.keptToken.set(keep ? token : undefined);
}
