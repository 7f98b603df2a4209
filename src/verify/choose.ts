import { deployedTables, findState, readState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { listSources, pickSource, type Source } from "../lakets/catalog.ts";
import { type Mirrored, requireMirror } from "../lakets/mirror.ts";
import { findPlain } from "../lakets/plain.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";

export interface Chosen {
  table: string;
  /** Fails where Postgres has nothing to compare the archive with. */
  find(): Promise<Mirrored>;
}

/** The named tables, or all that are synced, deployed or configured. */
export async function chooseTables(project: Project, named: readonly string[]): Promise<Chosen[]> {
  const { tables, exclude } = project.config;
  const sources = await inPostgres(project, listSources);
  let deployed: Promise<string[]> | undefined;
  const known = async () => {
    deployed ??= deployedTables(project);
    return [...(await deployed), ...tables.keys()];
  };
  const ofSource = (source: Source): Chosen => ({
    table: source.table,
    find: async () =>
      (!source.synced && (await asPlain(project, source.table))) || requireMirror(project, source, sources),
  });
  const ofName = (table: string): Chosen => ({ table, find: () => withoutLakets(project, table) });

  const chosen = new Map<string, Chosen>();
  for (const name of named) {
    try {
      const source = pickSource(sources, name);
      chosen.set(source.table, ofSource(source));
    } catch (error) {
      const table = name.toLowerCase();
      if (!hasCode(error, "UNKNOWN_TABLE") || !(await known()).includes(table)) throw error;
      chosen.set(table, ofName(table));
    }
  }
  if (named.length > 0) return [...chosen.values()];

  for (const source of sources) if (source.synced) chosen.set(source.table, ofSource(source));
  for (const table of await known()) {
    const source = sources.find((each) => each.table === table);
    if (!chosen.has(table)) chosen.set(table, source ? ofSource(source) : ofName(table));
  }
  return [...chosen.values()].filter(({ table }) => !exclude.includes(table));
}

async function asPlain(project: Project, table: string): Promise<Mirrored | undefined> {
  const state = await findState(project, table);
  if (state?.definition.kind !== "plain") return undefined;
  return inPostgres(project, (connection) => findPlain(connection, state.definition));
}

async function withoutLakets(project: Project, table: string): Promise<Mirrored> {
  const plain = await asPlain(project, table);
  if (plain) return plain;
  await readState(project, table);
  throw new ColdtierError({
    code: "NO_SOURCE",
    kind: "check",
    table,
    message:
      "It has an archive, and this database has no such table to feed it. LakeTS stops mirroring one that is renamed.",
    hint: `Run \`${command(project, "doctor", table)}\`.`,
  });
}
