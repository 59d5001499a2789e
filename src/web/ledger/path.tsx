import { base64, utf8 } from "../../crypto/bytes.js";
import type { Memo } from "../../merkle/verify.js";
import { canonical } from "../../receipt/json.js";
import { checkInclusion, type Checkpoint, type Found, leafHash } from "../../verify.js";
import { either } from "../language.js";

const t = {
  root: either("Signed root", "Raiz assinada"),
  own: either("This entry's leaf", "Folha desta entrada"),
  span: (from: number, to: number) =>
    from === to
      ? either(`entry ${from}`, `entrada ${from}`)
      : either(`entries ${from}–${to}`, `entradas ${from}–${to}`),
  how: either(
    "From the bottom up, each hash is joined with the one beside it. This browser did that, and arrived at the root that the log signed.",
    "De baixo para cima, cada hash é combinado com o que está ao lado. Este navegador fez isso e chegou à raiz que o log assinou.",
  ),
};

/** The steps of an inclusion proof as the verifier took them, from the root down, with the entries under each sibling. */
function stepsOf({ receipt, index, proof }: Found, checkpoint: Checkpoint) {
  const steps: Memo = [];
  checkInclusion(leafHash(utf8(canonical(receipt))), index, proof, checkpoint, steps);
  let [from, to] = [0, checkpoint.size];
  return steps.reverse().map(({ node, sibling, onLeft }) => {
    // A left subtree is the largest power of two that leaves something over (RFC 6962 §2.1).
    let width = 1;
    while (width * 2 < to - from) width *= 2;
    const span = onLeft ? t.span(from, from + width - 1) : t.span(from + width, to - 1);
    [from, to] = onLeft ? [from + width, to] : [from, from + width];
    return { node: base64.encode(node), sibling, onLeft, span };
  });
}

export function Path({ found, checkpoint }: { found: Found; checkpoint: Checkpoint }) {
  const steps = stepsOf(found, checkpoint);
  return (
    <figure class="stack">
      <ol class="path">
        <li>
          <Node hash={base64.encode(checkpoint.root)} label={t.root} kind="end" />
        </li>
        {steps.map(({ node, sibling, onLeft, span }, i) => (
          <li key={i} class={onLeft ? "left" : "right"}>
            {i === steps.length - 1 ? (
              <Node hash={node} label={t.own} kind="end" />
            ) : (
              <Node hash={node} kind="own" />
            )}
            <Node hash={sibling} label={span} kind="sibling" />
          </li>
        ))}
      </ol>
      <figcaption class="small">{t.how}</figcaption>
    </figure>
  );
}

function Node({ hash, label, kind }: { hash: string; label?: string; kind: string }) {
  return (
    <span class={`node ${kind}`} title={hash}>
      {label} <code>{hash.slice(0, 8)}</code>
    </span>
  );
}
