import { dirname, resolve } from "node:path";
import { formatDuration } from "../duration.ts";
import { sameName } from "../text.ts";
import type { Config, LakebaseConfig, LakehouseConfig, TableSettings } from "./config.ts";
import { isUnderRetention, NEVER } from "./expiry.ts";
import { HOURLY } from "./schedule.ts";
import type { ConfigFile, Settings } from "./schema.ts";
import type { Path, YamlFile } from "./yaml.ts";

const ENGINES = { lakehouse: ["warehouse_id", "duckdb"], lakebase: ["endpoint", "url", "pglite"] };

/** Mistakes in which keys go together. It needs no valid values, so that these are reported along with the others. */
export function checkKeys({ has, keysOf }: YamlFile): { path: Path; message: string }[] {
  const found: { path: Path; message: string }[] = [];
  const report = (path: Path, message: string) => found.push({ path, message });
  const targets = keysOf(["targets"]).map((name) => ["targets", name]);

  for (const layer of [[], ...targets]) {
    const given = (section: keyof typeof ENGINES) => ENGINES[section].filter((key) => has([...layer, section, key]));
    for (const section of ["lakehouse", "lakebase"] as const) {
      if (given(section).length > 1) report([...layer, section], `Keep one of ${given(section).join(" and ")}.`);
    }
    if (keysOf([...layer, "lakebase"]).length > 0 && given("lakebase").length === 0) {
      report([...layer, "lakebase"], "Add `endpoint` or `url`.");
    }
    if (has([...layer, "lakebase", "database"]) && given("lakebase").some((key) => key !== "endpoint")) {
      report([...layer, "lakebase", "database"], "This goes with `endpoint`. A `url` names its own database.");
    }
    // Left empty, it would fall back to another table's setting, which may be shorter.
    for (const path of [
      [...layer, "defaults"],
      ...keysOf([...layer, "tables"]).map((key) => [...layer, "tables", key]),
    ]) {
      if (keysOf(path).some((key) => sameName(key, "expire_after")) && !has([...path, "expire_after"]))
        report([...path, "expire_after"], "Expected a value. To keep rows for good, write `never`.");
    }
    const tables = new Set<string>();
    for (const key of keysOf([...layer, "tables"])) {
      const name = key.toLowerCase().replace(/^`(.*)`$/, "$1");
      if (tables.has(name)) report([...layer, "tables", key], "This table appears twice. Keep one.");
      tables.add(name);
    }
  }

  for (const layer of targets.length > 0 ? targets : [[]]) {
    const hasSetting = (key: string) => has(["lakehouse", key]) || has([...layer, "lakehouse", key]);
    const missing = [ENGINES.lakehouse, ["history_schema"], ["output_schema"]].filter((keys) => !keys.some(hasSetting));
    if (missing.length > 0) report([...layer, "lakehouse"], `Add ${missing.map(([key]) => `\`${key}\``).join(", ")}.`);
  }

  for (const layer of targets) {
    const namesLakebase = keysOf(layer).some((key) => sameName(key, "lakebase"));
    if (has([...layer, "lakehouse"]) && has(["lakebase"]) && !namesLakebase) {
      const cause =
        "A target with its own `lakehouse` must name its own `lakebase`, or it would reach the top-level one.";
      report(layer, `${cause} An empty \`lakebase:\` means none.`);
    }
  }
  return found;
}

/** Each `expire_after` that is under the `retention` which goes with it. A pass also holds it against LakeTS' policy. */
export function checkExpiries(file: ConfigFile): { path: Path; message: string }[] {
  const layers = Object.entries(file.targets ?? {}).map(([name, own]) => ({ at: ["targets", name], own }));
  return (layers.length > 0 ? layers : [{ at: [], own: file }]).flatMap(({ at, own }) =>
    [undefined, ...Object.keys({ ...file.tables, ...own?.tables })].flatMap((table) => {
      const given = [
        { path: ["defaults"], settings: file.defaults },
        { path: [...at, "defaults"], settings: own?.defaults },
        ...(table
          ? [
              { path: ["tables", table], settings: file.tables?.[table] },
              { path: [...at, "tables", table], settings: own?.tables?.[table] },
            ]
          : []),
      ];
      const { retention }: { retention?: number | undefined } = Object.assign(
        {},
        ...given.map(({ settings }) => settings),
      );
      const { path = [], settings: { expire_after = NEVER } = {} } =
        given.findLast(({ settings }) => settings?.expire_after) ?? {};
      if (!retention || expire_after === NEVER || !isUnderRetention(expire_after, retention, new Date())) return [];
      const message = `This is under the retention${table ? ` of ${table}` : ""}, ${formatDuration(retention)}. Lengthen it.`;
      return [{ path: [...path, "expire_after"], message }];
    }),
  );
}

/** Lays a target over the top level. Sections merge by key; `lakebase`, `workspace`, schedules and lists are replaced. */
export function applyTarget(file: ConfigFile, path: string, target: string | undefined): Config {
  const own: Settings = (target && file.targets?.[target]) || {};
  const { lakebase, workspace, exclude, schedule, run_as } = { ...file, ...own };
  // A bare `maintain:` asks for the job at the top level, and takes it away in a target.
  const byDefault = lakebase?.endpoint || "maintain" in file ? HOURLY : undefined;
  const maintain = "maintain" in own ? (own.maintain ?? null) : file.maintain === undefined ? byDefault : file.maintain;
  const local = (name: string) => resolve(dirname(path), name);

  const { history_schema, output_schema, cloud_fetch } = { ...file.lakehouse, ...defined(own.lakehouse) };
  const engine = own.lakehouse?.warehouse_id || own.lakehouse?.duckdb ? own.lakehouse : file.lakehouse;
  const lakehouse = {
    historySchema: history_schema,
    outputSchema: output_schema,
    ...(engine?.duckdb
      ? { duckdb: local(engine.duckdb) }
      : defined({ warehouseId: engine?.warehouse_id, cloudFetch: cloud_fetch })),
  } as LakehouseConfig;

  const tables = new Map<string, TableSettings>();
  for (const name of Object.keys({ ...file.tables, ...own.tables })) {
    tables.set(name, tableSettings({ ...file.tables?.[name], ...own.tables?.[name] }));
  }

  let database: LakebaseConfig | undefined;
  if (lakebase?.endpoint) database = defined({ endpoint: lakebase.endpoint, database: lakebase.database });
  if (lakebase?.url) database = { url: lakebase.url };
  if (lakebase?.pglite) database = { pglite: local(lakebase.pglite) };

  const { timeout, ...jobs } = { ...file.jobs, ...own.jobs };
  const tags = jobs.tags && { ...file.jobs?.tags, ...jobs.tags };
  return defined({
    path,
    target,
    lakehouse,
    lakebase: database,
    exclude: exclude ?? [],
    tables,
    defaults: (file.defaults || own.defaults) && tableSettings({ ...file.defaults, ...own.defaults }),
    workspace: workspace && defined({ ...workspace.host, profile: workspace.profile }),
    schedule,
    maintain: maintain ?? undefined,
    maintainsItself: maintain === null || undefined,
    jobs: (file.jobs || own.jobs) && defined({ ...jobs, tags, timeoutSeconds: timeout }),
    runAs: run_as,
  });
}

function tableSettings(written: NonNullable<NonNullable<Settings["tables"]>[string]>): TableSettings {
  const { latest_by, max_removed, retention, expire_after, ...same } = written;
  return defined({
    ...same,
    latestBy: latest_by,
    maxRemoved: max_removed,
    retentionSeconds: retention,
    expireAfter: expire_after,
  });
}

function defined<T extends object | undefined>(object: T): T {
  return Object.fromEntries(Object.entries(object ?? {}).filter(([, value]) => value !== undefined)) as T;
}
