import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { ColdtierError, type Problem } from "../errors.ts";
import { type StatusResult, status } from "../health/status.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { maintain } from "../maintain/maintain.ts";
import { deployViews } from "../migrate/deploy.ts";
import { type OpenOptions, withProject } from "../open.ts";
import type { Project } from "../project.ts";
import { refresh } from "../refresh/refresh.ts";
import { reheat } from "../reheat/reheat.ts";
import { qualified, type Sql, sql } from "../sql/fragment.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";
import { enableSync } from "../sync/enable.ts";
import { count } from "../text.ts";
import { total } from "../total.ts";
import { capturedChanges } from "./changes.ts";
import { createFeed, type Feed } from "./feed.ts";
import { checkFolder, DEMO_FOLDER, prepareFolder } from "./folder.ts";
import { installStandIn } from "./stand-in.ts";

export interface DemoOptions extends Pick<OpenOptions, "signal" | "onNotice"> {
  folder?: string | undefined;
  dryRun?: boolean | undefined;
  /** Called with each line of the story as it happens. */
  onStep?: ((step: string) => void) | undefined;
}

export interface DemoResult {
  folder: string;
  dryRun: boolean;
  steps: string[];
  figures?: DemoFigures;
  status?: StatusResult;
}

export interface DemoFigures {
  written: number;
  corrected: number;
  deleted: number;
  events: number;
  archived: number;
  droppedChunks: number;
  hot: number;
  /** Chunks that the gate held back, chunks that were sealed, and rows that left the shadow. */
  heldChunks: number;
  sealedChunks: number;
  pruned: number;
  reheated: number;
  /** Events left in the history for a `refresh` to find. */
  unapplied: number;
}

const TABLE = pg`
  CREATE TABLE metrics (time timestamptz NOT NULL, device text NOT NULL, cpu float8);
  SELECT lakets._ensure_partitions(lakets.create_chronotable('metrics', 'time', '1 day'), 10, 1)`;

/** A reading every five minutes from each of 36 devices, from $1 to $2 hours before today began. */
const READINGS = pg`
  INSERT INTO metrics
  SELECT time, 'device-' || lpad(n::text, 2, '0'), 50 + 40 * sin(extract(epoch FROM time) / 9000 + n)
  FROM generate_series($3::timestamptz - $1 * interval '1h', $3::timestamptz - $2 * interval '1h' - interval '5m', '5m') AS time,
    generate_series(1, 36) AS n`;

const daysAgo = (today: string, days: number) =>
  new Date(Date.parse(today) - days * 86_400_000).toISOString().slice(0, 10);

/** The feed from the demo's PGlite to its DuckDB. */
export async function demoFeed(project: Project): Promise<Feed> {
  const { historySchema } = project.config.lakehouse;
  const [lakebase, lakehouse] = await Promise.all([project.lakebase(), project.lakehouse()]);
  await lakehouse.query(sql`CREATE SCHEMA IF NOT EXISTS ${qualified(historySchema)}`);
  return createFeed({ lakebase, lakehouse, historySchema, source: capturedChanges });
}

/** Runs the whole loop on embedded engines, and leaves them in a folder to try things on. */
export async function demo({
  folder: given = DEMO_FOLDER,
  dryRun = false,
  onStep,
  ...options
}: DemoOptions = {}): Promise<DemoResult> {
  const folder = resolve(given);
  checkFolder(folder);
  if (dryRun) return { folder, dryRun, steps: [] };
  const steps: string[] = [];
  const tell = (step: string) => {
    options.signal?.throwIfAborted();
    steps.push(step);
    onStep?.(step);
  };
  return withProject({ ...options, config: prepareFolder(folder) }, async (project) => {
    const feed = await demoFeed(project);
    const figures = await (await project.lakebase()).withConnection((connection) =>
      play(project, connection, feed, tell),
    );
    return { folder, dryRun, steps, figures, status: await status(project) };
  });
}

async function play(
  project: Project,
  connection: Connection,
  feed: Feed,
  tell: (step: string) => void,
): Promise<DemoFigures> {
  const today = new Date().toISOString().slice(0, 10);
  const number = async (query: Pg, ...values: unknown[]) =>
    Number(Object.values((await connection.query(query, values))[0] ?? {})[0]);
  const write = (statement: Pg, ...values: unknown[]) =>
    number(pg`WITH written AS (${statement} RETURNING 1) SELECT count(*) FROM written`, ...values);
  const lines = async (rows: Pg) =>
    (await connection.query(pg`SELECT t::text AS line FROM (SELECT * FROM ${rows}) AS t ORDER BY 1`)).map(
      (row) => row.line,
    );

  await installStandIn(connection);
  await connection.script(TABLE);
  const early = await write(READINGS, 240, 6, today);
  tell(`Wrote ${count(early, "reading")} to the ChronoTable metrics, over ten days.`);

  await connection.script(pg`
    SELECT lakets.enable_lvc('metrics', '{device}', '{cpu}');
    SELECT lakets.add_tiered_retention_policy('metrics', '2 days', '3 days')`);
  const { rows: backfilled } = await enableSync(project, { table: "metrics" });
  let events = await feed.flush();
  const created = succeeded((await deployViews(project)).tables);
  tell(
    `sync enable mirrored ${count(backfilled, "row")}, the feed carried them over, and deploy-views archived ${created.rowsAdded.toLocaleString("en-US")}.`,
  );

  const pass = async () => {
    const { tables, problems } = await maintain(project);
    return succeeded(tables.map((each) => ({ ...each, problem: problems[0] ?? each.problems[0] })));
  };
  tell(`maintain cleared ${count((await pass()).cleared, "chunk")} that the archive is proved to hold.`);

  const [from, to] = [daysAgo(today, 8), daysAgo(today, 6)];
  const late = await write(READINGS, 6, 0, today);
  const corrected = await write(
    pg`UPDATE metrics SET cpu = round(cpu) WHERE time = $1::timestamptz + '12h' AND device < 'device-21'`,
    from,
  );
  const deleted = await write(
    pg`DELETE FROM metrics WHERE time = $1::timestamptz + '13h' AND device < 'device-11'`,
    daysAgo(today, 2),
  );
  events += await feed.flush();
  const applied = succeeded((await refresh(project)).tables);
  const archived = created.rowsAdded + applied.rowsAdded - applied.rowsRemoved;
  tell(
    `Wrote ${count(late, "more reading")}, corrected ${corrected} and deleted ${deleted}. refresh applied ${count(applied.eventsRead, "event")}.`,
  );

  const range = pg`metrics WHERE time >= ${quoteText(from)} AND time < ${quoteText(to)}`;
  const original = await lines(range);
  const retain = () => number(pg`SELECT lakets.execute_retention('metrics')`);
  const first = await retain();
  const heldChunks = await number(pg`SELECT count(*) FROM lakets.show_chunks('metrics', '3 days')`);
  tell(
    `Retention dropped ${count(first, "chunk")}. The gate held back ${from}, which has been corrected since it was cleared.`,
  );

  const shadowRows = () => number(pg`SELECT count(*) FROM lakets_cdf._shadow_metrics`);
  const whole = await shadowRows();
  const passes = [await pass()];
  await feed.flush();
  const droppedChunks = first + (await retain());
  passes.push(await pass());
  await feed.flush();
  succeeded((await refresh(project)).tables);
  const [sealedChunks, pruned] = [total(passes, (each) => each.sealed), total(passes, (each) => each.pruned)];
  const hot = await number(pg`SELECT count(*) FROM metrics`);
  confirm(
    heldChunks === 1 && sealedChunks === droppedChunks && (await shadowRows()) === hot,
    "A chunk was not held, sealed or pruned.",
  );
  tell(`maintain cleared it again, retention dropped it, and maintain sealed all ${sealedChunks}.`);
  tell(
    `It pruned the shadow from ${count(whole, "row")} to the table's ${hot.toLocaleString("en-US")}. The archive has all ${archived.toLocaleString("en-US")}.`,
  );

  const traces = async () => [await shadowRows(), await lines(pg`_lvc_metrics`), await feed.flush()];
  const before = await traces();
  const { rows: reheated, chunks } = await reheat(project, { table: "metrics", from, to });
  succeeded(chunks);
  confirm(isDeepStrictEqual(await lines(range), original), "The re-heated rows are not those that were written.");
  confirm(
    isDeepStrictEqual(await traces(), before),
    "The re-heat left a trace in the shadow, the history or the cache.",
  );
  const rowsIn = async (name: Sql) =>
    Number((await (await project.lakehouse()).query(sql`SELECT count(*) AS n FROM lake.cold.${name}`))[0]?.n);
  confirm(
    archived === early + late - deleted && (await rowsIn(sql`metrics_archive`)) === archived,
    "The archive does not have every row.",
  );
  tell(`reheat put ${from} to ${to} back: ${count(reheated, "row")}, equal to what was written, value for value.`);
  tell("The shadow, the history and the last-value cache are unchanged by it.");

  const fresh = await write(READINGS, 0, -1, today);
  const unapplied = await feed.flush();
  confirm((await rowsIn(sql`metrics_all`)) === archived + fresh, "The view does not have every row.");
  tell(
    `Wrote ${count(fresh, "more reading")}. With no refresh, metrics_all has all ${count(archived + fresh, "row")}, hot and cold.`,
  );
  return {
    written: early + late,
    corrected,
    deleted,
    events,
    archived,
    droppedChunks,
    hot,
    heldChunks,
    sealedChunks,
    pruned,
    reheated,
    unapplied,
  };
}

/** The first part of a result, once none of its parts has a problem. */
function succeeded<Part extends { problem?: Problem | undefined }>(parts: readonly Part[]): Part {
  for (const { problem } of parts) if (problem) throw new ColdtierError(problem);
  confirm(parts.length > 0, "A command found nothing to work on.");
  return parts[0] as Part;
}

function confirm(holds: boolean, message: string): void {
  if (!holds)
    throw new ColdtierError({ code: "DEMO_FAILED", kind: "check", message, hint: "This is a bug in coldtier." });
}
