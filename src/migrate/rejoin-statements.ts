import { OWN, type Subject } from "../archive/statements/subject.ts";
import { id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { cast, hash, same, typed } from "../sql/functions.ts";
import { step, withSteps, wrapped } from "../sql/query.ts";
import type { Rejoin } from "./reshape.ts";

const { generation, run, row, mark, held } = OWN;

/** The first run of each generation, as far as the ledger has it. */
export type FirstRuns = readonly { generation: number; run: number }[];

/**
 * The relation `judged`. From the split on, rows were taken over without regard to the renamed columns, so one row may
 * hold an old reading in the old columns and another reading in the new. It is taken apart, into its `old` image and a
 * `new` copy. Then each new row takes over an equal old one, as it would have done. A `kept` row did so at the time.
 */
function rejoinSteps({ archive, definition, alias }: Subject, rejoin: Rejoin, firstRuns: FirstRuns): Sql[] {
  const { columns, retired, key } = definition;
  const split = literal(rejoin.generation);
  const [role, isCopy, slot] = [alias("role"), alias("is_copy"), alias("slot")];
  const sourceOf = (name: string) => rejoin.moves.find(({ to }) => to === name)?.from;
  const moved = columns.flatMap(({ name, type }) => {
    const from = sourceOf(name);
    return from === undefined ? [] : [{ from: cast(id(from), type), to: id(name) }];
  });

  // A row that is taken over keeps its run. Where the ledger has lost that generation, its old values give it away.
  const first = firstRuns.find((each) => each.generation === rejoin.generation);
  const witnesses = rejoin.moves.filter(({ from }) => !columns.some(({ name }) => name === from));
  const isOld = first
    ? sql`${run} < ${literal(first.run)}`
    : sql`(${join([sql`FALSE`, ...witnesses.map(({ from }) => sql`${id(from)} IS NOT NULL`)], " OR ")})`;
  const agrees = moved.map(({ from, to }) => same(from, to));
  const isMixed = sql`${isOld} AND NOT (${join(agrees, " AND ")})`;
  const bornIn = firstRuns
    .filter((each) => each.generation > 1 && each.generation < rejoin.generation)
    .map((each) => sql`WHEN ${run} < ${literal(each.run)} THEN ${literal(each.generation - 1)}`);

  const all = [...columns, ...retired];
  const images = all.map(({ name, type, since }) => {
    const from = sourceOf(name);
    if (from !== undefined) return sql`${cast(id(from), type)} AS ${id(name)}`;
    return since < rejoin.generation ? id(name) : sql`${typed(null, type)} AS ${id(name)}`;
  });
  const common = columns.filter(({ since }) => since < rejoin.generation).map(({ name }) => name);
  const byKey = key?.every((name) => common.includes(name));
  const equal = sql`PARTITION BY ${wrapped((byKey && key ? key : common).map(id))}`;
  const tally = (which: Sql) => sql`sum(CASE WHEN ${which} THEN 1 ELSE 0 END) OVER (${equal})`;
  // The values of columns that were retired by then belong to the old reading.
  const inherited = retired.filter(({ until }) => until <= rejoin.generation).map(({ name }) => name);
  const values = all.map(({ name }) =>
    inherited.includes(name)
      ? sql`
        CASE WHEN ${role} = 'new' THEN max(CASE WHEN ${role} = 'old' THEN ${id(name)} END) OVER (${equal}, ${slot})
        ELSE ${id(name)} END AS ${id(name)}
      `
      : id(name),
  );

  return [
    step(
      sql`apart`,
      sql`
        SELECT
          ${wrapped(images)},
          CASE WHEN ${generation} < ${split} THEN ${generation} ${join(bornIn, "\n")} ELSE ${split} - 1 END AS ${generation},
          ${run}, ${row}, ${held}, 'old' AS ${role}, ${generation} >= ${split} AS ${isCopy}
        FROM ${archive}
        WHERE ${generation} < ${split} OR ${generation} >= ${split} AND ${isMixed}
        UNION ALL
        SELECT
          ${wrapped(all.map(({ name }) => id(name)))},
          ${generation}, ${run}, ${row}, ${held},
          CASE WHEN ${isOld} AND NOT (${isMixed}) THEN 'kept' ELSE 'new' END, ${isMixed}
        FROM ${archive}
        WHERE ${generation} >= ${split}
      `,
    ),
    step(
      sql`queued`,
      sql`SELECT *, row_number() OVER (${equal}, ${role} ORDER BY ${run}, ${row}) AS ${slot} FROM apart`,
    ),
    step(
      sql`judged`,
      sql`
        SELECT
          ${wrapped(values)},
          ${generation}, ${run}, ${row}, ${held}, ${role}, ${isCopy},
          ${role} = 'old' AND ${byKey ? sql`${tally(sql`${role} <> 'old'`)} > 0` : sql`${slot} <= ${tally(sql`${role} = 'new'`)}`} AS ${alias("taken")},
          ${tally(sql`${role} = 'old'`)} AS ${alias("olds")},
          ${cast(sql`${hash([run, row])} & 1023`, "BIGINT")} AS ${alias("group")}
        FROM queued
      `,
    ),
  ];
}

/** One row: how many rows that were taken over have the same values under both names, and how many would come back. */
export function rejoinSurvey(subject: Subject, rejoin: Rejoin, firstRuns: FirstRuns): Sql {
  const { alias } = subject;
  const total = (which: Sql) => cast(sql`count_if(${which})`, "STRING");
  return withSteps(
    rejoinSteps(subject, rejoin, firstRuns),
    sql`
      SELECT
        ${total(sql`${alias("role")} = 'kept' OR ${alias("taken")}`)} AS agreeing,
        ${total(sql`${alias("role")} = 'old' AND ${alias("is_copy")} AND NOT ${alias("taken")}`)} AS restored
      FROM judged
    `,
  );
}

/** The MERGE must not run twice. The rows that it writes bear this, in place of a mark. */
const markOf = (thisRun: number) => literal(-thisRun);

export function rejoinedQuery({ archive }: Subject, thisRun: number): Sql {
  return sql`SELECT 1 AS done FROM ${archive} WHERE ${mark} = ${markOf(thisRun)} LIMIT 1`;
}

export function rejoinStatement(subject: Subject, rejoin: Rejoin, firstRuns: FirstRuns, thisRun: number): Sql {
  const { archive, definition, alias } = subject;
  const [role, action, group] = [alias("role"), alias("action"), alias("group")];
  const data = [...definition.columns, ...definition.retired].map(({ name }) => id(name));
  const written = [...data, generation, mark, held];
  const isAdded = sql`${role} = 'new' AND ${alias("is_copy")}`;
  const source = withSteps(
    rejoinSteps(subject, rejoin, firstRuns),
    sql`
      SELECT
        ${wrapped([...data, generation])},
        CASE WHEN ${isAdded} THEN ${literal(thisRun)} ELSE ${run} END AS ${run},
        CASE
          WHEN ${isAdded} THEN ${group} * 1000000000000 + row_number() OVER (PARTITION BY ${group} ORDER BY ${run}, ${row})
          ELSE ${row}
        END AS ${row},
        ${markOf(thisRun)} AS ${mark}, ${held},
        CASE WHEN ${alias("taken")} THEN 'remove' WHEN ${isAdded} THEN 'add' ELSE 'update' END AS ${action}
      FROM judged
      WHERE ${alias("olds")} > 0 OR ${isAdded}
    `,
  );
  return sql`
    MERGE INTO ${archive} AS archive
    USING (
      ${source}
    ) AS change
    ON archive.${run} = change.${run} AND archive.${row} = change.${row}
    WHEN MATCHED AND change.${action} = 'remove' THEN DELETE
    WHEN MATCHED THEN UPDATE SET
      ${join(
        written.map((column) => sql`${column} = change.${column}`),
        ",\n",
      )}
    WHEN NOT MATCHED THEN INSERT (
      ${wrapped([...written, run, row])}
    ) VALUES (
      ${wrapped([...written, run, row].map((column) => sql`change.${column}`))}
    )
  `;
}
