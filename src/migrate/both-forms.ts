import type { Retired } from "../archive/conversions.ts";
import { earlierForms } from "../archive/conversions.ts";
import type { Definition } from "../archive/definition.ts";
import type { Subject } from "../archive/statements/subject.ts";
import { OWN, subjectOf } from "../archive/statements/subject.ts";
import { findSource } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { id, literal, nothing, sql, verbatim } from "../sql/fragment.ts";
import { cast, hash, typed } from "../sql/functions.ts";
import { pg, quoteText } from "../sql/postgres.ts";
import { all, step, withSteps, wrapped } from "../sql/query.ts";
import { sameName } from "../text.ts";
import { copyRows } from "../values/copy-rows.ts";
import { copyLine } from "../values/text.ts";

// Holds a conversion against the rows that a snapshot has taken over, and that so have a column in both its forms.

export interface Trial {
  definition: Definition;
  column: Definition["columns"][number];
  /** The earlier form to start from. */
  earlier: Retired;
  by: string;
  /** Leaves out the rows that are NULL in either form. The shadow's cold rows are, wherever a cast is not the conversion. */
  skipsNulls: boolean;
}

/**
 * Ends in `differences`: by how many `copies` the converted rows outnumber the real ones, where that is not 0. Rows that
 * are equal in their other columns were paired by chance, so they are compared as a set.
 */
function differenceSteps(subject: Subject, { definition, column, earlier, by, skipsNulls }: Trial): Sql[] {
  const { archive, ledger } = subject;
  const [name, since] = [id(column.name), literal(column.since)];
  const forms = earlierForms(definition, column);
  const later = forms.slice(0, forms.indexOf(earlier));
  const values = [...definition.columns, ...definition.retired].map((each) =>
    later.some((form) => form === each) ? sql`${typed(null, each.type)} AS ${id(each.name)}` : id(each.name),
  );
  const others = definition.columns.filter((each) => each.since < column.since).map((each) => id(each.name));
  const hasValue = sql`${id(earlier.name)} IS NOT NULL`;
  const side = (value: Sql, copies: number) =>
    sql`SELECT ${wrapped([...others, value])} AS _coldtier_value, ${literal(copies)} AS _coldtier_copies FROM witnesses`;
  return [
    step(
      sql`witnesses`,
      sql`
        SELECT ${wrapped([...values, OWN.generation])}
        FROM ${archive}
        CROSS JOIN (SELECT min(run) AS _coldtier_before FROM ${ledger} WHERE fact = 'state' AND generation = ${since}) AS began
        WHERE ${all(
          sql`${OWN.generation} >= ${since} AND coalesce(${OWN.run} BETWEEN -_coldtier_before AND _coldtier_before, TRUE)`,
          skipsNulls ? sql`${name} IS NOT NULL` : nothing,
          skipsNulls || forms.length > 1 ? hasValue : nothing,
        )}
      `,
    ),
    step(
      sql`differences`,
      sql`
        SELECT ${hash([sql`0`, ...others])} AS digest, _coldtier_value AS found, sum(_coldtier_copies) AS copies
        FROM (
          ${side(cast(sql`(${verbatim(by)})`, column.type), 1)}
          UNION ALL
          ${side(name, -1)}
        ) AS both_sides
        GROUP BY ${wrapped([...others, sql`_coldtier_value`])}
        HAVING sum(_coldtier_copies) <> 0
      `,
    ),
  ];
}

/** How many rows have a value in both forms, and for how many the conversion fails. */
export async function tryConversion(project: Project, trial: Trial): Promise<{ rows: number; differing: number }> {
  const { definition, column, earlier } = trial;
  const steps = differenceSteps(subjectOf(project.config.lakehouse, definition), trial);
  const counts = sql`
    SELECT
      (SELECT count(*) FROM witnesses WHERE ${id(earlier.name)} IS NOT NULL) AS n,
      (SELECT coalesce(sum(greatest(copies, 0)), 0) FROM differences) AS differing
  `;
  const [found] = await (await project.lakehouse()).query(withSteps(steps, counts), project);
  const [rows, differing] = [Number(found?.n), Number(found?.differing)];
  const mayBeSpelling = differing > 0 && column.type === "STRING" && project.config.lakebase;
  return { rows, differing: mayBeSpelling ? ((await countInPostgres(project, trial, steps)) ?? differing) : differing };
}

const LINES_PER_BATCH = 100_000;

/** Texts that Postgres reads as the same value of the column's type, such as JSON with its keys in another order, do not differ. */
function countInPostgres(project: Project, { definition, column }: Trial, steps: Sql[]): Promise<number | undefined> {
  const line = copyLine([
    { value: cast(sql`digest`, "STRING"), type: "STRING" },
    { value: sql`found`, type: "STRING" },
    { value: sql`copies`, type: "BIGINT" },
  ]);
  const queries = [withSteps(steps, sql`SELECT ${line} AS line FROM differences`)];
  const texts = pg`pg_temp.coldtier_differences`;
  return inPostgres(project, async (connection) => {
    const source = await findSource(connection, definition.table);
    const { type, baseType } = source?.columns.find(({ name }) => sameName(name, column.name)) ?? {};
    if (!type || baseType === "text" || baseType === "varchar") return undefined;
    await connection.script(pg`CREATE TABLE ${texts} (digest text, found text, copies int8)`);
    try {
      await copyRows(project, connection, texts, { queries, batchRows: LINES_PER_BATCH }, () => {});
      const printed = pg`CASE WHEN pg_input_is_valid(found, ${quoteText(type)}) THEN concat(found::${type}) ELSE found END`;
      const [left] = await connection.query(pg`
        SELECT coalesce(sum(greatest(copies, 0)), 0) AS n
        FROM (SELECT sum(copies) AS copies FROM ${texts} GROUP BY digest, (${printed}) COLLATE "C") AS summed`);
      return Number(left?.n);
    } finally {
      await connection.script(pg`DROP TABLE ${texts}`).catch(() => {});
    }
  });
}
