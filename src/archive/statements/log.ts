import { randomBytes } from "node:crypto";
import type { Row } from "../../lakehouse/lakehouse.ts";
import { id, join, literal, type Sql, sql } from "../../sql/fragment.ts";
import { asText } from "../../sql/functions.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import type { ColumnType } from "../../sql/types.ts";
import { REVISION_LENGTH } from "../definition.ts";

/** The columns of `<table>_refresh_log`. docs/archive.md describes the first group, which people query. */
export const LOG_COLUMNS = {
  entry: "BIGINT",
  run: "BIGINT",
  runner: "STRING",
  outcome: "STRING",
  started_at: "TIMESTAMP",
  logged_at: "TIMESTAMP",
  events_read: "BIGINT",
  rows_added: "BIGINT",
  rows_removed: "BIGINT",
  reason: "STRING",
  detail: "STRING",

  // The archive's state. Each entry carries all of it, so the last one that counts is enough to go on from.
  format: "INT",
  /** The definition's, with the counts that `partsOf` describes. */
  revision: "STRING",
  generation: "INT",
  /** The `_timestamp` of the history's first event. A history without it has been overwritten. */
  origin: "STRING",
  /** The cursor up to which the archive is known to be exact. */
  applied_to: "STRING",
  /** The cursor up to which events have passed the guard, how many they are, and when the last of them arrived. */
  read_to: "STRING",
  events_seen: "BIGINT",
  newest_at: "STRING",
  /** Whether any entry of this generation has a `kept` list. */
  keeps: "BOOLEAN",

  // What one statement of a run hands to the next.
  /** The entry whose state the run began from. */
  follows: "BIGINT",
  /** The guard looks at transactions with events past this cursor, which lie within the bounds below. */
  guard_from: "STRING",
  first_xid: "BIGINT",
  last_xid: "BIGINT",
  first_lsn: "BIGINT",
  /** Events have turned up behind the cursor. */
  late: "BOOLEAN",
  /** This entry takes up an unfinished run, under the same number and with the same range. */
  resumed: "BOOLEAN",
  rows_before: "BIGINT",
  /** The run has only inserts. */
  appends: "BOOLEAN",
  /** `from/to` ranges of the axis that hold the run's events. */
  windows: "STRING",
  /** `xid:lsn:removals` of the transactions that removed rows. */
  removing: "STRING",
  /** The deletes that are set aside from now on: see kept.ts. */
  kept: "STRING",

  /** JSON, on the entries that `deploy-views` writes. */
  deployment: "STRING",
} as const satisfies Record<string, ColumnType>;

export type LogColumn = keyof typeof LOG_COLUMNS;
export type Entry = Record<LogColumn, string | null>;
export type EntryValues = Partial<Record<LogColumn, Sql>>;

// Only a `started` entry has windows, so the other entries use that column for something else.
/** On a `done` or `deployed` entry: the archive's tally. Without one, the next run takes the archive as it finds it. */
export const TALLY = "windows" satisfies LogColumn;
/** On a survey: the cursor up to which the archive is to be audited. */
export const AUDIT_TO = "windows" satisfies LogColumn;
/** On a `started` entry of a first load: the value of the axis below which the run has been applied. */
export const LOADED_TO = "guard_from" satisfies LogColumn;

const NAMES = Object.keys(LOG_COLUMNS) as LogColumn[];

/** The entries that change the state. `surveyed`, `stopped` and `failed` do not. */
export const CHANGES_STATE = sql`outcome IN ('migrating', 'deployed', 'started', 'done')`;

/**
 * An entry's `revision` is `definition@format+seals.lists`: the definition's revision, and where there are any, the number
 * of `sealed` entries and of this generation's `kept` lists. The jobs of earlier releases do not read the column `format`.
 * They take `@format`, which their entries lack, for part of another definition's revision, and stop.
 */
export function partsOf(revision: string | null | undefined) {
  const [, definition, seals, lists] = /^(\w+)(?:@\d+)?(?:\+(\d+))?(?:\.(\d+))?$/.exec(revision ?? "") ?? [];
  return { definition, seals, lists };
}

/** Two of those parts, in SQL. One that is absent is empty. */
export const partOf = (revision: Sql, part: "definition" | "seals") =>
  part === "definition"
    ? sql`left(${revision}, ${literal(REVISION_LENGTH)})`
    : sql`split_part(split_part(${revision}, '.', 1), '+', 2)`;

export const STATE_COLUMNS = [
  "format",
  "revision",
  "generation",
  "origin",
  "applied_to",
  "read_to",
  "events_seen",
  "newest_at",
  "keeps",
] as const satisfies LogColumn[];

export const NEXT_RUN = sql`coalesce(max(run), 0) + 1`;

/**
 * The one-row relation `head`, by which an append numbers its entry and checks that the log has not moved. It also
 * makes the append read the log, so that Delta fails one of two that race.
 */
function headStep(log: Sql): Sql {
  return step(
    sql`head`,
    sql`
      SELECT
        coalesce(max(entry), 0) + 1 AS next_entry,
        ${NEXT_RUN} AS next_run,
        max(CASE WHEN ${CHANGES_STATE} THEN entry END) AS state_entry,
        max(CASE WHEN ${CHANGES_STATE} THEN run END) AS state_run,
        max(CASE WHEN outcome = 'done' THEN run END) AS done_run
      FROM ${log}
    `,
  );
}

/** An entry that is yet to be appended: `SELECT values FROM from`, under `steps`. */
export interface Draft {
  steps: Sql[];
  values: EntryValues;
  /** The rest of the query, which may use `head`. */
  from: Sql;
}

/** `following` are further entries of the same run, all with the same columns. They commit with it, or not at all. */
export function appendStatement(log: Sql, { steps, values, from }: Draft, following: readonly EntryValues[] = []): Sql {
  const complete: EntryValues = { entry: sql`head.next_entry`, logged_at: sql`now()`, ...values };
  const own = { steps: [...steps, headStep(log)], values: complete, from };
  const draft = following.length > 0 ? withFollowing(own, following) : own;
  return sql`
    INSERT INTO ${log} (
      ${wrapped(Object.keys(draft.values).map(id))}
    )
    ${selectOf(draft)}
  `;
}

function withFollowing({ steps, values, from }: Draft, following: readonly EntryValues[]): Draft {
  const theirs = Object.keys(following[0] ?? {}) as LogColumn[];
  const rows = [{} as EntryValues, ...following].map(
    (each, place) => sql`(${join([literal(place), ...theirs.map((name) => each[name] ?? sql`NULL`)])})`,
  );
  const choose = (name: LogColumn) => {
    if (name === "entry") return sql`own.entry + place`;
    if (name === "run" || name === "runner" || name === "logged_at") return sql`own.${id(name)}`;
    const first = name in values ? sql`own.${id(name)}` : sql`NULL`;
    return sql`CASE WHEN place = 0 THEN ${first} ELSE ${theirs.includes(name) ? sql`more.${id(name)}` : sql`NULL`} END`;
  };
  const names = [...new Set([...(Object.keys(values) as LogColumn[]), ...theirs])];
  return {
    steps: [...steps, step(sql`own`, plainSelect(values, from))],
    values: Object.fromEntries(names.map((name) => [name, choose(name)])),
    from: sql`
      FROM own CROSS JOIN (
        VALUES
          ${join(rows, ",\n")}
      ) AS more (place, ${join(theirs.map(id))})
    `,
  };
}

/** The entry that `appendStatement` would write, for reading. */
export function previewQuery(log: Sql, draft: Draft): Sql {
  const values = Object.entries(draft.values)
    .filter(([name]) => !BULKY.includes(name))
    .map(([name, value]) => [name, asText(value, LOG_COLUMNS[name as LogColumn])]);
  const steps = [...draft.steps, headStep(log)];
  return selectOf({ steps, values: Object.fromEntries(values), from: draft.from });
}

function plainSelect(values: EntryValues, from: Sql): Sql {
  const list = Object.entries(values).map(([name, value]) => sql`${value} AS ${id(name)}`);
  return sql`
    SELECT
      ${join(list, ",\n")}
    ${from}
  `;
}

const selectOf = ({ steps, values, from }: Draft) => withSteps(steps, plainSelect(values, from));

const BULKY: readonly string[] = ["removing", "kept", "deployment"];

/** Every column as text, but for the lists of transactions, which can be long. */
export const ENTRY_AS_TEXT = wrapped(
  NAMES.filter((name) => name !== "removing" && name !== "kept").map((name) =>
    LOG_COLUMNS[name] === "STRING" ? id(name) : sql`${asText(id(name), LOG_COLUMNS[name])} AS ${id(name)}`,
  ),
);

export function lastEntryQuery(log: Sql, which: Sql): Sql {
  return sql`
    SELECT
      ${ENTRY_AS_TEXT}
    FROM (SELECT * FROM ${log} WHERE ${which} ORDER BY entry DESC LIMIT 1) AS newest
  `;
}

/** `edit` is a run that applies no events, such as a repair's. */
export const newRunner = (kind: "cli" | "edit" = "cli") => `${kind}-${randomBytes(6).toString("hex")}`;

export const IS_EDIT = sql`runner LIKE 'edit-%'`;

/** The entry that ends a pass of `maintain`. Its `windows` names the seals that were found whole. */
export const IS_PASS = sql`outcome = 'maintained'`;

export const byRunner = (runner: string) => sql`runner = ${literal(runner)}`;

export const toEntry = (row: Row | undefined) => row as Entry | undefined;
