import { readStanding } from "../archive/standing.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { listSources, pickSource } from "../lakets/catalog.ts";
import { type Mirrored, refuseVirtual, requireMirror } from "../lakets/mirror.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";

/** The synced ChronoTable of that name, if this role can write to it and to its shadow. */
export function findRestorable(project: Project, name: string): Promise<Mirrored> {
  return inPostgres(project, async (connection) => {
    const sources = await listSources(connection);
    const found = pickSource(sources, name);
    const { table } = found;
    if (found.kind !== "chronotable") {
      const hint = `Restore its ChronoTable, which recomputes it. Or load its archive into a new table with \`${command(project, "reheat", table, "--into", `${table}_copy`)}\`.`;
      throw new ColdtierError({
        code: "NOT_A_CHRONOTABLE",
        kind: "usage",
        table,
        message: "A RollUp has no chunks.",
        hint,
      });
    }
    const source = requireMirror(project, found, sources);
    await refuseVirtual(connection, source);
    await requirePrivileges(connection, source);
    return source;
  });
}

/** Nothing is restored on the word of another database or shadow than the archive's. */
export async function requireFeeder(project: Project, source: Mirrored, state: ArchiveState): Promise<void> {
  const standing = await inPostgres(project, (connection) => readStanding(project, connection, source, state));
  if (standing.is === "feeder") return;
  const other = standing.problem;
  if (other && standing.is === "estranged") throw new ColdtierError(other);
  throw new ColdtierError({
    code: "OTHER_FEEDER",
    kind: "check",
    table: source.table,
    message: `${other?.message ?? "The archive does not record which database feeds it."} Nothing is restored.`,
    hint: other
      ? `${other.hint} The feed starts a history at a table's first row, so let the application write one.`
      : `If \`lakebase\` in the configuration names the right one, run \`${command(project, "deploy-views", source.table)}\`.`,
  });
}
