import { expect, test } from "vitest";
import { lakehouseFailure } from "../../../src/lakehouse/failure.ts";
import type { Lakehouse } from "../../../src/lakehouse/lakehouse.ts";
import { actions, openCold } from "../../support/cold.ts";
import { skipPauses } from "../../support/hurry.ts";
import { problemLike } from "../../support/problem.ts";
import { text } from "../../support/time-travel.ts";

const ONE_DAY = { to: "2024-03-02" };

test("a load that either side fails names the cause, leaves nothing, and goes through once that is mended", async () => {
  const cold = await openCold();
  async function failureWith(stream = cold.lakehouse.stream) {
    const project = { ...cold.project, lakehouse: async (): Promise<Lakehouse> => ({ ...cold.lakehouse, stream }) };
    const { chunks } = await cold.reheat(ONE_DAY, project);
    await cold.expectRows(0, "false");
    expect(await cold.strays()).toBe(0);
    return chunks[0].problem;
  }

  // Ten minutes pass at once, and so do the pauses between attempts.
  const hurried = skipPauses((delay) => [250, 1000, 600_000].includes(delay));
  const sending = (next: () => Promise<never>) => () => ({ [Symbol.asyncIterator]: () => ({ next }) });
  expect(await failureWith(sending(() => new Promise(() => {})))).toEqual(
    problemLike("LAKEHOUSE_STALLED", "no rows for 10 minutes", "Check the warehouse"),
  );
  const vacuumed = lakehouseFailure(new Error("[FAILED_READ_FILE.FILE_NOT_EXIST] File does not exist."));
  expect(await failureWith(sending(() => Promise.reject(vacuumed)))).toEqual(
    problemLike("VERSION_GONE", "File does not exist", /VACUUM.*Run it again/),
  );
  const dropped = lakehouseFailure(new Error("[TABLE_OR_VIEW_NOT_FOUND] metrics_archive cannot be found."));
  expect(await failureWith(sending(() => Promise.reject(dropped)))).toEqual(
    problemLike("LAKEHOUSE_NOT_FOUND", "metrics_archive", "dropped or renamed"),
  );
  hurried.mockRestore();

  await cold.run(`
    CREATE FUNCTION is_known(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'the registry is offline'; END $$;
    ALTER TABLE metrics ADD CONSTRAINT known CHECK (public.is_known(device))`);
  expect(await failureWith()).toEqual(
    problemLike("LAKEBASE_FAILED", "Postgres answered: the registry is offline", "Mend the cause"),
  );
  await cold.run("ALTER TABLE metrics DROP CONSTRAINT known");

  await cold.lakehouse.query(text("ALTER TABLE lake.cold.metrics_archive RENAME TO moved"));
  await expect(cold.reheat(ONE_DAY)).rejects.toThrow(
    problemLike("ARCHIVE_MISSING", "metrics_archive is gone", "UNDROP TABLE"),
  );
  await cold.lakehouse.query(text("ALTER TABLE lake.cold.moved RENAME TO metrics_archive"));

  expect(actions(await cold.reheat(ONE_DAY))).toEqual(["load 48"]);
  await cold.expectRows(48, "time < '2024-03-02Z'");
});
