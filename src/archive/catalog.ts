import { settingsOf } from "../config/config.ts";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, qualified, type Sql, sql } from "../sql/fragment.ts";
import { allView, boundIn } from "./all-view.ts";
import { carriedOf, isDescribed, readLabels, relabel, type Wording, writeLabels } from "./comments.ts";
import { type Definition, outputsOf, type Role } from "./definition.ts";
import { describe, describeBook } from "./descriptions.ts";
import { findColumn } from "./names.ts";
import { executeAll, type OwnObjects } from "./objects.ts";
import type { ArchiveState } from "./state.ts";
import { filledRows } from "./statements/filled.ts";
import type { Comments, Properties } from "./statements/labels.ts";
import { subjectOf } from "./statements/subject.ts";
import { currentQuery, latestQuery } from "./statements/views.ts";
import { createStatement, hasQuery, updateView, type View } from "./view-writer.ts";

/** One step of a plan: what it does, in words, and how. */
export interface Change {
  description: string;
  apply(): Promise<unknown>;
}

/** What a table's views and comments depend on besides its definition. */
export interface CatalogSettings {
  state: ArchiveState | undefined;
  own: OwnObjects;
  latestBy: string[] | undefined;
  /** The name `<table>_all` is someone else's. */
  lacksAll: boolean;
  /** Postgres' comments on the table, if it could be asked. */
  sourceComments: Comments | undefined;
}

const WEEK_MS = 7 * 86_400_000;

/** A time before which the history is mostly a prune's deletes. It moves a week at a time, so the view seldom changes. */
function prunedUntilOf({ config }: Project, state: ArchiveState | undefined): string | undefined {
  const end = state && settingsOf(config, state.definition).prune ? state.sealing?.ranges.at(-1)?.to : undefined;
  return end && new Date(Math.ceil(Date.parse(end) / WEEK_MS) * WEEK_MS).toISOString();
}

export function wordingOf(role: Role, definition: Definition, settings: CatalogSettings): Wording {
  if (role === "log" || role === "ledger") return { own: describeBook(role, definition.table) };
  return { own: describe(role, definition, settings), carried: carriedOf(definition, settings.sourceComments) };
}

/** The views that a table should have. */
export function viewsOf(project: Project, definition: Definition, settings: CatalogSettings) {
  const { state, own, latestBy, lacksAll, sourceComments } = settings;
  const outputs = outputsOf(project.config.lakehouse, definition.table);
  const subject = subjectOf(project.config.lakehouse, definition);
  const view = (role: Role, query: Sql): View => ({
    name: outputs[role],
    definition,
    query,
    wording: wordingOf(role, definition, settings),
  });
  return {
    all: lacksAll ? undefined : allView(project, definition, boundIn(definition, state, own.all), sourceComments),
    current: view("current", currentQuery(subject, prunedUntilOf(project, state))),
    latest:
      latestBy &&
      view(
        "latest",
        latestQuery(subject, lacksAll ? filledRows(definition, subject.archive) : qualified(outputs.all), latestBy),
      ),
  };
}

/**
 * Gives the views that read the archive the columns that it has on its way to the `planned` ones, which `latestBy` names.
 * Returns whether it has changed any.
 */
export async function updateReaders(
  project: Project,
  settings: CatalogSettings & { state: ArchiveState },
  planned: Definition,
): Promise<boolean> {
  const { own, state } = settings;
  const presentName = (name: string) =>
    [name, ...(findColumn(planned.columns, name)?.formerly ?? [])]
      .map((each) => findColumn(state.definition.columns, each)?.name)
      .find(Boolean) ?? [];
  const latestBy = settings.latestBy?.flatMap(presentName);
  const { all, latest } = viewsOf(project, state.definition, { ...settings, latestBy });
  const isLatestWhole = latestBy?.length === settings.latestBy?.length;
  const outdated = [
    all && own.all && !hasQuery(all, own.all) ? all : [],
    latest && own.latest && isLatestWhole && !hasQuery(latest, own.latest) ? latest : [],
  ].flat();
  // No view can be written over a history that is gone or no longer fits. The deployment's last step tries again.
  for (const view of outdated)
    await updateView(project, view).catch((error) => {
      if (!hasCode(error, "LAKEHOUSE_NOT_FOUND", "LAKEHOUSE_FAILED")) throw error;
    });
  return outdated.length > 0;
}

/** What it takes to bring the views, and the comments on the tables that were there before, into line. */
export function catalogChanges(project: Project, definition: Definition, settings: CatalogSettings): Change[] {
  const { table } = definition;
  const { own } = settings;
  const outputs = outputsOf(project.config.lakehouse, table);
  const views = viewsOf(project, definition, settings);

  function viewChange(name: (typeof outputs)[Role], view: View | undefined, found: Properties | undefined): Change[] {
    const change = (what: string, apply: Change["apply"]) => [{ description: `${what} ${displayName(name)}`, apply }];
    if (!view)
      return found ? change("drop the view", () => executeAll(project, [sql`DROP VIEW ${qualified(name)}`])) : [];
    if (!found) return change("create the view", () => executeAll(project, [createStatement(view)]));
    if (!hasQuery(view, found)) return change("update the view", () => updateView(project, view));
    return isDescribed(view.wording, found) ? [] : change("update the comments on", () => updateView(project, view));
  }

  function tableChange(role: "archive" | "ledger" | "log"): Change[] {
    const [object, properties, wording] = [outputs[role], own[role], wordingOf(role, definition, settings)];
    if (!properties || isDescribed(wording, properties)) return [];
    const apply = async () => {
      const found = await readLabels(project, object);
      await writeLabels(project, { table, object, kind: "TABLE" }, found, relabel(wording, found));
    };
    return [{ description: `update the comments on ${displayName(object)}`, apply }];
  }

  // The tables go first, since a view's column that has no comment may take over the archive's.
  return [
    ...tableChange("archive"),
    ...tableChange("ledger"),
    ...tableChange("log"),
    ...(["all", "current", "latest"] as const).flatMap((role) => viewChange(outputs[role], views[role], own[role])),
  ];
}
