import { argument } from "../command.ts";

/** For a match that found nothing: how to give several values, if one of its values looks like a list of them. */
export function severalValues(match: readonly (readonly [column: string, value: string])[]): string | undefined {
  const [column, value] = match.find(([, each]) => each.includes(",")) ?? [];
  if (column === undefined || value === undefined) return undefined;
  const pairs = value
    .split(",")
    .flatMap((part) => part.trim() || [])
    .map((part) => (part.includes("=") ? part : `${column}=${part}`));
  const flags = pairs.map((pair) => `--match ${argument(pair)}`).join(" ");
  return `${JSON.stringify(value)} was taken as one value of ${column}. For several, repeat the flag: ${flags}`;
}
