import { expect, test } from "vitest";
import { deployViews, reheat } from "../../../src/index.ts";
import { takeAdvice } from "../../support/advice.ts";
import { ALL_DAYS, openCold } from "../../support/cold.ts";
import { openDatabase } from "../../support/database.ts";
import { intercepted, Killed } from "../../support/faults.ts";
import { problemLike } from "../../support/problem.ts";
import { DAILY_ROLLUP } from "../../support/synced.ts";
import { READINGS, refreshRollup } from "../../support/world.ts";

test("each refusal has its code and its way on, and loads nothing", async ({ onTestFinished }) => {
  const cold = await openCold({
    fill: `${READINGS}; ${DAILY_ROLLUP}; SELECT lakets.enable_sync('daily'); ${refreshRollup("daily")}`,
  });
  await expect(cold.reheat({ table: "rollup_daily" })).rejects.toThrow(
    problemLike("NOT_A_CHRONOTABLE", "is a RollUp", "reheat rollup_daily --into rollup_daily_copy"),
  );

  const elsewhere = await openDatabase();
  onTestFinished(elsewhere.close);
  await expect(reheat({ ...cold.project, lakebase: async () => elsewhere.lakebase }, ALL_DAYS)).rejects.toThrow(
    problemLike("LAKETS_MISSING", "LakeTS is not installed in the database", "Check that `lakebase`"),
  );

  await cold.run("CREATE TABLE rest PARTITION OF metrics DEFAULT");
  await expect(cold.reheat()).rejects.toThrow(
    problemLike("DEFAULT_PARTITION", "public.metrics has a default partition", "detach it"),
  );
  await cold.run("ALTER TABLE metrics DETACH PARTITION rest");

  await cold.createTable({ schema: "other", sync: false });
  await cold.run("SELECT lakets.enable_sync('metrics', 'other')");
  await expect(cold.reheat()).rejects.toThrow(
    problemLike(
      "AMBIGUOUS_TABLE",
      /(public|other).metrics and (public|other).metrics share one shadow/,
      "a name of its own",
    ),
  );
  await cold.expectRows(0, "false");
  expect(await cold.strays()).toBe(0);
});

test("a migration that was cut short is finished first", async () => {
  const cold = await openCold();
  await cold.alter("ADD site text");
  await cold.feed.flush();
  let isDead = false;
  const { lakehouse } = intercepted(cold.lake, ({ text, run }) => {
    isDead ||= /ADD COLUMN/.test(text);
    return isDead ? Promise.reject(new Killed()) : run();
  });
  await deployViews({ ...cold.project, lakehouse: async () => lakehouse }).catch(() => {});

  const refusal = await cold.reheat({}, cold.targeted).catch((error) => error);
  expect(refusal).toEqual(problemLike("ARCHIVE_MIGRATING", "was cut short", "deploy-views metrics"));
  await cold.expectRows(0, "false");
  await takeAdvice(cold.targeted, refusal.hint, "metrics");
  await cold.reheat();
  await cold.expectRows(192);
});
