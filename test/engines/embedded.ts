// npm test [--all] [vitest arguments]: runs the tests on DuckDB and PGlite.
import { interruption, runNode, VITEST } from "./launch.ts";
import { takeTurn } from "./turns.ts";

process.exitCode = await runNode(VITEST, takeTurn("embedded"), interruption());
