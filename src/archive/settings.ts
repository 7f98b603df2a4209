import type { TableSettings } from "../config/config.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import type { Histories } from "../history/discover.ts";
import { listSources } from "../lakebase/lakets.ts";
import type { Project } from "../project.ts";
import { type Column, isTemporal } from "../sql/types.ts";
import { sameName, suggestion } from "../text.ts";

/** A table's settings, with each column spelt as the history spells it. */
export interface ColumnSettings {
  time?: string | undefined;
  /** In the history's order, so that reordering it in the configuration changes nothing. */
  key?: string[] | undefined;
  latestBy?: string[] | undefined;
}

type Identity = Pick<Histories, "table" | "kind">;

/** Checks a table's settings against its columns. `deployedTime` saves asking LakeTS a second time. */
export async function resolveColumnSettings(
  project: Project,
  identity: Identity,
  columns: readonly Column[],
  deployedTime?: string,
): Promise<ColumnSettings> {
  const settings = project.config.tables.get(identity.table) ?? {};
  const temporal = columns.filter(({ type }) => isTemporal(type)).map(({ name }) => name);
  const among = (wanted: string | undefined) => temporal.find((name) => sameName(name, wanted ?? ""));
  const time =
    settings.time ??
    (temporal.length > 1 ? (among(deployedTime) ?? among(await registeredTime(project, identity))) : temporal[0]);
  return checkSettings(identity, columns, { ...settings, time });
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

function checkSettings({ table, kind }: Identity, columns: readonly Column[], settings: TableSettings): ColumnSettings {
  const names = columns.map(({ name }) => name);
  const temporal = columns.filter(({ type }) => isTemporal(type)).map(({ name }) => name);
  const refuse = (code: string, message: string, hint: string) =>
    new ColdtierError({ code, kind: "usage", table, message, hint });
  const spell = (setting: string, wanted: readonly string[]) => {
    const missing = wanted.find((each) => !names.some((name) => sameName(name, each)));
    if (missing === undefined) return names.filter((name) => wanted.some((each) => sameName(name, each)));
    const message = `\`${setting}\` names the column ${missing}, which the history does not have.${suggestion(missing, names)}`;
    throw refuse("UNKNOWN_COLUMN", message, `Under tables.${table}.${setting}, choose from: ${names.join(", ")}.`);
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
