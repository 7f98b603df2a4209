import { anyRow } from "../archive/any-row.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { archiveMissing } from "../archive/estranged.ts";
import { readLedger } from "../archive/ledger.ts";
import { liftSeals } from "../archive/lift.ts";
import { findEstrangement, findRevived, readPairings, witness } from "../archive/pairing.ts";
import { archiveName } from "../archive/properties.ts";
import { type ArchiveState, stateOf } from "../archive/state.ts";
import { positionAt, subjectOf } from "../archive/statements/subject.ts";
import { command } from "../command.ts";
import { wantsGate, wantsMirror } from "../config/config.ts";
import { ColdtierError, type Problem, toProblem } from "../errors.ts";
import { startTheFeed } from "../history/feed-advice.ts";
import { listSources, namesakesOf } from "../lakets/catalog.ts";
import { protect } from "../lakets/gating.ts";
import { isMirrored } from "../lakets/mirror.ts";
import { followMirror } from "../lakets/mirroring.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import type { Column } from "../sql/types.ts";
import { sameName } from "../text.ts";
import type { Range } from "../time.ts";
import { describeRange } from "../time.ts";
import { inRanges } from "../values/ranges.ts";

// What a deployment settles with Postgres.

/** Gates the synced ChronoTables, with or without a history. It comes first, as retention waits for nobody. */
export async function gateTables(project: Project, named: readonly string[], dryRun: boolean): Promise<void> {
  const { config } = project;
  if (!config.lakebase) return;
  const isCovered = (table: string) =>
    !config.exclude.includes(table) && (named.length === 0 || named.some((name) => sameName(name, table)));
  await inPostgres(project, async (connection) => {
    for (const source of await listSources(connection))
      if (source.synced && isCovered(source.table) && wantsGate(config, source))
        await protect(project, connection, source, dryRun);
  }).catch((error) => {
    project.signal?.throwIfAborted();
    const { message, hint } = toProblem(error);
    project.notify({
      kind: "warning",
      message: `No gate could be installed. Without one, retention may drop rows that the archive lacks. ${message} ${hint}`,
    });
  });
}

/** Puts our mirror in the place of LakeTS' own, under which a change of the table alone would feed the archive wrong values. */
export async function mirrorTables(project: Project, deployed: readonly string[], dryRun: boolean): Promise<void> {
  const { config } = project;
  const sources = config.lakebase ? await inPostgres(project, listSources).catch(() => []) : [];
  for (const source of sources.filter(isMirrored)) {
    const { table, mirror } = source;
    const isDue = mirror === "lakets" && wantsMirror(config, source) && namesakesOf(source, sources).length === 0;
    if (!isDue || !deployed.includes(table)) continue;
    try {
      const change = await inPostgres(project, (connection) => followMirror(project, connection, source, dryRun));
      const message = `${dryRun ? "would install" : "installed"} the mirror in the place of LakeTS' own trigger function`;
      if (change === "installed") project.notify({ kind: "step", table, message });
    } catch (error) {
      project.signal?.throwIfAborted();
      const { message, hint } = toProblem(error);
      project.notify({ kind: "warning", table, message: `LakeTS' own trigger goes on mirroring. ${message} ${hint}` });
    }
  }
}

/**
 * Fails unless the table may be deployed without a person's word. A deployment that cannot ask Postgres may update an
 * archive, and creates none. `present` lists the output schema.
 */
export async function requireSides(project: Project, table: string, present: readonly string[] | undefined) {
  if (!project.config.lakebase) return;
  const { state: deployment } = await readLedger(project, table);
  const problem = await inPostgres(project, async (connection) => {
    const found = await findEstrangement(project, connection, table, deployment);
    if (found || present) return found;
    // A new schema of that name would keep UNDROP from bringing back the old one.
    const lost = (await readPairings(project, connection)).find(
      (each) => each.isHere && sameName(each.archive, archiveName(project, each.table)),
    );
    return lost && { ...archiveMissing(project, lost.table), table };
  }).catch((error): Problem | undefined => {
    project.signal?.throwIfAborted();
    const cause = toProblem(error, table);
    const message = `Only Postgres knows whether this table has had an archive, so none is created. ${cause.message}`;
    return deployment ? undefined : { ...cause, message };
  });
  if (problem) throw new ColdtierError(problem);
}

/** A person has said that the two sides go together as they are. It comes before the archive reads its history. */
export async function adopt(
  project: Project,
  state: ArchiveState,
  refresh: (() => unknown) | undefined,
): Promise<void> {
  const { table } = state.definition;
  if (!project.config.lakebase) return;
  const { revived, isDatabaseBehind } = await findRevived(project, state);
  // A prune that is waiting must meet the seals, unless a restore has undone it. An update must not.
  if (refresh && isDatabaseBehind && revived.length > 0 && (await awaitsRemovals(project, state, revived)))
    await refresh();
  await liftSeals(project, await stateOf(project, state.definition), revived);
  if (revived.length > 0) {
    const span = describeRange({ from: revived[0]?.from ?? null, to: revived.at(-1)?.to ?? null });
    const next = `If the history is from before the restore, run \`${command(project, "sync resnapshot", table)}\`. Then \`${command(project, "verify", table)}\` shows what differs.`;
    project.notify({
      kind: "warning",
      table,
      message: `Chunks of ${span} are hot again, and no longer sealed. Every archived row is kept. ${next}`,
    });
  }
  await witness(project, table, { adopts: true });
  const problem = await inPostgres(project, (connection) =>
    findEstrangement(project, connection, table, { feeder: state.feeder }),
  );
  if (problem) {
    const message = "The feed does not carry this database's shadow, so it cannot become the archive's feeder.";
    throw new ColdtierError({ ...problem, message, hint: `${startTheFeed(project.config)} Then run this again.` });
  }
}

/** Whether a transaction that the archive has yet to apply removes more rows from these ranges than it adds. */
function awaitsRemovals(project: Project, { definition, history, progress }: ArchiveState, ranges: readonly Range[]) {
  const subject = subjectOf(project.config.lakehouse, definition, { table: history });
  const { event } = subject;
  const transactions = sql`
    (
      SELECT sum(${subject.event.sign}) AS net FROM ${subject.history}
      WHERE ${event.position} > ${positionAt(subject, String(progress.reached))} AND ${inRanges(timeColumnOf(definition) as Column, ranges)}
      GROUP BY ${event.xid}
    ) AS waiting
  `;
  return anyRow(project, transactions, sql`net < 0`);
}
