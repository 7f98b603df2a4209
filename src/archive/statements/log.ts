import { randomBytes } from "node:crypto";
import { join, literal, nothing, type Sql, sql, word } from "../../sql/fragment.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import type { ColumnType } from "../../sql/types.ts";
import { asTexts } from "./ledger.ts";
import { PROGRESS_COLUMNS } from "./progress.ts";

/** The columns of `<table>_refresh_log`. docs/archive.md describes the first group, which people query. */
export const LOG_COLUMNS = {
  entry: "BIGINT",
  runner: "STRING",
  outcome: "STRING",
  started_at: "TIMESTAMP",
  logged_at: "TIMESTAMP",
  events_read: "BIGINT",
  rows_added: "BIGINT",
  rows_removed: "BIGINT",
  reason: "STRING",
  detail: "STRING",

  ...PROGRESS_COLUMNS,
  /** The ledger's entry under which the run was made, and the cursor that it began at. */
  ledger_entry: "BIGINT",
  read_from: "BIGINT",
  /** Some transaction of the run deletes more than it inserts, so `--recover` may ask for it. */
  may_remove: "BOOLEAN",
  /** The run found the archive changed from outside. */
  found_edit: "BOOLEAN",

  /** Of a pass: the seals that it found whole, and in which version of the archive. */
  audited: "STRING",
  archive_version: "BIGINT",
  /** Of a pass: JSON that spares the next one reading what has not changed. */
  notes: "STRING",
} as const satisfies Record<string, ColumnType>;

export type LogColumn = keyof typeof LOG_COLUMNS;
export type Entry = Record<LogColumn, string | null>;

/** An entry that is yet to be appended: `SELECT values FROM from`, under `steps`. */
export interface Draft {
  steps?: Sql[];
  values: Partial<Record<LogColumn, Sql>>;
  /** What follows `FROM head`. */
  rest?: Sql;
}

/** It reads the log for its number, so Delta fails one of two that race. */
export function appendStatement(log: Sql, { steps = [], values, rest = nothing }: Draft): Sql {
  const head = step(sql`head`, sql`SELECT coalesce(max(entry), 0) + 1 AS next_entry FROM ${log}`);
  const select = sql`
    SELECT
      next_entry, now(),
      ${join(Object.values(values), ",\n")}
    FROM head ${rest}
  `;
  return sql`
    INSERT INTO ${log} (
      ${wrapped(["entry", "logged_at", ...Object.keys(values)].map(word))}
    )
    ${withSteps([...steps, head], select)}
  `;
}

export function lastEntryQuery(log: Sql, which: Sql): Sql {
  return sql`
    SELECT
      ${asTexts(LOG_COLUMNS)}
    FROM (SELECT * FROM ${log} WHERE ${which} ORDER BY entry DESC LIMIT 1) AS newest
  `;
}

export const JOB = "job";
/** `edit` is a run that applies no events, such as a repair's. */
export const newRunner = (kind: "cli" | "edit" = "cli") => `${kind}-${randomBytes(6).toString("hex")}`;
export const IS_EDIT = sql`runner LIKE 'edit-%'`;
/** The entry that ends a pass of `maintain`. */
export const IS_PASS = sql`outcome = 'maintained'`;
export const byRunner = (runner: string) => sql`runner = ${literal(runner)}`;
