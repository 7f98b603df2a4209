import { command } from "../../command.ts";
import { deployOnceFed } from "../../history/feed-advice.ts";
import { findInstalled } from "../../lakebase/install.ts";
import { haveSameNames } from "../../text.ts";
import type { Patient } from "./check.ts";

// The parts that fixes are made of.

export const lines = (...parts: (string | readonly string[])[]) => parts.flat().join("\n");

export const inTransaction = (...statements: (string | readonly string[])[]) =>
  lines("BEGIN;", ...statements, "COMMIT;");

/** Every line of it, since a name can hold a line break. */
export const comment = (text: string, mark: "#" | "--" = "#") => text.replace(/^/gm, `${mark} `);

/** An error's hint as a fix. Where it offers a choice of commands, only the first is left to be pasted. */
export function fromHint(hint = ""): string {
  const [, quoted, line] = /`(coldtier [^`]+)`|^(coldtier .+)$/m.exec(hint) ?? [];
  return lines(comment(hint), quoted ?? line ?? []);
}

/** After a change to the shadow's columns, or for a new shadow. */
export const afterSnapshot = ({ project, table }: Patient) => [deployOnceFed(project, table)];

/** Whether the archive has yet to be deployed on the history of the shadow as it is now. */
export async function awaitsDeployment({ mirrored, state, backlog, standing }: Patient): Promise<boolean> {
  if (!state || backlog?.changed?.code === "HISTORY_CHANGED") return true;
  if (mirrored && !haveSameNames(mirrored.shadow.columns, state.definition.columns)) return true;
  return (await standing()).is === "other shadow";
}

/** Whether the shadow is known to have every row of the table. */
export const isAllMirrored = async ({ gaps }: Patient) => (await gaps())?.some((gap) => gap.missing > 0) === false;

/** Mirrors the inserts, updates and deletes that the trigger has missed. */
export async function catchUp(patient: Patient): Promise<string[]> {
  const { suggest, state, histories } = patient;
  if (!state && !histories) return [suggest("sync backfill")];
  return [...((await awaitsDeployment(patient)) ? afterSnapshot(patient) : []), suggest("verify", "--repair")];
}

/** Has the feed overwrite the history, and takes out of the hot chunks what the old one had too much. */
export const newSnapshot = ({ suggest }: Patient) => lines(suggest("sync resnapshot"), suggest("verify", "--repair"));

/** Nothing feeds such a table any more, so there is nothing to deploy or to watch. */
export const retire = ({ table }: Patient) =>
  lines(
    "# If the table is retired, add it to this list in the configuration. Its archive stays.",
    `exclude: [${JSON.stringify(table)}]`,
  );

/** Comes before SQL that calls a function of the schema `coldtier`. */
export const installFirst = async ({ project, inPostgres }: Patient) =>
  (await inPostgres(findInstalled))?.isCurrent ? [] : [command(project, "install", undefined)];
