import { anyRow } from "../../archive/any-row.ts";
import { BOOKKEEPING, FORMAT } from "../../archive/definition.ts";
import { executeAll } from "../../archive/objects.ts";
import { setProperties } from "../../archive/statements/labels.ts";
import { LOG_COLUMNS } from "../../archive/statements/log.ts";
import type { Project } from "../../project.ts";
import {
  id,
  join,
  literal,
  nothing,
  perEngine,
  qualified,
  type Sql,
  sql,
  type TableName,
  typeName,
} from "../../sql/fragment.ts";
import { asCursor, CHANGED_STATE, FENCE, type OldLog, ofGeneration, queryRows } from "./old-log.ts";

// The columns of log and archive. None of these changes rewrites a file of the archive.

const OFFERED = "_coldtier_offered";
const OFFERED_IN = "_coldtier_offered_in";

export async function columnNames(project: Project, table: TableName): Promise<string[]> {
  return (await (await project.lakehouse()).columns(table)).map(({ name }) => name);
}

/** Sends a change unless the table's columns show that it has been made, perhaps by another upgrade just now. */
async function alterUnless(project: Project, table: TableName, isMade: (names: string[]) => boolean, change: Sql) {
  if (isMade(await columnNames(project, table))) return;
  await executeAll(project, [change]).catch(async (error) => {
    if (!isMade(await columnNames(project, table))) throw error;
  });
}

/** Appends the entry at which an earlier release's jobs and commands stop, and returns its number. */
export async function fenceLog(project: Project, log: Sql): Promise<number> {
  const statement = sql`
    INSERT INTO ${log} (entry, run, runner, outcome, logged_at, format, revision)
    SELECT next_entry, next_run, 'upgrade', 'migrating', now(), ${literal(FORMAT)}, ${literal(FENCE)}
    FROM (
      SELECT coalesce(max(entry), 0) + 1 AS next_entry, coalesce(max(run), 0) + 1 AS next_run, count_if(runner = 'upgrade') AS fences
      FROM ${log}
    ) AS head
    WHERE fences = 0
  `;
  if (!(await anyRow(project, log, sql`runner = 'upgrade'`))) await queryRows(project, statement);
  const [fence] = await queryRows(project, sql`SELECT min(entry) AS entry FROM ${log} WHERE runner = 'upgrade'`);
  return Number(fence?.entry);
}

/** An earlier release goes by the last entry alone, so every later one gets the fence's format and revision by default. */
export async function extendLog(project: Project, table: TableName): Promise<void> {
  const log = qualified(table);
  const present = await columnNames(project, table);
  const added = Object.entries(LOG_COLUMNS)
    .filter(([name]) => !present.includes(name))
    .map(([name, type]) => sql`${id(name)} ${typeName(type)}`);
  if (added.length === 0) return;
  await executeAll(project, [
    perEngine({
      databricks: setProperties(table, {}, { "delta.feature.allowColumnDefaults": "supported" }),
      duckdb: nothing,
    }),
    sql`ALTER TABLE ${log} ALTER COLUMN format SET DEFAULT ${literal(FORMAT)}`,
    sql`ALTER TABLE ${log} ALTER COLUMN revision SET DEFAULT ${literal(FENCE)}`,
  ]);
  const adding = perEngine({
    databricks: sql`ALTER TABLE ${log} ADD COLUMNS (${join(added)})`,
    duckdb: sql`
      BEGIN;
      ${join(
        added.map((column) => sql`ALTER TABLE ${log} ADD COLUMN ${column};`),
        "\n",
      )}
      COMMIT
    `,
  });
  await alterUnless(project, table, (names) => names.includes("ledger_entry"), adding);
}

/** Gives the runs on the present history what `--as-of` and `--recover` ask of a run. */
export function runsStatement({ log, deployment: { definition } }: OldLog): Sql {
  const cursor = asCursor(definition, sql`read_to`);
  const before = (value: Sql) =>
    sql`max(${value}) OVER (ORDER BY entry ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)`;
  return sql`
    MERGE INTO ${log}
    USING (
      SELECT entry AS its_entry, max(its_end) AS its_end, max(its_start) AS its_start, max(deployed_at) AS deployed_at
      FROM (
        SELECT
          entry, ${cursor} AS its_end,
          ${before(sql`CASE WHEN outcome <> 'started' THEN ${cursor} END`)} AS its_start,
          ${before(sql`CASE WHEN deployment IS NOT NULL THEN entry END`)} AS deployed_at
        FROM ${log} WHERE ${ofGeneration(definition)}
      ) AS entries
      GROUP BY entry
    ) AS runs
    ON entry = its_entry AND outcome = 'done' AND ${CHANGED_STATE} AND reached IS NULL
    WHEN MATCHED THEN UPDATE SET
      reached = its_end, read_from = its_start, ledger_entry = deployed_at, may_remove = rows_removed > 0
  `;
}

/**
 * The mark takes over a column, and with it that column's place among those with statistics. `rejoinedIn` is the run of
 * an unfinished mending of a rename, which had noted in the column that goes whether its MERGE was through.
 */
export async function reshapeArchive(project: Project, table: TableName, rejoinedIn?: number): Promise<void> {
  const { mark, held } = BOOKKEEPING;
  const archive = qualified(table);
  const alter = (clause: Sql, isMade: (names: string[]) => boolean) =>
    alterUnless(project, table, isMade, sql`ALTER TABLE ${archive} ${clause}`);
  const isDropped = (names: string[]) => !names.includes(OFFERED_IN);
  await alter(sql`RENAME COLUMN ${id(OFFERED)} TO ${id(mark)}`, (names) => names.includes(mark));
  await alter(sql`ADD COLUMN ${id(held)} BOOLEAN`, (names) => names.includes(held));
  if (rejoinedIn !== undefined) {
    const note = literal(-rejoinedIn);
    const carrying = sql`UPDATE ${archive} SET ${id(mark)} = ${note} WHERE ${id(OFFERED_IN)} = ${note}`;
    await alterUnless(project, table, isDropped, carrying);
  }
  await alter(sql`DROP COLUMN ${id(OFFERED_IN)}`, isDropped);
}
