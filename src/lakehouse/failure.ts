import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError, messageOf } from "../errors.ts";

const KINDS: readonly { code: ErrorCode; pattern: RegExp; hint: string }[] = [
  {
    code: "LAKEHOUSE_CONFLICT",
    pattern:
      /DELTA_CONCURRENT_|DELTA_(METADATA|PROTOCOL)_CHANGED|Concurrent(Append|Delete\w+|Write)Exception|MetadataChangedException|(write-write|Transaction) conflict/,
    hint: "Another writer changed the table at the same moment. Run it again.",
  },
  {
    code: "VERSION_GONE",
    pattern:
      /DELTA_(VERSION_NOT_FOUND|UNSUPPORTED_TIME_TRAVEL_BEYOND|FILE_NOT_FOUND|TRUNCATED_TRANSACTION_LOG)|Cannot time travel Delta table|FAILED_READ_FILE\.(DBR_)?FILE_NOT_EXIST/,
    hint: "VACUUM has removed the files of that version of the table. Run it again to read the present one.",
  },
  {
    code: "LAKEHOUSE_DENIED",
    pattern: /PERMISSION_DENIED|INSUFFICIENT_PERMISSIONS|status code: 40[13]/,
    hint: 'Check the credentials, and that they have the privileges under "Least privileges" in docs/deploying.md.',
  },
  {
    code: "LAKEHOUSE_NOT_FOUND",
    pattern:
      /(TABLE_OR_VIEW|SCHEMA|CATALOG)_NOT_FOUND|NO_SUCH_CATALOG|DELTA_TABLE_NOT_FOUND|(Catalog|Binder) Error: .*does not exist/,
    hint: "Check history_schema and output_schema in the configuration, and that nothing there was dropped or renamed.",
  },
  {
    code: "LAKEHOUSE_UNREACHABLE",
    pattern:
      /ENOTFOUND|EAI_AGAIN|ECONN(REFUSED|RESET)|ETIMEDOUT|socket hang up|network timeout|status code: (404|429|5\d\d)|when connecting to resource|lost on its way/,
    hint: "Check the workspace's host, the warehouse's id and the network, then run it again.",
  },
];

/** Sorts an engine's error into the codes that `Lakehouse` promises, and cuts its stack trace and plan. */
export function lakehouseFailure(cause: unknown, text = messageOf(cause)): Error {
  if (cause instanceof ColdtierError || (cause instanceof Error && cause.name === "AbortError")) return cause;
  const [outer = "", ...causes] = text.split("\nCaused by: ").map(summaryOf);
  // Spark wraps whatever goes wrong during a write in an error that names only the table.
  const root = causes.at(-1) ?? outer;
  const summary = outer.includes(root) ? outer : `${outer} Its cause: ${root}`;
  const kind = KINDS.find(({ pattern }) => pattern.test(text));
  return new ColdtierError({
    code: kind?.code ?? "LAKEHOUSE_FAILED",
    message: `The lakehouse answered: ${summary}`,
    hint: kind?.hint ?? "Run it again with --verbose to see the statement.",
    cause,
  });
}

function summaryOf(text: string): string {
  const [first = ""] = text.replace(/^(\S+Exception: |Error running query: )+/, "").split(/\n\s+at |;\s*\n|\n\n/);
  return first.slice(0, 1000);
}
