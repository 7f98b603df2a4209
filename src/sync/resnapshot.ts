import { presentHistory } from "../archive/changed.ts";
import { requirePair } from "../archive/pairing.ts";
import { betweenPasses } from "../archive/pass-lock.ts";
import { findAllShortfalls, notSealed } from "../archive/shortfalls.ts";
import { findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { requireDuration } from "../duration.ts";
import { ColdtierError, type Problem } from "../errors.ts";
import { discoverHistories } from "../history/discover.ts";
import { FEED_WAIT } from "../history/feed-advice.ts";
import { updateJobsAfter } from "../jobs/update-sql.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { feedEntryOf, readFeedStatus } from "../lakets/catalog.ts";
import { hasMarker, type Mirrored } from "../lakets/mirror.ts";
import { followMirror } from "../lakets/mirroring.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import { MARKER_COLUMN } from "../marker-column.ts";
import { type DeployedTable, deployViews } from "../migrate/deploy.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { qualified, sql, type TableName } from "../sql/fragment.ts";
import { joinPg, type Pg, pg, quoteName } from "../sql/postgres.ts";
import { untilSettled } from "../until-settled.ts";
import { type Chosen, chooseTables } from "../verify/choose.ts";

export interface ResnapshotOptions {
  table: string;
  /** How long to wait for the feed, in all. */
  wait?: string | undefined;
  dryRun?: boolean | undefined;
}

export interface ResnapshotResult {
  table: string;
  dryRun: boolean;
  /** It took up one that had been cut short. */
  resumed: boolean;
  /** The events in the history. A dry run has none afterwards. */
  eventsBefore: number;
  eventsAfter: number | null;
}

/** Where a resnapshot stands: whether Postgres has the marker column, and whether the history has. */
interface Marks {
  inPostgres: boolean;
  inHistory: boolean;
  isStreaming: boolean;
  history: TableName | undefined;
}

/**
 * Has the feed write a new snapshot of a history, and migrates to it. The feed does so when a column comes or goes, so
 * this adds one, waits, and drops it again. Run again, it resumes.
 */
export async function resnapshot(project: Project, options: ResnapshotOptions): Promise<ResnapshotResult> {
  const { dryRun = false } = options;
  const deadline = Date.now() + requireDuration("--wait", options.wait ?? FEED_WAIT) * 1000;
  const source = await ((await chooseTables(project, [options.table]))[0] as Chosen).find();
  const { table } = source;
  await inPostgres(project, (connection) => requirePrivileges(connection, source));
  if (!dryRun) await upgradeArchive(project, table);
  await requirePair(project, table);

  let marks = await readMarks(project, source);
  const isUnderWay = marks.inPostgres || marks.inHistory;
  const result = {
    table,
    dryRun,
    resumed: isUnderWay,
    eventsBefore: await countEvents(project, marks),
    eventsAfter: null,
  };
  if (!isUnderWay) {
    const ask = async (held: Project) => {
      if (await catchUpFirst(held, source, dryRun)) return false;
      if (!dryRun) await addMarker(held, source);
      return true;
    };
    const isAsked = await (dryRun ? ask(project) : betweenPasses(project, table, ask));
    if (!isAsked) return { ...result, resumed: true, eventsAfter: dryRun ? null : result.eventsBefore };
  }
  if (dryRun) return result;

  async function until(isThere: (now: Marks) => boolean, which: string) {
    project.notify({ kind: "step", table, message: `Waiting for the feed's snapshot, the ${which} of two.` });
    const isWaiting = (now: Marks) => !now.isStreaming || !isThere(now);
    const patience = { deadline, signal: project.signal, isCheap: true };
    marks = await untilSettled(() => readMarks(project, source), isWaiting, patience);
    if (isWaiting(marks)) throw stillPending(project, source, marks);
  }
  if (!isUnderWay || marks.inPostgres) {
    await until(({ inHistory, inPostgres }) => inHistory || !inPostgres, "first");
    await dropMarker(project, source);
  }
  await until(({ inHistory }) => !inHistory, "second");

  const [deployed] = (await deployViews(project, { tables: [table] })).tables;
  await updateJobsAfter(project, deployed ? [deployed] : []);
  if (deployed?.problem) throw new ColdtierError(deployed.problem);
  return { ...result, eventsAfter: await countEvents(project, marks) };
}

/** For `maintain`: takes one that was cut short a step further. True while one is under way. */
export async function finishResnapshot(project: Project, source: Mirrored): Promise<boolean> {
  if (!(await inPostgres(project, (connection) => hasMarker(connection, source.shadow)))) return false;
  const { inHistory, isStreaming } = await readMarks(project, source);
  if (inHistory && isStreaming) await dropMarker(project, source);
  return true;
}

/** LakeTS' own trigger writes by position, so under that the table has to change with its shadow. */
function addMarker(project: Project, source: Mirrored): Promise<void> {
  return inPostgres(project, async (connection) => {
    const isOurs = ["installed", "kept"].includes(await followMirror(project, connection, source, false));
    const tables = isOurs ? [source.shadow] : [source, source.shadow];
    await alter(project, connection, tables, pg`ADD IF NOT EXISTS ${quoteName(MARKER_COLUMN)} boolean`);
  });
}

function dropMarker(project: Project, source: Mirrored): Promise<void> {
  return inPostgres(project, async (connection) => {
    const tables = (await hasMarker(connection, source)) ? [source, source.shadow] : [source.shadow];
    await alter(project, connection, tables, pg`DROP IF EXISTS ${quoteName(MARKER_COLUMN)}`);
  });
}

function alter({ signal }: Project, connection: Connection, tables: readonly { relation: Pg }[], change: Pg) {
  const statements = tables.map(({ relation }) => pg`ALTER TABLE ${relation} ${change};`);
  return yielding(connection, signal, () => connection.script(joinPg(statements, "\n")));
}

/** A faulty history is what a new snapshot is for. */
const OF_THE_HISTORY = ["UNREADABLE_EVENT", "SNAPSHOT_DIFFERS", "SNAPSHOT_PENDING"];

/**
 * Whatever only the history shows must be settled before it is overwritten. True if the feed has written a snapshot
 * that the archive had yet to read, such as the last of an earlier run.
 */
async function catchUpFirst(project: Project, source: Mirrored, dryRun: boolean): Promise<boolean> {
  const { table } = source;
  const refuse = (problem: Problem) =>
    new ColdtierError({ ...problem, message: `${problem.message} No snapshot has been asked for.` });
  if (!(await discoverHistories(project)).has(table)) return false;
  const { tables } = await deployViews(project, { tables: [table], dryRun });
  if (!dryRun) await updateJobsAfter(project, tables);
  const [{ outcome, problem }] = tables as [DeployedTable];
  if (problem && !problem.code.startsWith("HISTORY_") && !OF_THE_HISTORY.includes(problem.code)) throw refuse(problem);
  if (problem || outcome === "migrated") return !problem;
  const state = await findState(project, table);
  const short = state ? await findAllShortfalls(project, source, state) : [];
  if (state && short.length > 0) throw refuse(await notSealed(project, source, state, short));
  return false;
}

async function readMarks(project: Project, source: Mirrored): Promise<Marks> {
  const found = await inPostgres(project, async (connection) => ({
    inPostgres: await hasMarker(connection, source.shadow),
    isStreaming: feedEntryOf(await readFeedStatus(connection), source)?.status === "STREAMING",
  }));
  const histories = (await discoverHistories(project)).get(source.table);
  if (!histories) return { ...found, inHistory: false, history: undefined };
  const history = {
    ...project.config.lakehouse.historySchema,
    name: (await presentHistory(project, histories, await findState(project, source.table))).history,
  };
  const columns = await (await project.lakehouse()).columns(history);
  return { ...found, inHistory: columns.some(({ name }) => name === MARKER_COLUMN), history };
}

async function countEvents(project: Project, { history }: Marks): Promise<number> {
  if (!history) return 0;
  return Number(
    (await (await project.lakehouse()).query(sql`SELECT count(*) AS n FROM ${qualified(history)}`, project))[0]?.n,
  );
}

function stillPending(project: Project, { table }: Mirrored, { inPostgres }: Marks): ColdtierError {
  const meanwhile = inPostgres ? ` Until then the shadow has the empty column ${MARKER_COLUMN}.` : "";
  return new ColdtierError({
    code: "SNAPSHOT_PENDING",
    kind: "check",
    table,
    message: `The feed has yet to write its snapshot.${meanwhile}`,
    hint: `Run \`${command(project, "sync resnapshot", table)}\` to go on waiting. The next pass of maintain also finishes it.`,
  });
}
