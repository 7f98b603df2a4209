import type { Connection } from "../../lakebase/lakebase.ts";
import type { FeedEntry } from "../../lakebase/lakets.ts";
import type { Project } from "../../project.ts";
import type { Delivery } from "../delivery.ts";
import type { Mirrored } from "../mirror.ts";
import type { Overview, TableOverview } from "../overview.ts";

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

/** One table under examination. */
export interface Patient extends TableOverview {
  project: Project;
  overview: Overview;
  /** The table's name as a shell argument. */
  name: string;
  /** Absent unless it is synced and has its shadow. */
  mirrored: Mirrored | undefined;
  entry: FeedEntry | undefined;
  watchSeconds: number;
  inPostgres<T>(work: (connection: Connection) => Promise<T>): Promise<T>;
  /** Read once. Only for a table that is `mirrored`. */
  delivery(): Promise<Delivery>;
}

/** Looks for one fault, and is silent if it is not there. It never writes. */
export type Check = (patient: Patient) => Promise<Finding | undefined> | Finding | undefined;
