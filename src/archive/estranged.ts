import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import { qualified } from "../sql/fragment.ts";
import { outputsOf } from "./definition.ts";
import { type Address, describeAddress } from "./feeder.ts";
import { archiveName } from "./properties.ts";

// Each way in which a database and an archive can be no pair. `--adopt` is the one answer that says they are.

const HALTED = "Nothing is created, cleared or removed.";

export const adopting = (project: Project, table: string) =>
  `\`${command(project, "deploy-views", table, "--adopt")}\``;

/** One side has lost what the other knows of. The other estrangements come of a configuration that names a stranger. */
export const isSetBack = (problem: Problem | undefined) =>
  problem?.code === "ARCHIVE_MISSING" || problem?.code === "ROLLED_BACK";

export const otherDatabase = (project: Project, table: string, feeder: Address): Problem => ({
  code: "OTHER_FEEDER",
  kind: "check",
  table,
  message: `The archive is fed by ${describeAddress(feeder)}, and this is another, such as a branch. ${HALTED}`,
  hint: `Check \`lakebase\` in the configuration. If this database has taken the place of that one, or is that one under a new address, run ${adopting(project, table)}.`,
});

export const otherArchive = (project: Project, { table, archive }: { table: string; archive: string }): Problem => ({
  code: "OTHER_ARCHIVE",
  kind: "check",
  table,
  message: `Postgres clears and prunes this table's rows for ${archive}, and the configuration names ${archiveName(project, table)}. ${HALTED}`,
  hint: `Check \`output_schema\` in the configuration. If this archive is to take the place of that one, run ${adopting(project, table)}. Cold rows that only that one has do not come along, so copy it first.`,
});

export function archiveMissing(project: Project, table: string): Problem {
  const { outputSchema } = project.config.lakehouse;
  const [archive, schema] = [outputsOf(project.config.lakehouse, table).archive, outputSchema].map((name) =>
    qualified(name).render(databricks),
  );
  return {
    code: "ARCHIVE_MISSING",
    kind: "check",
    table,
    message: `${archiveName(project, table)} is gone, and may have had the only copy of cold rows. ${HALTED}`,
    hint: `Bring it back with UNDROP TABLE ${archive}, and likewise its ledger and refresh log, or with UNDROP SCHEMA ${schema}. Only if it is lost for good, run ${adopting(project, table)}, which starts an archive from what the history still has.`,
  };
}

export const archiveBehind = (project: Project, table: string): Problem => ({
  code: "ROLLED_BACK",
  kind: "check",
  table,
  message: `The archive is from before a seal, an erasure or an expiry that Postgres has seen: it was rolled back or replaced. It may lack pruned rows, and have erased ones. ${HALTED}`,
  hint: `Put the archive, its ledger and its refresh log back to their newest versions. To go on with them as they are, run ${adopting(project, table)}, and then repeat any erasure that they have missed.`,
});

export const databaseBehind = (project: Project, table: string): Problem => ({
  code: "ROLLED_BACK",
  kind: "check",
  table,
  message: `Postgres is from before a seal, an erasure or an expiry that the archive has: it was restored to an earlier time, or has lost the schema coldtier. ${HALTED}`,
  hint: `If this database is to go on as it is, run ${adopting(project, table)}, which lifts the seals of chunks that are hot again. Then repeat any erasure that it has missed.`,
});
