import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { csvOf } from "../../client/csv.js";
import type { LedgerClient, Query } from "../../verify.js";
import { download } from "../files.js";
import { breathe, useAction } from "../hooks.js";
import { counted, either } from "../language.js";
import { Failure, Loading } from "../parts.js";
import { common } from "../words.js";
import { useSession } from "./session.js";

const t = {
  csv: either("Export CSV", "Exportar CSV"),
  bundle: either("Export evidence bundle", "Exportar pacote de evidências"),
  checked: (total: number) =>
    either(
      `${counted(total, "entry", "entries")} checked…`,
      `${counted(total, "entrada verificada", "entradas verificadas")}…`,
    ),
};

const FORMATS = {
  async *"receipts.csv"(client: LedgerClient, query: Query) {
    // Without the byte-order mark, Excel garbles every accent.
    yield `\ufeff${csvOf([], true)}`;
    for await (const found of client.search(query)) yield csvOf([found], false);
  },
  async *"evidence.json"(client: LedgerClient, query: Query) {
    for await (const { text } of client.proveAll(query)) yield text;
  },
};

/** Everything that matches, and not just a page. A file is handed over only once all of it has been checked. */
export function Export({ query, children }: { query: Query; children: ComponentChildren }) {
  const session = useSession();
  const { run, isBusy, error } = useAction();
  const [done, setDone] = useState(0);
  const running = useRef<AbortController>(null);
  useEffect(() => () => running.current?.abort(), []);

  async function save(name: keyof typeof FORMATS): Promise<void> {
    const { signal } = (running.current = new AbortController());
    const parts: string[] = [];
    setDone(0);
    await session.checked(async (client) => {
      for await (const part of FORMATS[name](client, query)) {
        if (parts.push(part) % 100 === 0) setDone(parts.length);
        await breathe(signal);
      }
    });
    download(name, parts);
  }

  return (
    <>
      <div class="heading">
        {children}
        <div class="actions">
          <button aria-disabled={isBusy} onClick={() => run(() => save("receipts.csv"))}>
            {t.csv}
          </button>
          <button aria-disabled={isBusy} onClick={() => run(() => save("evidence.json"))}>
            {t.bundle}
          </button>
        </div>
      </div>
      {isBusy && (
        <div class="heading">
          <Loading>{done === 0 ? common.loading : t.checked(done)}</Loading>
          <button onClick={() => running.current?.abort()}>{common.cancel}</button>
        </div>
      )}
      {error !== undefined && error !== running.current?.signal.reason && <Failure error={error} />}
    </>
  );
}
