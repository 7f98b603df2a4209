import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError, type ErrorKind, messageOf } from "../errors.ts";
import { quoteText } from "../sql/postgres.ts";

const FAILURES: { pattern: RegExp; code: ErrorCode; hint: string }[] = [
  { pattern: /^(22|23)/, code: "VALUE_REFUSED", hint: "Mend the value or its column, and run it again." },
  { pattern: /^(55P03|40P01)/, code: "LOCK_BUSY", hint: "Another transaction holds a lock. Run it again." },
  {
    pattern: /^(42703|42804)/,
    code: "COLUMNS_DIFFER",
    hint: "A column has changed since the command looked at the table. Run it again.",
  },
  {
    pattern: /^42501/,
    code: "LAKEBASE_DENIED",
    hint: "Connect as the table's owner, or have this role granted the use of that object, and run it again.",
  },
  {
    pattern: /^(08|57P0|ECONN|EPIPE|ETIMEDOUT)|Connection terminated|not queryable|Premature close/,
    code: "LAKEBASE_UNREACHABLE",
    hint: "Run it again. What is done so far stays done.",
  },
];

/** Gives whatever Postgres objects to a code and a next step. CT000 is an error of the `coldtier` schema's own. */
export function throwPostgresFailure(cause: unknown): never {
  if (cause instanceof ColdtierError || (cause instanceof Error && cause.name === "AbortError")) throw cause;
  const { code: state, detail, hint, routine } = cause as Record<string, string | undefined>;
  if (routine === "check_enable_rls") throw rowsHidden(cause);
  if (state === "CT000") {
    const [kind, code] = String(detail).split(" ") as [ErrorKind, ErrorCode];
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

/** Postgres names the table without its schema, and only in the message. */
function rowsHidden(cause: unknown): ColdtierError {
  const [, name] = /for table "(.*)"$/s.exec(messageOf(cause)) ?? [];
  const lift = `
DECLARE forced regclass; BEGIN
  FOR forced IN SELECT oid FROM pg_class WHERE relname = ${quoteText(String(name))} AND relforcerowsecurity LOOP
    EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', forced);
  END LOOP;
END `;
  let quote = "$$";
  while (lift.includes(quote)) quote = `$_${quote.slice(1)}`;
  const exempt = ` If it is forced on the owner, this exempts the owner alone:\nDO ${quote}${lift}${quote};`;
  return new ColdtierError({
    code: "ROWS_HIDDEN",
    message: `Row-level security would hide rows from this role. Postgres answered: ${messageOf(cause)}`,
    hint: `Connect as a role that the policy does not bind: one with BYPASSRLS, or the table's owner.${name ? exempt : ""}`,
    cause,
  });
}
