import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Vitest's global set-up: one parent for the run's scratch folders. */
export default function setup() {
  const folder = mkdtempSync(join(tmpdir(), "coldtier-tests-"));
  process.env.COLDTIER_TEST_SCRATCH = folder;
  return () => rmSync(folder, { recursive: true, force: true });
}
