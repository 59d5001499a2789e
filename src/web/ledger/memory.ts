// What this browser keeps about the ledger at this address. A change of meaning needs a new version in the key.

const PREFIX = `counterfoil.v1 ${location.pathname.replace(/\/?$/, "/")}`;

function slot(name: string, storage = () => localStorage) {
  const key = `${PREFIX} ${name}`;
  return {
    get: () => storage().getItem(key) ?? undefined,
    set: (value: string | undefined) =>
      value === undefined ? storage().removeItem(key) : storage().setItem(key, value),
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
