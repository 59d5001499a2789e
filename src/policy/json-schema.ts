import { toJsonSchema } from "@valibot/to-json-schema";
import { HOST_KEYS } from "./host-keys.js";
import { PolicyFile } from "./schema.js";

/** For editors. `policy check` finds more than it can. */
export function policyJsonSchema(): object {
  return {
    title: "Counterfoil policy",
    ...toJsonSchema(PolicyFile, { ignoreActions: ["check"] }),
    patternProperties: {
      [`^(${[...HOST_KEYS].join("|")})$`]: { description: "The host's own; it is ignored." },
    },
  };
}
