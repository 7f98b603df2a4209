import { parseEndpoint } from "../../src/config/values.ts";
import { openWorkspace } from "../../src/databricks/workspace.ts";
import { openEndpoint } from "../../src/lakebase/endpoint.ts";
import { openPostgres } from "../../src/lakebase/postgres.ts";
import { setting } from "../support/lake.ts";

/** The user's own Lakebase: the database that has their LakeTS, or another on the same server. */
export async function openOwnLakebase(database = process.env.COLDTIER_TEST_DATABASE) {
  const address = setting("COLDTIER_TEST_LAKEBASE");
  const endpoint = parseEndpoint(address);
  if (endpoint) return openEndpoint(openWorkspace(), { endpoint, database });
  const connectionString = database ? Object.assign(new URL(address), { pathname: database }).href : address;
  return openPostgres(async () => ({ connectionString }), { poolSize: 0 });
}
