import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, hash, inSpanOf } from "../../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../../sql/query.ts";
import { type Inheritance, OWN, positionAt, type Subject } from "./subject.ts";

/** A comparison of a history's pending inserts with one level of inherited rows. */
export interface Overlap {
  subject: Subject;
  level: Inheritance;
  /** Inserts past this cursor count. */
  cursor: string;
  /** A column's values in the archive, which may have yet to be altered. */
  archived(name: string): Sql;
  /** An insert that takes over no row clashes with a row that none takes over, if they are equal in these columns. */
  anchor: readonly string[];
  /** A condition on the rows of either side, from a column's value there. */
  only?: ((valueIn: (name: string) => Sql) => Sql) | undefined;
}

const isInsertPast = (subject: Subject, cursor: string) =>
  sql`${subject.event.adds} AND ${subject.event.position} > ${positionAt(subject, cursor)}`;

/** The relation `tallies`: for each distinct row, its `matched` pairs, `spare` inserts and `left` inherited rows. */
function tallySteps({ subject, level, cursor, archived, anchor, only }: Overlap): Sql[] {
  const { history, archive, alias, definition } = subject;
  const common = wrapped(level.common);
  const [added, held, own] = [alias("added"), alias("held"), alias("own")];
  const time = anchor.find((name) => name === definition.time);
  const ofKey = (column: Sql) => sql`sum(sum(${column})) OVER (PARTITION BY ${wrapped(level.key ?? [])})`;
  const counts = level.key
    ? sql`
      CASE WHEN ${ofKey(added)} > 0 THEN sum(${own}) ELSE 0 END AS ${alias("matched")},
      CASE WHEN ${ofKey(held)} = 0 THEN 1 ELSE 0 END AS ${alias("spare")},
      CASE WHEN ${ofKey(added)} = 0 THEN sum(${own}) ELSE 0 END AS ${alias("left")}
    `
    : sql`
      least(sum(${added}), sum(${own})) AS ${alias("matched")},
      greatest(sum(${added} - ${held}), 0) AS ${alias("spare")},
      least(sum(${own}), greatest(sum(${held} - ${added}), 0)) AS ${alias("left")}
    `;
  return [
    step(
      sql`inserted`,
      sql`SELECT ${common} FROM ${history} WHERE ${all(isInsertPast(subject, cursor), only?.(id) ?? nothing)}`,
    ),
    step(
      sql`both_sides`,
      sql`
        SELECT ${common}, 1 AS ${added}, 0 AS ${held}, 0 AS ${own} FROM inserted
        UNION ALL
        SELECT ${wrapped(level.names.map(archived))}, 0, 1, CASE WHEN ${OWN.generation} <= ${literal(level.to)} THEN 1 ELSE 0 END
        FROM ${archive}
        WHERE ${all(
          sql`${OWN.generation} BETWEEN ${literal(level.from)} AND ${literal(definition.generation - 1)}`,
          time ? inSpanOf(archived(time), id(time), sql`inserted`) : nothing,
          only?.(archived) ?? nothing,
        )}
      `,
    ),
    step(
      sql`tallies`,
      sql`
        SELECT
          ${common},
          ${counts}
        FROM both_sides
        GROUP BY ${common}
      `,
    ),
  ];
}

/** Of an archived row: it lies in the time of the inserts past `cursor`. Empty unless every level has the time. */
export function amongInserts(subject: Subject, cursor: string): Sql {
  const { history, time, inheritance, definition } = subject;
  if (!time || !inheritance.every(({ names }) => names.includes(String(definition.time)))) return nothing;
  return inSpanOf(time.column, time.column, sql`${history} WHERE ${isInsertPast(subject, cursor)}`);
}

const total = (value: Sql) => cast(sql`coalesce(sum(${value}), 0)`, "STRING");

/** One row: `matched`, `spare` and `clashes`. */
export function overlapQuery(overlap: Overlap): Sql {
  const { alias } = overlap.subject;
  const [matched, spare, left] = [alias("matched"), alias("spare"), alias("left")];
  return withSteps(
    tallySteps(overlap),
    sql`
      SELECT ${total(matched)} AS matched, ${total(spare)} AS spare, ${total(sql`least(${spare}, ${left})`)} AS clashes
      FROM (
        SELECT sum(${matched}) AS ${matched}, sum(${spare}) AS ${spare}, sum(${left}) AS ${left}
        FROM tallies
        ${overlap.anchor.length > 0 ? sql`GROUP BY ${wrapped(overlap.anchor.map(id))}` : nothing}
      ) AS anchors
    `,
  );
}

/** For each of `names`, by its `place` among them: how many of the clashes remain if it is added to the anchor. */
export function agreementQuery(overlap: Overlap, names: readonly string[]): Sql {
  const { alias } = overlap.subject;
  const [spare, left, place] = [alias("spare"), alias("left"), alias("place")];
  const places = names.map((_, index) => sql`(${literal(index)})`);
  const cases = names.map((name, index) => sql`WHEN ${literal(index)} THEN ${hash([id(name)])}`);
  const digest = sql`
    CASE ${place}
      ${join(cases, "\n")}
    END
  `;
  return withSteps(
    tallySteps(overlap),
    sql`
      SELECT ${place} AS place, ${total(sql`least(${spare}, ${left})`)} AS agreeing
      FROM (
        SELECT ${place}, sum(${spare}) AS ${spare}, sum(${left}) AS ${left}
        FROM tallies CROSS JOIN (VALUES ${wrapped(places)}) AS places(${place})
        WHERE ${spare} + ${left} > 0
        GROUP BY ${wrapped([place, ...overlap.anchor.map(id), digest])}
      ) AS anchors
      GROUP BY ${place}
    `,
  );
}
