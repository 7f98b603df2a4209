import { id, join, literal, nothing, perEngine, type Sql, sql } from "../../sql/fragment.ts";
import { cast, hash, typed } from "../../sql/functions.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Column } from "../../sql/types.ts";
import type { Basis } from "./basis.ts";
import { eventSteps } from "./events.ts";
import { countsOf, versionSteps } from "./keyed.ts";
import { AUDIT_TO } from "./log.ts";
import { mayMeetSeals, sealedRangeOf } from "./sealed.ts";
import { beginningOf, OWN, type Subject } from "./subject.ts";

/**
 * The one-row relation `archive_now`. Its `tally` changes with any DELETE, INSERT or RESTORE that is not made up for
 * exactly, and comes from Delta's statistics: rows, rows without a run, and the newest run.
 */
export function tallyStep({ archive }: Subject): Sql {
  return step(
    sql`archive_now`,
    sql`
      SELECT *, concat_ws('/', archived, by_hand, newest) AS tally
      FROM (SELECT count(*) AS archived, max(${OWN.run}) AS newest FROM ${archive}) AS totals
      CROSS JOIN (SELECT count(*) AS by_hand FROM ${archive} WHERE ${OWN.run} IS NULL) AS unowned
    `,
  );
}

export const EDITED = "The archive was changed outside coldtier";

/** What is said of an archive whose tally is off. Its rows go between the first two, and the rows that were left before the last. */
export const EDIT_WORDS = [`${EDITED}: it has `, " row(s), and the last refresh left ", "."] as const;

/**
 * A query for how many of these columns a table is `lacking` or has with another type, and the `name` of one.
 * It names none of them, so it runs whatever the table has, and it reads no row.
 */
export function lackingColumns(table: Sql, columns: readonly Column[]): Sql {
  const comma = perEngine({ databricks: sql`','`, duckdb: sql`', '` });
  // Both engines print a struct's type as seven characters, its fields, and one more.
  const fields = (struct: Sql) =>
    sql`${comma} || lower(substr(typeof(${struct}), 8, length(typeof(${struct})) - 8)) || ${comma}`;
  const tests = columns.map(({ name, type }) => {
    const wanted = perEngine({
      databricks: sql`named_struct(${literal(name)}, ${typed(null, type)})`,
      duckdb: sql`struct_pack(${id(name)} := ${typed(null, type)})`,
    });
    return sql`(${literal(name)}, typeof(${wanted}))`;
  });
  const all = perEngine({ databricks: sql`struct(*)`, duckdb: sql`struct_pack(*COLUMNS(*))` });
  return sql`
    SELECT min(name) AS name, count(*) AS lacking
    FROM (
      VALUES
        ${join(tests, ",\n")}
    ) AS wanted (name, type)
    CROSS JOIN (
      SELECT ${fields(all)} AS fields
      FROM (SELECT 1 AS _coldtier_) AS one LEFT JOIN (SELECT * FROM ${table} LIMIT 0) AS empty ON TRUE
    ) AS found
    WHERE instr(fields, ${comma} || lower(substr(type, 8, length(type) - 8)) || ${comma}) = 0
  `;
}

/** The one-row relation `archive_columns`, whose `fault` says what is wrong with the archive's columns, if anything. */
export function archiveColumnsStep({ archive, definition }: Subject): Sql {
  const others = sql`CASE WHEN lacking > 1 THEN ', and ' || ${cast(sql`lacking - 1`, "STRING")} || ' more,' ELSE '' END`;
  return step(
    sql`archive_columns`,
    sql`
      SELECT ${literal(`${EDITED}: its column `)} || name || ${others} || ' is gone or has another type.' AS fault
      FROM (
        ${lackingColumns(archive, [...definition.columns, ...definition.retired])}
      ) AS wrong
    `,
  );
}

/**
 * The one-row relation `audit`: how many rows the archive has less (`missing`) and more (`surplus`) than the events that
 * it has applied call for. It reads everything, so the survey asks for it only where the tally is in doubt. Rows with
 * newer events are left out, since the run recomputes them, and so are sealed ranges, which have an audit of their own.
 */
export function auditSteps(subject: Subject, basis: Basis): Sql[] {
  const { history, archive, event, alias, definition, positionType } = subject;
  const beginning = beginningOf(definition);
  if (basis.entry?.[AUDIT_TO] === beginning || subject.scope.length === 0) {
    return [step(sql`audit`, sql`SELECT 0 AS missing, 0 AS surplus`)];
  }
  const columns = wrapped(subject.columns);
  const [sign, ours, digest] = [alias("sign"), alias("ours"), alias("hash")];
  const wanted = countsOf(subject);
  const upTo = basis.value(AUDIT_TO, positionType);
  // A job has these steps whether or not it is asked.
  const ifAsked = basis.entry ? nothing : sql`AND ${basis.field(AUDIT_TO)} <> ${literal(beginning)}`;

  return [
    ...eventSteps(
      subject,
      basis,
      join([sql`SELECT * FROM ${history} WHERE ${event.position} <= ${upTo}`, ifAsked], "\n"),
    ),
    ...(subject.key ? versionSteps(subject, subject.key, sql`events`) : []),
    step(
      sql`both_sides`,
      sql`
        SELECT ${columns}, ${wanted.sign} AS ${sign}, ${typed(null, "BOOLEAN")} AS ${ours}
        FROM ${wanted.from}
        UNION ALL
        SELECT ${columns}, 0, ${OWN.generation} IS NOT NULL
        FROM ${archive}
        WHERE coalesce(${OWN.generation} = ${literal(definition.generation)}, TRUE)
        ${ifAsked}
      `,
    ),
    step(
      sql`audited`,
      sql`
        SELECT
          greatest(sum(${sign}), 0) - count(${ours}) AS missing,
          count_if(${ours}) - greatest(sum(${sign}), 0) AS surplus
        FROM both_sides AS e
        ANTI JOIN (
          SELECT ${hash(subject.scope)} AS ${digest} FROM ${history} WHERE ${event.position} > ${upTo}
          ${ifAsked}
        ) AS touched ON touched.${digest} = ${hash(subject.scope.map((column) => sql`e.${column}`))}
        ${subject.time && mayMeetSeals(subject, basis) ? sql`ANTI JOIN ${sealedRangeOf(sql`e.${subject.time.column}`)} AND _coldtier_restored_at IS NULL` : nothing}
        GROUP BY ${columns}
      `,
    ),
    step(
      sql`audit`,
      sql`SELECT coalesce(sum(greatest(missing, 0)), 0) AS missing, coalesce(sum(greatest(surplus, 0)), 0) AS surplus FROM audited`,
    ),
  ];
}
