import type { Command } from "commander";
import { type GenerateResult, generate } from "../jobs/generate.ts";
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
      run(command, async ({ config, target, onNotice }) => {
        const result = generate({ ...flags, config: config as string | undefined, target, onNotice });
        return { result, lines: describe(result), problems: [result.problem] };
      }),
    );
}

function describe({ files, dryRun, include }: GenerateResult): Line[] {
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
  const hasMover = files.some(({ path, action }) => path.endsWith(".py") && action !== "delete");
  const next = `Next: ${hasMover ? "`coldtier install`, then " : ""}\`databricks bundle deploy\`.`;
  return [...lines, "", dryRun ? "Nothing was written." : next];
}
