import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { displayName } from "../../../src/sql/fragment.ts";
import { coldtier } from "../../support/cli.ts";
import { folderWith } from "../../support/folder.ts";
import { setting } from "../../support/lake.ts";
import { openFilled, RETENTION } from "../../support/synced.ts";

test("init and sync enable work before any history exists, say how to start the feed, and keep the password out", async () => {
  const world = await openFilled({ lake: "real", table: { sync: false } });
  await world.run(RETENTION);
  const { password } = new URL(String(world.url));
  const names = ["DATABRICKS_HOST", "DATABRICKS_TOKEN", "DATABRICKS_WAREHOUSE_ID", "NODE_EXTRA_CA_CERTS"];
  const where = {
    cwd: folderWith(),
    env: { ...Object.fromEntries(names.map((name) => [name, setting(name)])), PGPASSWORD: password },
  };
  const historySchema = displayName(world.lake.config.historySchema);

  const init = await coldtier(["init", "--url", String(world.url), "--history-schema", historySchema], where);
  expect(init).toMatchObject({ code: 0, stderr: expect.stringContaining("PGPASSWORD") });
  expect(init.stdout).toMatch(
    new RegExp(`sync enable metrics.*\\n.*lakets_cdf to ${historySchema}.*\\n.*deploy-views`),
  );
  const text = readFileSync(join(where.cwd, "coldtier.yml"), "utf8");
  expect(text).toContain(`warehouse_id: "${setting("DATABRICKS_WAREHOUSE_ID")}"`);
  expect(text).toMatch(/metrics: # not synced yet\n {4}time: time\n/);
  expect(text + init.stdout + init.stderr).not.toContain(password);

  const enable = await coldtier(["sync", "enable", "metrics"], where);
  expect(enable).toMatchObject({ code: 0, stdout: expect.stringMatching(/Added 192 rows[\s\S]*Start the feed/) });
  await world.expectMirrored(192);
});
