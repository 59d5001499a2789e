import { isAlias, isMap, isNode, isScalar, isSeq, LineCounter, type Node, parseDocument, visit } from "yaml";
import { CounterfoilError, messageOf } from "../errors.js";
import { type Json, toJson } from "../receipt/json.js";

export type Path = readonly (string | number)[];

const QUOTE_IT = "if it is meant as text, put it in single quotes";

/** JSON is YAML too, so this gives the lines of both. Top-level keys in `ignored` are left out. */
export function parseYaml(
  text: string,
  name: string,
  ignored?: ReadonlySet<string>,
): { value: Json; lineOf: (path: Path) => number } {
  const lineCounter = new LineCounter();
  // The parser would take a lone CR for part of a comment, and pass over the rules that follow.
  const document = parseDocument(text.replace(/\r\n?/g, "\n"), {
    lineCounter,
    prettyErrors: false,
    stringKeys: true,
  });
  const lineAt = (offset = 0) => lineCounter.linePos(offset).line;
  const refusal = (offset: number | undefined, fault: string) =>
    new CounterfoilError("usage", `${name}, line ${lineAt(offset)}: ${fault}`);

  const [error] = document.errors;
  if (error)
    throw refusal(
      error.pos[0],
      /TAG|ALIAS|SCALAR/.test(error.code) ? `${error.message}; ${QUOTE_IT}` : error.message,
    );
  const { contents } = document;
  if (isMap(contents))
    contents.items = contents.items.filter(({ key }) => !(isScalar(key) && ignored?.has(String(key.value))));
  const anchors = new Set<string | undefined>();
  visit(document, {
    Node(_, node) {
      const misreading = misreadingOf(node, anchors.add(node.anchor));
      if (misreading) throw refusal(node.range?.[0], `${misreading}; ${QUOTE_IT}`);
    },
  });

  function lineOf(path: Path): number {
    let [node, offset]: [unknown, number | undefined] = [contents, 0];
    for (const step of path) {
      const pair = isMap(node)
        ? node.items.find(({ key }) => isScalar(key) && key.value === step)
        : undefined;
      node = isSeq(node) ? node.items[Number(step)] : pair?.value;
      const start = pair?.key ?? node;
      if (isNode(start)) offset = start.range?.[0];
    }
    return lineAt(offset);
  }
  try {
    return { value: toJson(document.toJS()), lineOf };
  } catch (cause) {
    throw new CounterfoilError("usage", `${name}: ${messageOf(cause)}`, { cause });
  }
}

/** Valid YAML that is seldom what was meant: `! (a)` loses its "!", and +5511 its "+". */
function misreadingOf(node: Node, anchors: ReadonlySet<string | undefined>): string | undefined {
  if (isAlias(node)) return anchors.has(node.source) ? undefined : 'YAML takes a leading "*" for an alias';
  if (node.tag !== undefined) return 'YAML takes a leading "!" for a tag';
  if (!isScalar(node) || typeof node.value !== "number") return undefined;
  const isExact = Math.abs(node.value) <= Number.MAX_SAFE_INTEGER && !/^(\+|-?0\w)/.test(node.source ?? "");
  return isExact ? undefined : `${node.source} would be read as the number ${node.value}`;
}
