import type { TableSettings } from "../config/config.ts";
import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import type { Histories } from "../history/discover.ts";
import { listSources } from "../lakets/catalog.ts";
import type { Project } from "../project.ts";
import { type Column, isTemporal } from "../sql/types.ts";
import { suggestion } from "../text.ts";
import { type Declared, findColumn, laterNames } from "./names.ts";

/** A table's settings, with each column spelt as the history spells it. */
export interface ColumnSettings {
  time?: string | undefined;
  /** In the history's order, so that reordering it in the configuration changes nothing. */
  key?: string[] | undefined;
  latestBy?: string[] | undefined;
}

type Identity = Pick<Histories, "table" | "kind">;

type Named = Column & { formerly?: string[] | undefined };

/** A setting may name a column as it is called, or as it was. */
function columnCalled(columns: readonly Named[], wanted: string | undefined, declared: Declared): Named | undefined {
  if (wanted === undefined) return undefined;
  return [wanted, ...laterNames(declared, wanted)].flatMap((name) => findColumn(columns, name) ?? [])[0];
}

/** The time column, as far as the configuration and the columns alone tell it. */
export function timeAmong(project: Project, table: string, columns: readonly Named[], declared: Declared) {
  const temporal = columns.filter(({ type }) => isTemporal(type));
  const configured = columnCalled(temporal, project.config.tables.get(table)?.time, declared);
  return (configured ?? (temporal.length === 1 ? temporal[0] : undefined))?.name;
}

/** Checks a table's settings against its columns. `deployedTime` saves asking LakeTS a second time. */
export async function resolveColumnSettings(
  project: Project,
  identity: Identity,
  columns: readonly Named[],
  deployedTime?: string,
  declared: Declared = project.config.tables.get(identity.table)?.renamed ?? {},
): Promise<ColumnSettings> {
  const settings = project.config.tables.get(identity.table) ?? {};
  const temporal = columns.filter(({ type }) => isTemporal(type));
  // LakeTS' registry keeps the old name of a renamed time column.
  const among = (wanted: string | undefined) => columnCalled(temporal, wanted, declared)?.name;
  const time =
    settings.time ??
    (temporal.length > 1 ? (among(deployedTime) ?? among(await registeredTime(project, identity))) : temporal[0]?.name);
  return checkSettings(identity, columns, { ...settings, time, renamed: declared });
}

async function registeredTime(project: Project, { table, kind }: Identity): Promise<string | undefined> {
  if (!project.config.lakebase || kind === "plain") return undefined;
  try {
    const sources = await (await project.lakebase()).withConnection(listSources);
    return sources.find((source) => source.table === table)?.time ?? undefined;
  } catch (error) {
    project.notify({ kind: "warning", table, message: `Cannot ask LakeTS for the time column. ${messageOf(error)}` });
    return undefined;
  }
}

function checkSettings({ table, kind }: Identity, columns: readonly Named[], settings: TableSettings): ColumnSettings {
  const names = columns.map(({ name }) => name);
  const temporal = columns.filter(({ type }) => isTemporal(type)).map(({ name }) => name);
  const refuse = (code: ErrorCode, message: string, hint: string) =>
    new ColdtierError({ code, kind: "usage", table, message, hint });
  const spell = (setting: string, wanted: readonly string[]) => {
    const found = wanted.map((each) => columnCalled(columns, each, settings.renamed ?? {})?.name);
    const missing = wanted[found.indexOf(undefined)];
    if (missing === undefined) return names.filter((name) => found.includes(name));
    const message = `\`${setting}\` names the column ${missing}, which the history does not have.${suggestion(missing, names)}`;
    const hint = `Under tables.${table}.${setting}, choose from: ${names.join(", ")}. If it was renamed, declare that under tables.${table}.renamed.`;
    throw refuse("UNKNOWN_COLUMN", message, hint);
  };

  const [time] = settings.time === undefined ? [] : spell("time", [settings.time]);
  const key = settings.key?.length ? spell("key", settings.key) : undefined;
  const latestBy = settings.latestBy?.length ? spell("latest_by", settings.latestBy) : undefined;

  const nameOne = temporal.length
    ? `Under tables.${table}, write \`time:\` with one of: ${temporal.join(", ")}.`
    : `The table has no timestamp or date column: remove that setting from tables.${table}.`;
  if (time !== undefined && !temporal.includes(time)) {
    throw refuse("NO_TIME_COLUMN", `\`time\` names ${time}, which is no timestamp or date column.`, nameOne);
  }
  if (time === undefined && kind !== "plain" && temporal.length > 1) {
    throw refuse(
      "NO_TIME_COLUMN",
      "The table has several timestamp or date columns, and none is named as its time.",
      nameOne,
    );
  }
  if (time === undefined && (latestBy || settings.retentionSeconds !== undefined)) {
    throw refuse("NO_TIME_COLUMN", `\`${latestBy ? "latest_by" : "retention"}\` needs a time column.`, nameOne);
  }
  if (key && time !== undefined && kind !== "plain" && !key.includes(time)) {
    throw refuse(
      "KEY_WITHOUT_TIME",
      `The key [${key.join(", ")}] lacks the time column ${time}, so each new reading would replace all the older ones.`,
      `Write \`key: [${[time, ...key].join(", ")}]\`. For a view of the newest readings, write \`latest_by: [${key.join(", ")}]\`.`,
    );
  }
  return { time, key, latestBy };
}

export function sameKey(a: ColumnSettings, b: ColumnSettings): boolean {
  return JSON.stringify(a.key) === JSON.stringify(b.key);
}
