import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { runInProcess } from "../../support/in-process.ts";
import { ALL_SETTINGS, LAKEHOUSE, lockedFolder, lockedProject, openMock, withBundle } from "../../support/jobs.ts";
import { json } from "../../support/workspace/http.ts";
import { ENDPOINT } from "../../support/workspace/mock.ts";

function coldtier(config: string, env: Record<string, string>, line: string) {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return runInProcess([...line.split(" "), "--config", config]);
}

test("generate --check exits with 3 until the bundle is written", async () => {
  const { folder, path } = lockedFolder(LAKEHOUSE);
  const stale = { status: 3, stdout: expect.stringContaining("create  sql/metrics.sql") };
  expect(await coldtier(path, {}, "generate --check")).toMatchObject(stale);
  expect((await coldtier(path, {}, "generate")).stdout).toContain(
    `Next: \`(cd ${folder} && databricks bundle deploy)\`.`,
  );
  expect(await coldtier(path, {}, "generate --check")).toMatchObject({
    status: 0,
    stdout: "The bundle is current (6 files).\n",
  });
});

test("generate's advice names each target, and the file and profile that it was given", async () => {
  const text = `${LAKEHOUSE}targets: { dev: { default: true }, prod: { lakebase: { endpoint: ${ENDPOINT} } } }`;
  const { folder, path } = lockedFolder(text, ["metrics"], ["dev", "prod"]);
  const { stderr } = await coldtier(path, {}, "generate --check --target prod");
  const [, advice] = /Run `coldtier (.*?)`/.exec(stderr) ?? [];
  expect(advice).toBe(`generate --target prod --config ${path}`);
  expect((await runInProcess(advice.split(" "))).status).toBe(0);
  expect(readdirSync(join(folder, "sql"))).toEqual(["prod"]);

  const { stdout } = await coldtier(path, {}, "generate --profile ci");
  expect(stdout.split("\n").filter((line) => line.startsWith("Next"))).toEqual([
    `Next: \`(cd ${folder} && databricks bundle deploy --target dev --profile ci)\`.`,
    `Next: \`coldtier install --target prod --config ${path} --profile ci\`, then \`(cd ${folder} && databricks bundle deploy --target prod --profile ci)\`.`,
  ]);
});

test("deploy-jobs shows its plan, follows --target and --profile, and then has nothing to do", async () => {
  const [dev, prod] = [await openMock(), await openMock()];
  const targets = `targets: { dev: { default: true, workspace: { host: "${dev.host}" } }, prod: }`;
  const { folder, path } = lockedFolder(LAKEHOUSE + targets, ["metrics"], ["dev", "prod"]);
  const profiles = Object.entries({ dev, prod }).map(
    ([name, { host, token }]) => `[${name}]\nhost=${host}\ntoken=${token}\n`,
  );
  writeFileSync(join(folder, "profiles"), profiles.join(""));
  const run = (flags: string) =>
    coldtier(path, { DATABRICKS_CONFIG_FILE: join(folder, "profiles") }, `deploy-jobs ${flags}`);

  expect((await run("--dry-run")).stdout).toMatch(
    /create +job +coldtier refresh main.cold \(dev\).*Would make 3 changes/s,
  );
  expect(await run("--profile prod")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("credentials are for"),
  });
  expect((await run("--profile prod --target prod")).stdout).toContain(`${prod.host}/jobs/8800000000000000001`);
  expect((await run("--profile prod --target prod")).stdout).toContain("Nothing to change");
  expect([dev.writes(), prod.jobs.size]).toEqual([[], 1]);
});

test("--remote prints the link, the output and the task's error, and Ctrl-C leaves the run going", async () => {
  const mock = await openMock();
  const { path } = withBundle(mock, lockedProject(mock, ALL_SETTINGS)).config;
  mock.runTask = async (task) => (task.sql_task ? Promise.reject(new Error("Out of \u001b[31mdisk")) : "48 rows\n");
  expect(await coldtier(path, mock.env, "refresh metrics --remote")).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/metrics +FAILED/),
    stderr: expect.stringMatching(/\/runs\/88.*error: metrics: The job ended as FAILED: Out of \\u001b\[31mdisk/s),
  });
  const reheat = "reheat metrics --from 2024-03-01 --to 2024-03-02 --match device=d1 --remote";
  expect(await coldtier(path, mock.env, reheat)).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("48 rows\n"),
  });
  expect(mock.runs[1].values).toMatchObject({
    from: expect.stringMatching(/^2024-03-01.00:00:00/),
    match: '["device=d1"]',
  });

  mock.runTask = () => new Promise(() => process.emit("SIGINT"));
  expect((await coldtier(path, mock.env, reheat)).stderr).toContain(
    "Stopped following. The run goes on in Databricks.",
  );
});

/** A Postgres that asks for the password, and repeats it in its refusal. */
async function startTattler() {
  const server = createServer((socket) =>
    socket
      .on("error", () => {})
      .once("data", () => {
        socket.write(Buffer.from("520000000800000003", "hex"));
        socket.once("data", (message) => {
          const fields = Buffer.from(`SFATAL\0C28P01\0MBad password ${message.subarray(5, -1)}\0\0`);
          socket.end(Buffer.concat([Buffer.from([69, 0, 0, 0, fields.length + 4]), fields]));
        });
      }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `127.0.0.1:${server.address().port}/db`;
}

test.each([
  ["in the URL", "app:s3cr3t%2F%22one@", {}],
  ["in PGPASSWORD", "app@", { PGPASSWORD: "s3cr3t-two" }],
])("a password %s reaches no error, JSON, log or generated file", async (_, login, env) => {
  const mock = await openMock();
  const { folder, path } = lockedFolder(`${LAKEHOUSE}lakebase: { url: "postgres://${login}${await startTattler()}" }`);
  const run = (line: string) => coldtier(path, { ...mock.env, ...env }, `${line} --json --verbose`);
  const outputs = [await run("deploy-jobs"), await run("install"), await run("generate")];
  expect(outputs[0]).toMatchObject({
    stdout: expect.stringContaining("Bad password ***"),
    stderr: expect.stringContaining("GET /api"),
  });
  const generated = readdirSync(folder, { recursive: true }).filter((name) => /^(databricks|jobs\/|sql\/)/.test(name));
  expect(generated).toContain("jobs/reheat.py");
  const all = JSON.stringify([outputs, generated.map((name) => readFileSync(join(folder, name), "utf8"))]);
  expect([all.includes("s3cr3t"), all.includes(mock.token)]).toEqual([false, false]);
});

test("a token that the workspace or a job repeats is hidden", async () => {
  const mock = await openMock();
  const { path } = withBundle(mock, lockedProject(mock, `lakebase: { endpoint: ${ENDPOINT} }`)).config;
  mock.runTask = () => Promise.reject(new Error(`Bearer ${mock.token}`));
  mock.fail("/jobs/list", () => json({ message: `Bad token ${mock.token}` }, 403));
  for (const expected of ["Bad token ***", "Bearer ***"]) {
    const { stdout, stderr } = await coldtier(path, mock.env, "refresh --remote --json --verbose");
    for (const text of [stdout, stderr])
      expect([text.includes(expected), text.includes(mock.token)]).toEqual([true, false]);
  }
});
