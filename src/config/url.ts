/** A Postgres URL that may be written down. */
export function withoutPassword(url: string): string {
  return url
    .replace(/^([^/]*\/\/[^:/@]*):.*@/s, "$1@")
    .replace(/(?<=[?&])(ssl)?password=[^&]*&?/g, "")
    .replace(/[?&]$/, "");
}
