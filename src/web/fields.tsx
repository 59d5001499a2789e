import type { ComponentChildren } from "preact";
import { printableJson } from "../errors.js";
import { signedFieldsOf } from "../receipt/entry.js";
import { isObject, type Json, type JsonObject } from "../receipt/json.js";
import { describeKey } from "../receipt/keys.js";
import { parseTime } from "../receipt/time.js";
import { LABELS, TECHNICAL, VALUES } from "./field-words.js";
import { either, lookUp } from "./language.js";
import { Row } from "./parts.js";
import { JsonText, Text, Time } from "./text.js";

const ORDER = Object.keys({ ...LABELS, ...TECHNICAL });
const technical = either("Hashes and identifiers", "Hashes e identificadores");

interface FieldsProps {
  receipt: JsonObject;
  /** Where a field's text leads, if anywhere. */
  linkOf?: (name: string, value: string) => string | undefined;
}

interface Field {
  name: string;
  /** With the object that it stands in, if that is not the receipt. */
  path: string;
  value: Json;
}

/** Every signed field. A label is always shown with the field's own name, so that no other can pass for it. */
export function Fields({ receipt, linkOf }: FieldsProps) {
  const placeOf = ({ name }: Field) => (ORDER.includes(name) ? ORDER.indexOf(name) : ORDER.length);
  const fields = fieldsOf(receipt).sort((a, b) => placeOf(a) - placeOf(b));
  const isTechnical = ({ name }: Field) => Object.hasOwn(TECHNICAL, name);
  const rows = (some: Field[]) => (
    <dl class="rows">
      {some.map(({ name, path, value }, i) => {
        const href = typeof value === "string" ? linkOf?.(name, value) : undefined;
        const label = (
          <>
            {lookUp(LABELS, name) ?? lookUp(TECHNICAL, name)}
            <code>
              <Text>{path}</Text>
            </code>
          </>
        );
        return (
          <Row key={i} label={label}>
            {href === undefined ? valueOf(name, value) : <a href={href}>{valueOf(name, value)}</a>}
          </Row>
        );
      })}
    </dl>
  );
  return (
    <>
      {rows(fields.filter((field) => !isTechnical(field)))}
      {fields.some(isTechnical) && (
        <details>
          <summary>{technical}</summary>
          {rows(fields.filter(isTechnical))}
        </details>
      )}
    </>
  );
}

/** Some formats say what the call was one level down. */
function fieldsOf(receipt: JsonObject): Field[] {
  return Object.entries(signedFieldsOf(receipt)).flatMap(([outer, value]) => {
    const inner = ["payload", "action"].includes(outer) && isObject(value) ? Object.entries(value) : [];
    if (inner.length === 0) return [{ name: outer, path: outer, value }];
    return inner.map(([name, each]) => ({ name, path: `${outer}.${name}`, value: each }));
  });
}

function valueOf(name: string, value: Json): ComponentChildren {
  if (name === "timestamp_ms" && typeof value === "number") return <Time at={value} />;
  if (typeof value !== "string" || value === "") return <JsonBlock value={value} />;
  const isTime = Object.hasOwn(LABELS, name) && /^timestamp$|_at$|^valid_/.test(name);
  if (isTime && parseTime(value) !== undefined) return <Time at={parseTime(value)} />;
  const text = (
    <Text>{name.endsWith("_key") && Object.hasOwn(LABELS, name) ? describeKey(value) : value}</Text>
  );
  const meaning = lookUp(lookUp<Record<string, string>>(VALUES, name) ?? {}, value);
  if (meaning !== undefined)
    return [
      meaning,
      " ",
      <code key={0} class="quiet">
        {text}
      </code>,
    ];
  return /^([\w-]+@)?(sha256:)?[\w-]{32,}$/.test(value) ? <code>{text}</code> : text;
}

export function JsonBlock({ value }: { value: Json }) {
  return (
    <pre translate={false}>
      <JsonText>{printableJson(value)}</JsonText>
    </pre>
  );
}
