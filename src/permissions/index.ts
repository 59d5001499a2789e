export { inspect, type Inspected } from "./call.js";
export { expandHome } from "./paths.js";
export { type Mode, MODES, Permissions, type Verdict } from "./permissions.js";
export { type Decision, parseRule, type Rule, type RuleOrigin } from "./rule.js";
export { RuleSet } from "./rule-set.js";
export { plainName, usesDirectory } from "./tools.js";
export { isNormalisable } from "./unicode.js";
export { warningsOn } from "./warnings.js";
