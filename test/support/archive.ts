import { expect, onTestFinished } from "vitest";
import type { TableSettings } from "../../src/config/config.ts";
import { type DeployViewsOptions, deployViews } from "../../src/migrate/deploy.ts";
import { type RefreshOptions, refresh } from "../../src/refresh/refresh.ts";
import { literal, qualified, sql } from "../../src/sql/fragment.ts";
import { asPrinted, type Columns, createHistory, type Event, METRICS, rowsOf, type Values } from "./history.ts";
import { refreshByJob } from "./job.ts";
import { type Lake, openLake, projectOn } from "./lake.ts";

/** A reading on a day of January 2026. */
export const reading = (day: number, device = "d1", cpu = "1.5"): Values => [
  `2026-01-${String(day).padStart(2, "0")} 00:00:00Z`,
  device,
  cpu,
];

let transactions = 0;

/** One transaction: its deletes, then its inserts. */
export function transaction(deleted: Values[], inserted: Values[], xid = ++transactions): Event[] {
  const changes = [...deleted.map((row) => ["delete", row]), ...inserted.map((row) => ["insert", row])];
  return changes.map(([change, row], index) => [change, xid * 100_000 + index, xid, row] as Event);
}
export const inserts = (...rows: Values[]) => transaction([], rows);
export const deletes = (...rows: Values[]) => transaction(rows, []);

/** The table `metrics` on a new lake, with a history, and deployed unless `deploy` is false. */
export async function openArchive(
  options: Parameters<typeof createHistory>[1] & {
    settings?: TableSettings;
    deploy?: boolean;
    runner?: "cli" | "job";
  } = {},
) {
  const lake = await openLake();
  onTestFinished(() => lake.close());
  const settings = { ...options.settings };
  const project = projectOn(lake, { tables: { metrics: settings } });
  const history = await createHistory(lake, options);
  const output = (suffix: string) => ({ ...lake.config.outputSchema, name: `metrics_${suffix}` });

  const archive = {
    lake,
    lakehouse: lake.lakehouse,
    project,
    history,
    /** Change it to change the configuration. */
    settings,
    output,
    deploy: async (flags?: DeployViewsOptions) => (await deployViews(project, flags)).tables[0],
    /** Only the CLI takes flags. */
    refresh: async (flags?: RefreshOptions) =>
      options.runner === "job" && !flags ? refreshByJob(project) : (await refresh(project, flags)).tables[0],
    async expectRows(rows: Values[], columns: Columns = options.columns ?? METRICS, suffix = "archive") {
      expect(await rowsOf(lake, `metrics_${suffix}`, columns)).toEqual(await asPrinted(lake, rows, columns));
    },
    expectAll: (rows: Values[], columns?: Columns): Promise<void> => archive.expectRows(rows, columns, "all"),
    log: () =>
      lake.lakehouse.query(sql`
        SELECT outcome, events_read, rows_added, rows_removed, reason
        FROM ${qualified(output("refresh_log"))}
        WHERE outcome IN ('done', 'stopped', 'failed')
        ORDER BY entry
      `),
  };
  if (options.deploy !== false) expect((await archive.deploy()).problem).toBeUndefined();
  return archive;
}

/** Appends so many entries that change no state, as a long time of failing runs or of idle passes would. */
export async function padLog(lake: Lake, amount: number, outcome: "failed" | "maintained" = "failed") {
  const log = qualified({ ...lake.config.outputSchema, name: "metrics_refresh_log" });
  await lake.lakehouse.query(sql`
    INSERT INTO ${log} (entry, runner, outcome, started_at, logged_at)
    SELECT newest + n + 1, 'cli-0', ${literal(outcome)}, now(), now()
    FROM range(${literal(amount)}) AS numbers (n) CROSS JOIN (SELECT max(entry) AS newest FROM ${log}) AS head`);
}
