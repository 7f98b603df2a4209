import { BOOKKEEPING, type Definition, type Role } from "./definition.ts";
import { type Comments, ITSELF } from "./statements/labels.ts";

/** How each of coldtier's own paragraphs in the catalog ends. */
export const SIGNATURE = "Maintained by coldtier.";

const OF_BOOKKEEPING = {
  run: "the refresh that added the row",
  row: "the row's number within that refresh",
  generation: "which of the table's histories last had the row",
  mark: "how far into the history the last refresh that changed the row had read",
  held: "the row was kept, imported or restored, and the history does not account for it",
} satisfies Record<keyof typeof BOOKKEEPING, string>;

interface Context {
  latestBy?: readonly string[] | undefined;
  /** The name `<table>_all` is someone else's. */
  lacksAll?: boolean | undefined;
}

/** What coldtier has to say of one of a table's objects, and of the columns that are its own doing. */
export function describe(role: Exclude<Role, "log" | "ledger">, definition: Definition, context: Context): Comments {
  const { table, retired } = definition;
  const pointer = context.lacksAll ? "" : ` For every row, query ${table}_all.`;
  const own = {
    all: `Every row of ${table}, hot and cold, up to the last change that the feed has delivered. This is the one to query.`,
    current: `A mirror of what Postgres is syncing of ${table}. It loses the cold rows once they are pruned or sync is restarted.${pointer}`,
    latest: `The newest row of ${table} for each ${context.latestBy?.join(" and ")}.`,
    archive: `The durable copy of ${table} as of its last refresh, and the only copy of its cold rows.${pointer}`,
  }[role];
  const columns: [string, string][] = [
    ...retired.map(({ name, was }): [string, string] => [
      name,
      `Retired: the values of ${was} from before it was dropped or changed its type. Newer rows are NULL here.`,
    ]),
    ...Object.entries(BOOKKEEPING).map(([part, name]): [string, string] => [
      name,
      `Bookkeeping, not data: ${OF_BOOKKEEPING[part as keyof typeof BOOKKEEPING]}.`,
    ]),
  ];
  return signed([[ITSELF, own], ...(role === "archive" ? columns : [])]);
}

export function describeBook(role: "log" | "ledger", table: string): Comments {
  const own =
    role === "log"
      ? `Bookkeeping, not data: what each refresh of ${table}_archive did.`
      : `Bookkeeping, not data: the deployments, seals, keeps, erasures and expiries of ${table}_archive. Delete nothing from it.`;
  return signed([[ITSELF, own]]);
}

const signed = (entries: [string, string][]) => new Map(entries.map(([name, text]) => [name, `${text} ${SIGNATURE}`]));
