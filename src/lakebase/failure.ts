import { ColdtierError, type ErrorKind, messageOf } from "../errors.ts";

const FAILURES = [
  { pattern: /^(22|23)/, code: "VALUE_REFUSED", hint: "Mend the value or its column, and run it again." },
  { pattern: /^(55P03|40P01)/, code: "LOCK_BUSY", hint: "Another transaction holds a lock. Run it again." },
  { pattern: /^42501/, code: "LAKEBASE_DENIED", hint: "`coldtier doctor` lists the privileges that are missing." },
  {
    pattern: /^(08|57P0|ECONN|EPIPE|ETIMEDOUT)|Connection terminated|not queryable|Premature close/,
    code: "LAKEBASE_UNREACHABLE",
    hint: "Run it again. What is done so far stays done.",
  },
];

/** Gives whatever Postgres objects to a code and a next step. CT000 is an error of the `coldtier` schema's own. */
export function throwPostgresFailure(cause: unknown): never {
  if (cause instanceof ColdtierError || (cause instanceof Error && cause.name === "AbortError")) throw cause;
  const { code: state, detail, hint } = cause as { code?: string; detail?: string; hint?: string };
  if (state === "CT000") {
    const [kind, code] = String(detail).split(" ") as [ErrorKind, string];
    throw new ColdtierError({ kind, code, message: messageOf(cause), hint, cause });
  }
  const known = FAILURES.find(({ pattern }) => pattern.test(state ?? messageOf(cause)));
  throw new ColdtierError({
    code: known?.code ?? "LAKEBASE_FAILED",
    message: `Postgres answered: ${messageOf(cause)}${detail ? ` (${detail})` : ""}`,
    hint: known?.hint ?? "Mend the cause and run it again. What is done so far stays done.",
    cause,
  });
}
