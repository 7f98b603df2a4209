import { type Problem, toProblem } from "../errors.ts";
import { alarmOf, type Behind, maxLagOf } from "./alarm.ts";
import { asProblem, type Patient } from "./doctor/check.ts";
import { gateShut } from "./doctor/gate.ts";
import { notMaintained, notScheduled } from "./doctor/jobs.ts";

/**
 * Why a table needs a person, as far as `status` sees. With `lag`, which is given unless a monitor's checks have passed
 * already, it makes those first, and allows for the refresh job's interval.
 */
export async function concernOf(patient: Patient, lag: { behind: Behind } | false): Promise<Problem | undefined> {
  const { project, table, job } = patient;
  const allowed = Math.max(maxLagOf(project.config), 2 * (job?.intervalSeconds ?? 0));
  try {
    const alarm = lag && (await alarmOf(patient, lag.behind, allowed));
    if (alarm) return alarm;
    for (const check of [gateShut, notMaintained, notScheduled]) {
      const found = await check(patient);
      if (found?.severity === "error") return asProblem({ ...found, table });
    }
    return undefined;
  } catch (error) {
    project.signal?.throwIfAborted();
    return toProblem(error, table);
  }
}
