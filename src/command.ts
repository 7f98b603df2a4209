/** What decides which archive a command reaches. A `Project` is one. */
export interface Place {
  config: { target?: string | undefined };
  opened?: { config?: string | undefined; profile?: string | undefined };
  /** A deployment was told to adopt. Until one gets through, any other would stop where that one began. */
  isAdopting?: boolean | undefined;
}

/** A name or a path as a shell argument. */
export function argument(name: string): string {
  return /^[\p{L}\p{N}_./:=-]+$/u.test(name) ? name : `'${name.replaceAll("'", `'\\''`)}'`;
}

/**
 * A command for a message to suggest. It names its table, target, configuration and profile, so that pasting it touches
 * nothing else. `table` is undefined only where the advice is for the whole project.
 */
export function command(
  { config, opened, isAdopting }: Place,
  verb: string,
  table: string | undefined,
  ...flags: string[]
): string {
  const where = Object.entries({ target: config.target, ...opened }).flatMap(([flag, value]) =>
    value === undefined ? [] : [`--${flag}`, value],
  );
  const adopt = isAdopting && verb === "deploy-views" && !flags.includes("--adopt") ? ["--adopt"] : [];
  const options = [...flags, ...adopt, ...where];
  const words = table?.startsWith("-") ? [...options, "--", table] : [table ?? [], options].flat();
  return ["coldtier", verb, ...words.map(argument)].join(" ");
}
