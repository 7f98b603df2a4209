import type { ArchiveState } from "../archive/state.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Source } from "../lakets/catalog.ts";
import { findPlain } from "../lakets/plain.ts";

/** The table in Postgres that goes by this name, if there is one. Of LakeTS' namesakes, the one that is synced. */
export async function sourceOf(
  connection: Connection,
  sources: readonly Source[],
  table: string,
  state: ArchiveState | undefined,
) {
  if (state?.definition.kind === "plain") return findPlain(connection, state.definition);
  const namesakes = sources.filter((each) => each.table === table);
  return namesakes.find(({ synced }) => synced) ?? namesakes[0];
}
