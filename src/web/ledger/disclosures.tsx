import { useState } from "preact/hooks";
import { checkAll, LooseDisclosures } from "../../audit/disclosures.js";
import { readEntry, signedFieldsOf } from "../../receipt/entry.js";
import type { Found } from "../../verify.js";
import { DisclosedFields } from "../disclosed.js";
import { chunksOf, FileDrop } from "../files.js";
import { useLoad } from "../hooks.js";
import { either } from "../language.js";
import { Awaited, Badge, Card } from "../parts.js";
import { common } from "../words.js";

const t = {
  why: either(
    "The log has only fingerprints of this receipt's values. If you were given a bundle that discloses some, open it here. It is not uploaded.",
    "O log só tem hashes dos valores deste recibo. Se você recebeu um pacote que revela alguns, abra-o aqui. Ele não é enviado ao servidor.",
  ),
  none: either("That file discloses nothing of this entry.", "Esse arquivo não revela nada desta entrada."),
  checked: either("Checked against the receipt", "Verificados contra o recibo"),
};

/** One file serves every receipt that the reader goes on to. It is forgotten with the tab. */
let opened: File | undefined;

/** A false disclosure is its giver's lie and not the ledger's, so it raises no alarm. */
export function Disclosures({ found }: { found: Found }) {
  const [file, setFile] = useState(opened);
  const loaded = useLoad(
    async (signal) => {
      const [entry, loose] = [readEntry(found.receipt), new LooseDisclosures()];
      if (file) await loose.read(file.name, chunksOf(file, signal));
      return checkAll(entry, loose.take(entry));
    },
    [file, found],
  );
  const { commitments, committed_fields_root: root } = signedFieldsOf(found.receipt);
  if (commitments === undefined && root === undefined) return null;
  return (
    <Card
      title={common.disclosed}
      aside={Boolean(loaded.value?.length) && <Badge tone="good">{t.checked}</Badge>}
    >
      {file ? (
        <Awaited of={loaded}>
          {(fields) => (fields.length > 0 ? <DisclosedFields fields={fields} /> : <p>{t.none}</p>)}
        </Awaited>
      ) : (
        <p class="small">{t.why}</p>
      )}
      <FileDrop label={common.chooseDisclosures} onFiles={([chosen]) => setFile((opened = chosen))} />
    </Card>
  );
}
