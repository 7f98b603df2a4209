import { expect, test } from "vitest";
import { evict } from "../../../src/index.ts";
import { listLeases } from "../../../src/lakets/leases.ts";
import { type Sql, sql } from "../../../src/sql/fragment.ts";
import { commandsIn, paste, takeAdvice } from "../../support/advice.ts";
import { actions, openCold, statementIn } from "../../support/cold.ts";

const ARCHIVE = sql`lake.cold.metrics_archive`;
const LACKS = "ARCHIVE_LACKS_ROWS";

test("a reload keeps and extends every lease whose rows the archive has lost, and its advice mends that", async () => {
  const cold = await openCold();
  const change = (statement: Sql) => cold.lakehouse.query(statement);
  await cold.reheat({ to: "2024-03-04T06:00" });
  // One row fewer, one altered, none at all, and one fewer among more.
  await change(sql`DELETE FROM ${ARCHIVE} WHERE value IN (0.1, 72.1) OR value BETWEEN 48 AND 72`);
  await change(sql`UPDATE ${ARCHIVE} SET value = NULL WHERE value = 30.1`);

  const { chunks } = await cold.reheat({ keep: "14d" }, cold.targeted);
  expect(actions({ chunks })).toEqual(Array(4).fill(LACKS));
  await cold.expectRows(156, "time < '2024-03-04 06:00Z'");
  expect(await cold.count("coldtier.lease WHERE expires_at > now() + interval '13 days'")).toBe(4);
  const leases = await cold.lakebase.withConnection(listLeases);
  expect([leases.map(({ rows }) => rows), await cold.strays()]).toEqual([[48, 48, 48, 12], 0]);

  const hint = chunks[2]?.problem?.hint;
  await cold.run(statementIn(hint));
  expect(await cold.rows(String(/TABLE (\S+) AS/.exec(String(hint))?.[1]))).toEqual(
    await cold.rows("original WHERE value BETWEEN 48 AND 72"),
  );
  await takeAdvice(cold.targeted, hint, "metrics");
  expect(actions(await cold.reheat())).toEqual(["renew 48", "renew 48", "renew 48", "reload 48"]);
  await cold.expectRows(192);
});

test("after a correction, the advised --force reaches just its own chunk and match", async () => {
  const cold = await openCold();
  const asked = { match: { device: ["d1", "it's `x"] } };
  await cold.reheat(asked);
  await cold.run("UPDATE lakets_cdf._shadow_metrics SET value = -value WHERE value IN (1.1, 30.1, 50.1)");
  await cold.feed.flush();
  const line = 'coldtier reheat metrics --from 2024-03-01 --to 2024-03-05 --match device=d1 --match "device=it\'s"';
  const { code, output } = await paste(cold.targeted, line);
  expect([code, commandsIn(output).filter((each) => each.includes("--force")).length]).toEqual([3, 3]);

  await takeAdvice(cold.targeted, output, "metrics", "--force");
  await cold.run("UPDATE original SET value = -value WHERE value = 1.1");
  await cold.expectRows(96, "device = 'd1'");

  const [kept] = (await evict(cold.targeted, { from: "2024-03-02", to: "2024-03-04" })).tables;
  await takeAdvice(cold.targeted, kept?.chunks[0]?.problem?.hint, "metrics", "--force");
  await cold.expectRows(72, "device = 'd1' AND time::date <> '2024-03-02'");

  const refusal = await cold.run("DELETE FROM metrics WHERE value = 80.1").catch((error) => error);
  await takeAdvice(cold.project, refusal.hint, "metrics");
  await cold.expectRows(48, "device = 'd1' AND time::date IN ('2024-03-01', '2024-03-03')");

  await cold.lakehouse.query(sql`DROP SCHEMA lake.cold CASCADE`);
  const [gone] = (await evict(cold.targeted, { to: "2024-03-02" })).tables;
  await takeAdvice(cold.targeted, gone?.problem?.hint, "metrics");
  await cold.expectRows(24, "device = 'd1' AND time::date = '2024-03-03'");
});

test("a default that differs from one load to the next does not count as a lost value", async () => {
  const cold = await openCold();
  await cold.shrink();
  await cold.alter("ADD seen timestamptz NOT NULL DEFAULT now()");
  await cold.archive();
  await cold.reheat({ to: "2024-03-01T06:00" });
  expect(actions(await cold.reheat({ to: "2024-03-02" }))).toEqual(["reload 48"]);
});
