import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildBundled } from "../../scripts/bundled.ts";
import { createCertificate } from "./certificate.ts";
import { ON_DUCKDB } from "./engines.ts";

/** Vitest's global set-up: one parent for the run's scratch folders, a certificate, and the maintenance job's file. */
export default async function setup() {
  await buildBundled();
  const folder = mkdtempSync(join(tmpdir(), "coldtier-tests-"));
  process.env.COLDTIER_TEST_SCRATCH = folder;
  // The workers start after this. Beside Spark they trust its front instead.
  if (ON_DUCKDB) process.env.NODE_EXTRA_CA_CERTS = createCertificate(folder);
  return () => rmSync(folder, { recursive: true, force: true });
}
