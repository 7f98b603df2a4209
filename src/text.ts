import { distance } from "fastest-levenshtein";

/** `1 row`, `12,000 rows`. */
export function count(amount: number | bigint, noun: string, plural = `${noun}s`): string {
  return `${amount.toLocaleString("en-US")} ${Number(amount) === 1 ? noun : plural}`;
}

/** Unity Catalog, DuckDB and `coldtier.yml` all ignore letter case in names. */
export function sameName(a: string, b: string): boolean {
  return a.toLowerCase() === b.toLowerCase();
}

/** ` Did you mean x?` when a candidate is a likely misspelling of `word`, else nothing. */
export function suggestion(word: string, candidates: Iterable<string>): string {
  let best: string | undefined;
  let least = Math.max(2, Math.floor(word.length / 3)) + 1;
  for (const candidate of candidates) {
    const edits = distance(word.toLowerCase(), candidate.toLowerCase());
    if (edits < least) [best, least] = [candidate, edits];
  }
  return best === undefined ? "" : ` Did you mean ${best}?`;
}

/** In any order. */
export function haveSameNames(a: readonly { name: string }[], b: readonly { name: string }[]): boolean {
  return a.length === b.length && a.every(({ name }) => b.some((other) => sameName(name, other.name)));
}

/** `~3 MB`. */
export function roughSize(bytes: number): string {
  const power = Math.min(4, Math.max(1, Math.floor(Math.log10(bytes) / 3)));
  return `~${Math.ceil(bytes / 1000 ** power)} ${"kMGT"[power - 1]}B`;
}
