import { expect, test } from "vitest";
import { actions, openCold, statementIn } from "../../support/cold.ts";

// This is no scenario, as those also run on Postgres 17.
test("from Postgres 18, rows that point at a deleted one come back once their key is NOT VALID", async () => {
  const cold = await openCold({ postgres: "embedded" });
  await cold.run(`
    CREATE TABLE devices (id text PRIMARY KEY); INSERT INTO devices VALUES ('d1');
    ALTER TABLE metrics ADD FOREIGN KEY (device) REFERENCES devices`);
  await cold.run(statementIn((await cold.reheat({ to: "2024-03-02" })).chunks[0]?.problem?.hint));
  expect(actions(await cold.reheat({ to: "2024-03-02" }))).toEqual(["load 48"]);
  await cold.expectRows(48, "time < '2024-03-02Z'");
  await expect(cold.run("INSERT INTO metrics VALUES (now(), 'd2', 1)")).rejects.toThrow(/foreign key/);
});
