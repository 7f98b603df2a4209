import { command } from "../command.ts";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import type { PlannedChunk, Target } from "./functions.ts";

// What an eviction adds to revision 1 of the schema, for a role that cannot upgrade it.

const ALTERED = pg`
  SELECT id FROM coldtier.live_leases()
  WHERE NOT columns <@ ARRAY(SELECT attname::text COLLATE "default" FROM pg_attribute WHERE attrelid = relation)`;

/** Revision 1 compares a lease by its columns' old names, and so passes over a renamed one. */
export async function keepAltered(
  project: Project,
  connection: Connection,
  chunks: PlannedChunk[],
): Promise<PlannedChunk[]> {
  await connection.script(pg`SET row_security = on`).catch(throwPostgresFailure);
  const altered = await connection.query<{ id: string }>(ALTERED).catch(throwPostgresFailure);
  const problem = {
    code: "SCHEMA_OUTDATED" as const,
    kind: "check" as const,
    message: "A column was renamed or dropped during the lease, and this coldtier schema cannot check such a lease.",
    hint: `The lease was kept. Have the schema's owner run \`${command(project, "install", undefined)}\`.`,
  };
  return chunks.map((chunk) =>
    chunk.action === "compare" && altered.some(({ id }) => id === chunk.lease)
      ? { ...chunk, action: "keep", loads: false, problem }
      : chunk,
  );
}

/** Revision 1 suggests a forced eviction of every table. */
export function withFullAdvice(project: Project, { table }: Target, chunk: PlannedChunk): PlannedChunk {
  if (chunk.problem?.code !== "ARCHIVE_LACKS_ROWS") return chunk;
  const forced = command(project, "evict", table, "--from", chunk.from, "--to", chunk.to, "--force");
  const hint = `The lease was kept. Copy the rows out if you need them, and only then discard them with \`${forced}\`.`;
  return { ...chunk, problem: { ...chunk.problem, hint } };
}
