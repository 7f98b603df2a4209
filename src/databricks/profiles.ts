import { existsSync, readFileSync } from "node:fs";
import { ColdtierError, messageOf } from "../errors.ts";

export interface Profile {
  name: string;
  /** By key, in lower case. */
  values: Map<string, { value: string; line: number }>;
}

/** The sections of a `.databrickscfg`, none if there is no such file. They do not inherit from DEFAULT. */
export function readProfiles(path: string): Profile[] {
  const profiles: Profile[] = [];
  for (const [index, untrimmed] of readLines(path).entries()) {
    // Databricks' CLI takes # for a comment only after a space, since a secret may hold one.
    const text = untrimmed.replace(/\s[#;].*/, "").trim();
    if (text === "" || /^[#;]/.test(text)) continue;
    const line = index + 1;
    const name = /^\[(.+)\]$/.exec(text)?.[1]?.trim();
    const [, key, value = ""] = /^([\w.-]+)\s*[=:]\s*(.*)$/.exec(text) ?? [];
    const current = profiles.at(-1);
    if (name !== undefined) {
      if (profiles.some((profile) => profile.name === name)) throw invalid(`${path}:${line}: [${name}] appears twice.`);
      profiles.push({ name, values: new Map() });
    } else if (key && current) {
      current.values.set(key.toLowerCase(), { value: value.replace(/^(["'`])(.*)\1$/, "$2"), line });
    } else {
      // The line is not quoted: it may hold a token.
      throw invalid(`${path}:${line}: expected ${current ? "`key = value`" : "a profile's name, such as [DEFAULT]"}.`);
    }
  }
  return profiles;
}

function readLines(path: string): string[] {
  try {
    return existsSync(path)
      ? new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)).split(/\r\n?|\n/)
      : [];
  } catch (error) {
    throw invalid(`Cannot read ${path} as UTF-8 text: ${messageOf(error)}`);
  }
}

function invalid(message: string): ColdtierError {
  const hint = "Correct the file, or write the profile again with `databricks auth login`.";
  return new ColdtierError({ code: "PROFILE_INVALID", kind: "usage", message, hint });
}
