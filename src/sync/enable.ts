import { command } from "../command.ts";
import { wantsGate } from "../config/config.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { deployOnceFed, startTheFeed } from "../history/feed-advice.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources, pickSource, readFeedStatus, type Source } from "../lakets/catalog.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { protect } from "../lakets/gating.ts";
import { holdAll, release } from "../lakets/holds.ts";
import {
  incomparableColumns,
  type Mirrored,
  refuseNamesakes,
  refuseVirtual,
  requireMirror,
  withShadowLock,
} from "../lakets/mirror.ts";
import { refuseUncarriable } from "../lakets/names.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import { describeUnmirrored, findUnmirrored, wakeMirror } from "../lakets/triggers.ts";
import { grantWriters, missingGrants } from "../lakets/writers.ts";
import type { Project } from "../project.ts";
import { joinPg, type Pg, pg } from "../sql/postgres.ts";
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
  /** What the table's writers were granted, or would be, so that the mirror trigger works for them. */
  grants: string[];
  /** With sync on already: the SQL that made a missing or disabled trigger run again, or would. */
  mended: string[];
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
    if (!source.synced) refuseUncarriable(source, sources);
    await requirePrivileges(connection, source);
    await refuseVirtual(connection, source);
    if (!wasSynced && !options.force) await refuseIncomparable(project, connection, source);
    const start = wasSynced ? undefined : source.shadow ? "adopted" : "created";
    if (start === "adopted") await warnOfOldShadow(project, connection, source);

    const cost = mirroringCost(await estimateRows(connection, source));
    const feedIsOff = (await readFeedStatus(connection)) === "absent";
    const next = [...(feedIsOff ? [startTheFeed(project.config)] : []), `Run \`${deployOnceFed(project, table)}\`.`];
    const asMirrored = () => requireMirror(project, { ...source, synced: true }, sources);
    const mended = wasSynced ? await planMending(connection, asMirrored()) : [];
    // Before sync, whose first row may open LakeTS' own gate.
    if (wantsGate(project.config, source)) await protect(project, connection, source, Boolean(options.dryRun));
    if (options.dryRun) {
      const plan = source.shadow ? planBackfill(project, connection, asMirrored(), start) : planAll(connection, source);
      return { ...(await plan), wasSynced, cost, grants: await missingGrants(connection, source), mended, next };
    }

    project.notify({ kind: "step", table, message: cost });
    return withShadowLock(connection, source, async () => {
      if (mended.length > 0) await mendTrigger(project, connection, source, mended);
      const { mirrored, grants } = wasSynced
        ? await mendGrants(project, connection, asMirrored())
        : await switchOn(project, connection, source);
      const filled = await fillShadow(project, connection, mirrored, options, start);
      return { ...filled, wasSynced, cost, grants, mended, next };
    });
  });
}

/** LakeTS' drop_chronotable leaves the shadow behind, and enable_sync takes whatever has the name. */
async function warnOfOldShadow(project: Project, connection: Connection, { table, shadow }: Source): Promise<void> {
  const rows = shadow ? Number((await connection.query(pg`SELECT count(*) FROM ${shadow.relation}`))[0]?.count) : 0;
  const message =
    `${shadow?.relation} is left from an earlier table of this name, with ${count(rows, "row")}. ` +
    "Sync goes on in it, so those rows stay in the history and the archive, whether or not this table has them.";
  project.notify({ kind: "warning", table, message });
}

async function planMending(connection: Connection, source: Mirrored): Promise<Pg[]> {
  const found = await findUnmirrored(connection, source);
  const { statements, byHand } = wakeMirror(source, found);
  if (byHand.length === 0) return statements;
  throw new ColdtierError({
    code: "NOT_MIRRORING",
    kind: "check",
    table: source.table,
    message: `LakeTS has sync on, and ${describeUnmirrored(found)}.`,
    hint: ["Mend that, and then run this again:", pg`BEGIN;`, ...byHand, pg`COMMIT;`].join("\n"),
  });
}

async function mendTrigger(project: Project, connection: Connection, source: Source, statements: Pg[]) {
  await holdAll(connection, source, await listPartitions(connection, source), project.signal);
  await yielding(connection, project.signal, () => connection.script(joinPg(statements, "\n")));
  const { table } = source;
  const message =
    "Sync was on, and its trigger was missing or disabled. It runs again. The backfill adds the rows that it missed, " +
    `and \`${command(project, "verify", table, "--repair")}\` mends missed updates and deletes.`;
  project.notify({ kind: "warning", table, message });
}

/** With sync on already those writes fail already, so what cannot be granted must not keep a backfill from resuming. */
async function mendGrants(project: Project, connection: Connection, mirrored: Mirrored) {
  const grant = () => grantWriters(project, connection, mirrored);
  const grants = await yielding(connection, project.signal, grant).catch((error) => {
    if (!hasCode(error, "WRITERS_DENIED")) throw error;
    project.notify({ kind: "warning", table: mirrored.table, message: `${error.message} ${error.hint}` });
    return [];
  });
  return { mirrored, grants };
}

/** The holds come first, so that the gate can never open on an unheld chunk, and the table is locked only for a moment. */
async function switchOn(project: Project, connection: Connection, source: Source) {
  const { signal } = project;
  const before = await listPartitions(connection, source);
  try {
    await holdAll(connection, source, before, signal);
    return await yielding(connection, signal, async () => {
      const named = [source.name, source.schema];
      // With its flag on, LakeTS does nothing, even though the shadow is gone.
      if (source.synced) await connection.query(pg`SELECT lakets.disable_sync($1, $2)`, named);
      await connection.query(pg`SELECT lakets.enable_sync($1, $2)`, named);
      const sources = await listSources(connection);
      const mirrored = requireMirror(project, sources.find((each) => each.oid === source.oid) ?? source, sources);
      return { mirrored, grants: await grantWriters(project, connection, mirrored) };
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
    const [row] = await connection.query(pg`SELECT count(*) FROM ${relation}`);
    chunks.push({ from, to, rows: Number(row?.count) });
  }
  return backfillResult(source.table, true, chunks);
}

async function refuseIncomparable(project: Project, connection: Connection, source: Source): Promise<void> {
  const columns = await incomparableColumns(connection, source);
  if (columns.length === 0) return;
  const named = columns.map((column) => `${column.name} (${column.type})`).join(", ");
  throw new ColdtierError({
    code: "UNMIRRORABLE_TYPE",
    kind: "check",
    table: source.table,
    message: `LakeTS' mirror trigger cannot compare ${named}, so with sync on every UPDATE and DELETE would fail.`,
    hint: `Change the type (json to jsonb, others to text). If the table only ever gets inserts, run \`${command(project, "sync enable", source.table, "--force")}\`.`,
  });
}

/** The planner's count, where it has one. */
async function estimateRows(connection: Connection, source: Source): Promise<number> {
  let rows = 0;
  for (const { oid, relation } of await listPartitions(connection, source)) {
    const [row] = await connection.query(
      pg`SELECT CASE WHEN reltuples > 0 THEN reltuples::int8 ELSE (SELECT count(*) FROM ${relation}) END AS rows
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
    `${count(rows, "row")}, and 67 ms more for each million. Retention does not shrink the shadow; \`prune: true\` does.`
  );
}
