import { stringify } from "yaml";
import type { Config } from "../config/config.ts";
import { SCHEMA_URL } from "../config/json-schema.ts";
import { CONFIG_VERSION } from "../config/schema.ts";
import type { SchemaName } from "../sql/fragment.ts";
import type { FoundTable } from "./survey.ts";

const scalar = (text: string) =>
  /^[a-z_][\w./-]*$/i.test(text) ? stringify(text, { version: "1.1" }).trim() : JSON.stringify(text);

/** The configuration reads a name in backticks as the name within them. */
const backticked = (name: string) => `\`${name.replaceAll("`", "``")}\``;
const nameText = (name: string) => scalar(/^`|,|^\s|\s$/.test(name) ? backticked(name) : name);

export function schemaText({ catalog, schema }: SchemaName): string {
  return [catalog, schema].map((part) => (/^[^`.\s]+$/.test(part) ? part : backticked(part))).join(".");
}

/** A short `coldtier.yml`, with a comment on each choice. */
export function configText(
  config: Pick<Config, "workspace" | "lakehouse" | "lakebase">,
  tables: readonly FoundTable[],
) {
  const { workspace, lakehouse, lakebase } = config;
  const entries = (section: object) =>
    Object.entries(section).flatMap(([key, value]) => (value ? [`  ${key}: ${scalar(value)}`] : []));
  const blocks = [
    [`# yaml-language-server: $schema=${SCHEMA_URL}`, `version: ${CONFIG_VERSION}`],
    workspace ? ["workspace:", ...entries(workspace)] : [],
    [
      "lakehouse:",
      ...entries("duckdb" in lakehouse ? { duckdb: lakehouse.duckdb } : { warehouse_id: lakehouse.warehouseId }),
      `  history_schema: ${scalar(schemaText(lakehouse.historySchema))} # where the feed writes its lb_*_history tables`,
      `  output_schema: ${scalar(schemaText(lakehouse.outputSchema))} # for views and archives; created if missing`,
    ],
    lakebase
      ? ["lakebase:", ...entries(lakebase)]
      : ["# reheat, sync and verify need Postgres:", "# lakebase:", "#   endpoint: projects/P/branches/B/endpoints/E"],
    "duckdb" in lakehouse
      ? []
      : ["# jobs:", "#   notify: you@example.com # who hears of a failure; the default is whoever deploys"],
    [
      "# What the command maintain does to each ChronoTable.",
      "defaults:",
      "  prune: false # true stops the shadow growing, and gives up its second copy of the cold rows",
    ],
    [
      "# Every synced table is handled, listed here or not, unless it is in `exclude: [name]`.",
      ...(tables.length > 0 ? ["tables:", ...tables.flatMap(tableLines)] : []),
    ],
  ];
  return `${blocks.flatMap((lines) => (lines.length > 0 ? [lines.join("\n")] : [])).join("\n\n")}\n`;
}

function tableLines({ table, synced, time, key }: FoundTable): string[] {
  const settings = [
    time && `time: ${nameText(time)}`,
    key && `key: [${key.map(nameText).join(", ")}] # from a unique index`,
  ].flatMap((line) => (line ? [`    ${line}`] : []));
  return [`  ${nameText(table)}:${settings.length > 0 ? "" : " {}"}${synced ? "" : " # not synced yet"}`, ...settings];
}
