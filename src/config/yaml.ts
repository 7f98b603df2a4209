import { isAlias, isCollection, isMap, isScalar, isSeq, LineCounter, type Node, parseDocument, visit } from "yaml";
import { findExcess, YAML_LIMITS } from "./excess.ts";

export type Path = readonly PropertyKey[];

export interface Mistake {
  line: number;
  message: string;
}

/** A YAML file as maps, lists and text, with the line of each part. */
export interface YamlFile {
  /** Undefined where the file is not YAML. */
  data: unknown;
  mistakes: Mistake[];
  /** The keys under this one, as written. Paths match in any letter case. */
  keysOf(path: Path): string[];
  /** Whether this key is there and has a value. */
  has(path: Path): boolean;
  /** The line of this key, or of the nearest one above it. */
  lineOf(path: Path): number;
}

class TooLarge extends Error {}

const MOST_ERRORS = 1000;

/** The parser makes an Error of every wrong mark, and most of its cost is the stack. */
function withoutStacks<T>(work: () => T): T {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    return work();
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

/** Every scalar stays the text that was written, since YAML would read the id `1234e56789012345` as infinity. */
export function readYaml(text: string): YamlFile {
  const excess = findExcess(text);
  if (excess) {
    const mistakes = [excess, ...unseenCauses(text).slice(0, 1)];
    return { data: undefined, mistakes, keysOf: () => [], has: () => false, lineOf: () => 1 };
  }
  const lineCounter = new LineCounter();
  // Pretty errors quote the source, which may hold a password. Repeated keys are found below, in any letter case.
  const document = withoutStacks(() => parseDocument(text, { lineCounter, prettyErrors: false, uniqueKeys: false }));
  const lineAt = (offset = 0) => Math.max(1, lineCounter.linePos(offset).line);
  // YAML reserves a leading backtick, but the parser reads such a name as written.
  const errors = document.errors.filter(({ code, pos }) => code !== "BAD_SCALAR_START" || text[pos[0]] !== "`");
  // A tag such as !env would be dropped, and what follows it taken for the value.
  const tags = document.warnings.filter(({ code }) => code === "TAG_RESOLVE_FAILED");
  const mistakes = [...errors, ...tags].slice(0, MOST_ERRORS).map(({ pos, message, code }) => ({
    line: lineAt(pos[0]),
    message: code === "MULTIPLE_DOCS" ? "A second YAML document starts here. Keep one." : `Not YAML: ${message}.`,
  }));
  if (mistakes.length > 0) mistakes.push(...unseenCauses(text).slice(0, MOST_ERRORS));
  const lines = new Map<string, number>();
  const keyOf = (path: Path) => JSON.stringify(path).toLowerCase();

  // One pass for all aliases: the library's own `resolve` walks the document for each.
  const anchors = new Map<string, Node>();
  const aliased = new Map<Node, Node | undefined>();
  let values = 0;

  function convert(node: unknown, path: Path, depth: number): unknown {
    if (++values > YAML_LIMITS.values || depth > YAML_LIMITS.depth) throw new TooLarge();
    if (isAlias(node)) {
      if (aliased.get(node)) return convert(aliased.get(node), path, depth + 1);
      mistakes.push({
        line: lineAt(node.range?.[0]),
        message: "This alias has no anchor. Quote text that starts with *.",
      });
    }
    if (isScalar(node)) return node.value === null ? undefined : textOf(node);
    if (isSeq(node)) {
      return node.items.map((item, index) => {
        lines.set(keyOf([...path, index]), lineAt((item as Node).range?.[0]));
        return convert(item, [...path, index], depth + 1);
      });
    }
    if (!isMap(node)) return undefined;
    const entries = new Map<string, [string, unknown]>();
    const merges = node.items.filter(({ key }) => isScalar(key) && textOf(key) === "<<");
    for (const merged of merges.flatMap(({ value }) => convert(value, path, depth + 1)).reverse()) {
      for (const entry of entriesOf(merged)) entries.set(entry[0].toLowerCase(), entry);
    }
    const seen = new Set<string>();
    for (const { key, value } of node.items) {
      const line = lineAt((key as Node | null)?.range?.[0]);
      const name = isCollection(key) ? undefined : textOf(key);
      if (name === undefined || name.length > YAML_LIMITS.keyLength) {
        mistakes.push({ line, message: "A key is plain text of at most 1,000 characters. Shorten this one." });
        continue;
      }
      if (name === "<<") continue;
      if (seen.has(name.toLowerCase())) mistakes.push({ line, message: `${name} appears twice. Keep one.` });
      if (name === "__proto__") mistakes.push({ line, message: "__proto__ cannot be a key." });
      seen.add(name.toLowerCase());
      lines.set(keyOf([...path, name]), line);
      entries.set(name.toLowerCase(), [name, convert(value, [...path, name], depth + 1)]);
    }
    return Object.fromEntries(entries.values());
  }

  let data: unknown;
  if (mistakes.length === 0) {
    visit(document, {
      Alias: (_, node) => void aliased.set(node, anchors.get(node.source)),
      Value: (_, node) => void (node.anchor && anchors.set(node.anchor, node)),
    });
    try {
      data = convert(document.contents, [], 0) ?? {};
    } catch (error) {
      if (!(error instanceof TooLarge)) throw error;
      const { values, depth } = YAML_LIMITS;
      const limit = `${values.toLocaleString("en-US")} values, ${depth} levels deep`;
      mistakes.push({
        line: [...lines.values()].at(-1) ?? 1,
        message: `With its aliases expanded, the file is past the limit of ${limit}.`,
      });
    }
  }

  const lineOf = (path: Path): number => lines.get(keyOf(path)) ?? (path.length > 0 ? lineOf(path.slice(0, -1)) : 1);
  const indexes = new Map<unknown, Map<string, unknown>>();
  function childOf(parent: unknown, key: PropertyKey): unknown {
    const index = indexes.get(parent) ?? new Map(entriesOf(parent).map(([name, value]) => [name.toLowerCase(), value]));
    return indexes.set(parent, index).get(parent)?.get(String(key).toLowerCase());
  }
  const valueAt = (path: Path) => path.reduce(childOf, data);
  return {
    data,
    mistakes,
    keysOf: (path) => entriesOf(valueAt(path)).map(([key]) => key),
    has: (path) => valueAt(path) !== undefined,
    lineOf,
  };
}

/** What copying from a web page leaves behind. The parser reports only its effects, often on another line. */
const UNSEEN = [
  { pattern: /^ *\t/, message: "This line is indented with a tab. Use spaces." },
  { pattern: /\u00a0/, message: "This line has a no-break space. Type it again as a plain space." },
  { pattern: /^```/, message: "This is a Markdown fence. Delete the line." },
  { pattern: /\r./, message: "The lines end in CR alone. Save the file with LF or CRLF." },
];

function unseenCauses(text: string): Mistake[] {
  const causesIn = (line: string) => UNSEEN.filter(({ pattern }) => pattern.test(line));
  return text.split("\n").flatMap((line, index) => causesIn(line).map(({ message }) => ({ line: index + 1, message })));
}

function entriesOf(value: unknown): [string, unknown][] {
  return typeof value === "object" && value !== null && !Array.isArray(value) ? Object.entries(value) : [];
}

function textOf(node: unknown): string {
  return String(isScalar(node) ? (node.source ?? node.value) : node).trim();
}
