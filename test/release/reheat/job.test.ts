import type { ChildProcess } from "node:child_process";
import { join } from "node:path";
import { http } from "msw";
import { expect, test } from "vitest";
import { refresh } from "../../../src/index.ts";
import { deployJobs } from "../../../src/jobs/deploy.ts";
import { settingsIn, withSettings } from "../../../src/python-settings.ts";
import { moverFile } from "../../../src/reheat/job-file.ts";
import { takeAdvice } from "../../support/advice.ts";
import { actions, openCold } from "../../support/cold.ts";
import { EVERY_TYPE_ROWS, everyType } from "../../support/every-type.ts";
import { folderWith } from "../../support/folder.ts";
import { openFrozen } from "../../support/frozen.ts";
import { inWorkspace, openMock } from "../../support/jobs.ts";
import { runServerless } from "../../support/serverless.ts";
import { gate, until } from "../../support/sessions.ts";
import { startTlsFront } from "../../support/tls-front.ts";
import { json } from "../../support/workspace/http.ts";
import { ENDPOINT } from "../../support/workspace/mock.ts";

test("the file that deploy-jobs uploaded re-heats every type, survives a kill, and evicts", async () => {
  const cold = await openCold({ ...everyType({ parsed: true }), lake: "real" });
  const url = new URL(String(cold.url));
  const front = await startTlsFront(url);
  const mock = await openMock();
  mock.lakebaseHost = "127.0.0.1";
  mock.use(
    http.get("*/Me", () => json({ userName: url.username }, 200, { "X-Databricks-Org-Id": "42" })),
    http.post("*/postgres/credentials", () => json({ token: url.password })),
  );

  const lakebase = { endpoint: ENDPOINT, database: url.pathname.slice(1) };
  const { jobs } = await deployJobs(inWorkspace(cold.project, mock, { lakebase, jobs: { notify: [] } }));
  let child: ChildProcess | undefined;
  mock.runTask = async ({ spark_python_task: task }) => {
    const file = join(folderWith({ "task.py": mock.files.get(task.python_file) }), "task.py");
    const running = runServerless(file, task.parameters, {
      ...mock.env,
      PGPORT: `${front.port}`,
      SSL_CERT_FILE: front.certFile,
    });
    child = running.child;
    return (await running).stdout;
  };
  async function run(key: string, job_parameters = {}) {
    const started = mock.startRun(String(jobs.find((job) => job.key === key)?.jobId), { job_parameters });
    await started.ended;
    const [{ logs, error }] = started.tasks;
    expect(`${logs}${error}`).not.toContain(url.password);
    if (error) throw new Error(error);
    return JSON.parse(logs.trim().split("\n").at(-1)).tables[0];
  }
  const range = { table: "Metrics", from: "2024-03-01", to: "2024-03-03" };

  // Parameters are data, and an event that the archive has yet to apply gets a warning.
  await cold.run("INSERT INTO lakets_cdf._shadow_metrics (time) VALUES ('2024-03-01 12:00Z')");
  await cold.feed.flush();
  const match = ["note='\"`;${x}{{y}}", "note=' OR true --", "note=", "double=-Infinity", "double=0"];
  const matched = await run("reheat", { ...range, match: JSON.stringify(match) });
  expect(matched).toMatchObject({
    warnings: [expect.stringContaining("(unapplied events: 1)"), expect.stringContaining("matched")],
  });
  await cold.expectRows(1, "double = 0");
  const minted = mock.requests.findLast((request) => request.url.endsWith("/postgres/credentials"));
  expect(minted?.headers.get("X-Databricks-Workspace-Id")).toBe("42");
  await expect(run("reheat", { ...range, table: "metrics` --${x}" })).rejects.toThrow("There is no archive of");

  // It is killed with the second chunk finished, and the first in Postgres but not yet checked.
  const { reached, open } = await gate(cold, "time < '2024-03-02Z' AND flag");
  const killed = run("reheat", range);
  await reached();
  await until(async () => (await cold.count("metrics")) === 7);
  child?.kill("SIGKILL");
  await expect(killed).rejects.toThrow();
  await open();
  await cold.expectRows(7, "double = 0 OR time >= '2024-03-02Z'");
  expect(await cold.strays()).toBeGreaterThan(0);

  expect(actions(await run("reheat", range))).toEqual(["reload 6", "renew 6"]);
  await cold.expectRows(EVERY_TYPE_ROWS);
  expect(await cold.strays()).toBe(0);
  // Both movers take the same checksum.
  expect(actions(await cold.reheat({ ...range, dryRun: true }))).toEqual(["renew 6", "renew 6"]);

  await cold.endLeases("lower(bounds) = '2024-03-01Z'");
  expect((await run("evict")).chunks).toMatchObject([{ action: "evict" }, { action: "keep" }]);
  await cold.expectRows(6, "time >= '2024-03-02Z'");

  await cold.run("UPDATE coldtier.lease SET expires_at = now(), row_count = row_count + 1");
  await expect(run("evict")).rejects.toThrow(/no longer holds 1 of the 7.*--force/s);
  await cold.expectRows(6, "time >= '2024-03-02Z'");
});

test("a job says what to run on a schema that is behind it, and then warns, keeps and refuses as the CLI does", async () => {
  const frozen = await openFrozen({ lake: "real" });
  const url = new URL(String(frozen.url));
  const config = { ...frozen.project.config, target: "prod", lakebase: { url: url.href } };
  const project = { ...frozen.project, config };
  const file = join(folderWith({ "task.py": moverFile(config, []) }), "task.py");
  const run = async (path: string) => {
    const parameters = ["reheat", "--table=metrics", "--from=2024-03-01", "--to=2024-03-05", "--keep=30d"];
    const login = { PGHOST: url.hostname, PGPORT: url.port, PGUSER: url.username, PGDATABASE: url.pathname.slice(1) };
    const { stdout, stderr } = await runServerless(path, parameters, { ...login, PGPASSWORD: url.password }).catch(
      (error) => error,
    );
    return {
      stderr,
      error: stderr.slice(stderr.lastIndexOf("ColdtierError:")),
      result: /^\{"tables".*/m.exec(stdout)?.[0],
    };
  };
  await takeAdvice(project, (await run(file)).error, "install");
  await refresh(project);
  expect((await run(file)).stderr).toContain("No conversion gives level a value");
  await frozen.declareConversion();

  await frozen.run(`
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-02Z', '2024-03-02Z');
    UPDATE coldtier.lease SET row_count = 4`);
  const { error, result } = await run(file);
  const [table] = JSON.parse(String(result)).tables;
  expect(actions(table)).toEqual(["ARCHIVE_LACKS_ROWS", "LATE_PARTITION", "load 3", "load 2"]);
  expect(table.warnings.filter((each) => /left behind/.test(each))).toHaveLength(1);
  expect(await frozen.count("coldtier.lease WHERE expires_at > now() + interval '29 days'")).toBe(3);
  await takeAdvice(project, error, "metrics", "--replace-late");
  expect([await frozen.count("metrics"), await frozen.count("metrics WHERE level = '2'")]).toEqual([12, 2]);

  await frozen.run("CREATE OR REPLACE FUNCTION coldtier.version() RETURNS int LANGUAGE sql AS 'SELECT 3'");
  expect((await run(file)).error).toContain("too new for this job");
});

test("the job stages a large chunk in parts", async () => {
  const cold = await openCold({ lake: "real" });
  const staged = await cold.countStaged();
  const url = new URL(String(cold.url));
  const whole = moverFile({ ...cold.project.config, lakebase: { url: url.href } }, []);
  const file = join(
    folderWith({ "task.py": withSettings(whole, { ...settingsIn(whole), stagedBytes: 600 }) }),
    "task.py",
  );
  await runServerless(file, ["reheat", "--table=metrics", "--from=2024-03-01", "--to=2024-03-02"], {
    PGPASSWORD: url.password,
  });
  await cold.expectRows(48, "time < '2024-03-02Z'");
  // A row's text has about 40 bytes.
  expect(Math.max(...(await staged()))).toBeLessThanOrEqual(18);
});
