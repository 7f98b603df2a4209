import { existsSync, readFileSync, statSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import { count, sameName, suggestion } from "../text.ts";
import type { Config } from "./config.ts";
import { type ConfigFile, fileSchema } from "./schema.ts";
import { applyTarget, checkExpiries, checkKeys } from "./targets.ts";
import { type Path, readYaml } from "./yaml.ts";

export const CONFIG_FILE = "coldtier.yml";
export const MAX_CONFIG_BYTES = 1024 * 1024;
const MOST_MISTAKES_SHOWN = 50;

/** Reads and checks a configuration file, and applies a target: the named one, else the default or the only one. */
export function loadConfig(path = CONFIG_FILE, target?: string): Config {
  return parseConfig(readText(path), path, target);
}

/** `loadConfig` for text that is not on disk yet. Relative paths in it start beside `path`. */
export function parseConfig(text: string, path: string, target?: string): Config {
  const file = check(text, path);
  return applyTarget(file, resolve(path), chooseTarget(file, path, target));
}

/** Every target's configuration, in the file's order, and the name of the default one. */
export function loadTargets(path = CONFIG_FILE): { configs: Config[]; defaultTarget: string | undefined } {
  const file = check(readText(path), path);
  const names = Object.keys(file.targets ?? {});
  const configs = (names.length > 0 ? names : [undefined]).map((name) => applyTarget(file, resolve(path), name));
  return { configs, defaultTarget: defaultTargets(file)[0] };
}

function readText(path: string): string {
  const failure = (code: ErrorCode, message: string, hint: string) =>
    new ColdtierError({ code, kind: "usage", message, hint });
  if (!existsSync(path)) {
    const other = path.replace(/\.yml$/, ".yaml");
    const hint = existsSync(other)
      ? `Rename ${other}, or pass it with --config.`
      : "Run `coldtier init` to write one, or name another file with --config.";
    throw failure("CONFIG_NOT_FOUND", `There is no ${resolve(path)}.`, hint);
  }
  if (statSync(path).size > MAX_CONFIG_BYTES) {
    throw failure("CONFIG_INVALID", `${path} is past the limit of 1 MiB.`, "Check that --config names the right file.");
  }
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
  } catch (error) {
    throw failure("CONFIG_INVALID", `Cannot read ${path}: ${messageOf(error)}`, "It must be a file, saved as UTF-8.");
  }
}

function check(text: string, path: string): ConfigFile {
  const source = readYaml(text);
  const mistakes = [...source.mistakes];
  const report = (at: Path, message: string) => {
    const key = at.filter((part) => typeof part === "string").join(".");
    mistakes.push({ line: source.lineOf(at), message: key ? `${key}: ${message}` : message });
  };

  const result = source.data === undefined ? undefined : fileSchema.safeParse(source.data);
  for (const issue of result?.error?.issues ?? []) {
    if (issue.code !== "unrecognized_keys") report(issue.path, issue.message);
    else
      for (const [index, line] of issue.message.split("\n").entries())
        report([...issue.path, issue.keys[index] ?? ""], line);
  }
  if (result) for (const { path, message } of checkKeys(source)) report(path, message);
  for (const name of result?.data ? defaultTargets(result.data).slice(1) : []) {
    report(["targets", name, "default"], "Only one target can be the default.");
  }
  for (const { path, message } of result?.data && mistakes.length === 0 ? checkExpiries(result.data) : [])
    report(path, message);
  if (result?.data && mistakes.length === 0) return result.data;

  const sorted = mistakes.sort((a, b) => a.line - b.line);
  const lines = [...new Set(sorted.map(({ line, message }) => `  ${basename(path)}:${line}: ${message}`))];
  const more = lines.length > MOST_MISTAKES_SHOWN ? [`  and ${lines.length - MOST_MISTAKES_SHOWN} more`] : [];
  throw new ColdtierError({
    code: "CONFIG_INVALID",
    kind: "usage",
    message: [`${path} has ${count(lines.length, "mistake")}:`, ...lines.slice(0, MOST_MISTAKES_SHOWN), ...more].join(
      "\n",
    ),
    hint: "Correct the file. docs/configuration.md describes every key.",
  });
}

function defaultTargets({ targets = {} }: ConfigFile): string[] {
  const names = Object.keys(targets);
  return names.length === 1 ? names : names.filter((name) => targets[name]?.default);
}

function chooseTarget(file: ConfigFile, path: string, wanted: string | undefined): string | undefined {
  const names = Object.keys(file.targets ?? {});
  const chosen = wanted === undefined ? defaultTargets(file)[0] : names.find((name) => sameName(name, wanted));
  if (chosen !== undefined || (wanted === undefined && names.length === 0)) return chosen;
  const choices = `Pass --target with one of ${names.join(", ")}`;
  throw new ColdtierError({
    kind: "usage",
    ...(wanted === undefined
      ? {
          code: "TARGET_NEEDED",
          message: `${path} has several targets, and none is the default.`,
          hint: `${choices}, or give one \`default: true\`.`,
        }
      : {
          code: "TARGET_UNKNOWN",
          message: `${path} has no target ${wanted}.${suggestion(wanted, names)}`,
          hint: names.length > 0 ? `${choices}.` : "Leave out --target, or add `targets` to the file.",
        }),
  });
}
