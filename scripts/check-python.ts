// npm run check:python: ruff on all the Python, and mypy on the jobs' files.
import { runTool } from "../test/engines/processes.ts";
import { provisionPython } from "../test/engines/python.ts";

const python = provisionPython();
for (const check of [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]) {
  runTool(python, ["-m", ...check], "the findings above to be mended");
}
