import { command } from "../command.ts";
import { ColdtierError, toProblem } from "../errors.ts";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { briefly } from "../lakebase/yielding.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import type { Source } from "./catalog.ts";
import { readGate } from "./gate.ts";

// Putting the gate on a ChronoTable, and taking it away.

export type GateChange = "installed" | "kept" | "removed" | "none";

export async function installGate(project: Project, connection: Connection, source: Source, dryRun: boolean) {
  if ((await readGate(connection, source))?.works) return "kept";
  await requireGateRights(project, connection, source);
  if (dryRun) return "installed";
  await ensureInstalled(project, connection);
  const values = [source.id, source.oid, source.table];
  await briefly(project, connection, pg`SELECT coldtier.install_gate($1, $2::oid, $3)`, values);
  return "installed";
}

export async function removeGate(project: Project, connection: Connection, source: Source, dryRun: boolean) {
  if (!(await readGate(connection, source))) return "none";
  if (!dryRun) await briefly(project, connection, pg`SELECT coldtier.remove_gate($1::oid)`, [source.oid]);
  return "removed";
}

export const UNGATED = "It has no gate, so retention may drop rows that the archive lacks.";

/** For a command whose own work does not depend on the gate. Where it cannot install one, it says what that means. */
export async function protect(project: Project, connection: Connection, source: Source, dryRun: boolean) {
  const { table } = source;
  try {
    if ((await installGate(project, connection, source, dryRun).catch(throwPostgresFailure)) === "kept") return;
    const message = `${dryRun ? "would install" : "installed"} the gate: retention drops only chunks that \`${command(project, "maintain", table)}\` has cleared`;
    project.notify({ kind: "step", table, message });
  } catch (error) {
    project.signal?.throwIfAborted();
    const { message, hint } = toProblem(error);
    project.notify({ kind: "warning", table, message: `${UNGATED} ${message} ${hint}` });
  }
}

const LACKING = pg`
  SELECT format('GRANT %s TO %I;', what, current_user) AS grant FROM (VALUES
    (has_table_privilege('lakets._chunk_metadata', 'TRIGGER') AND has_table_privilege('lakets._chunk_metadata', 'UPDATE')
      AND has_table_privilege('lakets._chunk_metadata', 'INSERT'), 'INSERT, UPDATE, TRIGGER ON lakets._chunk_metadata'),
    ((SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = $1::oid), (SELECT relowner::regrole::text FROM pg_class WHERE oid = $1::oid))
  ) AS needs (granted, what) WHERE NOT granted`;

async function requireGateRights(project: Project, connection: Connection, source: Source): Promise<void> {
  const lacking = await connection.query<{ grant: string }>(LACKING, [source.oid]);
  if (lacking.length === 0) return;
  throw new ColdtierError({
    code: "GATE_DENIED",
    kind: "check",
    table: source.table,
    message: "This role may not put the gate's triggers on the table's chunks and on LakeTS' record of them.",
    hint: [
      "Have an administrator run:",
      ...lacking.map(({ grant }) => grant),
      command(project, "maintain", source.table),
    ].join("\n"),
  });
}

/** Takes back every clearance, as when the archive that they speak of is in doubt. */
export async function shutGate(project: Project, connection: Connection, source: Source): Promise<void> {
  if (!(await readGate(connection, source))) return;
  await ensureInstalled(project, connection);
  await briefly(project, connection, pg`SELECT coldtier.shut_chunks($1::oid, NULL)`, [source.oid]);
}
