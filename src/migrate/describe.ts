import { catalogChanges } from "../archive/catalog.ts";
import { type Definition, outputsOf, revisionOf } from "../archive/definition.ts";
import { sameKey } from "../archive/settings.ts";
import { formatDuration } from "../duration.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";
import { stagedDefinition, type TablePlan } from "./plan.ts";

function describeSource({ table, version }: TableAt): string {
  return version === undefined ? displayName(table) : `${displayName(table)} at version ${version}`;
}

/** The plan in words, a step to a line. Empty if there is nothing to do but refresh. */
export function describePlan(project: Project, plan: TablePlan): string[] {
  const { state, own, stages, definition } = plan;
  const outputs = outputsOf(project.config.lakehouse, plan.table);
  const steps: string[] = [];
  if (!own.ledger) steps.push(`create the table ${displayName(outputs.ledger)}`);
  if (!own.log) steps.push(`create the table ${displayName(outputs.log)}`);
  if (!own.archive) steps.push(`create the table ${displayName(outputs.archive)}`);
  if (state?.isMigrating) steps.push("finish the migration that was cut short");
  steps.push(...plan.amendments.flatMap((amendment) => amendment.steps));
  if (plan.drain) steps.push(`drain ${describeSource(plan.drain)}`);

  let previous = state?.definition;
  for (const stage of stages) {
    const inherits = previous ? ", keeping every archived row" : "";
    steps.push(`${previous ? "switch to" : "read"} ${describeSource(stage.source)}${inherits}`);
    if (previous) steps.push(...stage.steps);
    previous = stage.definition;
  }

  const staged = stagedDefinition(plan);
  const keyText = ({ key }: Definition) => (key ? `[${key.join(", ")}]` : "none");
  if (!sameKey(staged, definition))
    steps.push(`change the key from ${keyText(staged)} to ${keyText(definition)}, and recompute`);
  else if (revisionOf(staged) !== revisionOf(definition))
    steps.push(`change the time column to ${definition.time ?? "none"}`);
  const { policySeconds } = definition;
  if (state && policySeconds !== state.definition.policySeconds)
    steps.push(`record LakeTS' retention: ${policySeconds ? formatDuration(policySeconds) : "none"}`);
  return [...steps, ...catalogChanges(project, definition, plan).map(({ description }) => description)];
}
