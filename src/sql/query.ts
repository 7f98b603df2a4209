import { join, literal, nothing, qualified, type Sql, sql, type TableName } from "./fragment.ts";

/** `name AS (query)`, under a comment if it needs one. Comments hold no semicolon or quote: a job's file is cut by those. */
export function step(name: Sql, query: Sql, comment: Sql = nothing): Sql {
  return sql`
    ${comment}
    ${name} AS (
      ${query}
    )
  `;
}

export function withSteps(steps: readonly Sql[], query: Sql): Sql {
  return sql`
    WITH
    ${join(steps, ",\n")}
    ${query}
  `;
}

/** Conditions that must all hold, one on a line. Empty ones are left out. */
export function all(...conditions: Sql[]): Sql {
  return join(conditions, "\nAND ");
}

/** A short list on one line, and a long one over several. */
export function wrapped(items: readonly Sql[]): Sql {
  const perLine = 6;
  const lines = Array.from({ length: Math.ceil(items.length / perLine) }, (_, line) =>
    join(items.slice(line * perLine, (line + 1) * perLine)),
  );
  return join(lines, ",\n");
}

/** A table as it is now, or as it was at a Delta version. */
export interface TableAt {
  table: TableName;
  version?: number | undefined;
}

export function relationOf({ table, version }: TableAt): Sql {
  return version === undefined ? qualified(table) : sql`${qualified(table)} VERSION AS OF ${literal(version)}`;
}
