import { command, type Place } from "../command.ts";
import type { Problem } from "../errors.ts";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import { asIfInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Project } from "../project.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";
import type { Column, ColumnType } from "../sql/types.ts";

// What the functions of the `coldtier` schema return, as far as a mover reads it. It passes the rest on untouched.

/** Enough to claim a ChronoTable. */
export interface Target {
  table: string;
  parent: number;
}

export interface Pairing extends Target {
  version: number | null;
  /** `parsed` text goes into a column of another type. */
  carried: (Column & { uuid: boolean; parsed: boolean; jsonb: boolean })[];
  direct: boolean;
  time: { origin: Column };
  /** Why no row may be loaded now. */
  refusal?: Problem | null;
  probes: Probe[];
  warnings?: string[];
}

/** Asks how many rows have a value in a column. */
export interface Probe {
  column: string;
  warning?: string;
}

export type Filter =
  | { any: Filter[] }
  | { all: Filter[] }
  | { column: string; type: ColumnType; test: ">=" | "<" | "in"; values: string[] };

export interface PlannedChunk {
  from: string;
  to: string;
  lease?: string | null;
  filter?: Filter;
  partial?: boolean;
  rows?: number;
  checksum?: string;
  textBytes?: number;
  /** The count for each of the probes. */
  probed?: number[] | undefined;
  estimatedBytes?: number | null;
  leasedRows?: number;
  action: "load" | "reload" | "renew" | "skip" | "evict" | "compare" | "keep";
  reason: string;
  /** Its rows must be staged before it can advance. */
  loads?: boolean;
  expiresAt?: string | null;
  problem?: Problem;
}

export interface StagingTable {
  id: string;
  table: Pg;
  columns: Pg[];
}

export interface Step {
  stage?: StagingTable | undefined;
  waitSeconds?: number;
  statement?: Pg;
  done?: true;
  expiresAt?: string;
}

interface Results {
  prepare_session: true;
  find_chronotable: Target;
  describe: Pairing;
  request: { from: string; to: string; filter: Filter };
  filter: Filter;
  chunks: PlannedChunk[];
  plan: { chunks: PlannedChunk[]; warnings: string[]; notes: string[] };
  claim: boolean;
  release: boolean;
  sweep: string[];
  leftovers: string[];
  stage: StagingTable;
  absorb: StagingTable;
  check_stage: StagingTable;
  advance: Step;
  leased_tables: Target[];
  due: PlannedChunk[];
  with_filters: PlannedChunk[];
  plan_eviction: PlannedChunk[];
}

/** Calls a function of the `coldtier` schema. They all take and return JSON. */
export type Call = <Name extends keyof Results>(name: Name, ...values: unknown[]) => Promise<Results[Name]>;

/** What every suggested command ends with. The schema's functions read it from the setting `coldtier.place`. */
export const placeFlags = (place: Place) => command(place, "", undefined).replace(/^coldtier */, "");

export function callerOn(place: Place, connection: Connection): Call {
  return async (name, ...values) => {
    const parameters = values.map((_, index) => pg`$${index + 2}::text::jsonb`);
    const statement = pg`
      SELECT coldtier.${quoteName(name)}(${parameters}) AS result
      FROM set_config('coldtier.place', $1, true) AS place`;
    const texts = [placeFlags(place), ...values.map((value) => JSON.stringify(value))];
    const [row] = await connection.query(statement, texts).catch(throwPostgresFailure);
    return row?.result as never;
  };
}

/** The same for a dry run, which installs nothing. */
export async function trialCaller(project: Project, connection: Connection): Promise<Call> {
  const [call, withoutTrace] = [callerOn(project, connection), await asIfInstalled(project, connection)];
  return (name, ...values) => withoutTrace(() => call(name, ...values));
}
