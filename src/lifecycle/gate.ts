import { command } from "../command.ts";
import { settingsOf } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import type { Source } from "../lakets/catalog.ts";
import { readGate } from "../lakets/gate.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { ensureInstalled } from "../reheat/install.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { type Care, PATIENCE_SECONDS } from "./care.ts";

export type GateChange = "installed" | "kept" | "removed" | "none";

/** Brings the gate in line with the configuration. One that it does not mention stays as it is. */
export async function setGate({ project, dryRun }: Care, source: Source): Promise<GateChange> {
  return inPostgres(project, async (connection) => {
    const gate = await readGate(connection, source);
    const isWanted = settingsOf(project.config, source).gate ?? gate !== undefined;
    const change = (statement: Pg, values: unknown[]) =>
      yielding(connection, project.signal, () => connection.query(statement, values), PATIENCE_SECONDS);
    if (!isWanted) {
      if (gate && !dryRun) await change(pg`SELECT coldtier.remove_gate($1::oid)`, [source.oid]);
      return gate ? "removed" : "none";
    }
    if (gate?.works) return "kept";
    await requireGateRights(project, connection, source);
    if (dryRun) return "installed";
    await ensureInstalled(project, connection, async () => {});
    await change(pg`SELECT coldtier.install_gate($1, $2::oid, $3)`, [source.id, source.oid, source.table]);
    return "installed";
  });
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
    message:
      "This role may not put the gate's triggers on the table's chunks and on LakeTS' record of them, so retention is not gated.",
    hint: [
      "Have an administrator run:",
      ...lacking.map(({ grant }) => grant),
      command(project, "maintain", source.table),
    ].join("\n"),
  });
}
