import { readBacklog } from "../archive/backlog.ts";
import { presentHistory } from "../archive/changed.ts";
import { outputsOf } from "../archive/definition.ts";
import { erasingDeletes } from "../archive/erasure.ts";
import { sameTable } from "../archive/lineage.ts";
import { subjectOf } from "../archive/statements/subject.ts";
import { command } from "../command.ts";
import { findHistories } from "../history/discover.ts";
import { MOST_VERSIONS, reachableUntil } from "../history/versions.ts";
import { feedEntryOf, listSources, lsnValue, readFeedStatus } from "../lakets/catalog.ts";
import { isQueueing } from "../lakets/mirror.ts";
import { rollupsOf } from "../lakets/rollups.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { copyComment } from "../restore/new-table.ts";
import { displayName, qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { pg } from "../sql/postgres.ts";
import { isColumnType } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { total } from "../total.ts";
import type { Match } from "../values/match.ts";
import { countRows } from "./lakehouse.ts";
import { countMatches } from "./table.ts";
import { conditionOn, hasColumns, matchesIn, readTarget, relationsWhere, type Target } from "./targets.ts";

/** A place that has erased rows still, or may have. */
export interface Remainder {
  place:
    | "leases"
    | "table"
    | "shadow"
    | "cache"
    | "archive"
    | "postgres"
    | "feed"
    | "history"
    | "abandoned history"
    | "rollup"
    | "copy"
    | "old files";
  /** The object, where the place does not say which. */
  name: string | null;
  /** Rows, or in a history events. Null where they cannot be counted. */
  rows: number | null;
  /** What removes them now: a command, or SQL for the place's own engine. */
  command: string | null;
  /** For old files: from when VACUUM can take them, in ISO 8601. */
  vacuumAfter?: string | undefined;
}

export const matchFlags = (match: Match) =>
  Object.entries(match).flatMap(([column, values]) => values.flatMap((value) => ["--match", `${column}=${value}`]));

/** Looks everywhere again. Without `tiers`, it leaves out the places that an erasure itself takes the rows from. */
export async function findRemainders(
  project: Project,
  table: string,
  match: Match,
  { tiers = true } = {},
): Promise<Remainder[]> {
  const target = await readTarget(project, table, match);
  const again = (name: string) => command(project, "erase", name, ...matchFlags(match), "--yes");
  const counts = tiers ? Object.entries(await countMatches(project, target)) : [];
  const histories = await listHistories(project, target);
  return [
    ...counts.flatMap(([place, rows]): Remainder[] =>
      rows > 0 ? [{ place: place as Remainder["place"], name: null, rows, command: again(table) }] : [],
    ),
    ...(isQueueing(target.source)
      ? [{ place: "shadow" as const, name: "coldtier.queue", rows: null, command: again(table) }]
      : []),
    ...(await inHistories(project, target, histories)),
    ...(project.config.lakebase
      ? await besideTheTable(project, target, match, again)
      : [{ place: "postgres" as const, name: null, rows: null, command: null }]),
    ...(await inOldFiles(project, target, histories)),
  ];
}

/** `isFed` is the one that a new snapshot would overwrite. */
async function listHistories(project: Project, { table, source, state }: Target) {
  const histories = (await findHistories(project))?.get(table);
  if (!histories) return [];
  const present =
    (source?.synced || !project.config.lakebase) && (await presentHistory(project, histories, state)).history;
  return histories.candidates.map((name) => ({
    history: { ...project.config.lakehouse.historySchema, name },
    isFed: name === present,
  }));
}

type Histories = Awaited<ReturnType<typeof listHistories>>;

async function inHistories(project: Project, target: Target, histories: Histories): Promise<Remainder[]> {
  const lakehouse = await project.lakehouse();
  const resnapshot = command(project, "sync resnapshot", target.table);
  const found: Remainder[] = [];
  for (const { history, isFed } of histories) {
    const columns = (await lakehouse.columns(history)).flatMap(({ name, type }) =>
      isColumnType(type) ? { name, type } : [],
    );
    const matches = matchesIn(target, ({ names }) =>
      columns.filter(({ name }) => names.some((each) => sameName(each, name))),
    );
    const rows = await countEvents(project, target, history, matches);
    if (rows === 0) continue;
    const deletion = `${sql`DELETE FROM ${qualified(history)} WHERE ${matches}`.render(lakehouse.dialect).replaceAll("\nAND ", " AND ")};`;
    found.push({
      place: isFed ? "history" : "abandoned history",
      name: displayName(history),
      rows,
      command: isFed ? resnapshot : deletion,
    });
  }
  if (await isOnItsWay(project, target)) found.push({ place: "feed", name: null, rows: null, command: resnapshot });
  return found;
}

/** A row that matched in a retired column is known in the history only by the erasure's own delete. */
async function countEvents(
  project: Project,
  { state, terms, source }: Target,
  history: TableName,
  matches: Sql,
): Promise<number> {
  const shown = await countRows(project, sql`${qualified(history)} WHERE ${matches}`);
  const mayHaveHidden =
    state?.erasure?.cursor &&
    source?.synced &&
    sameTable(history, state.history) &&
    terms.some(({ retired }) => retired.length > 0);
  if (shown > 0 || !mayHaveHidden || (await readBacklog(project, state)).changed) return shown;
  const subject = subjectOf(project.config.lakehouse, state.definition, { table: history });
  return Math.max(await countRows(project, erasingDeletes(subject)), 1);
}

/** Whether the feed has yet to deliver the last erasure's deletes, which have the values too. */
async function isOnItsWay(project: Project, { state, source }: Target): Promise<boolean> {
  const lsn = state?.erasure?.lsn;
  if (!lsn || !source?.synced) return false;
  const committed = feedEntryOf(await inPostgres(project, readFeedStatus), source)?.committedLsn;
  return !committed || lsnValue(committed) <= lsnValue(lsn);
}

/** LakeTS has a record of it as a chunk, whatever that says, and it is no partition. */
const IS_DETACHED = pg`NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = own.oid AND NOT inhdetachpending) AND EXISTS (
  SELECT FROM lakets._chunk_metadata JOIN lakets._chronotable_registry AS entry ON entry.id = chronotable_id
  WHERE entry.id = $1 AND own.relnamespace = to_regnamespace(quote_ident(schema_name))
    AND own.relname = substr(chunk_name, length(schema_name) + 2)::name)`;

/** Its RollUps, its detached partitions, and the tables that `reheat --into` has made of it. */
async function besideTheTable(
  project: Project,
  target: Target,
  match: Match,
  erasing: (table: string) => string,
): Promise<Remainder[]> {
  const found: Remainder[] = [];
  const rollups = await inPostgres(project, async (connection) => {
    const isCopy = pg`starts_with(obj_description(own.oid, 'pg_class'), $1)`;
    const copies = [
      ...(await relationsWhere(connection, isCopy, [copyComment(target.table)])),
      ...(target.source?.kind === "chronotable"
        ? await relationsWhere(connection, IS_DETACHED, [target.source.id])
        : []),
    ];
    for (const copy of copies) {
      const where = await conditionOn(connection, copy, target);
      const [access] = await connection.query(pg`SELECT has_table_privilege($1, 'SELECT') AS granted`, [copy.relation]);
      const rows =
        where && access?.granted
          ? Number((await connection.query(pg`SELECT count(*) FROM ${copy.relation} WHERE ${where}`))[0]?.count)
          : null;
      if (rows !== 0)
        found.push({
          place: "copy",
          name: copy.relation,
          rows,
          command: rows ? pg`DELETE FROM ${copy.relation} WHERE ${where ?? pg`false`};` : null,
        });
    }
    return target.source ? rollupsOf(connection, await listSources(connection), target.source) : [];
  });
  for (const { table, relation } of rollups) {
    const rollup = await readTarget(project, table, match);
    // One without the column may count the rows among others, which nothing can take apart.
    const counts = hasColumns(rollup) ? await countMatches(project, rollup) : undefined;
    const rows = counts ? total(Object.values(counts), Number) : null;
    if (!counts && rollup.isOpaque) found.push({ place: "copy", name: relation, rows, command: null });
    else if (rows !== 0) found.push({ place: "rollup", name: table, rows, command: counts ? erasing(table) : null });
  }
  return found;
}

/** Delta keeps a replaced file until its retention has passed, and a VACUUM after that. */
async function inOldFiles(project: Project, { table, state }: Target, histories: Histories): Promise<Remainder[]> {
  if (!state?.erasure) return [];
  const lakehouse = await project.lakehouse();
  const erasedAt = new Date(state.erasure.at);
  const { archive } = outputsOf(project.config.lakehouse, table);
  const found: Remainder[] = [];
  for (const object of [archive, ...histories.map(({ history }) => history)]) {
    const versions = await lakehouse.versions(object, MOST_VERSIONS);
    const replaced =
      object === archive
        ? erasedAt
        : versions.findLast(({ rewrites, committedAt }) => rewrites && committedAt >= erasedAt)?.committedAt;
    if (versions.length === 0 || !replaced) continue;
    const due = await reachableUntil(lakehouse, { table: object, committedAt: replaced });
    if (versions.some(({ operation, committedAt }) => operation === "VACUUM END" && committedAt >= due)) continue;
    const vacuum = `${sql`VACUUM ${qualified(object)}`.render(lakehouse.dialect)};`;
    found.push({
      place: "old files",
      name: displayName(object),
      rows: null,
      command: due <= new Date() ? vacuum : null,
      vacuumAfter: due.toISOString(),
    });
  }
  return found;
}
