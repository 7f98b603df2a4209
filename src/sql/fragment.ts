import type { Dialect } from "./dialect.ts";
import { type ColumnType, isColumnType } from "./types.ts";

/** A piece of lakehouse SQL. Only this file makes one, so a bare string cannot become code. */
class Sql {
  readonly #render: (dialect: Dialect) => string;

  constructor(render: (dialect: Dialect) => string) {
    this.#render = render;
  }

  render(dialect: Dialect): string {
    // Line breaks that belong to the layout are marked until here, so that indenting never alters a value.
    return this.#render(dialect).replaceAll(BREAK, "\n");
  }

  static layout(fragment: Sql, dialect: Dialect): string {
    return fragment.#render(dialect);
  }
}

export type { Sql };

/** No dialect lets a NUL through in a name or a literal. */
const BREAK = "\0";

export interface SchemaName {
  catalog: string;
  schema: string;
}

export interface TableName extends SchemaName {
  name: string;
}

/**
 * SQL as written, less its common indentation. A nested fragment takes the indentation of the line that it starts on,
 * and a line that held only empty fragments is dropped.
 */
export function sql(strings: TemplateStringsArray, ...parts: Sql[]): Sql {
  return new Sql((dialect) => {
    const lines = strings.join(BREAK).split("\n");
    const isBlock = lines.length > 1 && lines[0] === "";
    if (isBlock) lines.shift();
    if (isBlock && lines.at(-1)?.trim() === "") lines.pop();
    const margin = isBlock ? Math.min(...lines.filter((line) => line.trim()).map(indentOf)) : 0;
    let next = 0;
    return lines
      .map((line) => line.slice(margin))
      .flatMap((line) => {
        const newLine = BREAK + " ".repeat(indentOf(line));
        const filled = line.replaceAll(BREAK, () =>
          Sql.layout(parts[next++] as Sql, dialect).replaceAll(BREAK, newLine),
        );
        return line.includes(BREAK) && filled.trim() === "" ? [] : [lines.length > 1 ? filled.trimEnd() : filled];
      })
      .join(BREAK);
  });
}

const indentOf = (line: string) => line.length - line.trimStart().length;

export const nothing: Sql = new Sql(() => "");

/** The seam between the engines: use it for the smallest piece that differs. */
export function perEngine(forms: Record<Dialect["name"], Sql>): Sql {
  return new Sql((dialect) => Sql.layout(forms[dialect.name], dialect));
}

export function id(name: string): Sql {
  return new Sql((dialect) => dialect.identifier(name));
}

/** One of coldtier's own names, which need no quotes. */
export function word(name: string): Sql {
  if (!/^[a-z_][a-z_0-9]*$/.test(name)) throw new RangeError(`${name} needs quotes`);
  return new Sql(() => name);
}

/** SQL that a person has written as such, in `converted`, or that was rendered before. */
export function verbatim(text: string): Sql {
  return new Sql(() => text);
}

export function qualified(object: SchemaName | TableName): Sql {
  return join(nameParts(object).map(id), ".");
}

/** `catalog.schema.table`, for messages. */
export function displayName(object: SchemaName | TableName): string {
  return nameParts(object).join(".");
}

function nameParts(object: SchemaName | TableName): string[] {
  return [object.catalog, object.schema, ...("name" in object ? [object.name] : [])];
}

export function literal(value: string | number | bigint | boolean | null): Sql {
  if (typeof value === "string") return new Sql((dialect) => dialect.string(value));
  if (typeof value === "number" && !Number.isFinite(value)) throw new RangeError(`${value} is no SQL literal`);
  return new Sql(() => String(value).toUpperCase());
}

export function typeName(type: ColumnType): Sql {
  if (!isColumnType(type)) throw new RangeError(`${type} is no column type`);
  return new Sql((dialect) => dialect.type(type));
}

type Separator =
  "." | ", " | ",\n" | "\n" | " AND " | "\nAND " | " OR " | "\nOR " | " + " | " || " | "\nUNION ALL\n" | " CROSS JOIN ";

/** Joins fragments, leaving out the empty ones. */
export function join(parts: readonly Sql[], separator: Separator = ", "): Sql {
  return new Sql((dialect) =>
    parts
      .map((part) => Sql.layout(part, dialect))
      .filter((text) => text !== "")
      .join(separator.replaceAll("\n", BREAK)),
  );
}
