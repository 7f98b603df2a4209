import { isDeepStrictEqual } from "node:util";
import { presentHistory } from "../../archive/changed.ts";
import { type Definition, hasShape, historyOf, outputsOf } from "../../archive/definition.ts";
import { ERASED } from "../../archive/erasure.ts";
import { readLock } from "../../archive/lock.ts";
import type { OwnObjects } from "../../archive/objects.ts";
import { markerIn, unlogged } from "../../archive/seal-marker.ts";
import { resolveColumnSettings } from "../../archive/settings.ts";
import type { ArchiveState, Sealing } from "../../archive/state.ts";
import type { Properties } from "../../archive/statements/labels.ts";
import { progressOf } from "../../archive/statements/progress.ts";
import { BEGINNING, OWN, subjectOf } from "../../archive/statements/subject.ts";
import { stopError } from "../../archive/stops.ts";
import { hasCode } from "../../errors.ts";
import { discoverHistories } from "../../history/discover.ts";
import { readShape } from "../../history/inspect.ts";
import type { Row } from "../../lakehouse/lakehouse.ts";
import type { Project } from "../../project.ts";
import { literal, qualified, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast, ordinal, same } from "../../sql/functions.ts";
import { all } from "../../sql/query.ts";
import { type Column, isColumnType } from "../../sql/types.ts";
import { without } from "../../values/spans.ts";
import { NO_ORIGIN, recoverSealing } from "../mend.ts";
import { type OldLog, queryRows, readCursors, readReshape } from "./old-log.ts";

/** An earlier release's archive in today's terms. Its `base`, tally and erasure have yet to be measured. */
export interface Translation {
  state: ArchiveState;
  /** Absent if the log no longer says where the archive stands. */
  trusted?: OldLog & { ended: string };
}

/** It only reads. `entry` is the number that the state is to have in the ledger. Undefined if nothing was deployed. */
export async function translate(
  project: Project,
  table: string,
  own: OwnObjects,
  old: OldLog | undefined,
  entry: number,
): Promise<Translation | undefined> {
  const carried = own.archive ?? {};
  const archive = qualified(outputsOf(project.config.lakehouse, table).archive);
  const highest = sql`SELECT ${cast(sql`max(${OWN.run})`, "STRING")} AS run, max(${OWN.generation}) AS generation FROM ${archive}`;
  const [newest] = own.archive ? await queryRows(project, highest) : [];
  const sealing = sealingOf(old, carried, entry);
  // Runs must go on from past those that the seals name.
  const runs = [newest?.run, old?.last.run, ...(sealing?.ranges ?? []).map(({ run }) => run)];
  const run = String(runs.reduce<number>((most, each) => Math.max(most, Number(each ?? 0)), 0));
  const common = { sealing, expireAfter: old?.deployment.expireAfter, base: "0", entry, logged: 0 };

  // A log that has been rolled back knows nothing of the archive's last runs.
  if (old?.isCoherent && Number(newest?.run ?? 0) <= Number(old.last.run)) {
    const { last, deployment } = old;
    const { definition, history, feeder, erasure } = deployment;
    const { reached, ended } = await readCursors(project, old);
    const isMigrating = last.outcome === "migrating";
    const recomputes = last.outcome === "started" || last.applied_to !== last.read_to;
    // The tally was `rows/imports/run`, in the column that a run under way had for its windows.
    const rows = recomputes || isMigrating ? undefined : /^(\d+)\//.exec(last.windows ?? "")?.[1];
    const isErasedHere = erasure?.generation === definition.generation;
    const state: ArchiveState = {
      ...common,
      definition,
      history,
      feeder,
      erasure: erasure && (isErasedHere ? { at: erasure.at, lsn: erasure.lsn, cursor: reached } : { at: erasure.at }),
      forgotten: sealing?.expired?.map((range) => ({ ...range, cursor: reached })),
      isMigrating,
      reshape: isMigrating ? await readReshape(project, old) : undefined,
      lowestCursor: reached,
      recomputes,
      progress: progressOf({ ...last, run, reached, rows_after: rows, is_doubtful: "false" }),
    };
    return { state, trusted: { ...old, ended } };
  }

  if (!own.archive) return undefined;
  const definition = await recoverDefinition(project, table, old, Number(newest?.generation ?? 1));
  const erasedAt = old?.deployment.erasure?.at ?? (carried[ERASED] && new Date().toISOString());
  const place = await findPlace(project, definition);
  const { reached } = place;
  const state: ArchiveState = {
    ...common,
    definition,
    history: historyOf(project.config.lakehouse, definition),
    erasure: erasedAt ? { at: erasedAt, cursor: reached } : undefined,
    forgotten: sealing?.expired?.map((range) => ({ ...range, cursor: reached })),
    lowestCursor: reached,
    progress: progressOf({ ...place, run, is_doubtful: "true" }),
  };
  return { state };
}

/**
 * Where an archive without a log stands: at the last insert whose row it has. The next refresh audits that. If its
 * history has none, or other columns by now, the next deployment inherits every row.
 */
async function findPlace(project: Project, definition: Definition): Promise<Row & { reached: string }> {
  const nowhere = { origin: NO_ORIGIN, reached: BEGINNING, events_seen: "0" };
  const { history, archive, event, columns, positionType } = subjectOf(project.config.lakehouse, definition);
  const shape = await readShape(await project.lakehouse(), {
    table: historyOf(project.config.lakehouse, definition),
  }).catch((error) => (hasCode(error, "LAKEHOUSE_NOT_FOUND") ? undefined : Promise.reject(error)));
  if (!shape || !hasShape(definition, shape)) return nowhere;
  const isOwn = all(
    sql`own.${OWN.generation} = ${literal(definition.generation)}`,
    ...columns.map((column) => same(sql`own.${column}`, sql`e.${column}`)),
  );
  const arrival = (end: Sql) => asText(sql`${end}(${event.timestamp})`, definition.timestampType);
  const statement = sql`
    SELECT
      ${cast(ordinal(sql`max(${event.position})`, positionType), "STRING")} AS reached, count(*) AS events_seen,
      ${arrival(sql`min`)} AS origin, ${arrival(sql`max`)} AS newest_at
    FROM ${history}
    WHERE ${event.position} <= (SELECT max(${event.position}) FROM ${history} AS e SEMI JOIN ${archive} AS own ON ${isOwn} WHERE ${event.adds})
  `;
  const [found] = await queryRows(project, statement);
  return found?.reached ? { ...found, reached: found.reached } : nowhere;
}

/** The log's seals, and those that only the archive still tells of. */
function sealingOf(old: OldLog | undefined, carried: Properties, entry: number): Sealing | undefined {
  const { restored = [], ...logged } = old?.deployment.sealing ?? { ranges: [] };
  const known = old?.deployment.sealing && logged;
  const { ranges, expired } = markerIn(carried);
  // A restore lifted a seal in the log first.
  const marked = { ranges: without(ranges, restored), expired };
  const isWhole = unlogged(marked, known).length === 0 && old?.hasAllSeals;
  return isWhole ? known : recoverSealing(marked, known, entry);
}

/** Only the lock file or an old deployment can still say which rows predate which columns. */
async function recoverDefinition(
  project: Project,
  table: string,
  old: OldLog | undefined,
  generation: number,
): Promise<Definition> {
  const lakehouse = await project.lakehouse();
  const { archive } = outputsOf(project.config.lakehouse, table);
  const columns = (await lakehouse.columns(archive)).flatMap(({ name, type }) =>
    isColumnType(type) && !name.startsWith("_coldtier_") ? [{ name, type, since: 1 }] : [],
  );
  const listed = (list: readonly Column[]) => list.map(({ name, type }) => `${type} ${name}`).sort();
  const locked = readLock(project.config, { optional: true }).find((each) => each.table === table);
  const known = [locked, old?.deployment.definition].find(
    (each) =>
      each &&
      each.generation >= generation &&
      isDeepStrictEqual(listed([...each.columns, ...each.retired]), listed(columns)),
  );
  if (known) return known;

  const histories = (await discoverHistories(project)).get(table);
  if (!histories) {
    const detail =
      "The archive's refresh log is gone or damaged, and neither the lock file nor a history describes it.";
    throw stopError(project, table, { reason: "LOG_DAMAGED", detail });
  }
  const { history } = await presentHistory(project, histories);
  const { system, timestampType } = await readShape(lakehouse, {
    table: historyOf(project.config.lakehouse, { history }),
  });
  const { time, key } = await resolveColumnSettings(project, histories, columns);
  return { table, kind: histories.kind, history, system, timestampType, generation, columns, retired: [], time, key };
}
