import { allView } from "../../archive/all-view.ts";
import { viewsOf } from "../../archive/catalog.ts";
import { outputsOf } from "../../archive/definition.ts";
import type { OwnObjects } from "../../archive/objects.ts";
import { resolveColumnSettings } from "../../archive/settings.ts";
import type { ArchiveState } from "../../archive/state.ts";
import { hasQuery, updateView, type View } from "../../archive/view-writer.ts";
import { command } from "../../command.ts";
import { hasCode } from "../../errors.ts";
import type { Project } from "../../project.ts";
import { displayName, id, qualified, sql } from "../../sql/fragment.ts";
import { wrapped } from "../../sql/query.ts";

// The old `_all` and `_latest` name columns that go, and today's need the ledger. In between they show the archive as it
// stands. Under an unfinished migration the archive has other columns, and the deployment that ends it writes them.

/** No row depends on a view, so a refusal is only a warning. */
async function rewrite(project: Project, view: View): Promise<void> {
  const { table } = view.definition;
  await updateView(project, view).catch((error) => {
    if (!hasCode(error, "LAKEHOUSE_DENIED", "LAKEHOUSE_FAILED", "LAKEHOUSE_NOT_FOUND")) throw error;
    const message = `${displayName(view.name)} may fail, or lack the waiting events, until its owner runs \`${command(project, "deploy-views", table)}\`. ${error.message}`;
    project.notify({ kind: "warning", table, message });
  });
}

export async function detachViews(project: Project, state: ArchiveState, own: OwnObjects): Promise<void> {
  const { definition } = state;
  const { columns, time, table } = definition;
  if (state.isMigrating) return;
  const { archive } = outputsOf(project.config.lakehouse, table);
  const query = sql`SELECT ${wrapped(columns.map(({ name }) => id(name)))} FROM ${qualified(archive)}`;
  const plain = { ...allView(project, definition, undefined), query, properties: { "coldtier.written_for": "" } };
  if (own.all && !hasQuery(plain, own.all)) await rewrite(project, plain);
  if (!own.latest) return;
  const { latestBy } = await resolveColumnSettings(project, definition, columns, time).catch(() => ({
    latestBy: undefined,
  }));
  const { latest } = viewsOf(project, definition, {
    state,
    own,
    latestBy,
    lacksAll: !own.all,
    sourceComments: undefined,
  });
  if (latest && !hasQuery(latest, own.latest)) await rewrite(project, latest);
}

export async function attachViews(project: Project, state: ArchiveState, own: OwnObjects): Promise<void> {
  if (own.all && !state.isMigrating) await rewrite(project, allView(project, state.definition, undefined));
}
