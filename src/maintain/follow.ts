import { isSetBack } from "../archive/estranged.ts";
import { findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { wantsGate } from "../config/config.ts";
import { type Problem, toProblem } from "../errors.ts";
import { findHistories } from "../history/discover.ts";
import { RESTART_THE_FEED } from "../history/feed-advice.ts";
import { updateDeployedSql } from "../jobs/update-sql.ts";
import type { Source } from "../lakets/catalog.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { type GateChange, installGate, removeGate, shutGate } from "../lakets/gating.ts";
import { isMirrored, type Mirrored } from "../lakets/mirror.ts";
import { followMirror, type MirrorChange, sweepMirrors } from "../lakets/mirroring.ts";
import { inPostgres } from "../lakets/session.ts";
import { sealChunks } from "../lifecycle/seal.ts";
import { alignShadows, keepMirrorBuilt } from "../migrate/align.ts";
import { type DeployedTable, deployViews } from "../migrate/deploy.ts";
import { refresh } from "../refresh/refresh.ts";
import { backfill } from "../sync/backfill.ts";
import { finishResnapshot } from "../sync/resnapshot.ts";
import { sameName } from "../text.ts";
import { type Located, locate, type Round } from "./round.ts";

/**
 * The first step of a pass: sets the gate and the mirror, keeps the archive on the present history, and the shadow level with the
 * table. Returns what has stopped the refresh, and how the table stood after that.
 */
export async function follow(
  round: Round,
  { source, mirrored, isShared, state, standing }: Located,
): Promise<{ stop: Problem | undefined; located: Located }> {
  const { project, dryRun, report, attempt } = round;
  const isOwnDatabase = standing?.is !== "estranged";
  if (!isOwnDatabase && standing?.problem) round.object(standing.problem);
  if (source?.kind === "chronotable" && (source.synced || state))
    report.gate =
      (await attempt(() => followGate(round, source, isOwnDatabase ? undefined : standing?.problem))) ?? "none";

  if (source && isOwnDatabase && !isShared) report.mirror = (await attempt(() => tendMirror(round, source))) ?? "none";

  /** Before the refresh, so that someone else's prune of a cleared chunk meets a seal. */
  async function sealCleared(): Promise<number> {
    if (
      mirrored?.kind !== "chronotable" ||
      !state?.feeder ||
      !sameName(String(state.definition.time), String(mirrored.time)) ||
      state.isMigrating ||
      !isOwnDatabase ||
      dryRun
    )
      return 0;
    // Whatever fails here is met again, by the refresh or by the sealing after it.
    const { sealed = 0 } = (await sealChunks(round, mirrored, { clearedOnly: true }).catch(() => undefined)) ?? {};
    report.sealed += sealed;
    return sealed;
  }
  await sealCleared();

  // Without Postgres' word, a migration would miss a rename, and forget which database feeds the archive.
  const hasWord = isOwnDatabase && (round.hasPostgres || !project.config.lakebase);
  const mayMigrate = hasWord && Boolean((await findHistories(project))?.has(report.table));
  const followIt = () => followHistory(round, mayMigrate).catch((error) => toProblem(error, report.table));
  let stop = mayMigrate || state ? await followIt() : undefined;
  // A chunk may have been dropped and pruned a moment ago.
  while (stop?.code === "REMOVALS" && (await sealCleared()) > 0) stop = await followIt();
  if (stop) round.sort(stop);
  // A deployment does that for a table that has a history.
  if (hasWord && !mayMigrate) await alignShadows(project, [report.table], dryRun);
  const located = await locate(round);
  const { state: followed } = located;
  if (followed) await attempt(() => round.since.lookAtArchive(followed, { isRefreshed: !stop && !dryRun }));
  if (!mirrored || !isOwnDatabase) return { stop, located };

  // The guard has to see a prune before its rows are mirrored again.
  if (stop?.code !== "REMOVALS") await attempt(() => followTable(round, mirrored));
  if (!dryRun && (await attempt(() => finishResnapshot(project, mirrored)))) {
    const { table } = report;
    const message = "The feed has yet to finish the snapshots that sync resnapshot asked for.";
    const hint = `${RESTART_THE_FEED} Then run \`${command(project, "sync resnapshot", table)}\`.`;
    round.sort({ code: "SNAPSHOT_PENDING", kind: "check", table, message, hint });
  }
  return { stop, located };
}

/** Brings the gate in line with the configuration. It is left to the archive that this database is paired with. */
function followGate(
  { project, dryRun }: Round,
  source: Source,
  estrangement: Problem | undefined,
): Promise<GateChange> {
  return inPostgres(project, async (connection) => {
    const isWanted = wantsGate(project.config, source);
    if (isSetBack(estrangement)) {
      if (!dryRun) await shutGate(project, connection, source);
      return isWanted ? installGate(project, connection, source, dryRun) : "none";
    }
    if (estrangement && (isWanted || estrangement.code === "OTHER_ARCHIVE")) return "none";
    return (isWanted ? installGate : removeGate)(project, connection, source, dryRun);
  });
}

function tendMirror({ project, dryRun }: Round, source: Source): Promise<MirrorChange> {
  return inPostgres(project, async (connection) => {
    if (source.mirror !== "coldtier" && !dryRun) await sweepMirrors(connection);
    if (!isMirrored(source)) return "none";
    const change = await followMirror(project, connection, source, dryRun);
    if (change === "kept" && source.shadow.isAligned && !dryRun) await keepMirrorBuilt(project, connection, source);
    return change;
  });
}

/** Deploys, migrates and refreshes, or if not `mayMigrate` only refreshes. */
async function followHistory({ project, dryRun, report }: Round, mayMigrate: boolean): Promise<Problem | undefined> {
  const tables = [report.table];
  if (!mayMigrate) {
    const [refreshed] = (await refresh(project, { tables, dryRun })).tables;
    report.eventsRead += refreshed?.eventsRead ?? 0;
    return refreshed?.problem;
  }
  const deployed = (await deployViews(project, { tables, dryRun })).tables[0] as DeployedTable;
  if (!dryRun && "warehouseId" in project.config.lakehouse) {
    // On every pass, since a deployment from a stale lock file may have put the old SQL back.
    const { definition } = (await findState(project, report.table).catch(() => undefined)) ?? {};
    await updateDeployedSql(project, definition ? [definition] : [], deployed.steps.length > 0 ? [] : tables);
  }
  report.eventsRead += deployed.eventsRead;
  if (deployed.outcome !== "stopped" && deployed.outcome !== "failed") report.deployment = deployed.outcome;
  return deployed.problem;
}

/** The backfill itself refuses where it could double a row. */
async function followTable({ project, dryRun, report, since, await: delay }: Round, source: Mirrored): Promise<void> {
  const isHeld = (await inPostgres(project, (connection) => listPartitions(connection, source))).some(
    ({ held }) => held,
  );
  if (!isHeld && !(await since.shortcuts.gaps(source)).some(({ missing }) => missing > 0)) return;
  report.backfilled = (await backfill(project, { table: source.relation, dryRun })).rows;
  if (!dryRun) since.shadowChanged(source, { added: report.backfilled });
  if (report.backfilled > 0 && !dryRun)
    delay({ key: "BACKFILL", message: "The backfilled rows are on their way to the archive." });
}
