import { join, literal, nothing, perEngine, type Sql, sql, word } from "../../sql/fragment.ts";
import { asText, cast, typed } from "../../sql/functions.ts";
import { wrapped } from "../../sql/query.ts";
import type { ColumnType } from "../../sql/types.ts";
import { positionAt, SAME_TRANSACTION_LSNS, type Subject } from "./subject.ts";

// What a survey hands to the other statements of its run. The CLI writes the values as literals. A job's first task gives
// them as one text, `name:value,…`, which is the second's parameter. To the planner both are constants, so Delta skips
// files by them, as it does not by a subquery.

/** The name of the first task's column, and of the second's parameter. */
export const HANDOVER = "survey";

export const PLAN_COLUMNS = {
  /** Why the run stops, and what there is to say of that or of an edit. */
  reason: "STRING",
  detail: "STRING",
  revision: "STRING",
  started_at: "TIMESTAMP",
  /** The ledger's entry and the log's that the run goes on from, and the last run that either knows. */
  entry: "BIGINT",
  logged: "BIGINT",
  last_run: "BIGINT",
  run: "BIGINT",
  base: "BIGINT",
  /** It applies the events past `applied_to`, and answers in the log for those past `read_from`, both up to `read_to`. */
  read_from: "BIGINT",
  applied_to: "BIGINT",
  read_to: "BIGINT",
  events_read: "BIGINT",
  events_seen: "BIGINT",
  origin: "STRING",
  newest_at: "STRING",
  rows_before: "BIGINT",
  is_doubtful: "BOOLEAN",
  may_remove: "BOOLEAN",
  has_imports: "BOOLEAN",
  first_xid: "BIGINT",
  last_xid: "BIGINT",
  first_lsn: "BIGINT",
} as const satisfies Record<string, ColumnType>;

/** What only the CLI acts on. `windows` are `from/to` ranges of the axis that hold the run's events. */
export const CLI_COLUMNS = {
  windows: "STRING",
  removes: "BIGINT",
  is_late: "BOOLEAN",
  recomputes: "BOOLEAN",
} as const satisfies Record<string, ColumnType>;

type Field = keyof typeof PLAN_COLUMNS;
export type Plan = Record<Field | keyof typeof CLI_COLUMNS, string | null>;

/** A plan, as a statement reads it. Without `windows`, the run may change rows anywhere. */
export interface Given {
  value(field: Field): Sql;
  windows?: ((type: ColumnType) => Sql[][]) | undefined;
}

export function literally(plan: Partial<Plan>, { anywhere = false } = {}): Given {
  const windows = (type: ColumnType) =>
    (plan.windows?.split(",") ?? []).map((window) => window.split("/").map((end) => typed(end, type)));
  return { value: (field) => typed(plan[field] ?? null, PLAN_COLUMNS[field]), windows: anywhere ? undefined : windows };
}

/** A job's SQL spells out every window that its survey could hand it. */
export const JOB_WINDOWS = 3;
const eachWindow = <T>(make: (number: number) => T) =>
  Array.from({ length: JOB_WINDOWS }, (_, index) => make(index + 1));

/** From the relation `survey`. A value that is NULL is left out. None may hold a comma. */
export function handoverText(): Sql {
  const fields = Object.entries(PLAN_COLUMNS).map(
    ([name, type]) => sql`${literal(`${name}:`)} || ${type === "TIMESTAMP" ? asText(word(name), type) : word(name)}`,
  );
  // Delta skips no file by a MERGE's condition that has a NULL bound, so windows repeat where there are too few.
  const windows = eachWindow(
    (number) => sql`${literal(`window_${number}:`)} || split_part(repeat(windows || ',', 3), ',', ${literal(number)})`,
  );
  return sql`
    concat_ws(
      ',',
      ${wrapped(fields)},
      ${join(windows, ",\n")}
    )
  `;
}

const handed = (name: string) =>
  perEngine({
    databricks: sql`str_to_map(:survey)[${literal(name)}]`,
    duckdb: sql`nullif(regexp_extract((:survey), ${literal(`(^|,)${name}:([^,]*)`)}, 2), '')`,
  });

export const HANDED: Given = {
  value: (field) => (PLAN_COLUMNS[field] === "STRING" ? handed(field) : cast(handed(field), PLAN_COLUMNS[field])),
  windows: (type) =>
    eachWindow((number) =>
      [1, 2].map((end) => cast(sql`split_part(${handed(`window_${number}`)}, '/', ${literal(end)})`, type)),
    ),
};

/** The events and the rows that a run, or a query of `<table>_all`, has to do with. */
export interface Span {
  /** The ledger's entry whose seals hold. */
  entry: Sql;
  /** Conditions on an event: it is past the cursor, it is not past the run's end, and its transaction may be a pending one. */
  isNew: Sql;
  isRead: Sql;
  isRecent: Sql;
  /** Whether a row lies where the pending events do. Empty if that is anywhere. */
  isNear(prefix?: Sql): Sql;
}

export function spanOf(subject: Subject, { value, windows }: Given): Span {
  const { event, axis } = subject;
  return {
    entry: value("entry"),
    isNew: sql`${event.position} > ${positionAt(subject, value("applied_to"))}`,
    isRead: sql`${event.position} <= ${positionAt(subject, value("read_to"))}`,
    isRecent: sql`${event.xid} BETWEEN ${value("first_xid")} AND ${value("last_xid")} AND ${event.lsn} > ${value("first_lsn")} - ${SAME_TRANSACTION_LSNS}`,
    isNear(prefix = nothing) {
      if (!axis || !windows) return nothing;
      const column = sql`${prefix}${axis.column}`;
      const tests = windows(axis.type).map(
        ([low = nothing, high = nothing]) => sql`${column} BETWEEN ${low} AND ${high}`,
      );
      return sql`
        (
          ${join([sql`${column} IS NULL`, ...tests], "\nOR ")}
        )
      `;
    },
  };
}
