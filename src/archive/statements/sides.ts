import { join, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { ordinal, typed } from "../../sql/functions.ts";
import { step, wrapped } from "../../sql/query.ts";
import { versionSteps } from "./keyed.ts";
import { KEPT, nearPending, outsideColdBuckets } from "./kinds.ts";
import type { Span } from "./plan.ts";
import { OWN, type Subject } from "./subject.ts";

// The relation `sides`: archived rows and events in one list. Each line says what it adds to the number of `mirrored`
// and of `held` copies of its row. Its `kind` is an archived row's, or `new` if it may become one, or else `other`.

const { run, row, generation } = OWN;

/** What only the CLI asks for. */
export interface Asked {
  /** The events come from `with_keeps`. */
  keeps?: boolean | undefined;
  /** First make the mirrored rows the net of the applied events. No insert that `isForgotten` adds a row. */
  recomputes?: { isForgotten(position: Sql): Sql } | undefined;
}

const namesOf = ({ alias }: Subject) => ({
  kind: alias("kind"),
  order: alias("order"),
  mirrored: alias("mirrored"),
  held: alias("held"),
});

/** The lines of `sides` that count. */
export const sidesOf = (subject: Subject) =>
  join([sql`sides`, outsideColdBuckets(subject, sql`${namesOf(subject).order} IS NOT NULL`)], "\n");

const oneIf = (condition: Sql) => sql`CASE WHEN ${condition} THEN 1 ELSE 0 END`;

/** The events of a relation. An insert takes over a held copy, a delete removes a mirrored one, and a kept delete leaves it held. */
function eventLines(subject: Subject, events: Sql, keeps: boolean | undefined, isNew = subject.event.adds): Sql {
  const { event } = subject;
  return sql`
    SELECT
      ${wrapped(subject.columns)}, NULL, NULL, NULL, CASE WHEN ${isNew} THEN 'new' ELSE 'other' END, ${ordinal(event.position, subject.positionType)},
      ${subject.event.sign}, ${join([sql`-${oneIf(event.adds)}`, keeps ? oneIf(KEPT) : nothing], " + ")}
    FROM ${events}
  `;
}

function withArchived(subject: Subject, events: Sql): Sql {
  const { kind, order, mirrored, held } = namesOf(subject);
  return sql`
    SELECT
      ${wrapped(subject.columns)}, ${run}, ${row}, ${generation}, ${kind}, ${typed(null, "BIGINT")} AS ${order},
      ${oneIf(sql`${kind} = 'mirrored'`)} AS ${mirrored}, ${oneIf(sql`${kind} = 'held'`)} AS ${held}
    FROM archived
    UNION ALL
    ${events}
  `;
}

/**
 * Turns the applied events into the few that close the gap, and lets the `pending` ones follow. Mirrored rows past its net count for nothing. The
 * first inserts make up what is `short`, and the next ones the held copies that kept deletes have left and the archive lacks.
 * A delete that has found no row comes last, as its insert may be pending.
 */
function netSteps(subject: Subject, pending: Sql): Sql[] {
  const { alias } = subject;
  const { kind, order, mirrored, held } = namesOf(subject);
  const [nth, net, has, holds, kept] = ["nth", "net", "has", "holds", "kept"].map(alias) as [Sql, Sql, Sql, Sql, Sql];
  const [soFar, short] = [alias("so_far"), alias("short")];
  const columns = wrapped(subject.columns);
  const equal = sql`(PARTITION BY ${columns})`;
  const ofEvents = (figure: Sql) => sql`CASE WHEN ${order} IS NULL THEN 0 ELSE ${figure} END`;
  const isInsert = sql`${order} IS NOT NULL AND ${mirrored} = 1`;
  return [
    step(
      sql`in_turn`,
      sql`
        SELECT
          *,
          sum(${ofEvents(held)}) OVER (PARTITION BY ${columns} ORDER BY ${order}, ${mirrored} DESC ROWS UNBOUNDED PRECEDING) AS ${soFar},
          row_number() OVER (PARTITION BY ${columns}, ${order} IS NULL, ${mirrored} ORDER BY ${kind}, ${run}, ${row}) AS ${nth}
        FROM whole
      `,
    ),
    step(
      sql`netted`,
      sql`
        SELECT *, greatest(${net} - ${has}, 0) AS ${short}
        FROM (
          SELECT
            *,
            sum(${ofEvents(mirrored)}) OVER ${equal} AS ${net},
            sum(${ofEvents(held)}) OVER ${equal} - least(min(${soFar}) OVER ${equal}, 0) AS ${kept},
            count_if(${kind} = 'mirrored') OVER ${equal} AS ${has},
            count_if(${kind} = 'held') OVER ${equal} AS ${holds}
          FROM in_turn
        ) AS counted
      `,
    ),
    step(
      sql`sides`,
      sql`
        SELECT
          ${columns}, ${run}, ${row}, ${generation}, ${kind}, ${nth} - ${mirrored} * CASE WHEN ${order} IS NOT NULL THEN 4611686018427387904 END AS ${order},
          CASE WHEN ${mirrored} < 0 OR ${nth} <= CASE WHEN ${isInsert} THEN ${short} ELSE ${net} END THEN ${mirrored} ELSE 0 END AS ${mirrored},
          CASE WHEN ${order} IS NULL THEN ${held} WHEN ${mirrored} < 0 THEN 0 WHEN ${nth} <= ${short} THEN -1 ELSE 1 END AS ${held}
        FROM netted
        WHERE ${order} IS NULL OR ${mirrored} < 0 AND ${nth} <= -${net}
          OR ${isInsert} AND ${nth} <= ${short} + greatest(${kept} - greatest(${holds} - ${short}, 0), 0)
        UNION ALL
        ${pending}
      `,
    ),
  ];
}

/** Under a key, the history's winner takes the place of every row of that key, unless one is sealed. A keep holds the row that had the key. */
function keyedSteps(
  subject: Subject,
  key: readonly Sql[],
  span: Span,
  events: Sql,
  { keeps, recomputes }: Asked,
): Sql[] {
  const { alias } = subject;
  const { kind, order, mirrored, held } = namesOf(subject);
  const [wins, kept, raised] = [alias("wins"), alias("kept"), alias("raised")];
  const [isSealed, isTaken, isWinner, has, nth] = ["sealed", "taken", "winner", "has", "nth"].map(alias) as [
    Sql,
    Sql,
    Sql,
    Sql,
    Sql,
  ];
  const columns = wrapped(subject.columns);
  const [equal, sameKey] = [sql`(PARTITION BY ${columns})`, sql`(PARTITION BY ${wrapped(key)})`];
  const isNew = join(
    [sql`(${wins} OR ${kept})`, recomputes ? sql`NOT ${recomputes.isForgotten(alias("position"))}` : nothing],
    " AND ",
  );
  return [
    step(
      sql`of_keys`,
      recomputes ? sql`SELECT * FROM ${events} WHERE ${span.isRead}` : nearPending(subject, span, events, span.isRead),
    ),
    ...versionSteps(subject, key, sql`of_keys`, { isNew: span.isNew, isKept: keeps ? KEPT : sql`FALSE` }),
    step(
      sql`by_key`,
      sql`
        SELECT
          *,
          bool_or(${kind} = 'sealed') OVER ${sameKey} AS ${isSealed},
          bool_or(${wins} OR ${raised}) OVER ${sameKey} AS ${isTaken},
          bool_or(${kept}) OVER ${sameKey} AS ${alias("key_kept")},
          bool_or(${kind} IN ('mirrored', 'held')) OVER ${sameKey} AS ${alias("archived")},
          bool_or(${wins}) OVER ${equal} AS ${isWinner},
          bool_or(${kind} = 'mirrored') OVER ${equal} AS ${has},
          row_number() OVER (PARTITION BY ${columns}, ${kind} ORDER BY ${run}, ${row}) AS ${nth}
        FROM (
          SELECT ${columns}, ${run}, ${row}, ${generation}, ${kind}, FALSE AS ${wins}, FALSE AS ${kept}, FALSE AS ${raised} FROM archived
          UNION ALL
          SELECT ${columns}, NULL, NULL, NULL, CASE WHEN ${isNew} THEN 'new' ELSE 'other' END, ${wins}, ${kept}, ${raised} FROM versions
        ) AS both_sides
      `,
    ),
    step(
      sql`sides`,
      sql`
        SELECT
          ${columns}, ${run}, ${row}, ${generation}, ${kind}, CASE WHEN ${kind} IN ('new', 'other') THEN 1 END AS ${order},
          ${oneIf(sql`CASE WHEN ${kind} = 'mirrored' THEN ${isSealed} OR ${isWinner} AND ${nth} = 1 ELSE ${wins} AND NOT ${isSealed} END`)} AS ${mirrored},
          CASE
            WHEN ${kind} = 'held' THEN ${oneIf(sql`${isSealed} OR NOT ${isTaken}`)}
            WHEN ${isSealed} THEN 0
            WHEN ${kind} = 'mirrored' THEN ${oneIf(sql`${alias("key_kept")} AND NOT ${isTaken}`)}
            ELSE ${oneIf(sql`${kept} AND (${isTaken} OR NOT ${alias("archived")})`)}
          END AS ${held}
        FROM by_key
        WHERE NOT (${wins} AND ${has})
      `,
    ),
  ];
}

/** Ends in `sides`. Unless it `recomputes`, it goes after `pendingSteps`, and else after `archivedSteps` for every row. */
export function sideSteps(subject: Subject, span: Span, asked: Asked = {}): Sql[] {
  const events = asked.keeps ? sql`with_keeps` : subject.history;
  if (subject.key) return keyedSteps(subject, subject.key, span, events, asked);
  const { keeps, recomputes } = asked;
  if (!recomputes) return [step(sql`sides`, withArchived(subject, eventLines(subject, sql`pending`, keeps)))];
  const mayAdd = sql`${subject.event.adds} AND NOT ${recomputes.isForgotten(subject.event.position)}`;
  const part = (age: Sql) => sql`${events} WHERE ${age} AND ${span.isRead}`;
  return [
    step(sql`whole`, withArchived(subject, eventLines(subject, part(sql`NOT ${span.isNew}`), keeps, mayAdd))),
    ...netSteps(subject, eventLines(subject, part(span.isNew), keeps)),
  ];
}
