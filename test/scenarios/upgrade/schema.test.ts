import { expect, test } from "vitest";
import { evict, install, reheat } from "../../../src/index.ts";
import { actions } from "../../support/cold.ts";
import { openFrozen } from "../../support/frozen.ts";

const LEASED = { table: "metrics", from: "2024-03-01", to: "2024-03-02" };
const FUNCTIONS = "(SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'coldtier'::regnamespace) AS f";

test("the first release's lease is renewed, reloaded and evicted, under a schema that is then as a new one", async () => {
  const frozen = await openFrozen({ lake: "embedded" });
  const { project } = frozen;
  const [leased, old] = [await frozen.rows("metrics"), await frozen.rows(FUNCTIONS)];
  await expect(reheat(project, { ...LEASED, dryRun: true })).rejects.toMatchObject({ code: "UPGRADE_DUE" });
  expect(await frozen.rows(FUNCTIONS)).toEqual(old);

  // That release kept no row in both forms of a retyped column, so only a person can vouch for the cast that it used.
  await expect(reheat(project, LEASED)).rejects.toMatchObject({ code: "NOT_CONVERTED" });
  await frozen.declareConversion();
  const renewal = await reheat(project, LEASED);
  expect(actions(renewal)).toEqual(["reload 3"]);
  expect(actions(await reheat(project, LEASED))).toEqual(["renew 3"]);
  expect(renewal.warnings).toEqual([expect.stringMatching(/column note has values that are left behind/)]);
  expect(await frozen.query("SELECT coldtier.version(), coldtier.revision()")).toEqual([{ version: 2, revision: 7 }]);
  expect(await frozen.rows("metrics")).toEqual(leased);

  await frozen.run("INSERT INTO lakets_cdf._shadow_metrics VALUES ('2024-03-01 03:00Z', 'd3', 1, 'low')");
  await frozen.feed.flush();
  expect(actions(await reheat(project, LEASED))).toEqual(["reload 4"]);
  expect(await frozen.rows("metrics WHERE device <> 'd3'")).toEqual(leased);
  expect((await evict(project, { all: true })).tables.flatMap(actions)).toEqual(["evict 4"]);

  const upgraded = await frozen.rows(FUNCTIONS);
  await frozen.run("DROP SCHEMA coldtier CASCADE");
  const { script } = await install(project, { dryRun: true });
  await install(project);
  expect(await frozen.rows(FUNCTIONS)).toEqual(upgraded);

  // A later revision is used as it is, and never undone.
  await frozen.run("CREATE OR REPLACE FUNCTION coldtier.revision() RETURNS int LANGUAGE sql AS 'SELECT 99'");
  expect(await install(project)).toMatchObject({ outcome: "unchanged", revision: 99 });
  expect(actions(await reheat(project, LEASED))).toEqual(["load 4"]);
  await expect(frozen.run(String(script))).rejects.toThrow(/newer than this script/);
});
