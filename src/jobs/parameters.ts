import { ColdtierError } from "../errors.ts";

/** The re-heat job's parameters, with their defaults. */
export const REHEAT_PARAMETERS = { table: "", from: "", to: "", keep: "7d", match: "" };

export interface ReheatParameters {
  table: string;
  from: string;
  to: string;
  keep?: string | undefined;
  /** `column=value` pairs, between commas or as a JSON array. */
  match?: string | undefined;
}

/** Databricks' limit for a task's parameters, less room for the flags around the values. */
const MOST_CHARACTERS = 9_800;

/** Databricks expands `{{…}}` in a value. JSON can spell a brace another way; anywhere else it is refused. */
export function reheatParameters({ table, from, to, keep, match = "" }: ReheatParameters): Record<string, string> {
  const escaped = match.startsWith("[") ? match.replaceAll("{", "\\u007b") : match;
  return checked({ table, from, to, keep: keep || REHEAT_PARAMETERS.keep, match: escaped });
}

export function maintainParameters(tables: readonly string[], wait = ""): Record<string, string> {
  return checked({ tables: tables.length > 0 ? JSON.stringify(tables) : "", wait });
}

function checked(parameters: Record<string, string>): Record<string, string> {
  const refusal = (message: string) =>
    new ColdtierError({ code: "JOB_PARAMETER", kind: "usage", message, hint: "Change it, or leave out --remote." });

  for (const [name, value] of Object.entries(parameters)) {
    if (value.includes("{{")) throw refusal(`Databricks would expand the {{ in the job parameter ${name}.`);
  }
  if (JSON.stringify(parameters).length > MOST_CHARACTERS) {
    throw refusal("The parameters are past a job's limit of 10,000 characters.");
  }
  return parameters;
}
