import { firstLabels } from "../archive/comments.ts";
import { restoreConflicts } from "../archive/conflicts.ts";
import { retypedColumns } from "../archive/conversions.ts";
import { booksOf, type Definition, FORMAT, outputsOf } from "../archive/definition.ts";
import { describeBook } from "../archive/descriptions.ts";
import { factsOf, readLedger, record } from "../archive/ledger.ts";
import { executeAll, inspectObjects, listOutputs, type OwnObjects } from "../archive/objects.ts";
import { archiveName, notedIn, policyIn, readProperties } from "../archive/properties.ts";
import { writeMarker } from "../archive/seal-marker.ts";
import type { ArchiveState } from "../archive/state.ts";
import { stateOf } from "../archive/state.ts";
import { type Properties, setProperties } from "../archive/statements/labels.ts";
import { createBook, isMarked, marker } from "../archive/statements/objects.ts";
import { OWN } from "../archive/statements/subject.ts";
import { amongWriters } from "../archive/writer.ts";
import { command } from "../command.ts";
import { hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { qualified, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { settleConversions } from "./convert.ts";
import { noteDeployment } from "./redefine.ts";
import { reshapeIn } from "./reshape.ts";
import { columnNames, extendLog, fenceLog, reshapeArchive, runsStatement } from "./upgrade/columns.ts";
import { measureErasure } from "./upgrade/erasure.ts";
import { copyFacts, onceStatement, readPastStates } from "./upgrade/facts.ts";
import { holdRows } from "./upgrade/held.ts";
import { queryRows, readOldLog } from "./upgrade/old-log.ts";
import { translate } from "./upgrade/state.ts";
import { attachViews, detachViews } from "./upgrade/views.ts";

// An archive of the formats 1 to 5 moves to today's in steps, each of which may be taken again:
//   1. An entry in the log stops the earlier release, so that the state which the log holds is final.
//   2. The views let go of the old columns. Log and archive get today's.
//   3. The ledger gets the seals and the transactions, and the rows that only the log protected become held.
//   4. The ledger gets the state. From here on today's jobs and readers go on, and 1 to 3 are over.
//   5. `_all` gets today's query. Last of all, the archive's properties say that nothing is due.

const isOld = (properties: Properties, table: string) =>
  isMarked(properties, table) && Number(properties["coldtier.format"]) < FORMAT;

/** Moves an earlier release's archive to this release's format. For any other it only looks at the properties. */
export async function upgradeArchive(project: Project, table: string): Promise<void> {
  const name = table.toLowerCase();
  if (isOld(await readProperties(project, name), name)) await upgrade(project, name);
}

/** The `named` tables, or all that are not excluded, whose upgrade is due. One that has lost its archive goes by its log. */
export async function findUpgrades(project: Project, named: readonly string[] = []): Promise<string[]> {
  const lakehouse = await project.lakehouse();
  const present = (await listOutputs(project)).map((name) => name.toLowerCase());
  const tables = new Set(present.flatMap((name) => /^(.*)_(?:archive|refresh_log)$/s.exec(name)?.[1] ?? []));
  const due: string[] = [];
  for (const table of [...tables].sort()) {
    if (project.config.exclude.includes(table)) continue;
    if (named.length > 0 && !named.some((name) => name.toLowerCase() === table)) continue;
    const { archive, log } = outputsOf(project.config.lakehouse, table);
    // Someone else's table may have such a name too.
    const properties = await lakehouse
      .properties(present.includes(archive.name) ? archive : log)
      .catch((error) =>
        hasCode(error, "LAKEHOUSE_NOT_FOUND", "LAKEHOUSE_DENIED", "UNSAFE_NAME") ? {} : Promise.reject(error),
      );
    if (isOld(properties, table)) due.push(table);
  }
  return due;
}

/** For a table whose upgrade is due. */
export async function upgrade(project: Project, table: string): Promise<void> {
  const upgraded = await amongWriters(project, table, async () => {
    const own = await inspectObjects(project, table, await listOutputs(project));
    let { state } = await readLedger(project, table);
    if (!state) state = await moveToLedger(project, table, own);
    else if (own.archive && !notedIn(await readProperties(project, table))) state = await readmit(project, state);
    if (state && own.archive) await attachViews(project, state, own);
    await markUpgraded(project, table, own);
    return own.archive && state;
  });
  if (upgraded && retypedColumns(upgraded.definition).length > 0)
    await settleConversions(project, await stateOf(project, upgraded.definition), false);
  const [deploy, generate] = ["deploy-jobs", "generate"].map((verb) => command(project, verb, undefined));
  const message = `The archive now has format ${FORMAT}, at which the jobs of an earlier release stop. If any is still deployed, run \`${deploy}\`, or \`${generate}\` and deploy the bundle.`;
  project.notify({ kind: "warning", table, message });
}

export const describeUpgrade = (project: Project, table: string) =>
  `upgrade ${archiveName(project, table)} to format ${FORMAT}, at which the jobs of an earlier release stop`;

/** What an earlier release has deployed. It only reads. */
export async function readOldDefinition(project: Project, table: string): Promise<Definition | undefined> {
  const own = await inspectObjects(project, table, await listOutputs(project));
  const old = (await hasOldLog(project, table, own))
    ? await readOldLog(project, booksOf(project, table).log)
    : undefined;
  const definition = (await translate(project, table, own, old, 0))?.state.definition;
  const policySeconds = policyIn(own.archive ?? {});
  return definition && { ...definition, ...(policySeconds && { policySeconds }) };
}

const hasOldLog = async (project: Project, table: string, own: OwnObjects) =>
  own.log && (await columnNames(project, outputsOf(project.config.lakehouse, table).log)).includes("deployment");

/** The steps 1 to 4. */
async function moveToLedger(project: Project, table: string, own: OwnObjects): Promise<ArchiveState | undefined> {
  const outputs = outputsOf(project.config.lakehouse, table);
  const { log, ledger } = booksOf(project, table);
  await restoreConflicts(project, table, own);
  const isLogOld = await hasOldLog(project, table, own);
  const entry = isLogOld ? await fenceLog(project, log) : 1;
  const old = isLogOld ? await readOldLog(project, log) : undefined;
  if (isLogOld) await extendLog(project, outputs.log);
  const translation = await translate(project, table, own, old, entry);
  if (!translation) return undefined;

  for (const role of ["log", "ledger"] as const) {
    if (own[role]) continue;
    const labels = firstLabels({ own: describeBook(role, table) });
    await executeAll(project, [createBook(role, outputs[role], table, labels)]).catch(async (error) => {
      if (!(await inspectObjects(project, table, await listOutputs(project)))[role]) throw error;
    });
  }
  if (old) await copyFacts(project, old, ledger);
  const { trusted } = translation;
  let { state } = translation;
  if (trusted) {
    await queryRows(project, runsStatement(trusted));
    state = { ...state, erasure: await measureErasure(project, state, trusted) };
  }
  if (own.archive) {
    await detachViews(project, state, own);
    const keeps = !trusted || trusted.last.keeps === "true" || Boolean(trusted.deployment.sealing?.restored?.length);
    state = await moveArchive(project, state, { keeps, ended: trusted?.ended ?? state.lowestCursor });
    await writeMarker(project, state);
    await noteDeployment(project, state);
  }
  const facts = [
    ...(old ? await readPastStates(project, old) : []),
    ...factsOf(state).map((fact) => ({ ...fact, entry })),
  ];
  await queryRows(project, onceStatement(ledger, "upgrade", facts));
  return (await readLedger(project, table)).state;
}

/** Gives the archive today's columns and held rows, and completes the state with what it then finds. */
async function moveArchive(
  project: Project,
  state: ArchiveState,
  holding: Parameters<typeof holdRows>[2],
): Promise<ArchiveState> {
  const { archive } = outputsOf(project.config.lakehouse, state.definition.table);
  await reshapeArchive(project, archive, reshapeIn(state).rejoin && Number(state.progress.run));
  const recomputes = (await holdRows(project, state, holding)) || state.recomputes;

  // The old values of the mark's column lie below the base, and so say nothing of the cursor.
  const top = cast(sql`max(${OWN.mark})`, "STRING");
  const [tally] = await queryRows(project, sql`SELECT ${top} AS top_mark FROM ${qualified(archive)}`);
  const above = BigInt(tally?.top_mark ?? -2) + 2n;
  const base = above > BigInt(state.base) ? String(above) : state.base;
  return { ...state, recomputes, base, progress: { ...state.progress, top_mark: tally?.top_mark ?? null } };
}

/** For an archive from before the ledger's state, which UNDROP or RESTORE has brought back. The next refresh audits it. */
async function readmit(project: Project, found: ArchiveState): Promise<ArchiveState> {
  const cursor = String(found.progress.reached);
  const next = { ...found, entry: found.entry + 1, lowestCursor: cursor };
  const moved = await moveArchive(project, next, { keeps: true, ended: cursor });
  const state = await record(project, {
    ...moved,
    entry: found.entry,
    progress: { ...moved.progress, is_doubtful: "true" },
  });
  await noteDeployment(project, state);
  return state;
}

/** The archive comes last, as its format says whether the upgrade is due. */
async function markUpgraded(project: Project, table: string, own: OwnObjects) {
  const lakehouse = await project.lakehouse();
  const outputs = outputsOf(project.config.lakehouse, table);
  for (const role of ["current", "log", "archive"] as const) {
    if (!isOld(own[role] ?? {}, table)) continue;
    const present = await lakehouse.properties(outputs[role]);
    const statement = setProperties(outputs[role], present, marker(table), role === "current" ? "VIEW" : "TABLE");
    await executeAll(project, [statement]).catch((error) => {
      if (role !== "current" || !hasCode(error, "LAKEHOUSE_DENIED", "LAKEHOUSE_FAILED")) throw error;
    });
  }
}
