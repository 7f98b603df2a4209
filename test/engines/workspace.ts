// npm run test:workspace [vitest arguments]: runs the tests on your own Databricks workspace and Lakebase.
import { randomBytes } from "node:crypto";
import { openWorkspace } from "../../src/databricks/workspace.ts";
import { toProblem } from "../../src/errors.ts";
import { queryOn } from "../support/database.ts";
import { openOwnLakebase } from "./lakebase.ts";
import { interruption, runNode, VITEST } from "./launch.ts";
import { choose } from "./suites.ts";

const NEEDS = {
  DATABRICKS_WAREHOUSE_ID: "a SQL warehouse that you may use",
  COLDTIER_TEST_CATALOG: "a catalog in which you may create schemas",
  COLDTIER_TEST_LAKEBASE: "projects/P/branches/B/endpoints/E, or a postgres:// URL; your role needs CREATEDB",
  COLDTIER_TEST_HISTORY_SCHEMA: "the catalog.schema to which a running feed carries that database's lakets_cdf",
};

const EXPLANATION = `
It signs in as coldtier does: DATABRICKS_HOST with DATABRICKS_TOKEN, or DATABRICKS_CONFIG_PROFILE.
COLDTIER_TEST_DATABASE names the database with LakeTS, if it is not databricks_postgres.

Everything that it creates has coldtier_test_ in its name, and is dropped again: schemas in the catalog, databases on
the server, and in your own database one schema for each trial of the real feed. One trial deploys paused jobs, runs two on
serverless compute, and leaves the schema coldtier installed in Postgres. It changes nothing that you have.
For the same tests without an account, run npm run test:release.`;

async function main(): Promise<number> {
  const missing = Object.entries(NEEDS).filter(([name]) => !process.env[name]);
  if (missing.length > 0) {
    const list = missing.map(([name, need]) => `  ${name}: ${need}`).join("\n");
    console.error(`npm run test:workspace needs a Databricks workspace and Lakebase. Set:\n${list}\n${EXPLANATION}`);
    return 2;
  }
  const workspace = openWorkspace();
  const run = `coldtier_test_${randomBytes(4).toString("hex")}`;
  const env = {
    ...choose("workspace"),
    COLDTIER_TEST_RUN: run,
    DATABRICKS_HOST: workspace.host,
    DATABRICKS_TOKEN: await workspace.token(),
  };
  const lakebase = await openOwnLakebase();
  const [role] = await queryOn(
    lakebase,
    "SELECT rolcreatedb OR rolsuper AS able FROM pg_roles WHERE rolname = current_user",
  );
  if (!role.able) {
    console.error(
      "npm run test:workspace needs a Postgres role with CREATEDB, to keep its LakeTS stand-in apart from yours.",
    );
    return 2;
  }

  const signal = interruption();
  // The token takes the place of whichever method got it.
  const code = await runNode(VITEST, { ...env, DATABRICKS_AUTH_TYPE: "pat" }, signal);
  for (const { datname } of await queryOn(lakebase, "SELECT datname FROM pg_database WHERE starts_with(datname, $1)", [
    `${run}_`,
  ])) {
    await queryOn(lakebase, `DROP DATABASE ${datname} WITH (FORCE)`);
  }
  if (signal.aborted)
    console.error("Interrupted. Schemas and tables with coldtier_test_ in their names may be left to drop.");
  return code;
}

process.exitCode = await main().catch((error) => {
  const { message, hint } = toProblem(error);
  console.error(`npm run test:workspace cannot go on: ${message}\n${hint}\n${EXPLANATION}`);
  return 2;
});
