import { badMatch } from "../values/match.ts";

export const collect = (value: string, earlier: string[] = []) => [...earlier, value];

export function parseMatch(pairs: readonly string[] = []): Record<string, string[]> {
  const match = new Map<string, string[]>();
  for (const pair of pairs) {
    const [, column, value = ""] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (column === undefined)
      throw badMatch(`--match ${JSON.stringify(pair)} is not column=value.`, "For example: --match device=d1");
    match.set(column, [...(match.get(column) ?? []), value]);
  }
  return Object.fromEntries(match);
}
