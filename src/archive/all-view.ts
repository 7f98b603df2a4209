import { z } from "zod";
import { settingsOf } from "../config/config.ts";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { boundSchema, type DatedBound, isDue, measureBound } from "./bound.ts";
import { carriedOf } from "./comments.ts";
import { type Definition, outputsOf, revisionOf } from "./definition.ts";
import { describe } from "./descriptions.ts";
import type { ArchiveState } from "./state.ts";
import { allQuery } from "./statements/all.ts";
import type { Comments, Properties } from "./statements/labels.ts";
import { subjectOf } from "./statements/subject.ts";
import { updateView, type View } from "./view-writer.ts";

const PROPERTY = "coldtier.written_for";

/** What `<table>_all` has been written for, which it carries as a property. */
const premisesSchema = z.object({ revision: z.string(), bound: boundSchema.optional() });

/** The bound of a view with these properties, if it holds for this definition and its history. */
export function boundIn(definition: Definition, state: ArchiveState | undefined, properties: Properties | undefined) {
  const text = properties?.[PROPERTY];
  const found = text ? premisesSchema.safeParse(JSON.parse(text)).data : undefined;
  return found?.revision === revisionOf(definition) && found.bound?.origin === state?.progress.origin
    ? found.bound
    : undefined;
}

export function allView(
  { config }: Project,
  definition: Definition,
  bound: DatedBound | undefined,
  source?: Comments,
): View {
  const subject = subjectOf(config.lakehouse, definition);
  return {
    name: outputsOf(config.lakehouse, definition.table).all,
    definition,
    query: allQuery(subject, settingsOf(config, definition), bound),
    wording: { own: describe("all", definition, {}), carried: carriedOf(definition, source) },
    properties: { [PROPERTY]: JSON.stringify({ revision: revisionOf(definition), bound }) },
  };
}

/** Moves the view's bound up to the archive's cursor, if that is worth it. `known` are its properties, or were. */
export async function advanceBound(project: Project, state: ArchiveState, known?: Properties): Promise<void> {
  const { definition } = state;
  if (!isDue(boundIn(definition, state, known), state)) return;
  try {
    await updateView(project, allView(project, definition, await measureBound(project, state)));
  } catch (error) {
    if (!hasCode(error, "LAKEHOUSE_DENIED", "LAKEHOUSE_FAILED", "LAKEHOUSE_CONFLICT")) throw error;
    const view = displayName(outputsOf(project.config.lakehouse, definition.table).all);
    project.notify({
      kind: "warning",
      table: definition.table,
      message: `${view} keeps its old bound, which costs only speed. ${error.message}`,
    });
  }
}
