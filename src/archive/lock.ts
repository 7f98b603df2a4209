import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { z } from "zod";
import { command } from "../command.ts";
import type { Config } from "../config/config.ts";
import { CONFIG_FILE } from "../config/load.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import { writing } from "../writing.ts";
import { type Definition, FORMAT, lockedSchema } from "./definition.ts";

const lockSchema = z.object({
  format: z.int().min(1).max(FORMAT),
  targets: z.record(z.string(), z.array(lockedSchema)),
});

type Place = Pick<Config, "path" | "target">;

export const LOCK_FILE = "coldtier.lock.json";

const pathOf = ({ path }: Place) => join(dirname(path), LOCK_FILE);
const targetOf = ({ target }: Place) => target ?? "default";

function deployViews(config: Place, ...flags: string[]): string {
  const opened = { config: config.path === resolve(CONFIG_FILE) ? undefined : config.path };
  return `\`${command({ config, opened }, "deploy-views", undefined, ...flags)}\``;
}

/** The definitions that `deploy-views` last recorded for the configuration's target, by table name. */
export function readLock(config: Place, { optional = false } = {}): Definition[] {
  const targets = readTargets(config);
  const definitions = targets.get(targetOf(config));
  if (definitions || optional) return definitions ?? [];
  throw new ColdtierError({
    code: "NOT_LOCKED",
    kind: "usage",
    message:
      targets.size > 0
        ? `${pathOf(config)} has nothing for the target ${targetOf(config)}.`
        : `There is no ${pathOf(config)}.`,
    hint: `Run ${deployViews(config)}, or with read access alone ${deployViews(config, "--lock-only")}.`,
  });
}

/** Replaces the target's definitions, and leaves the file alone if they are the same. */
export function writeLock(config: Place, definitions: readonly Definition[]): void {
  const path = pathOf(config);
  const byName = (a: string, b: string) => Number(a > b) - Number(a < b);
  const targets = readTargets(config).set(
    targetOf(config),
    definitions.toSorted((a, b) => byName(a.table, b.table)),
  );
  const sorted = Object.fromEntries([...targets].sort(([a], [b]) => byName(a, b)));
  const text = `${JSON.stringify(lockSchema.parse({ format: FORMAT, targets: sorted }), null, 2)}\n`;
  if (existsSync(path) && readFileSync(path, "utf8") === text) return;
  const draft = `${path}.${process.pid}.tmp`;
  writing(path, () => {
    writeFileSync(draft, text);
    renameSync(draft, path);
  });
}

function readTargets(config: Place): Map<string, Definition[]> {
  const path = pathOf(config);
  if (!existsSync(path)) return new Map();
  let lock: { format?: unknown } | undefined;
  try {
    lock = JSON.parse(new TextDecoder().decode(readFileSync(path)));
    return new Map(Object.entries(lockSchema.parse(lock).targets));
  } catch (cause) {
    if (Number(lock?.format) > FORMAT) {
      const message = `${path} has format ${lock?.format}, and this release of coldtier reads up to format ${FORMAT}.`;
      throw new ColdtierError({ code: "NEWER_FORMAT", message, hint: "Upgrade coldtier." });
    }
    throw new ColdtierError({
      code: "BAD_LOCK",
      kind: "usage",
      message: `${path} is damaged: ${cause instanceof z.ZodError ? z.prettifyError(cause) : messageOf(cause)}`,
      hint: `Delete it, and write it again with ${deployViews(config, "--lock-only")}, and likewise for any other target.`,
      cause,
    });
  }
}
