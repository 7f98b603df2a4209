import { z } from "zod";
import { hasCode } from "../errors.ts";
import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import type { Sql } from "../sql/fragment.ts";
import { fullTime, isoTime, type Range } from "../time.ts";
import { inOrder } from "../values/spans.ts";
import { anyRow } from "./any-row.ts";
import { conversionSchema } from "./conversions.ts";
import { booksOf, checkFormat, definitionSchema, FORMAT, outputsOf, revisionOf } from "./definition.ts";
import { feederSchema, tracesSchema } from "./feeder.ts";
import type { ArchiveState } from "./state.ts";
import { readingsOf } from "./statements/filled.ts";
import type { Properties } from "./statements/labels.ts";
import { type Fact, type LedgerRow, lastFactsQuery, ledgerStatement, stateQuery } from "./statements/ledger.ts";
import { byRunner, newRunner } from "./statements/log.ts";
import { isMarked } from "./statements/objects.ts";
import { progressOf } from "./statements/progress.ts";
import { IS_LONG } from "./statements/trim.ts";
import { overtaken } from "./stops.ts";

// Reads and writes `<table>_ledger`.

/** A TIMESTAMP's text as an ISO time with six decimals. */
export const exactTime = (text: string | null) =>
  fullTime(isoTime(String(text)).replace(/\.\d+Z$/, `.${/\.(\d+)/.exec(String(text))?.[1] ?? 0}Z`));

export const rangeIn = ({ range_from, range_to }: Row): Range => ({
  from: exactTime(range_from ?? null),
  to: exactTime(range_to ?? null),
});
export const asFact = ({ from, to }: Range) => ({ range_from: from, range_to: to });

/** Whatever the ledger still says. It `isWhole` if the log is there, and knows of no later entry. */
export async function readLedger(project: Project, table: string): Promise<{ state?: ArchiveState; isWhole: boolean }> {
  const lakehouse = await project.lakehouse();
  const { ledger } = outputsOf(project.config.lakehouse, table);
  const books = booksOf(project, table);
  const read = (query: Sql, { hasLog }: { hasLog: boolean }) =>
    lakehouse.query(query, project).catch(async (error) => {
      if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return undefined;
      if (!hasCode(error, "LAKEHOUSE_FAILED")) throw error;
      // A newer release may have changed the columns, or a table is not ours at all.
      const properties = await lakehouse.properties(ledger).catch(() => ({}) as Properties);
      checkFormat(ledger, properties["coldtier.format"]);
      return hasLog || !isMarked(properties, table) ? undefined : Promise.reject(error);
    });
  const rows = await read(stateQuery(books, IS_LONG), { hasLog: true });
  const found = rows ?? (await read(lastFactsQuery(books.ledger), { hasLog: false })) ?? [];
  const own = found.find(({ fact }) => fact === "state");
  if (!own) return { isWhole: false };
  checkFormat(ledger, own.format);
  const state = toState(own as LedgerRow & Row, found);
  return { state, isWhole: rows !== undefined && state.entry === Number(own.entry) };
}

function toState(own: LedgerRow & Row, rows: readonly Row[]): ArchiveState {
  const ranges = <T>(act: string, more: (row: Row) => T) => {
    const found = inOrder(
      rows.filter((row) => row.fact === "range" && row.act === act).map((row) => ({ ...rangeIn(row), ...more(row) })),
    );
    return found.length > 0 ? found : undefined;
  };
  const last = rows.find(({ fact, entry }) => fact === "done" && Number(entry) >= Number(own.entry)) ?? own;
  const definition = definitionSchema.parse(JSON.parse(String(own.definition)));
  const sealing = {
    ranges: ranges("sealed", (row) => ({ run: Number(row.run) })) ?? [],
    voidUntil: Number(own.seals_after),
    hasGaps: own.has_gaps === "true" || undefined,
    expired: ranges("expired", () => ({})),
    expiring: ranges("expiring", () => ({})),
  };
  return {
    definition,
    history: { catalog: String(own.history_catalog), schema: String(own.history_schema), name: definition.history },
    feeder: own.feeder ? feederSchema.parse(JSON.parse(own.feeder)) : undefined,
    traces: own.traces ? tracesSchema.parse(JSON.parse(own.traces)) : undefined,
    conversions: own.conversions ? z.array(conversionSchema).parse(JSON.parse(own.conversions)) : undefined,
    sealing: own.seals_after === null ? undefined : sealing,
    erasure: own.erased_at
      ? {
          at: isoTime(own.erased_at),
          cursor: own.erased_to ?? undefined,
          lsn: own.erased_lsn ?? undefined,
          deletesOwed: Number(own.deletes_owed),
        }
      : undefined,
    expireAfter: own.expire_after ?? undefined,
    forgotten: ranges("forgotten", (row) => ({ cursor: String(row.reached) })),
    isMigrating: own.act === "migrating",
    reshape: own.reshape ?? undefined,
    base: String(own.base),
    lowestCursor: String(own.lowest_cursor),
    recomputes: last.recomputes === "true" && (own.act === "recomputing" ? "begun" : true),
    entry: Number(last.entry),
    logged: Number(last.logged ?? 0),
    isLong: rows.some((row) => row.is_long === "true"),
    progress: progressOf(last),
  };
}

function actOf({ isMigrating, recomputes }: ArchiveState) {
  if (isMigrating) return "migrating";
  return recomputes === "begun" ? "recomputing" : "deployed";
}

/** The rows that every entry repeats. */
export function factsOf(state: ArchiveState): Fact[] {
  const { definition, history, feeder, sealing, erasure, forgotten = [], traces, conversions } = state;
  const readings = readingsOf({ ...definition, conversions }).map((each) => ({
    ...each,
    value: each.value.render(databricks),
  }));
  const range = (act: string, bounds: Range): Fact => ({ fact: "range", act, ...asFact(bounds) });
  return [
    {
      fact: "state",
      act: actOf(state),
      format: FORMAT,
      revision: revisionOf(definition),
      base: state.base,
      lowest_cursor: state.lowestCursor,
      ...state.progress,
      recomputes: Boolean(state.recomputes),
      generation: definition.generation,
      history_catalog: history.catalog,
      history_schema: history.schema,
      definition: JSON.stringify(definitionSchema.parse(definition)),
      feeder: feeder && JSON.stringify(feeder),
      traces: traces && JSON.stringify(traces),
      conversions: conversions && JSON.stringify(conversions),
      readings: JSON.stringify(readings),
      reshape: state.reshape,
      expire_after: state.expireAfter,
      seals_after: sealing && (sealing.voidUntil ?? 0),
      has_gaps: sealing?.hasGaps,
      erased_at: erasure?.at,
      erased_to: erasure?.cursor,
      erased_lsn: erasure?.lsn,
      deletes_owed: erasure?.deletesOwed,
    },
    ...(sealing?.ranges ?? []).map((each) => ({ ...range("sealed", each), run: each.run })),
    ...(sealing?.expired ?? []).map((each) => range("expired", each)),
    ...(sealing?.expiring ?? []).map((each) => range("expiring", each)),
    ...forgotten.map((each) => ({ ...range("forgotten", each), reached: each.cursor })),
  ];
}

/** Appends the state and these facts in one commit, unless ledger or log have moved since it was read. That fences every run that was surveyed before. */
export async function record(
  project: Project,
  state: ArchiveState,
  facts: readonly Fact[] = [],
): Promise<ArchiveState> {
  const { table, generation } = state.definition;
  const lakehouse = await project.lakehouse();
  const books = booksOf(project, table);
  const runner = newRunner();
  const rows = [...factsOf(state), ...facts.map((fact) => ({ generation, ...fact }))];
  await lakehouse.query(ledgerStatement(books, state, runner, rows), project);
  if (!(await anyRow(project, books.ledger, byRunner(runner)))) throw overtaken(project, table);
  return { ...state, entry: state.entry + 1, logged: 0 };
}
