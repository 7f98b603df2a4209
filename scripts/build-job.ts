// The second half of `npm run build`.
import { buildBundled } from "./bundled.ts";

await buildBundled();
