import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseAst } from "vitest/node";

/** One use of the `sql` tag in src. */
export interface Template {
  file: string;
  line: number;
  /** Its own text, cut wherever a fragment goes in. */
  pieces: string[];
}

const squeeze = (text: string) => text.replace(/\s+/g, "");

/** Every template under `folder`, but for the forms that `perEngine` keeps for DuckDB. */
export function templatesIn(folder: string): Template[] {
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
  return files.sort().flatMap((file) => {
    const source = readFileSync(join(folder, file), "utf8");
    return [...tagged(parseAst(source, { lang: "ts" }))].map(({ start, quasi }) => ({
      file,
      line: source.slice(0, start).split("\n").length,
      pieces: quasi.quasis.map(({ value }) => value.cooked),
    }));
  });
}

function* tagged(node) {
  if (typeof node !== "object" || node === null || (node.type === "Property" && node.key.name === "duckdb")) return;
  if (node.type === "TaggedTemplateExpression" && node.tag.name === "sql") yield node;
  for (const child of Object.values(node)) yield* tagged(child);
}

/** The templates of which no statement has all the pieces, in their order. */
export function unsent(templates: Template[], statements: string[]) {
  const texts = [...new Set(statements.map(squeeze))];
  return templates.filter(({ pieces }) => {
    const wanted = pieces.map(squeeze);
    return !texts.some((text) => hasInOrder(text, wanted));
  });
}

function hasInOrder(text: string, pieces: string[]) {
  let from = 0;
  for (const piece of pieces) {
    const at = text.indexOf(piece, from);
    if (at < 0) return false;
    from = at + piece.length;
  }
  return true;
}
