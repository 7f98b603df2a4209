import { z } from "zod";
import { command } from "../command.ts";
import { settingsOf } from "../config/config.ts";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { boundSchema, isDue, measureBound } from "./bound.ts";
import { carriedOf } from "./comments.ts";
import { type Definition, outputsOf, revisionOf } from "./definition.ts";
import { describe } from "./descriptions.ts";
import type { ArchiveState } from "./state.ts";
import { allQuery } from "./statements/all.ts";
import { covers, type Rules, rulesOf } from "./statements/basis.ts";
import type { Comments, Properties } from "./statements/labels.ts";
import { isMarked } from "./statements/objects.ts";
import { subjectOf } from "./statements/subject.ts";
import { updateView, type View } from "./view-writer.ts";

const PROPERTY = "coldtier.written_for";

/** What `<table>_all` has been written for, which it carries as a property. */
const premisesSchema = z.object({
  revision: z.string(),
  rules: z.object({ keeps: z.boolean(), seals: z.boolean() }),
  bound: boundSchema.optional(),
});

type Premises = z.infer<typeof premisesSchema>;

/** Those of a view with these properties, as far as they hold for this definition. */
function premisesOf(definition: Definition, properties: Properties | undefined): Premises | undefined {
  const text = properties?.[PROPERTY];
  const found = text ? premisesSchema.safeParse(JSON.parse(text)).data : undefined;
  return found?.revision === revisionOf(definition) ? found : undefined;
}

const either = (a: Rules, b: Rules | undefined) => ({ keeps: a.keeps || !!b?.keeps, seals: a.seals || !!b?.seals });

/** The premises with which to deploy the view. It keeps a rule that it has, since a keep or a seal may be on its way. */
export function premisesFor(definition: Definition, state: ArchiveState | undefined, found: Properties | undefined) {
  const earlier = premisesOf(definition, found);
  const goesOn = state?.definition.generation === definition.generation;
  const rules = { keeps: goesOn && rulesOf(state.entry).keeps, seals: state?.sealing !== undefined };
  const bound = earlier?.bound?.origin === state?.entry.origin ? earlier?.bound : undefined;
  return { revision: revisionOf(definition), rules: either(rules, earlier?.rules), bound };
}

export function allView({ config }: Project, definition: Definition, premises: Premises, source?: Comments): View {
  const subject = subjectOf(config.lakehouse, definition);
  return {
    name: outputsOf(config.lakehouse, definition.table).all,
    definition,
    query: allQuery(subject, settingsOf(config, definition), premises.rules, premises.bound),
    wording: { own: describe("all", definition, {}), carried: carriedOf(definition, source) },
    properties: { [PROPERTY]: JSON.stringify(premises) },
  };
}

const asItStands = (project: Project, { definition }: ArchiveState) =>
  `shows the archive as it stands, until its owner runs \`${command(project, "deploy-views", definition.table)}\``;

/** Gives the view this release's query, for the premises that it has. */
export const rewriteAllView = (project: Project, state: ArchiveState) =>
  amend(project, state, asItStands(project, state), async (premises) => premises);

/** Call it before the log gets its first keep or seal. A view that meets a rule unprepared shows the archive as it stands. */
export async function prepareAllView(project: Project, state: ArchiveState, rules: Rules): Promise<void> {
  await amend(project, state, asItStands(project, state), async (premises) =>
    covers(premises.rules, rules) ? undefined : { ...premises, rules: either(rules, premises.rules) },
  );
}

/** Moves the view's bound up to the archive's cursor, if that is worth it. `known` spares reading the view's properties. */
export async function advanceBound(project: Project, state: ArchiveState, known?: Properties): Promise<void> {
  if (!isDue(premisesFor(state.definition, state, known).bound, state)) return;
  await amend(project, state, "keeps its old bound, which costs only speed", async (premises) => ({
    ...premises,
    bound: await measureBound(project, state),
  }));
}

/** Leaves alone a view that is missing, someone else's, or of another definition. Those are for a deployment. */
async function amend(
  project: Project,
  { definition }: ArchiveState,
  otherwise: string,
  change: (premises: Premises) => Promise<Premises | undefined>,
): Promise<void> {
  const { table } = definition;
  const { all } = outputsOf(project.config.lakehouse, table);
  try {
    const properties = await (await project.lakehouse()).properties(all);
    const found = isMarked(properties, table) ? premisesOf(definition, properties) : undefined;
    const next = found && (await change(found));
    if (next) await updateView(project, allView(project, definition, next));
  } catch (error) {
    if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return;
    if (!hasCode(error, "LAKEHOUSE_DENIED", "LAKEHOUSE_FAILED", "LAKEHOUSE_CONFLICT")) throw error;
    project.notify({ kind: "warning", table, message: `${displayName(all)} ${otherwise}. ${error.message}` });
  }
}
