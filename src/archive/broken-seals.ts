import { isDeepStrictEqual } from "node:util";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { unlessGone } from "../history/versions.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import { literal, qualified, type Sql, sql } from "../sql/fragment.ts";
import { relationOf } from "../sql/query.ts";
import { count } from "../text.ts";
import { describeRange } from "../time.ts";
import { inRange } from "../values/ranges.ts";
import { type Checked, checkClaims } from "./claims.ts";
import { type Definition, outputsOf, timeColumnOf } from "./definition.ts";
import { readSeals, type Seal, versionOf } from "./seals.ts";
import type { ArchiveState } from "./state.ts";
import { OWN } from "./statements/subject.ts";

const MOST_NAMED = 5;

/** The error for seals that the archive no longer matches, with the ways to mend them. */
export async function sealsBroken(
  project: Project,
  state: ArchiveState,
  broken: readonly Checked<Seal>[],
): Promise<ColdtierError> {
  const { table } = state.definition;
  const named: string[] = [];
  const statements: string[] = [];
  for (const { claim: seal, rows } of broken.slice(0, MOST_NAMED)) {
    const { version, isReadable } = await lastMatch(project, state, seal);
    const how =
      rows === seal.rows
        ? `has other values in its ${count(rows, "row")}`
        : `has ${count(rows, "row")}, and was sealed with ${seal.rows.toLocaleString("en-US")}`;
    const when =
      version === undefined
        ? ""
        : ` It last matched in version ${version} of the archive${isReadable ? "" : ", which time travel no longer reaches as it was"}.`;
    named.push(`${describeRange(seal)} ${how}.${when}`);
    if (version !== undefined && isReadable)
      statements.push(`${putBack(project, state.definition, seal, version).render(databricks)};`);
  }
  const more = broken.length > MOST_NAMED ? ` So do ${count(broken.length - MOST_NAMED, "more chunk")}.` : "";
  return new ColdtierError({
    code: "SEAL_BROKEN",
    kind: "check",
    table,
    message: `The archive differs from ${broken.length === 1 ? "a seal" : "its seals"}: ${named.join(" ")}${more}`,
    hint: [
      statements.length > 0
        ? "Put the sealed rows back, which removes none:"
        : "This puts back the rows that the history still holds:",
      ...statements,
      command(project, "refresh", table, "--full"),
      command(project, "maintain", table),
      `If the change was meant, or cannot be undone, \`${command(project, "maintain", table, "--accept")}\` seals the rows as they are now.`,
    ].join("\n"),
  });
}

/** Bisects the versions since the seal was last checked. One that cannot be read, or has other columns, is too old. */
async function lastMatch(project: Project, { definition }: ArchiveState, seal: Seal) {
  const lakehouse = await project.lakehouse();
  const { archive } = outputsOf(project.config.lakehouse, definition.table);
  const found = { version: seal.version, isReadable: false };
  if (seal.version === undefined) return found;
  const columns = await lakehouse.columns(archive);
  const matches = async (version: number) => {
    if (!isDeepStrictEqual(await lakehouse.columns(archive, version), columns)) return undefined;
    return (await checkClaims(project, definition, [seal], version))[0]?.holds;
  };
  let [low, high] = [seal.version, (await versionOf(project, definition)) ?? seal.version];
  while (low < high) {
    const version = Math.floor((low + high) / 2);
    const holds = await unlessGone(matches(version));
    if (holds) Object.assign(found, { version, isReadable: true });
    if (holds === false) high = version;
    else low = version + 1;
  }
  return found;
}

/** RESTORE would also take away whatever has been archived since. */
function putBack(project: Project, definition: Definition, seal: Seal, version: number): Sql {
  const { archive } = outputsOf(project.config.lakehouse, definition.table);
  const { run, row } = OWN;
  const rows = sql`SELECT * FROM ${relationOf({ table: archive, version })} WHERE ${inRange(timeColumnOf(definition), seal)} AND ${run} <= ${literal(seal.run)}`;
  return sql`MERGE INTO ${qualified(archive)} AS archive USING (${rows}) AS sealed ON archive.${run} = sealed.${run} AND archive.${row} = sealed.${row} WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *`;
}

/** For whatever is about to void every seal. */
export async function requireWholeSeals(project: Project, state: ArchiveState): Promise<void> {
  const checked = await checkClaims(project, state.definition, await readSeals(project, state));
  const broken = checked.filter(({ holds }) => !holds);
  if (broken.length > 0) throw await sealsBroken(project, state, broken);
}
