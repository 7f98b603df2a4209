import { createHash } from "node:crypto";
import type { Config } from "../config/config.ts";
import { displayName } from "../sql/fragment.ts";

/** The tags that mark coldtier's jobs. Only `deploy-jobs` sets `digest`, whose value starts with the format's version. */
export const TAGS = {
  project: "coldtier_project",
  target: "coldtier_target",
  output: "coldtier_output",
  job: "coldtier_job",
  digest: "coldtier_digest",
} as const;

/** The task of a refresh job that watches the maintenance job. No table's slug has this form. */
export const WATCH_TASK = "watch-maintenance";

/** A job of a newer format is left alone. */
export const JOBS_FORMAT = 2;

export function digestOf(text: string, length: number): string {
  return createHash("sha256").update(text).digest("hex").slice(0, length);
}

/** Fit for a task's key, a tag, a file's name and a bundle's resource. Different names stay different. */
export function slug(name: string): string {
  const plain = name.replace(/[^a-z0-9_]/g, "_").slice(0, 60);
  return plain === name ? name : `${plain}-${digestOf(name, 8)}`;
}

/** The task whose result a table's own task takes. A reference to a task has only word characters. */
export function surveyKey(table: string): string {
  return `${slug(table).replace("-", "_")}_survey_${digestOf(table, 6)}`;
}

/** What tells one set of jobs from another in a workspace. */
export function identityOf({ jobs, target, lakehouse: { outputSchema } }: Config) {
  return {
    project: jobs?.name ?? "coldtier",
    target: target ?? "default",
    output: displayName({ catalog: slug(outputSchema.catalog), schema: slug(outputSchema.schema) }),
  };
}

/** `key` is `refresh`, `refresh-<number>`, `refresh_<table>`, `maintain`, `reheat` or `evict`. */
export function jobName(config: Config, key: string): string {
  const { project, output } = identityOf(config);
  return `${project} ${key} ${output}${config.target ? ` (${config.target})` : ""}`;
}

export function identityTags(config: Config, key: string): Record<string, string> {
  const { project, target, output } = identityOf(config);
  return { [TAGS.project]: project, [TAGS.target]: target, [TAGS.output]: output, [TAGS.job]: key };
}
