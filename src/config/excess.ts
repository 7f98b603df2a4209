import { CST, Lexer } from "yaml";

export const YAML_LIMITS = { values: 100_000, entries: 5000, depth: 20, keyLength: 1000 };

/** A value has at most one mark of each of these kinds. */
const KINDS = new Map<unknown, string>([
  ...["seq-item-ind", "map-value-ind", "explicit-key-ind"].map((type) => [type, "entry"] as const),
  ...["comma", "anchor", "tag"].map((type) => [type, type] as const),
]);

/** Where a text is first past a limit, by its punctuation alone. Parsing it would take about 1 kB for each mark. */
export function findExcess(text: string): { line: number; message: string } | undefined {
  const totals = new Map<string, number>();
  /** The entries so far of each open map or list: by its indentation, and by the depth of its brackets. */
  const [indented, bracketed]: [number[], number[]] = [[], []];
  let [line, indent, nested] = [1, 0, 0];
  let previous: string | null = null;
  const past = (limit: number, what: string) => ({
    line,
    message: `The file is past the limit of ${limit.toLocaleString("en-US")} ${what}.`,
  });

  for (const token of new Lexer().lex(text)) {
    const type = CST.tokenType(token);
    const kind = KINDS.get(type);
    let entries = 0;
    if (type === "newline") [indent, nested] = [0, 0];
    else if (type === "space" && previous === "newline") indent = token.length;
    else if (type === "flow-seq-start" || type === "flow-map-start") bracketed.push(0);
    else if (type === "flow-error-end") bracketed.length = 0;
    else if ((type === "flow-seq-end" || type === "flow-map-end") && bracketed.pop() === undefined) {
      return { line, message: `Not YAML: this ${token} closes nothing.` };
    } else if (type === "comma" && bracketed.length > 0) {
      entries = Number(bracketed.pop()) + 1;
      bracketed.push(entries);
    } else if (kind === "entry" && bracketed.length === 0 && nested++ === 0) {
      entries = (indented[indent] ?? 0) + 1;
      indented.length = indent;
      indented.push(entries);
    }
    if (kind) totals.set(kind, (totals.get(kind) ?? 0) + 1);

    if (bracketed.length + nested > YAML_LIMITS.depth + 1) return past(YAML_LIMITS.depth, "levels deep");
    if (entries > YAML_LIMITS.entries)
      return past(YAML_LIMITS.entries, "entries under one key, and it takes 100 targets and 1,000 tables");
    if (kind && Number(totals.get(kind)) > YAML_LIMITS.values) return past(YAML_LIMITS.values, "values");
    for (let at = token.indexOf("\n"); at >= 0; at = token.indexOf("\n", at + 1)) line++;
    previous = type;
  }
  return undefined;
}
