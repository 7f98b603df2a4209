import { existsSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { parse } from "yaml";
import { writeLock } from "../../../src/archive/lock.ts";
import { loadConfig } from "../../../src/config/load.ts";
import { TABLE_KEYS } from "../../../src/config/schema.ts";
import { deployJobs, generate } from "../../../src/index.ts";
import { tableJobs } from "../../../src/jobs/deployed.ts";
import { updateDeployedSql } from "../../../src/jobs/update-sql.ts";
import { ALL_SETTINGS, definitionOf, LAKEHOUSE, lockedFolder, lockedProject, openMock } from "../../support/jobs.ts";
import { problemLike } from "../../support/problem.ts";
import { openWorld } from "../../support/world.ts";

const TARGETS = `${LAKEHOUSE}targets:
  local: { lakehouse: { duckdb: lake.duckdb } }
  dev:
    default: true
    lakehouse: { warehouse_id: 0123, output_schema: main.dev }
  prod:
    workspace: { host: prod.example.com }
    lakebase: { endpoint: projects/p/branches/b/endpoints/e }
    run_as: robot@example.com
    tables: { metrics: { max_removed: 4321 } }
`;

function contents(folder: string): Record<string, string> {
  const paths = readdirSync(folder, { recursive: true }).filter((path) => statSync(join(folder, path)).isFile());
  return Object.fromEntries(paths.sort().map((path) => [path, readFileSync(join(folder, path), "utf8")]));
}
const changes = ({ files }) => files.flatMap(({ action, path }) => (action === "keep" ? [] : `${action} ${path}`));

test("the same input gives the same bytes, in any folder, at any time and without a network", () => {
  const [one, two] = [
    ["a", "b"],
    ["b", "a"],
  ].map((tables) => lockedFolder(LAKEHOUSE + ALL_SETTINGS, tables));
  const fetch = vi.spyOn(globalThis, "fetch");
  generate({ config: one.path });
  vi.setSystemTime("2040-01-01");
  onTestFinished(() => void vi.useRealTimers().restoreAllMocks());
  generate({ config: two.path });
  expect(contents(two.folder)).toEqual(contents(one.folder));
  expect([changes(generate({ config: one.path })), fetch.mock.calls]).toEqual([[], []]);
});

test("each target has its own jobs and SQL", () => {
  const { folder, path } = lockedFolder(TARGETS, ["metrics"], ["dev", "prod"]);
  generate({ config: path });
  const files = contents(folder);
  expect(Object.keys(files).slice(2)).toEqual([
    "databricks.yml",
    "jobs/dev/refresh.job.yml",
    "jobs/prod/coldtier.mjs",
    "jobs/prod/evict.job.yml",
    "jobs/prod/maintain.job.yml",
    "jobs/prod/maintain.py",
    "jobs/prod/refresh.job.yml",
    "jobs/prod/reheat.job.yml",
    "jobs/prod/reheat.py",
    "sql/dev/metrics.sql",
    "sql/dev/metrics.survey.sql",
    "sql/prod/metrics.sql",
    "sql/prod/metrics.survey.sql",
    "sql/prod/watch-maintenance.sql",
  ]);
  expect(parse(files["databricks.yml"])).toEqual({
    bundle: { name: "coldtier" },
    include: ["jobs/dev/*.job.yml", "jobs/prod/*.job.yml"],
    sync: { paths: ["databricks.yml"] },
    targets: {
      dev: { default: true, workspace: { root_path: "/Workspace/coldtier/coldtier/dev/bundle" } },
      prod: {
        workspace: { host: "https://prod.example.com", root_path: "/Workspace/coldtier/coldtier/prod/bundle" },
        permissions: [{ user_name: "robot@example.com", level: "CAN_MANAGE" }],
      },
    },
  });
  expect(
    parse(files["jobs/dev/refresh.job.yml"]).targets.dev.resources.jobs.coldtier_refresh.tasks[1].sql_task,
  ).toMatchObject({
    warehouse_id: "0123",
    file: { path: "../../sql/dev/metrics.sql", source: "WORKSPACE" },
  });
  const traits = (text: string) => ["`main`.`dev`", "`main`.`cold`", "4321"].map((part) => text.includes(part));
  expect([traits(files["sql/dev/metrics.sql"]), traits(files["sql/prod/metrics.sql"])]).toEqual([
    [true, false, false],
    [false, true, true],
  ]);
});

test("the bundle uploads just the files that its jobs run, and lists the jobs' identity once", () => {
  const { folder, path } = lockedFolder(
    `${TARGETS}    jobs: { permissions: { run: [Robot@example.com, ann@example.com] } }`,
    ["metrics"],
    ["dev", "prod"],
  );
  generate({ config: path });
  const jobs = ["evict", "refresh"].map((key) => parse(contents(folder)[`jobs/prod/${key}.job.yml`]).targets.prod);
  expect(jobs.map(({ sync }) => sync)).toEqual([
    { include: ["reheat.py"] },
    {
      include: [
        "../../sql/prod/metrics.survey.sql",
        "../../sql/prod/metrics.sql",
        "../../sql/prod/watch-maintenance.sql",
      ],
    },
  ]);
  const { permissions, environments } = jobs[0].resources.jobs.coldtier_evict;
  expect(permissions).toEqual([{ user_name: "ann@example.com", level: "CAN_MANAGE_RUN" }]);
  expect(environments[0].spec.dependencies).toEqual(["pg8000>=1.31,<2"]);
});

test("a bundle of the first release keeps its place", () => {
  const { folder, path } = lockedFolder(TARGETS, ["metrics"], ["dev", "prod"]);
  const root = "databricks.yml";
  writeFileSync(
    join(folder, root),
    "# Written by coldtier: edits are overwritten.\ntargets: { dev: { default: true } }",
  );
  const warnings = [];
  generate({ config: path, onNotice: ({ message }) => warnings.push(message) });
  expect(warnings).toContainEqual(expect.stringMatching(/^dev: .*a second deployer/));
  const { sync, targets } = parse(contents(folder)[root]);
  expect([sync.paths, targets.dev, targets.prod.workspace.root_path]).toEqual([
    [root],
    { default: true },
    expect.any(String),
  ]);
});

test("a target without a lock stops everything, unless --target names another, which leaves the rest alone", () => {
  const { folder, path } = lockedFolder(TARGETS, ["metrics"], ["dev"]);
  expect(() => generate({ config: path })).toThrow(
    problemLike("NOT_LOCKED", "has nothing for the target prod", "--lock-only --target prod"),
  );
  expect(existsSync(join(folder, "jobs"))).toBe(false);
  generate({ config: path, target: "dev" });
  writeLock({ path, target: "prod" }, [definitionOf("metrics")]);
  expect(
    changes(generate({ config: path, target: "prod" })).filter((change) => !/^create \w+\/prod/.test(change)),
  ).toEqual([]);
  expect(generate({ config: path, check: true }).problem).toBeUndefined();
  expect(() => generate({ config: path, target: "local" })).toThrow(
    problemLike("NO_WAREHOUSE", "local uses DuckDB", "a target with a `warehouse_id`"),
  );
});

test("a damaged lock file stops it, and the bundle stays as it was", () => {
  const { folder, path } = lockedFolder(LAKEHOUSE);
  generate({ config: path });
  for (const damaged of ["<<<<<<< HEAD\n{", '{"format": 1, "targets": {"default": [{"table": "metrics"}]}}']) {
    writeFileSync(join(folder, "coldtier.lock.json"), damaged);
    const before = contents(folder);
    expect(() => generate({ config: path })).toThrow(
      problemLike("BAD_LOCK", "coldtier.lock.json is damaged", /Delete it.*`coldtier deploy-views --lock-only/),
    );
    expect(contents(folder)).toEqual(before);
  }
});

test("a file that cannot be written is named, and the next run writes the rest", () => {
  const { folder, path } = lockedFolder(LAKEHOUSE);
  // Permissions would not stop a test that runs as root.
  symlinkSync(join(folder, "unmounted/sql"), join(folder, "sql"));
  expect(() => generate({ config: path })).toThrow(
    problemLike("WRITE_FAILED", `Cannot write ${join(folder, "sql/metrics.sql")}`, "run it again"),
  );
  rmSync(join(folder, "sql"));
  generate({ config: path });
  expect(generate({ config: path, check: true }).problem).toBeUndefined();
});

const CHANGED_SETTINGS = {
  time: "seen",
  key: "[time, cpu]",
  max_removed: "7",
  retention: "30d",
  history: "lb__shadow_metrics_history_1",
  renamed: "{ old: cpu }",
  schedule: "{ every: 5m }",
};

test("--check and deploy-jobs notice each table setting that bears on a job", async () => {
  const mock = await openMock();
  const project = lockedProject(mock, "", { tables: ["metrics"] });
  const { path } = project.config;
  const retired = [{ name: "old", was: "old", type: "DOUBLE", since: 1, until: 2 }];
  writeLock({ path }, [{ ...definitionOf("metrics"), generation: 2, retired }]);
  generate({ config: path });
  await deployJobs(project);

  async function noticed(setting: string) {
    writeFileSync(path, `${LAKEHOUSE}tables: { metrics: { ${setting} } }`);
    project.notices.length = 0;
    const { jobs, files } = await deployJobs({ ...project, config: loadConfig(path) }, { dryRun: true });
    const isWarned = project.warnings().some((warning) => warning.includes("deploy-views metrics"));
    return [
      generate({ config: path, check: true }).problem?.code,
      isWarned || [...jobs, ...files].some(({ action }) => action !== "keep"),
    ];
  }
  for (const [key, value] of Object.entries(CHANGED_SETTINGS)) {
    expect(await noticed(`${key}: ${value}`), key).toEqual(["BUNDLE_STALE", true]);
  }
  expect(
    await noticed(
      "converted: { cpu: old }, expire_after: 7y, gate: true, latest_by: cpu, mirror: false, prune: true, time: TIME",
    ),
  ).toEqual([undefined, false]);
  // A new setting has to join one of these two.
  expect(TABLE_KEYS.toSorted()).toEqual(
    [...Object.keys(CHANGED_SETTINGS), "converted", "expire_after", "gate", "latest_by", "mirror", "prune"].sort(),
  );
});

test("--check finds missing, edited and leftover files, and writes nothing", () => {
  const { folder, path } = lockedFolder(LAKEHOUSE);
  generate({ config: path });
  const edit = (name: string, change) => writeFileSync(join(folder, name), change(contents(folder)[name]));
  edit("sql/orders.sql", (text) => text.replaceAll("\n", "\r\n"));
  edit("sql/mine.sql", () => "SELECT 1");
  expect(generate({ config: path, check: true }).problem).toBeUndefined();

  edit("sql/metrics.sql", (text) => `${text}-- mine`);
  writeLock({ path }, [definitionOf("metrics"), definitionOf("fresh")]);
  const before = contents(folder);
  const result = generate({ config: path, check: true });
  expect(changes(result)).toEqual([
    "update jobs/refresh.job.yml",
    "create sql/fresh.sql",
    "create sql/fresh.survey.sql",
    "update sql/metrics.sql",
    "delete sql/orders.sql",
    "delete sql/orders.survey.sql",
  ]);
  expect([result.problem.kind, contents(folder)]).toEqual(["check", before]);
  generate({ config: path });
  expect(readdirSync(join(folder, "sql"))).toEqual([
    "fresh.sql",
    "fresh.survey.sql",
    "metrics.sql",
    "metrics.survey.sql",
    "mine.sql",
  ]);
});

test("files that coldtier did not write are not overwritten", () => {
  const { folder, path } = lockedFolder(LAKEHOUSE);
  writeFileSync(join(folder, "databricks.yml"), "bundle: { name: mine }\n");
  expect(generate({ config: path }).include).toEqual(["jobs/*.job.yml"]);
  writeFileSync(join(folder, "sql/orders.sql"), "SELECT 1");
  expect(() => generate({ config: path })).toThrow(
    problemLike("FILE_NOT_OURS", "sql/orders.sql is in the way", "Move that file"),
  );
  expect(contents(folder)).toMatchObject({
    "databricks.yml": "bundle: { name: mine }\n",
    "sql/orders.sql": "SELECT 1",
  });
});

test("a lock that is older than a table's settings is pointed out", () => {
  const warnings = [];
  const { path } = lockedFolder(
    `${LAKEHOUSE}tables: { metrics: { key: [TIME, cpu] }, orders: { time: Time }, extra: }`,
  );
  generate({ config: path, onNotice: ({ message }) => warnings.push(message) });
  expect(warnings.filter((warning) => warning.includes("lock file"))).toEqual(
    ["metrics", "extra"].map(
      (table) =>
        `The lock file lacks the present settings of ${table}. Run \`coldtier deploy-views ${table} --config ${path}\`.`,
    ),
  );
});

test("the bundle and deploy-jobs give the same jobs and files, and deploy-jobs then keeps off the bundle's tables", async () => {
  const [mock, { lakebase }] = [await openMock(), await openWorld()];
  const project = lockedProject(mock, ALL_SETTINGS, { lakebase });
  const files = contents(generate({ config: project.config.path }).folder);
  await deployJobs(project);

  const root = "/Workspace/Platform/iot/default/main.cold";
  for (const [path, text] of mock.files) expect(text).toBe(files[path.replace(`${root}/`, "")]);
  expect([mock.files.size, mock.jobs.size]).toEqual([8, 5]);
  for (const job of mock.jobs.values()) {
    const key = job.settings.tags.coldtier_job;
    const resolved = files[`jobs/${key}.job.yml`]
      .replaceAll("../sql", `${root}/sql`)
      .replaceAll(/\$\{workspace.file_path}/g, root)
      .replaceAll(/(reheat|maintain)\.py/g, `${root}/jobs/$&`);
    const { permissions, ...settings } = parse(resolved).resources.jobs[`iot_${key}`];
    expect({ ...job.settings, tags: { ...job.settings.tags, coldtier_digest: undefined } }).toEqual(settings);
    expect(permissions).toContainEqual({ user_name: "ann@example.com", level: "CAN_MANAGE_RUN" });
    job.settings = { ...settings, name: `[dev me] ${settings.name}`, deployment: { kind: "BUNDLE" } };
  }

  mock.calls.length = 0;
  await expect(deployJobs(project)).rejects.toThrow(
    problemLike("ALREADY_SCHEDULED", /A bundle's job.*already schedules metrics/, "Keep to the bundle"),
  );
  expect((await deployJobs(project, { remove: true })).jobs).toEqual([]);
  project.notices.length = 0;
  // Only with a maintenance job does it touch a bundle's files.
  project.config.maintain = undefined;
  await updateDeployedSql(project, [definitionOf("metrics")]);
  expect(project.warnings()).toEqual([]);
  await updateDeployedSql(project, [definitionOf("metrics", "memory")]);
  expect(project.warnings().at(-1)).toContain("until you run `coldtier generate` and `databricks bundle deploy`");
  expect(mock.writes()).toEqual([]);
  expect((await tableJobs(project, ["orders"])).get("orders")).toMatchObject({ deployedBy: "bundle", paused: true });
});
