import { expect, test } from "vitest";
import { backfill, doctor } from "../../../src/index.ts";
import { connectTo } from "../../support/database.ts";
import { projectOn } from "../../support/lake.ts";
import { createRole } from "../../support/sessions.ts";
import { openArchived } from "../../support/synced.ts";

test("doctor's grants take a role from no privileges to a clean bill, and sync says the same before it writes", async () => {
  const world = await openArchived();
  const role = await createRole(world);
  await role.asAdmin("REVOKE USAGE ON SCHEMA wal2delta FROM PUBLIC");
  const project = projectOn(world.lake, { lakebase: await connectTo(role.url) });

  const [catalog] = (await doctor(project)).findings;
  expect(catalog.code).toBe("LAKETS_DENIED");
  await role.asAdmin(catalog.fix);

  const { findings, problems } = await doctor(project);
  expect([findings.map((finding) => finding.code), problems]).toEqual([["FEED_STATUS_DENIED", "LAKEBASE_DENIED"], []]);
  await expect(backfill(project, { table: "metrics" })).rejects.toMatchObject({
    code: "LAKEBASE_DENIED",
    hint: expect.stringContaining(`GRANT owner TO ${role.name};`),
  });
  for (const { fix } of findings) await role.asAdmin(fix);
  expect(await world.findings(project)).toEqual([]);
  expect((await backfill(project, { table: "metrics" })).rows).toBe(0);
});
