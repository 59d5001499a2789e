import { Outcome, type Release } from "../client/gateway-api.js";
import { pause } from "../client/http.js";
import { CounterfoilError, quote } from "../errors.js";
import { inspect } from "../permissions/index.js";
import type { Policy } from "../policy/policy.js";
import { newSalts } from "../receipt/commitment.js";
import { canonical } from "../receipt/json.js";
import { shaped } from "../receipt/shape.js";
import { trippedGround } from "./attempt.js";
import type { Books } from "./books.js";
import { boundedJson } from "./bounded.js";
import { type DecisionDetails, DETAILS, LAPSED, RUNNING, type RunningCall } from "./layout.js";
import type { Getter } from "./state.js";

/** The second step: checks a call's result, and records how it ended. */
export async function recordOutcome(
  { state, journal, now }: Books,
  policy: Policy,
  id: string,
  given: Outcome,
): Promise<Release> {
  const ended = shaped(Outcome, boundedJson(given, "the outcome"), "the outcome", "usage");
  const { outcome, result = null, args, opaque = false, context, tripped } = ended;
  const { number, hash, fields, checks } = await runningCall(state, id);
  const { agent_id: agent, tool_name: tool, conversation_id: conversation, subject } = fields;

  // Arguments may be large, and most reports have no use for them.
  const decided =
    args || checks.length > 0
      ? ((await state.get(DETAILS(number))) as DecisionDetails | undefined)
      : undefined;
  const cwd = decided?.cwd;
  const changed =
    args && canonical(args) !== canonical(decided?.args ?? null)
      ? { args, cwd, argSalts: newSalts({ args, cwd }) }
      : undefined;
  const more = changed
    ? policy.checksFor(inspect({ tool, args: changed.args, cwd: cwd ?? process.cwd() }))
    : [];
  const ran = { agent, tool, args: args ?? decided?.args ?? {}, conversation, subject, now: now() };
  const withheld = tripped
    ? trippedGround(tripped)
    : await policy.withholding([...checks, ...more], ran, { outcome, result }, opaque);

  const record = () =>
    state.transact(async (rows) => {
      const call = await runningCall(rows, id);
      if (call.hash !== hash)
        throw new CounterfoilError("not_found", `another call has taken the id ${quote(id)}`);
      rows.delete((call.unknown === undefined ? RUNNING : LAPSED)(id));
      return journal.outcome(rows, call, {
        outcome,
        result,
        context,
        withheld,
        changed,
        corrects: call.unknown,
      });
    });
  // The tool has run, and a KMS that is throttled for a moment must not cost its outcome.
  let recording = record();
  for (const wait of [100, 500, 2000]) {
    recording = recording.catch(async (error: unknown) => {
      const { cause } = error as Error;
      if (!(cause instanceof CounterfoilError && cause.code === "signer_failed")) throw error;
      await pause(wait);
      return record();
    });
  }
  const receipt = await recording;
  return withheld
    ? { receipt, withheld: { code: withheld.code, rule: withheld.rule, reason: withheld.reason } }
    : { receipt };
}

async function runningCall(rows: Getter, id: string): Promise<RunningCall> {
  const call = (await rows.get(RUNNING(id))) ?? (await rows.get(LAPSED(id)));
  if (call) return call;
  throw new CounterfoilError("not_found", `no call ${quote(id)} is waiting for its outcome`);
}
