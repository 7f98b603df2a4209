import { readFileSync } from "node:fs";

/** Reads a file that ships with the package, by its path from the package's root. */
export function readPackageFile(path: string): string {
  return readFileSync(new URL(`../${path}`, import.meta.url), "utf8");
}

export const VERSION: string = JSON.parse(readPackageFile("package.json")).version;
