import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ENGINES_FOLDER, runTool } from "./processes.ts";

const REQUIREMENTS = fileURLToPath(new URL("requirements.txt", import.meta.url));

/** Installs pyspark and the Python checkers into a virtual environment, and returns its interpreter. */
export function provisionPython() {
  const folder = join(ENGINES_FOLDER, "python");
  const python = join(folder, "bin", "python");
  const installed = join(folder, "requirements.txt");
  if (!existsSync(installed) || readFileSync(installed, "utf8") !== readFileSync(REQUIREMENTS, "utf8")) {
    console.log("Installing pyspark");
    runTool("python3", ["-m", "venv", folder], "Python 3.10 or later");
    runTool(python, ["-m", "pip", "install", "--quiet", "--requirement", REQUIREMENTS], "a Python package index");
    copyFileSync(REQUIREMENTS, installed);
  }
  return python;
}
