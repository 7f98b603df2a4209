import { command } from "../command.ts";
import { wantsGate, wantsMirror } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import { deployOnceFed, startTheFeed } from "../history/feed-advice.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources, pickSource, readFeedStatus, type Source } from "../lakets/catalog.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { protect } from "../lakets/gating.ts";
import { holdAll, release } from "../lakets/holds.ts";
import {
  isMirrored,
  type Mirrored,
  refuseNamesakes,
  refuseVirtual,
  requireMirror,
  withShadowLock,
} from "../lakets/mirror.ts";
import { followMirror, refuseFailingWrites, requireMirrorRights, takeOver } from "../lakets/mirroring.ts";
import { refuseUncarriable } from "../lakets/names.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import { describeUnmirrored, findUnmirrored, restartSync, wakeMirror } from "../lakets/triggers.ts";
import type { Project } from "../project.ts";
import { joinPg, type Pg, pg } from "../sql/postgres.ts";
import { count } from "../text.ts";
import { type BackfillOptions, type BackfillResult, backfillResult, fillShadow, planBackfill } from "./backfill.ts";

export interface EnableOptions extends BackfillOptions {
  /** Under `mirror: false`, switch it on even though a column's type will make updates and deletes fail. */
  force?: boolean | undefined;
}

export interface EnableResult extends BackfillResult {
  wasSynced: boolean;
  /** What mirroring costs updates and deletes. */
  cost: string;
  /** The statements by which it changed the shadow's privileges. */
  grants: string[];
  /** With sync on already: the SQL that made a missing or disabled trigger run again, or would. */
  mended: string[];
  next: string[];
}

const OUR_COST = "With sync on, each written row is also written to the shadow, where an index finds its old form.";

const LAKETS_COST =
  "With sync on, LakeTS' own trigger scans the whole shadow for every row that is updated or deleted: about 67 ms " +
  "for each million rows. Retention does not shrink the shadow; `prune: true` does.";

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
    const isOurs = wantsMirror(project.config, source);
    if (isOurs && !wasSynced) await requireMirrorRights(connection, source);
    const start = wasSynced ? undefined : source.shadow ? "adopted" : "created";
    if (start === "adopted") await warnOfOldShadow(project, connection, source);

    const cost = isOurs ? OUR_COST : LAKETS_COST;
    const feedIsOff = (await readFeedStatus(connection)) === "absent";
    const next = [...(feedIsOff ? [startTheFeed(project.config)] : []), `Run \`${deployOnceFed(project, table)}\`.`];
    const asMirrored = () => requireMirror(project, { ...source, synced: true }, sources);
    const mended = isMirrored(source) ? await planMending(connection, source, isOurs) : [];
    // Before sync, whose first row may open LakeTS' own gate.
    if (wantsGate(project.config, source)) await protect(project, connection, source, Boolean(options.dryRun));
    if (options.dryRun) {
      if (wasSynced) await followMirror(project, connection, asMirrored(), true);
      else if (!isOurs) await refuseFailingWrites(connection, source, { force: options.force, isNew: true });
      const plan = source.shadow ? planBackfill(project, connection, asMirrored(), start) : planAll(connection, source);
      return { ...(await plan), wasSynced, cost, grants: [], mended, next };
    }

    if (!isOurs) project.notify({ kind: "step", table, message: cost });
    if (isOurs) await ensureInstalled(project, connection, () => requireMirrorRights(connection, source));
    return withShadowLock(connection, source, async () => {
      if (mended.length > 0) await mendTrigger(project, connection, source, mended);
      const grants = wasSynced ? [] : await switchOn(project, connection, source, options.force);
      // Before the shadow is found fit or not: under our mirror, writes succeed whatever its columns.
      await followMirror(project, connection, await reread(connection, source), false);
      const mirrored = requireMirror(project, await reread(connection, source), sources);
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

async function planMending(connection: Connection, source: Mirrored, isOurs: boolean): Promise<Pg[]> {
  const found = await findUnmirrored(connection, source);
  const { statements, byHand } = wakeMirror(source, found, isOurs);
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

/** For a source that has its shadow. */
async function reread(connection: Connection, { oid }: Source): Promise<Mirrored> {
  return (await listSources(connection)).find((each) => each.oid === oid) as Mirrored;
}

/** The holds come first, so that the gate can never open on an unheld chunk, and the table is locked only for a moment. */
async function switchOn(project: Project, connection: Connection, source: Source, force = false) {
  const { signal } = project;
  const before = await listPartitions(connection, source);
  try {
    await holdAll(connection, source, before, signal);
    return await yielding(connection, signal, async () => {
      await connection.script(joinPg(restartSync(source), "\n"));
      const mirrored = requireMirror(project, await reread(connection, source), []);
      if (wantsMirror(project.config, source)) return takeOver(connection, mirrored);
      await refuseFailingWrites(connection, mirrored, { force, isNew: true });
      return [];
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
