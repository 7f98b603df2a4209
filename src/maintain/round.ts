import { readFeeder, standingOf } from "../archive/feeder.ts";
import { type ArchiveState, findState, readLog } from "../archive/state.ts";
import { hasCode } from "../errors.ts";
import { listSources, namesakesOf, type Source } from "../lakets/catalog.ts";
import { columnsInStep, isMirrored, type Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Care } from "../lifecycle/care.ts";
import type { Standing } from "../verify/standing.ts";
import type { MaintainedTable } from "./report.ts";
import type { Triage } from "./triage.ts";

/** One table's part of a pass, while it is under way. */
export interface Round extends Care, Pick<Triage, "sort" | "isStopped"> {
  hasPostgres: boolean;
  allowRemovals: boolean;
  maxLagSeconds: number;
  /** In ISO 8601. */
  startedAt: string;
  report: MaintainedTable;
  /** Runs a step whose failure must not keep the next from running. */
  attempt<T>(work: () => Promise<T>): Promise<T | undefined>;
}

/** How a table stands at one moment. */
export interface Located {
  source?: Source | undefined;
  /** The same, if it has a shadow that can be compared with it. */
  mirrored?: Mirrored | undefined;
  /** Absent also where the log is damaged, which following the history says, and mends. */
  state: ArchiveState | undefined;
  standing?: Standing | undefined;
}

export async function locate({ project, hasPostgres, report: { table } }: Round): Promise<Located> {
  const state = await findState(project, table).catch((error) =>
    hasCode(error, "LOG_DAMAGED") ? undefined : Promise.reject(error),
  );
  const sources = hasPostgres ? await inPostgres(project, listSources) : [];
  const namesakes = sources.filter((each) => each.table === table);
  const source = namesakes.find((each) => each.synced) ?? namesakes[0];
  if (!source) return { state };

  const recorded = (state ?? (await readLog(project, table)).deployment)?.feeder;
  const found = await inPostgres(project, (connection) => readFeeder(project, connection, source.shadow ?? source));
  const isFit =
    isMirrored(source) &&
    columnsInStep(source.columns, source.shadow.columns) &&
    namesakesOf(source, sources).length === 0;
  return { source, mirrored: isFit ? source : undefined, state, standing: standingOf(recorded, found) };
}
