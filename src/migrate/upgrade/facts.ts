import { z } from "zod";
import { claimSchema, inSlices } from "../../archive/claims.ts";
import { asFact } from "../../archive/ledger.ts";
import { markerIn } from "../../archive/seal-marker.ts";
import { sealFact } from "../../archive/seals.ts";
import { type Fact, LEDGER_COLUMNS, type LedgerColumn } from "../../archive/statements/ledger.ts";
import type { Project } from "../../project.ts";
import { join, literal, perEngine, type Sql, sql, word } from "../../sql/fragment.ts";
import { asText, cast, itemsOf } from "../../sql/functions.ts";
import { wrapped } from "../../sql/query.ts";
import { type OldLog, ofGeneration, queryRows } from "./old-log.ts";

// What an old log knew, as facts of the ledger. Each keeps its entry's number, so that their order stays as it was.

const sealSchema = claimSchema.extend({
  basis: z.enum(["clearance", "shadow", "as they stood"]),
  version: z.int().optional(),
});

const WHEN = sql`entry, ${asText(sql`logged_at`, "TIMESTAMP")} AS logged_at`;

/** A `sealed` entry was a seal, or with a `reason` ended those of its range. */
async function readSealFacts(project: Project, { log }: OldLog): Promise<Fact[]> {
  const statement = sql`SELECT ${WHEN}, reason, windows, detail FROM ${log} WHERE outcome = 'sealed' ORDER BY entry`;
  return (await queryRows(project, statement)).map(({ entry, logged_at, reason, windows, detail }) => {
    const [from = "", to = ""] = String(windows).split("/");
    const fact: Fact = reason
      ? { fact: "unseal", act: reason.toLowerCase(), ...asFact({ from, to }) }
      : sealFact(sealSchema.parse(JSON.parse(String(detail))));
    return { ...fact, entry, logged_at };
  });
}

/**
 * The `item`s of the present history's `kept` lists:
 *   xid:low:high:net      A kept transaction, with its first and last LSN. Format 1 wrote `xid:low:removals`.
 *   xid:place:0:spared    One of its deletes, which counts all the same.
 *   xid:lsn:0:erasing     A transaction in which `erase` deleted from the shadow.
 *   xid:place:print:void  An event of an erased row, by its fingerprint.
 */
export const keptItems = ({ log, deployment }: OldLog) => sql`
  (
    SELECT *, split_part(item, ':', 4) AS kind
    FROM (SELECT entry, logged_at, read_to, ${itemsOf(sql`kept`)} AS item FROM ${log} WHERE ${ofGeneration(deployment.definition)}) AS lists
    WHERE item <> ''
  ) AS items
`;

async function readKeptFacts(project: Project, old: OldLog): Promise<Fact[]> {
  const { generation } = old.deployment.definition;
  const statement = sql`SELECT ${WHEN}, item FROM ${keptItems(old)} WHERE kind <> 'void' ORDER BY entry, item`;
  return (await queryRows(project, statement)).flatMap(({ item, ...when }): Fact[] => {
    const [xid, low, high, kind] = String(item).split(":");
    const own = { ...when, generation, xid };
    if (kind === "spared") return [{ ...own, fact: "spared", place: low }];
    const act = kind === "erasing" ? kind : "kept";
    return (kind === "net" ? [low, high] : [low]).map((lsn) => ({ ...own, fact: "transaction", act, lsn }));
  });
}

/** The sealed ranges as of each deployment on the present history, for `--as-of`. Its `detail` listed them. */
async function readRangeFacts(project: Project, { log, deployment }: OldLog): Promise<Fact[]> {
  const statement = sql`
    SELECT ${WHEN}, detail FROM ${log} WHERE deployment IS NOT NULL AND ${ofGeneration(deployment.definition)} ORDER BY entry
  `;
  return (await queryRows(project, statement)).flatMap(({ detail, ...when }) =>
    markerIn({ "coldtier.sealed": detail ?? "" })
      .ranges.filter(({ run }) => Number.isInteger(run))
      .map((range): Fact => ({ ...when, fact: "range", act: "sealed", ...asFact(range), run: range.run })),
  );
}

/** The first deployment of each generation and feeder, with what is still asked of a past state. */
export async function readPastStates(project: Project, { log }: OldLog): Promise<Fact[]> {
  const feeder = perEngine({
    databricks: sql`get_json_object(deployment, '$.feeder')`,
    duckdb: sql`json_extract_string(deployment, '$.feeder')`,
  });
  const statement = sql`
    SELECT ${WHEN}, outcome AS act, run, generation, events_seen, newest_at, feeder
    FROM (
      SELECT *, row_number() OVER (PARTITION BY generation, feeder ORDER BY entry) AS nth
      FROM (SELECT *, ${feeder} AS feeder FROM ${log} WHERE deployment IS NOT NULL) AS deployments
    ) AS numbered
    WHERE nth = 1
  `;
  return (await queryRows(project, statement)).map((row) => ({ ...row, fact: "state" }));
}

/** Appends facts under a name, unless the ledger has some of that name. It reads the ledger, so Delta fails one of two that race. */
export function onceStatement(ledger: Sql, runner: string, facts: readonly Fact[]): Sql {
  const names = [...new Set(["logged_at", ...facts.flatMap(Object.keys)])] as LedgerColumn[];
  const rows = facts.map((fact) => sql`(${join(names.map((name) => literal(fact[name]?.toString() ?? null)))})`);
  const [time, ...others] = names.map((name) => cast(word(name), LEDGER_COLUMNS[name]));
  return sql`
    INSERT INTO ${ledger} (runner, who, ${join(names.map(word))})
    SELECT
      ${literal(runner)}, CASE WHEN logged_at IS NULL THEN current_user() END, coalesce(${time as Sql}, now()),
      ${wrapped(others)}
    FROM (SELECT count(*) AS _coldtier_written FROM ${ledger} WHERE runner = ${literal(runner)}) AS earlier CROSS JOIN (
      VALUES
        ${join(rows, ",\n")}
    ) AS facts (${join(names.map(word))})
    WHERE _coldtier_written = 0
  `;
}

/** Well within the 16 MiB that a statement may have. */
const BYTES_PER_STATEMENT = 4_000_000;

/** Writes every fact but the states. Without one of those, the ledger says nothing to any reader. */
export async function copyFacts(project: Project, old: OldLog, ledger: Sql): Promise<void> {
  const facts = [
    ...(await readSealFacts(project, old)),
    ...(await readKeptFacts(project, old)),
    ...(await readRangeFacts(project, old)),
  ];
  const longest = facts.reduce((most, fact) => Math.max(most, JSON.stringify(fact).length), 1);
  for (const [index, slice] of inSlices(facts, Math.ceil(BYTES_PER_STATEMENT / longest)).entries())
    await queryRows(project, onceStatement(ledger, `upgrade-${index + 1}`, slice));
}
