import { posix } from "node:path";
import type { Command } from "commander";
import { type Place, command as suggested } from "../command.ts";
import { bundleDeployCommand } from "../jobs/advice.ts";
import { type FileChange, type GenerateResult, generate } from "../jobs/generate.ts";
import { count } from "../text.ts";
import { examples, run } from "./run.ts";
import { type Line, table } from "./terminal.ts";

export function addGenerate(program: Command): void {
  program
    .command("generate")
    .description("write the bundle (databricks.yml, jobs/, sql/) from the configuration and the lock file")
    .option("--check", "write nothing, and exit with 3 if the files are stale")
    .option("--dry-run", "show what would change")
    .addHelpText("after", examples("generate", "generate --target prod", "generate --check"))
    .action((flags: { check?: boolean; dryRun?: boolean }, command: Command) =>
      run(command, async ({ config: given, target, profile, onNotice }) => {
        const config = given as string | undefined;
        const result = generate({ ...flags, config, target, onNotice });
        return { result, lines: describe(result, { config, profile }), problems: [result.problem] };
      }),
    );
}

function describe({ files, dryRun, include }: GenerateResult, opened: Place["opened"]): Line[] {
  const changes = files.filter(({ action }) => action !== "keep").map(({ action, path }) => [action, path]);
  const lines =
    changes.length > 0
      ? table(["action", "file"], changes)
      : [`The bundle is current (${count(files.length, "file")}).`];
  if (include) {
    lines.push(
      "",
      "Your databricks.yml is left as it is. It needs:",
      "include:",
      ...include.map((glob) => `  - ${glob}`),
    );
  }
  if (changes.length === 0) return lines;
  return [...lines, "", ...(dryRun ? ["Nothing was written."] : nextSteps(files, opened))];
}

/** A line for each target, whose files lie in `jobs/<target>/`, or in `jobs/` where the configuration names none. */
function nextSteps(files: readonly FileChange[], opened: Place["opened"]): string[] {
  const paths = files.flatMap(({ path, action }) => (path.startsWith("jobs/") && action !== "delete" ? path : []));
  return [...new Set(paths.map((path) => posix.dirname(path)))].map((folder) => {
    const place = { config: { target: folder.split("/")[1] }, opened };
    const install = paths.includes(`${folder}/reheat.py`) ? `\`${suggested(place, "install", undefined)}\`, then ` : "";
    return `Next: ${install}${bundleDeployCommand(place)}.`;
  });
}
