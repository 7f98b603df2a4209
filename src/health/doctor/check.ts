import type { Standing } from "../../archive/standing.ts";
import type { ArchiveState } from "../../archive/state.ts";
import type { ErrorCode } from "../../error-codes.ts";
import type { Problem } from "../../errors.ts";
import type { FindingCode } from "../../finding-codes.ts";
import type { Connection } from "../../lakebase/lakebase.ts";
import type { FeedEntry } from "../../lakets/catalog.ts";
import type { Mirrored } from "../../lakets/mirror.ts";
import type { Project } from "../../project.ts";
import type { Pg } from "../../sql/postgres.ts";
import type { Gap } from "../../verify/gaps.ts";
import type { Delivery } from "../delivery.ts";
import type { Overview, TableOverview } from "../overview.ts";
import type { Archived } from "../timeline.ts";

export interface Finding {
  /** Stable, for programs to match on. */
  code: string;
  /** An `error` puts rows at risk or stops something from working, and makes `doctor` exit 3. */
  severity: "error" | "warning";
  table?: string | undefined;
  message: string;
  /** What follows if nothing is done. */
  consequence: string;
  /** Commands or SQL, one to a line. Lines that start with `#` or `--` are comments. */
  fix: string;
}

export type Found = Finding & { code: FindingCode };

/** What a pass knows without reading every row. `doctor` itself takes nothing on trust. */
export interface Shortcuts {
  gaps(source: Mirrored): Promise<Gap[]>;
  /** The history has been seen to be that of this shadow alone. */
  hasOwnHistory(source: Mirrored, state: ArchiveState): boolean;
  delivery(source: Mirrored, state: ArchiveState | undefined, count: () => Promise<Delivery>): Promise<Delivery>;
}

/** One table under examination. What it reads on demand, it reads once. */
export interface Patient extends TableOverview {
  project: Project;
  overview: Overview;
  /** Absent unless it is synced and has its shadow. */
  mirrored: Mirrored | undefined;
  entry: FeedEntry | undefined;
  watchSeconds: number;
  shortcuts?: Shortcuts | undefined;
  /** The complete command for this table. */
  suggest(verb: string, ...flags: string[]): string;
  inPostgres<T>(work: (connection: Connection) => Promise<T>): Promise<T>;
  /** Only for a table that is `mirrored`. */
  delivery(): Promise<Delivery>;
  archived(): Promise<Archived>;
  /** Whether this shadow is the one that feeds the archive. */
  standing(): Promise<Standing>;
  /** The partitions, and the shadow, in which row security binds this role. */
  hidden(): Promise<{ relation: Pg; owner: Pg; isOwner: boolean; isForced: boolean }[]>;
  /** Where table and shadow differ. Undefined where another finding keeps them from being compared. */
  gaps(): Promise<Gap[] | undefined>;
}

/** Looks for one fault, and is silent if it is not there. It never writes. */
export type Check = (patient: Patient) => Promise<Found | undefined> | Found | undefined;

export const asProblem = ({ code, table, message, consequence, fix }: Finding): Problem => ({
  code: code as ErrorCode,
  kind: "check",
  table,
  message: `${message} ${consequence}`,
  hint: fix,
});
