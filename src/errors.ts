// Every failure that is not a bug, and what it says about the evidence:
// "false" is a verdict, "unchecked" means that none could be reached.

/** Why one entry is not admitted. Its neighbours are unaffected. */
const REFUSALS = {
  // The input could not be read as anything we know.
  invalid_utf8: "unchecked",
  invalid_json: "unchecked",
  unsupported_format: "unchecked",
  unsupported_version: "unchecked",
  // It was read, and is not a well-formed entry, proof or checkpoint.
  malformed: "false",
  duplicate_name: "false",
  lone_surrogate: "false",
  unsafe_number: "false",
  too_deep: "false",
  entry_too_large: "false",
  respelled_signature: "false",
  rewrapped_signature: "false",
  // It is not authentic.
  bad_signature: "false",
  prehashed_signature: "false",
  unknown_key: "false",
  revoked_key: "false",
  missing_companion: "false",
  wrong_role: "false",
  wrong_agent: "false",
  wrong_approver: "false",
  outside_window: "false",
  // A control entry does not fit the log.
  wrong_origin: "false",
  wrong_link: "false",
  control_conflict: "false",
} as const;

const KINDS = {
  ...REFUSALS,
  // The log or a chain is not what it claims to be.
  bad_proof: "false",
  bad_checkpoint: "false",
  inconsistent_log: "false",
  chain_gap: "false",
  chain_fork: "false",
  chain_sequence: "false",
  chain_foreign: "false",
  digest_mismatch: "false",
  bad_disclosure: "false",
  // An approval does not cover what was done.
  approval_missing: "false",
  approval_mismatch: "false",
  approval_expired: "false",
  approval_revoked: "false",
  approval_replayed: "false",
  stale_policy: "false",
  // The caller has to supply or change something.
  usage: "unchecked",
  no_trusted_key: "unchecked",
  quorum_not_met: "unchecked",
  stale_checkpoint: "unchecked",
  conflict_unproved: "unchecked",
  unauthorized: "unchecked",
  forbidden: "unchecked",
  already_answered: "unchecked",
  not_found: "unchecked",
  beyond_tree: "unchecked",
  request_too_large: "unchecked",
  // The ledger cannot answer.
  unreachable: "unchecked",
  bad_reply: "unchecked",
  overloaded: "unchecked",
  rate_limited: "unchecked",
  timed_out: "unchecked",
  halted: "unchecked",
  damaged: "unchecked",
  bad_folder: "unchecked",
  signer_failed: "unchecked",
  internal: "unchecked",
} as const;

export type ErrorCode = keyof typeof KINDS;

export function isErrorCode(code: string): code is ErrorCode {
  return Object.hasOwn(KINDS, code);
}

export function isRefusal(error: unknown): boolean {
  return error instanceof CounterfoilError && Object.hasOwn(REFUSALS, error.code);
}

/** An error as plain data, for JSON and for messages between threads. */
export interface Failure {
  code: ErrorCode;
  message: string;
}

export class CounterfoilError extends Error {
  override readonly name = "CounterfoilError";
  readonly code: ErrorCode;
  /** "false": the evidence is false or the entry was refused. "unchecked": no verdict was reached. */
  readonly kind: "false" | "unchecked";
  /** Where a log signed two checkpoints that do not fit together: the text of a conflict file, to keep. */
  readonly conflict: string | undefined;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions & { conflict?: string }) {
    super(message, options);
    this.conflict = options?.conflict;
    this.code = code;
    this.kind = kindOf(code);
  }
}

export function kindOf(code: ErrorCode): CounterfoilError["kind"] {
  return KINDS[code];
}

/** Whatever is not a coded error is a bug, and is thrown on. */
export function rethrowIfBug(error: unknown): asserts error is CounterfoilError {
  if (!(error instanceof CounterfoilError)) throw error;
}

/** The plain form of a coded error. */
export function failureOf(error: unknown): Failure {
  rethrowIfBug(error);
  return { code: error.code, message: error.message };
}

/** Runs `step`, and starts the message of a coded error with `place`; `code` replaces the error's own. */
export function within<T>(place: string, step: () => T, code?: ErrorCode): T {
  try {
    return step();
  } catch (error) {
    const failure = failureOf(error);
    throw new CounterfoilError(code ?? failure.code, `${place}: ${failure.message}`, { cause: error });
  }
}

export function newerFormat(what: string, version: number, known: number): CounterfoilError {
  return new CounterfoilError(
    "unsupported_version",
    `${what} has format version ${version}, and this release reads version ${known}; upgrade Counterfoil`,
  );
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function count(n: number, noun: string, plural = `${noun}s`): string {
  return `${n} ${n === 1 ? noun : plural}`;
}

/** Someone else's text for a message: delimited, and short whatever was sent. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 120 ? `${text.slice(0, 120)}…` : text);
}

/** Anything that could move the cursor, fake a line, reorder text or pass unseen. */
export const INVISIBLE = /(?! )[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/**
 * Receipts, agents and servers choose much of what is shown. What is invisible becomes a \u escape,
 * which in JSON also means the same as before.
 */
export function printable(line: string): string {
  return line.replace(INVISIBLE, (char) =>
    char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );
}

/** Indented, and with nothing invisible. */
export function printableJson(value: unknown): string {
  return JSON.stringify(value, null, 2).replace(/[^\n]+/g, printable);
}

/** For a value that an invariant guarantees. */
export function present<T>(value: T | undefined): T {
  if (value === undefined) throw new Error("a value that must exist is missing");
  return value;
}

/** Keeps a promise that fails before its turn from counting as an unhandled rejection. */
export function awaitedLater<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => undefined);
  return promise;
}

/** As Node and LevelDB name a failure, such as "ENOENT". */
export function codeOf(error: unknown): string | undefined {
  return (error as { code?: string }).code;
}

/** For `catch`: a file that is not there gives undefined. */
export function ifGone(error: unknown): undefined {
  if (codeOf(error) === "ENOENT") return undefined;
  throw error;
}
