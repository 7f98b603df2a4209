import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { FINDING_CODES } from "../../../src/finding-codes.ts";
import { doctor } from "../../../src/index.ts";
import { paste } from "../../support/advice.ts";
import { ARCHIVE_CASES } from "./findings/archive.ts";
import { follow, hours, openClinic } from "./findings/clinic.ts";
import { MIRROR_CASES } from "./findings/mirror.ts";
import { RETENTION_CASES } from "./findings/retention.ts";

const CASES = [...MIRROR_CASES, ...ARCHIVE_CASES, ...RETENTION_CASES];

test("every finding has a case, and a row in the manual", () => {
  // Only Delta has files, so that finding's case is in test/release/maintain.
  expect([...new Set(CASES.map(({ code }) => code)), "SMALL_FILES"].sort()).toEqual([...FINDING_CODES].sort());
  const manual = readFileSync("docs/monitoring.md", "utf8");
  expect(FINDING_CODES.filter((code) => !manual.includes(`\`${code}\``))).toEqual([]);
});

test.for(CASES.map((each) => [`${each.code}, ${each.name}`, each] as const))("%s", async ([, given]) => {
  const { code, patient = "metrics", cause, also = [], rounds = 1 } = given;
  const clinic = await openClinic(given);
  const { project } = clinic;
  await (typeof cause === "string" ? clinic.run(cause) : cause(clinic));
  const examine = async () => {
    const { findings, problems } = await doctor(project, { tables: [patient], wait: "0s" });
    expect(problems).toEqual([]);
    return project.config.exclude.includes(patient) ? [] : findings;
  };
  const watch = async (flags: string) => {
    const { code: exit, output } = await paste(project, `coldtier status ${patient} ${flags} --json`);
    const { unreachable, tables } = JSON.parse(output.slice(0, output.lastIndexOf("\n}") + 2));
    return { exit, problem: unreachable[0] ?? tables[0].problem };
  };

  let findings = await examine();
  expect(findings.map((finding) => finding.code).sort()).toEqual([code, ...also].sort());
  const fixOf = (wanted: string) => findings.find((finding) => finding.code === wanted)?.fix as string;
  const { message, consequence } = findings.find((finding) => finding.code === code) ?? {};
  if (given.says) expect(`${message} ${consequence}`).toMatch(given.says);

  const [exit = 0, alarm = code] = [given.monitor].flat();
  const watched = await watch("--max-lag 2h");
  expect([watched.exit, watched.problem?.code]).toEqual([exit, exit ? alarm : undefined]);
  if (exit === 3) {
    // The monitor's advice is the doctor's, so taking one takes both.
    expect(watched.problem.hint).toBe(fixOf(alarm === "LAGGING" ? code : String(alarm)));
  }

  await given.byHand?.(clinic, fixOf(code));
  for (let round = 0; round < rounds; round++) {
    await follow(clinic, patient, fixOf(code));
    findings = await examine();
  }
  expect(findings.map((finding) => finding.code)).not.toContain(code);
  if (code !== "NO_SOURCE") expect(await clinic.refresh(patient)).toBeUndefined();
  const values = given.values ?? [...hours(0, 24), ...(await clinic.hotValues("metrics WHERE value >= 24"))];
  expect(await clinic.archivedValues(patient)).toEqual(values);
  if (exit && code !== "NO_SOURCE" && code !== "LAKETS_DENIED")
    expect(await watch("--max-lag 2h")).toEqual({ exit: 0 });
  if (!given.fresh) expect(await clinic.archivedValues("bystander")).toEqual([1, 2]);
  await given.after?.(clinic);
});
