import { z } from "zod";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { definitionSchema, outputsOf } from "./definition.ts";
import type { ArchiveState } from "./state.ts";
import { type Properties, setProperties } from "./statements/labels.ts";

// What an archive carries itself, and so takes along when it is copied or rolled back.

const archiveOf = ({ config }: Project, table: string) => outputsOf(config.lakehouse, table.toLowerCase()).archive;

export const archiveName = (project: Project, table: string) => displayName(archiveOf(project, table));

/** An archive that is gone has none. */
export async function readProperties(project: Project, table: string): Promise<Properties> {
  return (await project.lakehouse())
    .properties(archiveOf(project, table))
    .catch((error) => (hasCode(error, "LAKEHOUSE_NOT_FOUND") ? {} : Promise.reject(error)));
}

/** It may conflict with another writer. */
export async function writeProperties(project: Project, table: string, changes: Properties): Promise<void> {
  const statement = setProperties(archiveOf(project, table), await readProperties(project, table), changes);
  await (await project.lakehouse()).query(statement, project);
}

/** LakeTS' retention policy in seconds, as of the last deployment or pass. */
export const POLICY = "coldtier.policy_seconds";

export const policyIn = (properties: Properties) => Number(properties[POLICY]) || undefined;

const NOTED = "coldtier.deployment";
const notedSchema = z.object({
  definition: definitionSchema,
  history: z.object({ catalog: z.string(), schema: z.string(), name: z.string() }),
  base: z.string(),
  origin: z.string().nullable(),
});

/** What the archive's rows and marks mean, for when the ledger is lost. */
export function notedIn(properties: Properties) {
  const text = properties[NOTED];
  return text ? notedSchema.parse(JSON.parse(Buffer.from(text, "hex").toString())) : undefined;
}

/** In hex, of which Spark redacts nothing. */
export function noteOf({ progress: { origin }, ...state }: ArchiveState): Properties {
  return { [NOTED]: Buffer.from(JSON.stringify(notedSchema.parse({ ...state, origin }))).toString("hex") };
}
