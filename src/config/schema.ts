import type { z } from "zod";
import { parseExpiry } from "./expiry.ts";
import { clockSchedule, maintenance, schedule } from "./schedule.ts";
import * as value from "./values.ts";

const { list, matching, named, section } = value;

export const MAX_TABLES = 1000;
export const CONFIG_VERSION = 1;
/** A job takes 25 tags, and coldtier needs some of them. */
const MAX_TAGS = 20;

export const EMAIL = /^[^\s@{}]+@[^\s@{}]+$/;
export const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;

const setting = <T extends z.ZodType>(schema: T, description: string) => schema.optional().describe(description);
const either = (...patterns: RegExp[]) => new RegExp(patterns.map(({ source }) => source).join("|"), "i");
const word = matching(/^[a-z0-9][\w-]{0,49}$/i, "up to 50 letters, digits, - and _");
const columns = list(value.name).refine((names) => names.length > 0, "Expected at least one column.");

const lakehouse = section({
  warehouse_id: setting(value.warehouseId, "The id or the HTTP path of a SQL warehouse, serverless or pro."),
  cloud_fetch: setting(
    value.flag,
    "`false` has the warehouse send large results itself, where its cloud storage is out of reach. Default: `true`.",
  ),
  duckdb: setting(value.text, "In place of a warehouse: a DuckDB file, whose catalog is `lake`."),
  history_schema: setting(value.schemaName, "The `catalog.schema` that holds the `lb_*_history` tables. Required."),
  output_schema: setting(
    value.schemaName,
    "The `catalog.schema` for views and archives, created if missing. Required.",
  ),
});

const lakebase = section({
  endpoint: setting(value.endpoint, "`projects/P/branches/B/endpoints/E`, reached with your Databricks identity."),
  database: setting(value.jobText, "The database at `endpoint`. Default: `databricks_postgres`."),
  url: setting(value.postgresUrl, "In place of `endpoint`: any Postgres. `PG*` variables fill the gaps."),
  pglite: setting(value.text, "In place of `endpoint`: the folder of an embedded Postgres, as `demo` makes."),
});

/** The settings of a table that can also stand under `defaults`. */
const common = {
  max_removed: setting(
    value.wholeNumber(),
    "A refresh stops rather than remove more rows. Default: 10,000 for a shadow, no limit for a plain table.",
  ),
  retention: setting(
    value.duration,
    "A refresh stops rather than remove a row that was older than this, such as `30d`, when it was deleted. Default: LakeTS' policy, as of the last deployment or pass.",
  ),
  gate: setting(
    value.flag,
    "Lets retention drop only chunks that `maintain` has found in the archive. `false` takes that gate away. Default: `true`.",
  ),
  mirror: setting(
    value.flag,
    "coldtier's own trigger function fills the shadow. `false` gives LakeTS its own back. Default: `true`.",
  ),
  prune: setting(value.flag, "`true` has `maintain` delete sealed rows from the shadow. Default: `false`."),
  expire_after: setting(
    value.parsed(parseExpiry, "years, months, weeks or days, such as 7y, 18mo or 400d, or never"),
    "`maintain` removes sealed chunks that ended longer ago from the archive, for good. Calendar years or months (`7y`, `18mo`), weeks or days, and no less than the table's retention. Default: `never`.",
  ),
};

const table = section({
  time: setting(
    value.name,
    "The time column. For a ChronoTable it must be the one that it is partitioned by. Default: LakeTS' registry, else the only timestamp or date column.",
  ),
  key: setting(columns, "Columns that are unique together. A shadow's key must include its time column."),
  latest_by: setting(columns, "Adds the view `<table>_latest`, with the newest row for each value of these columns."),
  ...common,
  history: setting(value.name, "The history table to read, where the feed has moved on to one that ends in `_1`."),
  renamed: setting(
    named(value.name, value.name, value.MAX_LIST).refine(
      (names) => Object.entries(names).every(([from, to]) => from !== to),
      "A column is renamed to itself.",
    ),
    "Renamed columns, as `{old: new}`, where Postgres cannot be asked. It also mends an archive that missed a rename.",
  ),
  converted: setting(
    named(value.name, value.expression, value.MAX_LIST),
    'What a retyped column is in rows that only the archive has, where a cast is not: `{value: "value__v1 * 100"}`, in the lakehouse\'s SQL.',
  ),
  schedule: setting(schedule, "Gives the table a refresh job of its own. It has the keys of `schedule`."),
});

export const TABLE_KEYS = Object.keys(table.out.shape);

const workspace = section({
  host: setting(value.host, "The workspace's address. Credentials for any other workspace are refused."),
  profile: setting(value.jobText, "The profile in `~/.databrickscfg`, unless `--profile` names another."),
});

const principals = list(value.jobText);
const tagKey = value.jobText.refine((key) => !/^coldtier/i.test(key), "Tags that start with coldtier are reserved.");

const jobs = section({
  name: setting(
    word,
    "Names the bundle and the jobs, and tells two projects in a workspace apart. Default: `coldtier`.",
  ),
  folder: setting(
    value.jobText.refine((path) => /^(\/(?!\.\.?(\/|$))[^/]+)+\/?$/.test(path), "Expected an absolute workspace path."),
    "The workspace folder for the jobs' files, which go in `<name>/<target>` under it. Default: `/Workspace/coldtier` for a bundle, and the deployer's home for `deploy-jobs`.",
  ),
  timeout: setting(
    value.duration,
    "How long a run may take. Default: `2h` for a refresh or an eviction, `6h` for maintenance, `12h` for a re-heat.",
  ),
  retries: setting(
    value.wholeNumber(10),
    "How often a failed task is tried again. Default: 2. A finding of the maintenance job never is.",
  ),
  notify: setting(
    list(matching(either(EMAIL, UUID), "an e-mail address, or the id of a notification destination")).refine(
      (all) => all.filter((each) => UUID.test(each)).length <= 3,
      "A job takes at most 3 notification destinations.",
    ),
    "Who hears of a failed run: e-mail addresses, and the ids of up to 3 notification destinations. Default: the deployer. A service principal must name someone, or `[]`.",
  ),
  tags: setting(
    named(tagKey, value.jobText.meta({ type: ["string", "number", "boolean"] }), MAX_TAGS),
    "Tags for every job, for cost reports.",
  ),
  permissions: setting(
    section({
      view: setting(principals, "Who may see runs: e-mail addresses, application ids and group names."),
      run: setting(principals, "Who may also start and cancel runs, and so re-heat."),
      manage: setting(principals, "Who may also change the jobs."),
    }),
    "Who may use the jobs, besides their owner.",
  ),
  evict: setting(
    clockSchedule,
    "When ended leases are evicted. It has the keys of `schedule` but `on_update`. Default: every 6 hours.",
  ),
  node: setting(
    value.jobText.refine(
      (path) => path.startsWith("/"),
      "Expected an absolute path, such as /Volumes/main/tools/bin/node.",
    ),
    "Your own Node binary for the maintenance job, 20.19 or later, such as one in a volume. Default: one from PyPI.",
  ),
});

const settings = {
  lakehouse: setting(lakehouse, "Where the histories, views and archives are."),
  lakebase: setting(lakebase, "The database that LakeTS runs in. `deploy-views` and `refresh` work without it."),
  exclude: setting(list(value.tableName), "Shadow tables to leave alone. All others are handled, listed or not."),
  defaults: setting(
    section(common),
    "Settings for every table that does not give its own. All but `max_removed` and `mirror` apply to ChronoTables alone.",
  ),
  tables: setting(
    named(value.tableName, table.optional(), MAX_TABLES),
    "Settings by table. A plain synced table is handled only if it is listed.",
  ),
  workspace: setting(workspace, "The Databricks workspace. Default: the one in the environment or the profile."),
  schedule: setting(schedule, "When the refresh job runs. Default: hourly."),
  maintain: setting(
    value.switchable(maintenance),
    "The job that runs `maintain`, and pages in the refresh job's place. Default: hourly, wherever there is a `lakebase.endpoint`. `false` is for those who schedule it themselves.",
  ),
  jobs: setting(jobs, "Settings for all jobs."),
  run_as: setting(
    matching(either(EMAIL, UUID), "a user's e-mail address, or a service principal's application id"),
    "Whom the jobs run as: a service principal's application id or a user's e-mail address. Default: the deployer.",
  ),
};

const target = section({
  default: setting(value.flag, "Makes this the target when `--target` is not given."),
  ...settings,
});

export const fileSchema = section({
  version: setting(
    value.wholeNumber().refine((version) => version <= CONFIG_VERSION, "This file needs a newer coldtier. Upgrade it."),
    "The version of this format. Default: 1.",
  ),
  ...settings,
  targets: setting(
    named(word, target.optional(), 100),
    "Environments, such as dev and prod. Each may override any setting above, and `--target` picks one.",
  ),
});

export type ConfigFile = z.output<typeof fileSchema>;
export type Settings = Omit<ConfigFile, "version" | "targets">;
