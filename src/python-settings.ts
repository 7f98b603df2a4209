// A job's Python file carries its settings as JSON in a raw string.

const BLOCK = /(?<=^SETTINGS_JSON = r""")[\s\S]*?(?=^"""$)/m;

export function withSettings(file: string, settings: object): string {
  // JSON never has three bare quotes in a row, and its backslashes come in pairs that a raw string leaves alone.
  const json = layOut(settings).replace(
    /[^\n -~]|(?<=[${])\{/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return file.replace(BLOCK, () => `\n${json}\n`);
}

export const settingsIn = <T>(file: string): T => JSON.parse(BLOCK.exec(file)?.[0] ?? "");

/** JSON with a line for each setting, and for each part of one. */
function layOut(value: unknown, indent = ""): string {
  if (typeof value !== "object" || value === null || Array.isArray(value) || indent.length > 2)
    return JSON.stringify(value);
  const lines = Object.entries(value)
    .filter(([, each]) => each !== undefined)
    .map(([key, each]) => `\n${indent}  ${JSON.stringify(key)}: ${layOut(each, `${indent}  `)}`);
  return `{${lines.join(",")}\n${indent}}`;
}
