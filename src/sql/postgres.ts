declare const isPostgres: unique symbol;

/** A piece of Postgres SQL. It comes from the `pg` tag, from quoting, or from the server's own `format('%I')`. */
export type Pg = string & { readonly [isPostgres]: true };

type Part = Pg | number | boolean | readonly (Pg | number)[];

/** Takes no bare string, so that text cannot become code. A list is joined with commas. */
export function pg(strings: TemplateStringsArray, ...parts: Part[]): Pg {
  return String.raw({ raw: strings }, ...parts.map((part) => (Array.isArray(part) ? part.join(", ") : part))) as Pg;
}

export const joinPg = (parts: readonly Pg[], separator: " AND " | " OR " | " UNION " | " UNION ALL " | " || " | "\n") =>
  parts.join(separator) as Pg;

// For SQL that cannot take parameters. Sessions have standard_conforming_strings on.
export const quoteText = (text: string) => `'${text.replaceAll("'", "''")}'` as Pg;
export const quoteName = (name: string) => `"${name.replaceAll('"', '""')}"` as Pg;
