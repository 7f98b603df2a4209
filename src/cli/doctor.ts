import type { Command } from "commander";
import { EXIT_CODES, exitCodeFor } from "../errors.ts";
import { WATCH_SECONDS } from "../health/delivery.ts";
import type { Finding } from "../health/doctor/check.ts";
import { type DoctorOptions, type DoctorResult, doctor } from "../health/doctor/doctor.ts";
import { count } from "../text.ts";
import { examples, runInProject } from "./run.ts";
import { type Line, Styled } from "./terminal.ts";

export function addDoctor(program: Command): void {
  program
    .command("doctor")
    .description("find what is set up wrongly, and say how to mend it")
    .argument("[table...]", "default: every table")
    .option("--wait <duration>", `how long to watch a feed that looks stuck (default: ${WATCH_SECONDS}s)`)
    .addHelpText("after", examples("doctor", "doctor metrics --json"))
    .action((tables: string[], flags: DoctorOptions, command: Command) =>
      runInProject(command, async (project) => {
        const result = await doctor(project, { ...flags, tables });
        const { findings, problems } = result;
        const found = findings.some(({ severity }) => severity === "error") ? EXIT_CODES.check : 0;
        return {
          result,
          lines: [...findings.flatMap(findingLines), summary(result)],
          problems,
          exitCode: exitCodeFor(problems) || found,
        };
      }),
    );
}

function findingLines({ severity, code, table, message, consequence, fix }: Finding): Line[] {
  return [
    [new Styled(severity, severity === "error" ? "red" : "yellow"), ` ${code}${table ? ` ${table}` : ""}: ${message}`],
    `  ${consequence}`,
    "  To mend it:",
    [new Styled(fix.replace(/^/gm, "    "), "cyan")],
    "",
  ];
}

function summary({ tables, findings, problems }: DoctorResult): string {
  const errors = findings.filter(({ severity }) => severity === "error").length;
  const found =
    findings.length > 0 ? `${count(errors, "error")}, ${count(findings.length - errors, "warning")}` : "nothing found";
  return `Checked ${count(tables.length, "table")}${problems.length > 0 ? " in part" : ""}: ${found}.`;
}
