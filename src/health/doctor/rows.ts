import { settingsOf } from "../../config/config.ts";
import type { Mirrored } from "../../lakets/mirror.ts";
import { hasOldVersions, isLoss } from "../../lakets/reconcile.ts";
import { count, roughSize } from "../../text.ts";
import { describeRange, secondsSince, shortTime } from "../../time.ts";
import { total } from "../../total.ts";
import type { Gap } from "../../verify/gaps.ts";
import { readShadowSize } from "../shadow-size.ts";
import type { Check, Patient } from "./check.ts";
import { afterSnapshot, awaitsDeployment, comment, lines } from "./steps.ts";

// Whether the shadow has the table's rows.

const LARGE_SHADOW = { times: 4, moreRows: 1000 };

export const unmirroredRows: Check = async (patient) => {
  const all = (await patient.gaps()) ?? [];
  const gaps = all.filter(({ missing }) => missing > 0);
  const [oldest] = gaps;
  if (!oldest || !patient.mirrored) return undefined;
  const rows = total(gaps, (gap) => gap.missing);
  return {
    code: "UNMIRRORED_ROWS",
    severity: "error",
    message: `The shadow lacks ${count(rows, "row")} of the table, in ${count(gaps.length, "chunk")} (the oldest: ${describeRange(oldest)}).`,
    consequence: riskTo(gaps, patient.mirrored),
    fix: await mirrorThem(patient, all),
  };
};

function riskTo(gaps: readonly Gap[], { retention }: Mirrored): string {
  const exposed = gaps.find(({ partition }) => !partition.held)?.partition;
  if (!exposed)
    return "They are not in the archive. A backfill is under way or was cut short, and holds retention off them.";
  if (!retention?.enabled || !exposed.to)
    return "They are not in the archive, and are lost if their chunk is ever dropped.";
  const due = new Date(Date.parse(exposed.to) + retention.seconds * 1000).toISOString();
  const when =
    secondsSince(due) >= 0 ? `at its next run (they have been due since ${shortTime(due)})` : `from ${shortTime(due)}`;
  return `They are not in the archive, and retention may drop the first of them for good ${when}.`;
}

/** A backfill only adds, so it would double a row that the archive has in another form. */
async function mirrorThem(patient: Patient, gaps: readonly Gap[]): Promise<string> {
  const { state, suggest } = patient;
  const deploy = (await awaitsDeployment(patient)) ? afterSnapshot(patient) : [];
  const repair = [...deploy, suggest("verify", "--repair")];
  if (gaps.some((gap) => !gap.late && hasOldVersions(gap))) return lines(repair);
  const mayHaveInherited = state && (state.definition.generation > 1 || deploy.length > 0);
  return lines(suggest("sync backfill"), mayHaveInherited ? repair : []);
}

export const lostRows: Check = async (patient) => {
  const lost = (await patient.gaps())?.filter((gap) => !gap.late && isLoss(gap)) ?? [];
  const [oldest] = lost;
  if (!oldest) return undefined;
  const rows = total(lost, (gap) => gap.surplus - gap.replaced);
  return {
    code: "ROWS_LOST",
    severity: "warning",
    message:
      `The table lacks ${count(rows, "row")} that the shadow has, in ${count(lost.length, "hot chunk")} ` +
      `(the oldest: ${describeRange(oldest)}). It was truncated, or created again over the old shadow.`,
    consequence: "The shadow and the archive are their only copies. Both keep them.",
    fix: lines(
      (await awaitsDeployment(patient)) ? afterSnapshot(patient) : [],
      "# This says how to put them back:",
      patient.suggest("verify"),
    ),
  };
};

export const shadowSize: Check = async (patient) => {
  const { project, mirrored, chunks, table, suggest, shortcuts } = patient;
  if (!mirrored || chunks.every((chunk) => chunk.state === "hot") || (await patient.hidden()).length > 0)
    return undefined;
  const size = await readShadowSize(project, mirrored, { mayCount: !shortcuts });
  const { rows: shadowRows, tableRows: hotRows } = size;
  if (shadowRows < Math.max(hotRows * LARGE_SHADOW.times, hotRows + LARGE_SHADOW.moreRows)) return undefined;
  return {
    code: "LARGE_SHADOW",
    severity: "warning",
    message: `The shadow has ${size.isEstimate ? "about " : ""}${count(shadowRows, "row")} (${roughSize(size.bytes)}), of which ${hotRows.toLocaleString("en-US")} are hot.`,
    consequence: "Retention never shrinks a shadow, and each new snapshot copies all of it. Do not DELETE from it.",
    fix: lines(
      settingsOf(project.config, mirrored).prune
        ? []
        : [
            comment(
              `This leaves the archive with the only copy of cold rows. In the configuration, under tables.${table}:`,
            ),
            "prune: true",
          ],
      suggest("maintain"),
    ),
  };
};
