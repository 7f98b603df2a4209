import { DBSQLClient } from "@databricks/sql";
import { expect, onTestFinished, test } from "vitest";
import { readLock } from "../../../src/archive/lock.ts";
import { deployJobs, deployViews, runRefreshJobs } from "../../../src/index.ts";
import { updateDeployedSql } from "../../../src/jobs/update-sql.ts";
import { databricks } from "../../../src/sql/dialect.ts";
import { createHistory, rowsOf } from "../../support/history.ts";
import { runSqlFile } from "../../support/job.ts";
import { inWorkspace, openMock } from "../../support/jobs.ts";
import { openLake, projectOn, setting } from "../../support/lake.ts";

/** A SQL file task at its worst: cut at every semicolon, each piece in a new session with the server's own zone. */
async function runFile(text: string, warehouseId: string, parameters?: Record<string, string>) {
  const { hostname, port } = new URL(setting("DATABRICKS_HOST"));
  const client = await new DBSQLClient({ logger: { log() {} } }).connect({
    host: hostname,
    port: Number(port),
    path: `/sql/1.0/warehouses/${warehouseId}`,
    token: setting("DATABRICKS_TOKEN"),
    telemetryEnabled: false,
  });
  try {
    async function query(statement) {
      const session = await client.openSession();
      return session
        .executeStatement(statement.render())
        .then((operation) => operation.fetchAll())
        .catch((error) => Promise.reject(new Error(error.response?.errorMessage ?? error.message)))
        .finally(() => session.close());
    }
    return await runSqlFile({ query, dialect: databricks }, text, parameters);
  } finally {
    await client.close();
  }
}

const ODD = "it's a `note` -- é";
const COLUMNS = { time: "TIMESTAMP", device: "STRING", [ODD]: "STRING" };
const row = (day: number, note = "a;b") => [`2024-03-0${day} 23:30:00`, "d1", note];

test("the uploaded SQL files refresh, stop at a guard and at a changed history, and resume after a migration", async () => {
  const [lake, mock] = [await openLake(), await openMock()];
  onTestFinished(lake.close);
  const tables = {
    metrics: { maxRemoved: 1, retentionSeconds: 100 * 365 * 86_400 },
    keyed: { key: ["time", "device"] },
  };
  const project = inWorkspace(projectOn(lake, { tables }), mock);
  const events = [["insert", 1, 1, row(1)]];
  const metrics = await createHistory(lake, { columns: COLUMNS, events });
  const keyed = await createHistory(lake, { name: "lb__shadow_keyed_history", columns: COLUMNS, events });
  await deployViews(project);
  await deployJobs(project);

  mock.runTask = ({ sql_task }) =>
    runFile(mock.files.get(sql_task.file.path), sql_task.warehouse_id, sql_task.parameters);
  async function runJob(only?: string[]) {
    const [{ tasks }] = (await runRefreshJobs(project, { tables: only })).runs;
    return Object.fromEntries(tasks.map(({ task, state, problem }) => [task, problem ?? state]));
  }
  const archive = (table: string, columns = COLUMNS) => rowsOf(lake, `${table}_archive`, columns);

  const changes = [
    ["delete", 2, 2, row(1)],
    ["insert", 3, 2, row(1, "new")],
    ["insert", 4, 3, row(2)],
    ["insert", 5, 3, row(2)],
  ];
  for (const history of [metrics, keyed]) await history.append(changes);
  expect(await runJob()).toEqual({ metrics: "SUCCESS", keyed: "SUCCESS" });
  const refreshed = [
    [row(1, "new"), row(2), row(2)],
    [row(1, "new"), row(2)],
  ];
  expect([await archive("metrics"), await archive("keyed")]).toEqual(refreshed);

  await metrics.append([
    ["delete", 6, 4, row(2)],
    ["delete", 7, 4, row(2)],
  ]);
  const wider = { ...COLUMNS, site: "STRING" };
  await keyed.overwrite([["insert", 8, 0, [...row(2), "north"]]], wider);
  expect(await runJob()).toMatchObject({
    metrics: { code: "REMOVALS", kind: "check", message: expect.stringMatching(/^[^[]*\b2\b.*unchanged\.$/) },
    keyed: { code: "HISTORY_CHANGED", kind: "check", hint: expect.stringContaining("coldtier deploy-views") },
  });
  expect([await archive("metrics"), await archive("keyed")]).toEqual(refreshed);

  await deployViews(project, { tables: ["keyed"] });
  await keyed.append([["insert", 9, 5, [...row(3), "south"]]]);
  expect(await runJob(["keyed"])).toMatchObject({ keyed: { code: "REDEPLOYED" } });
  await updateDeployedSql(project, readLock(project.config));
  expect(await runJob(["keyed"])).toEqual({ keyed: "SUCCESS" });
  expect(await archive("keyed", wider)).toEqual([
    [...row(1, "new"), null],
    [...row(2), "north"],
    [...row(3), "south"],
  ]);
});
