import { stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import type { Lookup } from "../client/gateway-api.js";
import { exchange, httpUrl, inTime } from "../client/http.js";
import { textOf } from "../crypto/bytes.js";
import { quote, within } from "../errors.js";
import { readText } from "../keyfile/files.js";
import { canonical, type Json, type JsonObject, parseJsonText, toJson } from "../receipt/json.js";
import { at, invalid, type PolicyDocument } from "./document.js";
import { compile, fromValue, toValue, type Value, type Variables } from "./expression.js";
import type { FactSource } from "./schema.js";
import { parseYaml } from "./yaml.js";

// What the gateway looks up itself. The agent's arguments may choose what to look up, and never the answer.

const LOOKUP_MS = 5000;
const MAX_REPLY_BYTES = 16 << 20;

/** It is given the values of the fact's `with`, and returns anything that has a JSON form. */
export type FactFunction = (values: JsonObject) => unknown;
export type FactFunctions = Readonly<Record<string, FactFunction>>;

/** The caller has yet to supply what a tool answers. */
export class LookupNeeded extends Error {
  readonly lookup: Pick<Lookup, "tool" | "args">;

  constructor(tool: string, args: JsonObject) {
    super(tool);
    this.lookup = { tool, args };
  }
}

export interface Fact {
  lookUp(variables: Variables, lookups: readonly Lookup[] | undefined): Promise<Value>;
  /** The file or the function that it rests on. */
  file?: string;
  function?: string;
}

export function compileFact(
  document: PolicyDocument,
  name: string,
  source: FactSource,
  functions: FactFunctions,
): Fact {
  const path = ["facts", name];
  const inputs = Object.entries(source.with ?? {}).map(
    ([input, text]) =>
      [input, at(document, [...path, "with", input], () => compile(text, "lookup"))] as const,
  );
  const valuesOf = (variables: Variables) =>
    Object.fromEntries(
      inputs.map(([input, expression]) => [input, fromValue(expression.evaluate(variables))]),
    );

  return at(document, path, (): Fact => {
    const { value, file, url, tool } = source;
    // A program can stand in for a tool.
    const called =
      source.function ?? (tool !== undefined && Object.hasOwn(functions, tool) ? tool : undefined);
    if (!/^[A-Za-z_]\w*$/.test(name)) throw invalid("a fact's name has only letters, digits and underscores");
    if ([value, file, url, source.function, tool].filter((each) => each !== undefined).length !== 1)
      throw invalid("give one of value, file, url, function and tool");
    if (source.with && (url ?? called ?? tool) === undefined)
      throw invalid("with goes with a url, a function or a tool");
    if (source.tokenEnv !== undefined && url === undefined) throw invalid("tokenEnv goes with a url");

    if (file !== undefined) return fromFile(resolve(dirname(document.file), file));
    if (url !== undefined) {
      const fetchFact = fromUrl(url, source);
      return { lookUp: async (variables) => toValue(await fetchFact(valuesOf(variables))) };
    }
    if (called !== undefined) {
      const supplied = Object.hasOwn(functions, called) ? functions[called] : undefined;
      return {
        function: called,
        async lookUp(variables) {
          if (!supplied) throw invalid(`no program has supplied the function ${quote(called)}`);
          return toValue(toJson((await inTime(supplied(valuesOf(variables)), LOOKUP_MS)) ?? null));
        },
      };
    }
    if (tool !== undefined)
      return {
        lookUp: (variables, lookups) =>
          Promise.resolve(toValue(answerOf(tool, valuesOf(variables), lookups))),
      };
    const constant = Promise.resolve(toValue(value as Json));
    return { lookUp: () => constant };
  });
}

function answerOf(tool: string, args: JsonObject, lookups: readonly Lookup[] | undefined): Json {
  if (!lookups) throw invalid(`only the MCP proxy can call ${tool}`);
  const found = lookups.find((each) => each.tool === tool && canonical(each.args) === canonical(args));
  if (!found) throw new LookupNeeded(tool, args);
  if (found.error !== undefined) throw invalid(found.error);
  return found.result ?? null;
}

function fromFile(file: string): Fact {
  let last: { version: string; value: Promise<Value> } | undefined;
  async function read(): Promise<Value> {
    const text = await readText(file, "its file");
    // The YAML parser would take seconds over a large catalogue.
    return toValue(
      /\.ya?ml$/i.test(file) ? parseYaml(text, file).value : within(file, () => parseJsonText(text)),
    );
  }
  return {
    file,
    async lookUp() {
      const { ino, size, ctimeNs, ctimeMs } = await stat(file, { bigint: true });
      const version = `${ino} ${size} ${ctimeNs}`;
      if (last?.version === version) return last.value;
      const value = read();
      // File times are coarse: one that has only just changed may change again under the same time.
      last = Date.now() - Number(ctimeMs) > 50 ? { version, value } : undefined;
      value.catch(() => (last = undefined));
      return value;
    },
  };
}

const PLACEHOLDER = /\{([^{}]*)\}/g;

function fromUrl(template: string, source: FactSource): (values: JsonObject) => Promise<Json> {
  const { origin } = httpUrl(template, "the url");
  if (origin.includes("{")) throw invalid("the url's host must be fixed");
  const unknown = [...template.matchAll(PLACEHOLDER)].find(
    ([, name = ""]) => !Object.hasOwn(source.with ?? {}, name),
  );
  if (unknown) throw invalid(`with has no value for ${unknown[0]}`);

  return async (values) => {
    const url = template.replace(PLACEHOLDER, (_, name: string) => {
      const value = values[name];
      // These would name another path, and escaping does not stop a dot.
      if ((typeof value !== "string" && typeof value !== "number") || /^\.{0,2}$/.test(String(value)))
        throw invalid(`{${name}} must be a number, or text that is more than dots`);
      return encodeURIComponent(value);
    });
    const headers: Record<string, string> = { accept: "application/json" };
    if (source.tokenEnv !== undefined) {
      const token = process.env[source.tokenEnv] ?? "";
      if (!/^[!-~]+$/.test(token)) throw invalid(`${source.tokenEnv} is not set to a token`);
      headers.authorization = `Bearer ${token}`;
    }
    const options = { peer: origin, headers, timeoutMs: LOOKUP_MS, maxBytes: MAX_REPLY_BYTES };
    const { status, body } = await exchange(new URL(url), options);
    if (status !== 200) throw invalid(`${origin} answered with status ${status}`);
    return parseJsonText(textOf(body));
  };
}
