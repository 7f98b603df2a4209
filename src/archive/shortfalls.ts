import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Source } from "../lakets/catalog.ts";
import { readColdness } from "../lakets/cold.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import type { TableAt } from "../sql/query.ts";
import { count } from "../text.ts";
import { describeRanges, type Range } from "../time.ts";
import { total } from "../total.ts";
import { inOrder, without } from "../values/spans.ts";
import { takeCensus } from "./claims.ts";
import { type Dropped, readFlows, recoverCommands, withDrops } from "./flow.ts";
import type { ArchiveState } from "./state.ts";

// A dropped chunk that is known to have had rows is never sealed with fewer. Only the history shows that someone has
// pruned one, and the next snapshot overwrites it, so Postgres keeps the count.

export interface Shortfall extends Range {
  /** The fewest rows that the chunk had. */
  rows: number;
}

/** What the history shows of these dropped chunks, which are in order. `drained` stands in for one that is overwritten. */
export async function findShortfalls(
  project: Project,
  source: Source,
  state: ArchiveState,
  ranges: readonly Range[],
  drained?: TableAt,
): Promise<Shortfall[]> {
  if (ranges.length === 0) return [];
  const flows = await readFlows(project, state, await withDrops(project, source, ranges), drained);
  const suspects = ranges.flatMap(({ from, to }, index) => {
    const { net = 0, purged = 0, deletes = 0, erased = 0, unapplied } = flows[index] ?? {};
    // Before the drop a prune looks like any delete, unless it leaves nothing.
    const rows = purged > 0 ? net + purged : Number(deletes > 0 && erased === 0);
    return rows > 0 && unapplied === 0 ? { from, to, rows } : [];
  });
  const census = await takeCensus(project, state.definition, suspects);
  return suspects.filter(({ rows }, index) => Number(census[index]?.rows) < rows);
}

/** The same for every dropped chunk that has no seal. */
export async function findAllShortfalls(project: Project, source: Source, state: ArchiveState, drained?: TableAt) {
  if (source.kind !== "chronotable" || !state.definition.time) return [];
  const sealed = state.sealing?.ranges ?? [];
  const { dropped } = await inPostgres(project, (connection) => readColdness(connection, source, sealed));
  return findShortfalls(project, source, state, without(dropped, sealed), drained);
}

export async function recordShortfalls(project: Project, { oid }: Source, found: readonly Shortfall[]): Promise<void> {
  if (found.length === 0) return;
  const statement = pg`
    INSERT INTO coldtier.shortfall AS known
    SELECT $1::oid, coldtier.range_of(each), (each ->> 'rows')::int8 FROM jsonb_array_elements($2::text::jsonb) AS each
    ON CONFLICT (parent, bounds) DO UPDATE SET least_rows = greatest(known.least_rows, excluded.least_rows)`;
  await inPostgres(project, async (connection) => {
    await ensureInstalled(project, connection);
    await connection.query(statement, [oid, JSON.stringify(found)]);
  });
}

export function readShortfalls(project: Project, { oid }: Source): Promise<Shortfall[]> {
  return inPostgres(project, async (connection) => {
    const [schema] = await connection.query(pg`SELECT to_regclass('coldtier.shortfall') IS NOT NULL AS installed`);
    const statement = pg`
      SELECT ${asIsoText(pg`lower(bounds)`)} AS from, ${asIsoText(pg`upper(bounds)`)} AS to, least_rows::float8 AS rows
      FROM coldtier.shortfall WHERE parent = $1::oid ORDER BY bounds`;
    return schema?.installed ? connection.query<Shortfall>(statement, [oid]) : [];
  });
}

/** Once these ranges are sealed. */
export async function forgetShortfalls(project: Project, source: Source, sealed: readonly Range[]): Promise<void> {
  if ((await readShortfalls(project, source)).length === 0) return;
  const statement = pg`
    DELETE FROM coldtier.shortfall WHERE parent = $1::oid
      AND bounds <@ (SELECT range_agg(coldtier.range_of(each)) FROM jsonb_array_elements($2::text::jsonb) AS each)`;
  await inPostgres(project, (connection) => connection.query(statement, [source.oid, JSON.stringify(sealed)]));
}

export async function notSealed(project: Project, source: Source, state: ArchiveState, short: readonly Shortfall[]) {
  const ranges = await withDrops(project, source, inOrder(short));
  const had = total(short, ({ rows }) => rows);
  const has = total(await takeCensus(project, state.definition, ranges), ({ rows }) => rows);
  const message =
    had > short.length
      ? `Rows were deleted from the shadow of ${describeRanges(ranges)} after retention dropped them, and the archive has followed. It has ${has.toLocaleString("en-US")} of at least ${count(had, "row")}.`
      : `Every row of ${describeRanges(ranges)} that retention has dropped was deleted from the shadow, and the archive has followed.`;
  const hint = await lossHint(project, state, ranges, short.every(({ rows }) => rows > 1) ? "their drops" : 0n);
  return { code: "NOT_SEALED", kind: "check", table: source.table, message, hint } satisfies Problem;
}

/** The way on where dropped chunks have lost rows that no check can restore. */
export async function lossHint(
  project: Project,
  state: ArchiveState,
  ranges: readonly Dropped[],
  since: Parameters<typeof recoverCommands>[3],
) {
  const { table } = state.definition;
  const runs = await recoverCommands(project, state, ranges, since);
  const back = runs.length > 0 ? runs : [command(project, "refresh", table, "--full")];
  return [
    "If the shadow was pruned, or the archive edited, this brings back the rows that the history still has:",
    ...back,
    command(project, "maintain", table),
    `If the rows were meant to go, or cannot be had back, \`${command(project, "maintain", table, "--accept")}\` seals what is left.`,
  ].join("\n");
}
