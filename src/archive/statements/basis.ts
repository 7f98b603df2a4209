import { id, join, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, typed } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import type { ColumnType } from "../../sql/types.ts";
import { type Entry, type EntryValues, LOG_COLUMNS, type LogColumn, partsOf } from "./log.ts";

/**
 * The entry that a statement goes on from. The CLI has read it, and writes its values as literals, by which Delta can
 * skip files. A job gets them as a parameter, which serves as well: see handover.ts. A view has to look them up.
 */
export interface Basis {
  /** Defines the one-row relation `basis`, if the entry has to be looked up. */
  step: Sql;
  /** A FROM clause over one-row relations, under which `field` may be used. */
  from(...relations: Sql[]): Sql;
  field(column: LogColumn): Sql;
  /** A value, for use anywhere else. */
  value(column: LogColumn, type?: ColumnType): Sql;
  /** The entry, if it is known when the statement is written. */
  entry?: Partial<Entry>;
  /** Which rules there can be. */
  rules: Rules;
  /** For each of those, a constant that says whether there is one. Where it is false, the planner drops the rule's steps. */
  has?: Record<keyof Rules, Sql>;
  /** What a job's survey has found beside the entry: that there is nothing to apply, and the ends of each window. */
  surveyed?: { isIdle: Sql; windows(type: ColumnType): Sql[][] };
}

/** A statement leaves out the steps for a rule that it cannot meet, as each costs time to plan. */
export interface Rules {
  keeps: boolean;
  seals: boolean;
}

export const rulesOf = ({ keeps, revision }: Partial<Entry>): Rules => ({
  keeps: keeps !== "false",
  seals: partsOf(revision).seals !== undefined,
});

export const covers = (known: Rules, needed: Rules) => (known.keeps || !needed.keeps) && (known.seals || !needed.seals);

export const crossJoined = (relations: Sql[]) => sql`FROM ${join(relations, " CROSS JOIN ")}`;

export function knownBasis(entry: Partial<Entry>): Basis {
  const value: Basis["value"] = (column, type) => typed(entry[column] ?? null, type ?? LOG_COLUMNS[column]);
  return {
    entry,
    rules: rulesOf(entry),
    step: nothing,
    from: (...relations) => crossJoined(relations),
    field: (column) => value(column),
    value,
  };
}

export function loggedBasis(log: Sql, which: Sql): Basis {
  return {
    rules: { keeps: true, seals: true },
    step: step(sql`basis`, sql`SELECT * FROM ${log} WHERE ${which} ORDER BY entry DESC LIMIT 1`),
    from: (...relations) => crossJoined([...relations, sql`basis`]),
    field: (column) => sql`basis.${id(column)}`,
    // Spark hands a scalar subquery to the scan only if it has a LIMIT.
    value: (column, type) => sql`(SELECT ${type ? cast(id(column), type) : id(column)} FROM basis LIMIT 1)`,
  };
}

/** Takes these columns over from the entry as they are. */
export function carried(basis: Basis, columns: readonly LogColumn[]): EntryValues {
  return Object.fromEntries(columns.map((column) => [column, basis.field(column)]));
}
