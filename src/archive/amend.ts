import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import type { Definition } from "./definition.ts";
import { settledState } from "./edit.ts";
import { ITEMS_PER_ENTRY } from "./keep.ts";
import { record } from "./record.ts";
import type { ArchiveState } from "./state.ts";
import { amongWriters } from "./writer.ts";

/** Logs a change to an archive's rules, between two runs. `change` is called again if another writer comes first. */
export function amendState(
  project: Project,
  definition: Definition,
  change: (state: ArchiveState) => ArchiveState,
  lists?: Parameters<typeof record>[3],
): Promise<ArchiveState> {
  return amongWriters(project, definition.table, async () =>
    record(project, "deployed", change(await settledState(project, definition)), lists),
  );
}

/** The items that a one-column query gives, as many at a time as one entry of the log takes. */
export async function* listsOf(project: Project, items: Sql): AsyncGenerator<string[]> {
  const input = Readable.from((await project.lakehouse()).stream(items, project), { objectMode: false });
  let list: string[] = [];
  for await (const item of createInterface({ input })) {
    if (list.push(item) < ITEMS_PER_ENTRY) continue;
    yield list;
    list = [];
  }
  if (list.length > 0) yield list;
}
