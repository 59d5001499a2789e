import { textIn } from "../../receipt/claims.js";
import { signedFieldsOf } from "../../receipt/entry.js";
import type { Found } from "../../verify.js";
import { either } from "../language.js";
import { DecisionBadge, Sentence } from "../sentence.js";
import { Text, Time } from "../text.js";
import { common } from "../words.js";
import { entryLink } from "./routes.js";
import { FindingsBadge } from "./search.js";

const t = { rule: either("rule", "regra"), signer: either("signed by", "assinada por") };

/** In the log's order. The entry at `current` is the one on the screen. */
export function Timeline({ entries, current }: { entries: readonly Found[]; current?: number }) {
  return (
    <ol class="timeline">
      {entries.map((found) => {
        const { index, receipt, facets, signer } = found;
        const { rule: stated, code } = signedFieldsOf(receipt);
        const rule = stated === code ? undefined : textIn(stated);
        const name = `${common.entry} ${index}`;
        return (
          <li key={index} aria-current={index === current || undefined}>
            <p>
              <Sentence {...found} /> <DecisionBadge {...found} /> <FindingsBadge {...found} />
            </p>
            <p class="small">
              {index === current ? name : <a href={entryLink(index)}>{name}</a>} · <Time at={facets.time} />
              {" · "}
              {t.signer} <Text max={80}>{signer.name}</Text>
              {rule !== undefined && (
                <>
                  {" · "}
                  {t.rule} <Text max={80}>{rule}</Text>
                </>
              )}
            </p>
          </li>
        );
      })}
    </ol>
  );
}
