import { randomUUID } from "node:crypto";
import { type Definition, historyOf } from "../archive/definition.ts";
import type { Config } from "../config/config.ts";
import { getJob, JOBS_API } from "../databricks/jobs.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import { sameName } from "../text.ts";
import type { DeployedJob } from "./deployed.ts";
import { slug } from "./identity.ts";
import { withSurveys } from "./refresh-tasks.ts";

/** Databricks' limit. */
export const TABLES_IN_A_TRIGGER = 10;

/** A table's history, as a trigger names it. */
export function watchedName({ lakehouse }: Config, definition: Definition): string {
  const { catalog, schema, name } = historyOf(lakehouse, definition);
  return [catalog, schema, name].map((part) => (/^\w+$/.test(part) ? part : databricks.identifier(part))).join(".");
}

const withoutNumber = (name: string) => name.replace(/(_\d+)?`?$/, "");

/** A trigger on a history that the feed has left would never fire again. Returns whether it had to be moved. */
export async function followTrigger(project: Project, job: DeployedJob, definition: Definition): Promise<boolean> {
  const wanted = watchedName(project.config, definition);
  if (job.settings.trigger?.table_update?.table_names.some((name) => sameName(name, wanted)) ?? true) return false;
  const workspace = await project.workspace();
  // Another of its tables may have moved since it was read.
  const { settings } = await getJob(workspace, job.id);
  const { trigger } = settings;
  const others = trigger?.table_update?.table_names.filter(
    (name) => !sameName(withoutNumber(name), withoutNumber(wanted)),
  );
  const table_update = { ...trigger?.table_update, table_names: [...(others ?? []), wanted] };
  const job_id = BigInt(job.id);
  await workspace.post(`${JOBS_API}/update`, { job_id, new_settings: { trigger: { ...trigger, table_update } } });
  // It has missed the new history's changes so far.
  if (trigger?.pause_status !== "PAUSED")
    await workspace.post(`${JOBS_API}/run-now`, {
      job_id,
      only: withSurveys(settings, [slug(definition.table)]),
      idempotency_token: randomUUID(),
    });
  return true;
}
