// Writes the JSON Schema, the reference pages and the example bundle. Run it as `npm run generate`.
import { rmSync, writeFileSync } from "node:fs";
import { generate } from "../src/jobs/generate.ts";
import { BUNDLED } from "../src/jobs/maintenance.ts";
import { buildBundled } from "./bundled.ts";
import { GENERATED_FILES } from "./generated.ts";

for (const [path, render] of Object.entries(GENERATED_FILES)) writeFileSync(path, render());
await buildBundled();
generate();
// It is built, not committed, and would go stale with the next change to the source.
rmSync(`jobs/${BUNDLED}`);
