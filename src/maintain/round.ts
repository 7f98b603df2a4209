import { readLedger } from "../archive/ledger.ts";
import { readStanding, type Standing } from "../archive/standing.ts";
import { type ArchiveState, findState } from "../archive/state.ts";
import { hasCode } from "../errors.ts";
import { listSources, namesakesOf, type Source, sourceAmong } from "../lakets/catalog.ts";
import { isMirrored, type Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Care } from "../lifecycle/care.ts";
import type { MaintainedTable } from "./report.ts";
import type { Since } from "./since.ts";
import type { Triage } from "./triage.ts";

/** One table's part of a pass, while it is under way. */
export interface Round extends Care, Pick<Triage, "sort" | "isStopped"> {
  hasPostgres: boolean;
  allowRemovals: boolean;
  maxLagSeconds: number;
  /** In ISO 8601. */
  startedAt: string;
  report: MaintainedTable;
  since: Since;
  /** Runs a step whose failure must not keep the next from running. */
  attempt<T>(work: () => Promise<T>): Promise<T | undefined>;
}

/** The same outside the table's lock, where nothing goes by the time. */
export type Reporting = Omit<Round, "now">;

/** How a table stands at one moment. */
export interface Located {
  source?: Source | undefined;
  /** The same, if it has a shadow that can be compared with it. */
  mirrored?: Mirrored | undefined;
  /** Another table is synced under its name. */
  isShared?: boolean | undefined;
  /** Absent also where the log is damaged, which following the history says, and mends. */
  state: ArchiveState | undefined;
  standing?: Standing | undefined;
}

export async function locate({ project, hasPostgres, report: { table } }: Reporting): Promise<Located> {
  const state = await findState(project, table).catch((error) =>
    hasCode(error, "LOG_DAMAGED") ? undefined : Promise.reject(error),
  );
  const sources = hasPostgres ? await inPostgres(project, listSources) : [];
  const source = sourceAmong(sources, table);
  if (!source) return { state };

  const recorded = state ?? (await readLedger(project, table)).state;
  const standing = await inPostgres(project, (connection) => readStanding(project, connection, source, recorded));
  const isShared = namesakesOf(source, sources).length > 0;
  const isFit = isMirrored(source) && source.shadow.isAligned && !isShared;
  return { source, mirrored: isFit ? source : undefined, isShared, state, standing };
}
