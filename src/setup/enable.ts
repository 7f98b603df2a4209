import { ColdtierError } from "../errors.ts";
import { startTheFeed } from "../health/advice.ts";
import { holdAll, release } from "../health/holds.ts";
import { incomparableColumns, refuseNamesakes, requireMirror, withShadowLock } from "../health/mirror.ts";
import { requirePrivileges } from "../health/privileges.ts";
import { inPostgres } from "../health/session.ts";
import { yielding } from "../health/yielding.ts";
import { listPartitions } from "../lakebase/chunks.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { listSources, pickSource, readFeedStatus, type Source } from "../lakebase/lakets.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { type BackfillOptions, type BackfillResult, backfillResult, fillShadow, planBackfill } from "./backfill.ts";

export interface EnableOptions extends BackfillOptions {
  /** Switch it on even though a column's type will make updates and deletes fail. */
  force?: boolean | undefined;
}

export interface EnableResult extends BackfillResult {
  wasSynced: boolean;
  /** What mirroring costs updates and deletes. */
  cost: string;
  next: string[];
}

/** Measured on LakeTS: the mirror trigger scans a shadow of a million rows in 67 ms. */
const SCAN_MS_PER_ROW = 67 / 1e6;

/** Switches LakeTS' sync on, and mirrors the rows that the table already has. Run again, it resumes. */
export async function enableSync(project: Project, options: EnableOptions): Promise<EnableResult> {
  return inPostgres(project, async (connection) => {
    const sources = await listSources(connection);
    const source = pickSource(sources, options.table);
    const { table } = source;
    const wasSynced = source.synced && source.shadow !== null;
    refuseNamesakes(source, sources);
    await requirePrivileges(connection, source);
    if (!wasSynced && !options.force) await refuseIncomparable(connection, source);

    const cost = mirroringCost(await estimateRows(connection, source));
    const feedIsOff = (await readFeedStatus(connection)) === "absent";
    const next = [
      ...(feedIsOff ? [startTheFeed(project.config)] : []),
      "Once the feed has written the table's history, run `coldtier deploy-views`.",
    ];
    if (options.dryRun) {
      const plan = wasSynced ? planBackfill(connection, requireMirror(source, sources)) : planAll(connection, source);
      return { ...(await plan), wasSynced, cost, next };
    }

    project.notify({ kind: "step", table, message: cost });
    return withShadowLock(connection, source, async () => {
      const mirrored = wasSynced ? requireMirror(source, sources) : await switchOn(project, connection, source);
      return { ...(await fillShadow(project, connection, mirrored, options)), wasSynced, cost, next };
    });
  });
}

/** The holds come first, so that the gate can never open on an unheld chunk, and the table is locked only for a moment. */
async function switchOn({ signal }: Project, connection: Connection, source: Source) {
  const before = await listPartitions(connection, source);
  try {
    await holdAll(connection, source, before, signal);
    return await yielding(connection, signal, async () => {
      await connection.query("SELECT lakets.enable_sync($1, $2)", [source.name, source.schema]);
      const sources = await listSources(connection);
      return requireMirror(sources.find((each) => each.oid === source.oid) ?? source, sources);
    });
  } catch (error) {
    for (const partition of await listPartitions(connection, source)) {
      const wasHeld = before.some(({ oid, held }) => held && oid === partition.oid);
      if (!wasHeld) await yielding(connection, undefined, () => release(connection, source, partition, null));
    }
    throw error;
  }
}

async function planAll(connection: Connection, source: Source): Promise<BackfillResult> {
  const chunks = [];
  for (const { from, to, relation } of await listPartitions(connection, source)) {
    const [row] = await connection.query(`SELECT count(*) FROM ${relation}`);
    chunks.push({ from, to, rows: Number(row?.count) });
  }
  return backfillResult(source.table, true, chunks);
}

async function refuseIncomparable(connection: Connection, source: Source): Promise<void> {
  const columns = await incomparableColumns(connection, source);
  if (columns.length === 0) return;
  const named = columns.map((column) => `${column.name} (${column.type})`).join(", ");
  throw new ColdtierError({
    code: "UNMIRRORABLE_TYPE",
    kind: "check",
    table: source.table,
    message: `LakeTS' mirror trigger cannot compare ${named}, so with sync on every UPDATE and DELETE would fail.`,
    hint: "Change the type (json to jsonb, others to text), or pass --force if the table only ever gets inserts.",
  });
}

/** The planner's count, where it has one. */
async function estimateRows(connection: Connection, source: Source): Promise<number> {
  let rows = 0;
  for (const { oid, relation } of await listPartitions(connection, source)) {
    const [row] = await connection.query(
      `SELECT CASE WHEN reltuples > 0 THEN reltuples::int8 ELSE (SELECT count(*) FROM ${relation}) END AS rows
       FROM pg_class WHERE oid = $1::oid`,
      [oid],
    );
    rows += Number(row?.rows);
  }
  return rows;
}

function mirroringCost(rows: number): string {
  const milliseconds = Math.round(rows * SCAN_MS_PER_ROW);
  const each = milliseconds < 1 ? "under 1 ms" : `about ${milliseconds.toLocaleString("en-US")} ms`;
  return (
    `With sync on, LakeTS scans the whole shadow for every row that is updated or deleted: ${each} a row at ` +
    `${count(rows, "row")}, and 67 ms more for each million. Retention does not shrink the shadow.`
  );
}
