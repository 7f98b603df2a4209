import type { Connection } from "../lakebase/lakebase.ts";
import { readPackageFile } from "../package.ts";
import type { Pg } from "../sql/postgres.ts";

const PARTS = ["catalog", "chunks", "retention", "sync", "derived"];

/** Creates the schemas `lakets` and `lakets_cdf` with a small stand-in for LakeTS. Fails if either exists. */
export async function installStandIn(connection: Connection): Promise<void> {
  await connection.script(PARTS.map((part) => readPackageFile(`src/demo/lakets/${part}.sql`)).join("\n") as Pg);
}
