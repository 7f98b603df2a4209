import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, typed } from "../../sql/functions.ts";
import { all, step, withSteps } from "../../sql/query.ts";
import { carried, knownBasis } from "./basis.ts";
import { type Draft, type Entry, LOADED_TO, STATE_COLUMNS } from "./log.ts";
import { type Axis, beginningOf, type Subject } from "./subject.ts";
import { bucketOf } from "./windows.ts";

/** A half-open range of the axis, with its ends as text. The one without a `from` has the NULLs too. */
export interface Slice {
  from: string | undefined;
  to: string | undefined;
  /** The log's entry under which it is applied. No other slice has the same. */
  entry: string;
}

/** The ids that a MERGE gives to new rows. A row is known by its id and its run. */
export interface Ids {
  first: bigint;
  perGroup: bigint;
}

export const WHOLE_RUN_IDS: Ids = { first: 0n, perGroup: 1_000_000_000_000n };

/** A run's slices share its number, and a job may finish it in one MERGE. So each has negative ids of its own. */
export const idsOf = ({ entry }: Slice): Ids => ({
  first: -((BigInt(entry) % 2n ** 22n) + 1n) * 2n ** 40n,
  perGroup: 2n ** 30n,
});

export function inSlice({ axis }: Subject, { from, to }: Omit<Slice, "entry">, prefix: Sql = nothing): Sql {
  if (!axis) return nothing;
  const column = sql`${prefix}${axis.column}`;
  const below = to === undefined ? nothing : sql`${column} < ${typed(to, axis.type)}`;
  if (from !== undefined) return join([sql`${column} >= ${typed(from, axis.type)}`, below], " AND ");
  return to === undefined ? nothing : sql`(${below} OR ${column} IS NULL)`;
}

/** Whether a run has ever applied this generation's history, and how far the run of `start` has come. */
export function progressQuery({ log, definition }: Subject, start: Entry): Sql {
  const isProgress = sql`outcome = 'started' AND run = ${knownBasis(start).field("run")} AND ${id(LOADED_TO)} IS NOT NULL`;
  return sql`
    SELECT
      count(CASE WHEN outcome = 'done' AND applied_to <> ${literal(beginningOf(definition))} THEN 1 END) AS loads,
      max_by(${id(LOADED_TO)}, CASE WHEN ${isProgress} THEN entry END) AS loaded_to
    FROM ${log}
    WHERE generation = ${literal(definition.generation)}
  `;
}

/** Where each slice of about so many events begins, in order, and how many it has. The counts only balance them. */
export function cutsQuery(subject: Subject, axis: Axis, from: string | undefined, events: number): Sql {
  const { history } = subject;
  return withSteps(
    [
      step(
        sql`buckets`,
        sql`
          SELECT min(${axis.column}) AS low, count(*) AS events
          FROM ${history}
          WHERE ${all(sql`${axis.column} IS NOT NULL`, inSlice(subject, { from, to: undefined }))}
          GROUP BY ${bucketOf(axis)}
        `,
      ),
      step(
        sql`parts`,
        sql`SELECT *, floor((sum(events) OVER (ORDER BY low) - events) / ${literal(events)}) AS part FROM buckets`,
      ),
    ],
    sql`SELECT ${asText(sql`min(low)`, axis.type)} AS cut, sum(events) AS size FROM parts GROUP BY part ORDER BY part`,
  );
}

/** The entry that started a run, again, with how far it has come. A job takes it for an unfinished run. */
export function progressDraft(start: Entry, loadedTo: string): Draft {
  const basis = knownBasis(start);
  const own = ["run", "runner", "outcome", "started_at", "events_read", "resumed", "rows_before", "windows"] as const;
  return {
    steps: [],
    values: { ...carried(basis, [...own, ...STATE_COLUMNS]), [LOADED_TO]: literal(loadedTo) },
    from: sql`FROM head WHERE head.state_run = ${basis.field("run")} AND coalesce(head.done_run, 0) < ${basis.field("run")}`,
  };
}
