import { unescape as unescapeQuery } from "node:querystring";
import { z } from "zod";
import { parseDuration } from "../duration.ts";
import { rememberSecret } from "../secrets.ts";
import { checkName, isSafeName } from "../sql/dialect.ts";
import type { SchemaName } from "../sql/fragment.ts";
import { suggestion } from "../text.ts";
import { HOST_FORM, parseHost } from "./host.ts";

export const MAX_LIST = 1000;

const isMap = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

const EXPECTED_MAP = "Expected `key: value` lines, indented under it.";

/** Known keys, in any letter case. The message for unknown keys has one line for each. */
export function section<Shape extends z.ZodRawShape>(shape: Shape) {
  const keys = Object.keys(shape);
  return z.preprocess(
    (value) =>
      isMap(value) ? Object.fromEntries(Object.entries(value).map(([key, each]) => [key.toLowerCase(), each])) : value,
    z.strictObject(shape, {
      error: (issue) =>
        issue.code === "unrecognized_keys"
          ? issue.keys
              .map((key) => `Unknown key.${suggestion(key, keys) || ` The keys here are ${keys.join(", ")}.`}`)
              .join("\n")
          : EXPECTED_MAP,
    }),
  );
}

/** Keys that the user chooses. */
export function named<Value extends z.ZodType>(key: z.ZodType<string, string>, value: Value, most: number) {
  return z
    .record(key, value, { error: (issue) => (issue.code === "invalid_key" ? issue.issues[0]?.message : EXPECTED_MAP) })
    .refine((map) => Object.keys(map).length <= most, `More than the limit of ${most.toLocaleString("en-US")}.`);
}

export const text = z.string({ error: "Expected one value." }).min(1, "Expected a value.");

/** Text that `parse` understands. The message never repeats the text, which may be a secret in the wrong place. */
export function parsed<T>(parse: (text: string) => T | undefined, expected: string) {
  return z.string({ error: `Expected ${expected}.` }).transform((value, context) => {
    const result = parse(value);
    if (result !== undefined) return result;
    context.addIssue(`Expected ${expected}.`);
    return z.NEVER;
  });
}

export function matching(pattern: RegExp, expected: string) {
  return parsed((value) => (pattern.test(value) ? value : undefined), expected);
}

/** A list, or a single value in its place. */
export function list<Item extends z.ZodType>(item: Item) {
  return z.preprocess(
    (value, context) => {
      if (typeof value !== "string") return value;
      if (/^[^`]*,/.test(value) || /`\s*,/.test(value)) context.addIssue("Put several values in brackets: [a, b].");
      return [value];
    },
    z.array(item, { error: "Expected a list: [a, b]." }).max(MAX_LIST, `More than the limit of ${MAX_LIST} values.`),
  );
}

export function wholeNumber(most = Number.MAX_SAFE_INTEGER) {
  const error = `Expected a whole number${most < Number.MAX_SAFE_INTEGER ? ` from 0 to ${most}` : ", such as 10000"}.`;
  const digits = /^(\d+(e\d+)?|\d{1,3}([,_]\d{3})+)$/i;
  return z.preprocess(
    (value) => (typeof value === "string" && digits.test(value) ? Number(value.replace(/[,_]/g, "")) : value),
    z.int({ error, abort: true }).min(0, error).max(most, error),
  );
}

const FLAGS = new Map(Object.entries({ true: true, yes: true, on: true, false: false, no: false, off: false }));

const flagOf = (value: unknown) => (typeof value === "string" ? FLAGS.get(value.toLowerCase()) : undefined);

/** A section that may also be `true`, for its defaults, or `false`, which gives null. */
export function switchable<Section extends z.ZodType>(schema: Section) {
  return z
    .preprocess((value) => (flagOf(value) === undefined ? value : flagOf(value) ? {} : null), schema.nullable())
    .meta({ switchable: true });
}

export const flag = z.preprocess((value) => flagOf(value) ?? value, z.boolean({ error: "Expected true or false." }));

export const duration = parsed((value) => parseDuration(value) || undefined, "a duration, such as 90m, 12h or 30d");

const NAME_RULE = "without a semicolon, ${, {{ or a control character";

function unquote(part: string): string | undefined {
  // A backtick that is not closed leaves an empty name, which is refused.
  const name = part.startsWith("`") ? (/^`(.*)`$/s.exec(part)?.[1] ?? "").replaceAll("``", "`") : part;
  try {
    return checkName(name);
  } catch {
    return undefined;
  }
}

export const name = parsed(unquote, `a name, ${NAME_RULE}`);
export const expression = parsed((value) => {
  const line = value.trim().replace(/\s*\n\s*/g, " ");
  return isSafeName(line) && !/--|\/\*/.test(line) ? line : undefined;
}, `an SQL expression that has no comment, ${NAME_RULE}`);
export const tableName = parsed((value) => unquote(value)?.toLowerCase(), `a table's name, ${NAME_RULE}`);

/** Reads `catalog.schema`, where either part may be in backticks. Unity Catalog keeps names in lower case. */
export function parseSchemaName(value: string): SchemaName | undefined {
  const parts = /^(`(?:[^`]|``)+`|[^`.\s]+)\.(`(?:[^`]|``)+`|[^`.\s]+)$/.exec(value.toLowerCase()) ?? [];
  const [catalog, schema] = parts.slice(1).map(unquote);
  return catalog && schema ? { catalog, schema } : undefined;
}

export const schemaName = parsed(parseSchemaName, `catalog.schema, ${NAME_RULE}`);

/** Reads a warehouse's id, its HTTP path, or the address of its page. */
export function parseWarehouseId(value: string): string | undefined {
  const pattern = /^(?:(?:.*[/-])(?:warehouses|endpoints)\/([0-9a-z]+)(?:[/?#;].*)?|([0-9a-z]+))$/;
  const [, inPath, bare] = pattern.exec(value.toLowerCase()) ?? [];
  return inPath ?? bare;
}

export const warehouseId = parsed(parseWarehouseId, "a SQL warehouse's id, or its HTTP path").meta({
  type: ["string", "number"],
});

export const host = parsed(parseHost, HOST_FORM);

export function parseEndpoint(value: string): string | undefined {
  return /^\/?(projects\/\w[\w-]*\/branches\/\w[\w-]*\/endpoints\/\w[\w-]*)\/?$/.exec(value)?.[1];
}

export const endpoint = parsed(parseEndpoint, "projects/P/branches/B/endpoints/E (a connection string goes in `url`)");

export const postgresUrl = parsed((value) => {
  const password = /^[^/]*\/\/[^:/@]*:(.*)@/s.exec(value)?.[1] ?? /[?&]password=([^&]*)/.exec(value)?.[1];
  if (password) rememberSecret(unescapeQuery(rememberSecret(password)));
  // pg takes the host from PGHOST where the URL has none.
  return /^postgres(ql)?:\/\//i.test(value) && URL.canParse(value.replace("@/", "@host/")) ? value : undefined;
}, "postgres://user@host/database, with any special character in it percent-encoded");

/** Text for a job's settings, where Databricks would expand `${…}` and `{{…}}`, and has no escape for either. */
export const jobText = text.refine(
  isInert,
  "Databricks would expand ${ or {{ here. Leave out those and control characters.",
);

function isInert(value: string): boolean {
  return !/\$\{|\{\{|[\p{Cc}\u2028\u2029]/u.test(value);
}
