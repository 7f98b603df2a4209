import { http } from "msw";
import { expect, test } from "vitest";
import { deployViews, install, refresh } from "../../../src/index.ts";
import { actions } from "../../support/cold.ts";
import { ALL_FROZEN_ROWS, FROZEN_ROWS, openFrozen, ROLLUP } from "../../support/frozen.ts";
import { openMock } from "../../support/jobs.ts";
import { runServerless } from "../../support/serverless.ts";
import { startTlsFront } from "../../support/tls-front.ts";
import { json } from "../../support/workspace/http.ts";

test("the first release's SQL and Python files go on beside today's job and CLI, until a new keep", async () => {
  const world = await openFrozen();
  const { project } = world;
  const rows = [...ALL_FROZEN_ROWS];
  async function addRow(value: number) {
    await world.write(`INSERT INTO metrics VALUES ('2024-03-06Z', 'd3', ${value})`);
    return ["2024-03-06 00:00:00Z", "d3", `${value}`, null, null, null];
  }

  rows.push(await addRow(1));
  await world.runNewJob();
  await world.write("UPDATE metrics SET value = 2 WHERE device = 'd3'");
  await world.runOldJob();
  rows.push(rows.pop().with(2, "2"), await addRow(3));
  expect((await refresh(project)).tables).toMatchObject([{ outcome: "done", eventsRead: 1, rowsRemoved: 0 }]);
  await world.expectArchived(rows);

  const url = new URL(String(world.url));
  const [front, mock] = [await startTlsFront(url), await openMock()];
  mock.lakebaseHost = "127.0.0.1";
  mock.use(
    http.get("*/Me", () => json({ userName: url.username })),
    http.post("*/postgres/credentials", () => json({ token: url.password })),
  );
  async function python(...parameters: string[]) {
    const env = {
      ...mock.env,
      PGPORT: `${front.port}`,
      SSL_CERT_FILE: front.certFile,
      COLDTIER_TEST_FIRST_RELEASE: "yes",
    };
    const { stdout } = await runServerless(world.oldPythonFile, parameters, env);
    return JSON.parse(stdout.trim().split("\n").at(-1)).tables[0];
  }
  expect((await install(project)).outcome).toBe("upgraded");
  const reheated = await python("reheat", "--table=metrics", "--from=2024-03-01", "--to=2024-03-03", "--keep=7d");
  expect(actions(reheated)).toEqual(["renew 3", "load 2"]);
  await world.run("UPDATE coldtier.lease SET expires_at = now() WHERE lower(bounds) = '2024-03-01Z'");
  expect((await python("evict")).chunks).toMatchObject([{ action: "evict" }, { action: "keep" }]);
  expect(await world.rows("metrics WHERE time < '2024-03-05Z'")).toEqual([
    '("2024-03-02 01:00:00+00",d1,2.5,2)',
    '("2024-03-02 02:00:00+00",d2,NaN,2)',
  ]);

  await world.write("DELETE FROM lakets_cdf._shadow_metrics WHERE time < '2024-03-05Z'");
  expect((await refresh(project, { removals: "keep" })).tables).toMatchObject([{ outcome: "done" }]);
  await addRow(4);
  await expect(world.runOldJob()).rejects.toThrow(/The archive is unchanged\. Run `coldtier deploy-views`/);
  await world.expectArchived(rows);
});

test("an archive whose mark Spark redacts is still recognised", async () => {
  const { project, lake, expectArchived } = await openFrozen({ tables: [ROLLUP] });
  const marks = await lake.lakehouse.properties({ ...lake.config.outputSchema, name: `${ROLLUP}_archive` });
  expect(marks["coldtier.table"]).toContain("redacted");
  expect((await deployViews(project)).tables.map(({ problem }) => problem)).toEqual([undefined]);
  await expectArchived(
    [...FROZEN_ROWS.cold, ...FROZEN_ROWS.hot].map(([time, device]) => [time, device, "1"]),
    { bucket: "TIMESTAMP", device: "STRING", n: "BIGINT" },
    ROLLUP,
  );
});
