// Writes the JSON Schema, the reference pages and the example bundle. Run it as `npm run generate`.
import { writeFileSync } from "node:fs";
import { generate } from "../src/jobs/generate.ts";
import { GENERATED_FILES } from "./generated.ts";

for (const [path, render] of Object.entries(GENERATED_FILES)) writeFileSync(path, render());
generate();
