import { SYSTEM_COLUMNS } from "../../history/system-columns.ts";
import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, elementsOf, hash, magnitude, numbersBetween, setOf, tryCast, typed } from "../../sql/functions.ts";
import { all, step, wrapped } from "../../sql/query.ts";
import { type Column, isTemporal } from "../../sql/types.ts";
import { compareTime } from "../../values/ranges.ts";
import { CHANGES_STATE, TALLY } from "./log.ts";
import { beginningOf, OWN, type Subject } from "./subject.ts";
import { KEPT_OF_RUNS } from "./trim.ts";

// How `<table>_all` finds the rows that waiting events may change. Rows fall into slots, and a slot is recomputed whole
// or read from the archive as it is.

/**
 * Literals for a view, since open-source Delta skips no files by a subquery. What lies behind them is read only when it
 * has to be, so they change how quick the view is and nothing else.
 */
export interface Bound {
  /** The `_timestamp` of the history's first event. */
  origin: string;
  /** A cursor that the archive had reached. */
  position: string;
  /** The highest id of a transaction that had begun by then, and may not have ended. */
  xid: string;
  /** An ISO time. Few waiting events are of rows older than this. */
  time?: string | undefined;
}

/** Few enough to broadcast. A minute shares its slot only with those that are a multiple of two years away. */
const SLOTS = 2 ** 20;
/** In seconds, or in values of an integer key. */
const SLOT_WIDTH = 64;

/** The relation `feed`: the history under the definition's columns and types, whatever an overwrite has made of them. */
export function feedStep({ history, definition }: Subject): Sql {
  const system = Object.values(SYSTEM_COLUMNS[definition.system]).map(id);
  const own = definition.columns.map(({ name, type }) => sql`${tryCast(id(name), type)} AS ${id(name)}`);
  const blanks = [...system, ...definition.columns.map(({ name }) => id(name))].map((name) => sql`NULL AS ${name}`);
  return step(
    sql`feed`,
    sql`
      SELECT
        ${wrapped(system)},
        ${wrapped(own)}
      FROM ${history}
      NATURAL LEFT JOIN (
        SELECT ${wrapped(blanks)}
        LIMIT 0
      ) AS blank
    `,
    sql`-- The join adds no row. It lets the view compile after the history has lost a column.`,
  );
}

/** The event lies past the bound, if there is one. */
export const isPastBound = ({ event, positionType }: Subject, bound: Bound | undefined) =>
  bound ? sql`${event.position} > ${typed(bound.position, positionType)}` : nothing;

/** The time column, if rows that differ in it never bear on each other. */
export function slottedTime({ axis, definition }: Subject): Column | undefined {
  return axis && isTemporal(axis.type) ? { name: String(definition.time), type: axis.type } : undefined;
}

/** A row's slot, and whether it is on the near side of the bound's time. The old rows have slots of their own. */
export function slotsOf(subject: Subject, bound: Bound | undefined): { slot: Sql; isRecent?: Sql; isOld?: Sql } {
  const { axis, scope } = subject;
  const spread = axis
    ? cast(sql`floor(${magnitude(axis.column, axis.type)} / ${literal(SLOT_WIDTH)})`, "BIGINT")
    : hash(scope.length > 0 ? scope : [sql`0`]);
  const slot = sql`coalesce(${cast(sql`${spread} & ${literal(SLOTS - 1)}`, "BIGINT")}, 0)`;
  const time = slottedTime(subject);
  if (!time || !bound?.time) return { slot };
  const isRecent = compareTime(time, sql`>=`, bound.time);
  return {
    slot: sql`${slot} + CASE WHEN ${isRecent} THEN 0 ELSE ${literal(SLOTS)} END`,
    isRecent,
    isOld: sql`(NOT ${isRecent} OR ${id(time.name)} IS NULL)`,
  };
}

/**
 * The relations `touched` and `touched_old`: the slots to recompute. They go after `feedStep`. Spark plans a step again
 * for each use, and Delta then reads its statistics again, so the steps that need those are used once.
 */
export function touchedSteps(subject: Subject, bound: Bound | undefined): Sql[] {
  const { history, event, definition, positionType } = subject;
  const { slot, isOld } = slotsOf(subject, bound);
  // Written so that Spark cannot build the array while it plans.
  const everySlot = numbersBetween(sql`0 * events`, literal((isOld ? 2 : 1) * SLOTS - 1));
  const chosen = sql`CASE coalesce(sign(total - events - events_seen), 1) WHEN 0 THEN slots WHEN 1 THEN ${everySlot} END`;
  return [
    step(
      sql`states`,
      sql`
        SELECT *, ${tryCast(sql`applied_to`, positionType)} AS applied
        FROM ${subject.log}
        WHERE ${CHANGES_STATE} AND generation = ${literal(definition.generation)}
      `,
    ),
    reachedStep(subject),
    step(
      sql`lately`,
      sql`
        SELECT coalesce(min(applied), ${typed(beginningOf(definition), positionType)}) AS applied
        FROM (SELECT applied FROM states WHERE outcome = 'done' AND rows_added > 0 ORDER BY entry DESC LIMIT 2) AS runs
      `,
      sql`-- Nearly always at or before that entry, and so a place to start reading.`,
    ),
    step(
      sql`waiting`,
      sql`
        SELECT /*+ BROADCAST(reached) */ ${setOf(sql`slot`)} AS slots, count(place) AS events, max(events_seen) AS events_seen
        FROM (
          SELECT ${event.position} AS place, ${slot} AS slot
          FROM feed
          WHERE ${all(isPastBound(subject, bound), sql`${event.position} > (SELECT applied FROM lately LIMIT 1)`)}
          UNION ALL
          SELECT NULL, NULL
        ) AS newer
        JOIN reached ON coalesce(place > applied, TRUE)
      `,
    ),
    step(
      sql`touched`,
      sql`
        SELECT ${elementsOf(chosen)} AS _coldtier_slot
        FROM waiting CROSS JOIN (SELECT count(*) AS total FROM ${history}) AS whole
      `,
      sql`-- If these are not all the events that the archive may lack, every slot is recomputed.`,
    ),
    isOld ? step(sql`touched_old`, sql`SELECT * FROM touched WHERE _coldtier_slot >= ${literal(SLOTS)}`) : nothing,
  ];
}

/** The relation `reached`: the last entry whose events the archive, as this query reads it, is sure to have. */
function reachedStep({ archive }: Subject): Sql {
  const tallied = (part: number) => sql`split_part(${id(TALLY)}, '/', ${literal(part)})`;
  return step(
    sql`reached`,
    sql`
      SELECT applied, events_seen
      FROM (
        SELECT *, min(applied) OVER (ORDER BY entry DESC) AS lowest_since
        FROM (SELECT * FROM states ORDER BY entry DESC LIMIT ${literal(KEPT_OF_RUNS)}) AS newest_first
      ) AS entries
      CROSS JOIN (SELECT count(*) AS archived, max(${OWN.run}) AS newest FROM ${archive}) AS totals
      WHERE applied_to = read_to AND applied = lowest_since AND (
        run <= newest
        OR ${tallied(1)} = ${cast(sql`archived`, "STRING")} AND ${tallied(3)} = coalesce(${cast(sql`newest`, "STRING")}, '')
      )
      ORDER BY entry DESC LIMIT 1
    `,
    sql`-- The log may be read at a later instant than the archive. So the archive itself must show that it has come so far.`,
  );
}

/** A table's rows in the touched slots. While no old slot is touched, the engine opens no file of old rows. */
export function touchedRows(subject: Subject, bound: Bound | undefined, table: Sql, condition: Sql): Sql {
  const { slot, isRecent = nothing, isOld } = slotsOf(subject, bound);
  const part = (slots: Sql, age: Sql) => sql`
    SELECT /*+ BROADCAST(${slots}) */ * FROM ${table}
    SEMI JOIN ${slots} ON _coldtier_slot = ${slot}
    WHERE ${all(condition, age)}
  `;
  return join([part(sql`touched`, isRecent), isOld ? part(sql`touched_old`, isOld) : nothing], "\nUNION ALL\n");
}
