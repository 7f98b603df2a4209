const secrets = new Set<string>();

/** Shorter values would match ordinary words and garble messages. */
const SHORTEST_SECRET = 6;
/** So would these, the usual passwords of a local Postgres. The gaps would also give them away. */
const OWN_WORDS = /^(postgres|password|coldtier|lakets|lakebase|databricks)$/;

/** Registers a password or token, so that `redact` hides it wherever an engine or a server repeats it. */
export function rememberSecret(secret: string): string {
  if (secret.length >= SHORTEST_SECRET && !OWN_WORDS.test(secret)) secrets.add(secret).add(encodeURIComponent(secret));
  return secret;
}

/** Hides registered secrets, passwords in URLs, and the signatures of pre-signed links. */
export function redact(text: string): string {
  let clean = text;
  for (const secret of secrets) clean = clean.replaceAll(secret, "***");
  return clean
    .replace(/(\b[a-z][a-z0-9+]{1,15}:\/\/[^\s:/@]{0,256}:)\S{1,4096}@/gi, "$1***@")
    .replace(/([?&](?:password|sig|[\w-]{0,20}(?:signature|token|credential))=)[^\s&"']+/gi, "$1***");
}
