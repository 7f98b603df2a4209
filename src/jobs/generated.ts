/** How the first line of a generated file ends, in the Python files and the bundled one too. No other file is overwritten or deleted. */
export const GENERATED = "Written by coldtier: edits are overwritten.";

export function isGenerated(text: string | undefined): boolean {
  return Boolean(text?.split("\n", 1)[0]?.endsWith(GENERATED));
}
