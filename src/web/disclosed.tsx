import type { DisclosedField } from "../verify.js";
import { JsonBlock } from "./fields.js";
import { Row } from "./parts.js";
import { Text } from "./text.js";

/** Fields that have been checked against their receipts' commitments. `place` says whose, where there are several. */
export function DisclosedFields({ fields }: { fields: readonly (DisclosedField & { place?: string })[] }) {
  return (
    <dl class="rows disclosed">
      {fields.map(({ name, value, place }, i) => (
        <Row
          key={i}
          label={
            <>
              <Text>{name}</Text>
              {place !== undefined && <code>{place}</code>}
            </>
          }
        >
          <JsonBlock value={value} />
        </Row>
      ))}
    </dl>
  );
}
