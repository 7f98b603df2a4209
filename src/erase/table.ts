import { withErasure } from "../archive/erasure.ts";
import { betweenPasses } from "../archive/pass-lock.ts";
import { renewSeals } from "../archive/seals.ts";
import { amendState } from "../archive/state.ts";
import type { Fact } from "../archive/statements/ledger.ts";
import { requireConverted } from "../archive/unconverted.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { discoverHistories } from "../history/discover.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import { updateJobsAfter } from "../jobs/update-sql.ts";
import { ensureInstalled, findInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { lsnValue } from "../lakets/catalog.ts";
import { withShadowLock } from "../lakets/mirror.ts";
import { sweepMirrors } from "../lakets/mirroring.ts";
import { inPostgres } from "../lakets/session.ts";
import { deployViews } from "../migrate/deploy.ts";
import type { Project } from "../project.ts";
import { withClaim } from "../reheat/carry.ts";
import type { Match } from "../values/match.ts";
import { type Cascade, countCascades, listReferences } from "./cascades.ts";
import { type ArchiveSide, archiveSide } from "./lakehouse.ts";
import { evictTelltales, withdrawProofs } from "./make-way.ts";
import { countPlaces, eraseLeases, eraseLive, type PostgresCounts, withPlaces } from "./postgres.ts";
import { inPresent, isInStep, mayBeRenamed, readTarget, type Target } from "./targets.ts";

/** Matching rows, by where they are. */
export interface Counts extends PostgresCounts {
  archive: number;
}

const NOTHING: PostgresCounts = { leases: 0, table: 0, shadow: 0, cache: 0 };

export async function countMatches(project: Project, target: Target): Promise<Counts> {
  const archive = target.state && archiveSide(project, target, target.state);
  const inPostgresNow = project.config.lakebase
    ? await inPostgres(project, (connection) =>
        withPlaces(project, connection, target, archive, (places) => countPlaces(connection, places)),
      )
    : NOTHING;
  return { ...inPostgresNow, archive: (await archive?.count()) ?? 0 };
}

export async function findCascades(project: Project, target: Target): Promise<Cascade[]> {
  const { source, state } = target;
  if (!source) return [];
  return inPostgres(project, async (connection) => {
    if ((await listReferences(connection, source.relation)).length === 0) return [];
    const archive = state && archiveSide(project, target, state);
    return withPlaces(project, connection, target, archive, async ({ table }) =>
      table ? countCascades(connection, table) : [],
    );
  });
}

/**
 * Postgres goes first, then the history's events, then the archive, which alone can tell the rows that match in a
 * retired column. Each step finds what is left for itself, so running it again finishes it.
 */
export async function eraseTable(given: Project, { table, state }: Target, match: Match): Promise<Counts> {
  const say = (message: string) => given.notify({ kind: "step", table, message });
  async function work(project: Project): Promise<Counts> {
    const hasHistory = state !== undefined && (await migrate(project, table));
    const target = await readTarget(project, table, match);
    const archive = target.state && archiveSide(project, target, target.state);
    if (!isInStep(target) && (target.source?.synced || (await archive?.hasHidden()))) throw outOfStep(project, table);
    await requireKnownValues(project, target);
    const rows = (await archive?.count()) ?? 0;
    if (rows > 0) await archive?.requireWholeSeals();

    const awaitsDeletes = hasHistory && target.shadow !== undefined;

    async function inLakehouse(): Promise<void> {
      if (!archive) return;
      say("erasing from the archive");
      if (hasHistory) await archive.noteEvents();
      await ((await archive.count()) > 0 ? archive.removeRows({ awaitsDeletes }) : renewSeals(project, table, []));
    }
    if (!project.config.lakebase) return inLakehouse().then(() => ({ ...NOTHING, archive: rows }));

    await inPostgres(project, async (connection) => {
      if (await findInstalled(connection)) await ensureInstalled(project, connection);
    });
    if (archive && rows > 0) await withdrawProofs(project, target, archive);
    if (awaitsDeletes) await archive?.putTwinsLast();
    if (archive) await evictTelltales(project, target, archive);
    return inPostgres(project, (connection) =>
      alone(project, connection, target, async () => {
        say("erasing from Postgres");
        const erased = await fromPostgres(project, connection, target, archive);
        await inLakehouse();
        return { ...erased, archive: rows };
      }),
    );
  }
  return given.config.lakebase ? betweenPasses(given, table, work) : work(given);
}

/** The target, once its archive knows the match's columns by their names. Until then its rows cannot even be counted. */
export async function withPresentNames(project: Project, target: Target, match: Match, dryRun: boolean) {
  if (!mayBeRenamed(target)) return requireKnownValues(project, target).then(() => target);
  if (!dryRun) await migrate(project, target.table);
  const migrated = await readTarget(project, target.table, match);
  if (mayBeRenamed(migrated)) throw outOfStep(project, target.table);
  return migrated;
}

/** No match can be told in a row whose value has yet to be converted. */
async function requireKnownValues(project: Project, { state, terms }: Target): Promise<void> {
  if (state) await requireConverted(project, state.definition, { columns: terms.flatMap(inPresent) });
}

/** The column may go by another name in one tier, which would then keep its rows. */
const outOfStep = (project: Project, table: string) =>
  new ColdtierError({
    code: "COLUMNS_DIFFER",
    kind: "check",
    table,
    message: "Table, shadow and archive do not have the same columns. Nothing is erased from this table.",
    hint: `Run \`${deployOnceFed(project, table)}\`, and then this again. If they still differ, \`${command(project, "doctor", table)}\` says why.`,
  });

/** A history that waits to be drained or read would bring the rows back. False if the table has none any more. */
async function migrate(project: Project, table: string): Promise<boolean> {
  if (project.config.lakebase) await inPostgres(project, sweepMirrors);
  if (!(await discoverHistories(project)).has(table)) return false;
  const { tables } = await deployViews(project, { tables: [table] });
  await updateJobsAfter(project, tables);
  const problem = tables[0]?.problem;
  if (problem?.code === "HISTORY_MISSING") return false;
  if (problem)
    throw new ColdtierError({ ...problem, message: `${problem.message} Nothing is erased from this table.` });
  return true;
}

/** No re-heat loads from an older version of the archive meanwhile, and no backfill copies a row. Staging tables go. */
async function alone<T>(
  project: Project,
  connection: Connection,
  { table, source }: Target,
  work: () => Promise<T>,
): Promise<T> {
  if (!source) return work();
  const locked = () => withShadowLock(connection, source, work);
  const hasLeases = source.kind === "chronotable" && (await findInstalled(connection));
  return hasLeases ? withClaim(project, connection, { table, parent: Number(source.oid) }, locked) : locked();
}

function fromPostgres(project: Project, connection: Connection, target: Target, archive: ArchiveSide | undefined) {
  return withPlaces(project, connection, target, archive, async (places) => {
    const counts = await countPlaces(connection, places);
    await eraseLeases(project, connection, places);
    if (counts.table + counts.shadow + counts.cache === 0) return counts;
    // The ledger has the transaction before the history can, so its deletes never meet the guard.
    await eraseLive(project, connection, target, places, async (xids, lsn) => {
      if (!target.state || (places.shadow ? counts.shadow : counts.table) === 0) return;
      const facts = xids.map((xid): Fact => ({ fact: "transaction", act: "erasing", xid, lsn: String(lsnValue(lsn)) }));
      await amendState(project, target.state.definition, (state) => withErasure(state, { lsn }), facts);
    });
    return counts;
  });
}
