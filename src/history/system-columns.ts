import { id, type Sql, sql } from "../sql/fragment.ts";
import { sameName } from "../text.ts";

/** The three generations of the feed's own columns, newest first. */
export const SYSTEM_COLUMNS = {
  current: { change: "_pg_change_type", lsn: "_pg_lsn", xid: "_pg_xid", timestamp: "_timestamp", sortBy: "_sort_by" },
  pg: { change: "_pg_change_type", lsn: "_pg_lsn", xid: "_pg_xid", timestamp: "_timestamp" },
  beta: { change: "_change_type", lsn: "_lsn", xid: "_xid", timestamp: "_timestamp" },
} as const;

export type SystemColumns = keyof typeof SYSTEM_COLUMNS;

export function recogniseSystemColumns(names: readonly string[]): SystemColumns | undefined {
  return (Object.keys(SYSTEM_COLUMNS) as SystemColumns[]).find((system) =>
    Object.values(SYSTEM_COLUMNS[system]).every((wanted) => names.some((name) => sameName(name, wanted))),
  );
}

export function isSystemColumn(system: SystemColumns, name: string): boolean {
  return Object.values(SYSTEM_COLUMNS[system]).some((own) => sameName(own, name));
}

/** Expressions over one event of a history. */
export function eventColumns(system: SystemColumns) {
  const names = SYSTEM_COLUMNS[system];
  const change = id(names.change);
  const sortBy: Sql | undefined = "sortBy" in names ? id(names.sortBy) : undefined;
  const adds = sql`${change} IN ('insert', 'update_postimage')`;
  const removes = sql`${change} IN ('delete', 'update_preimage')`;
  return {
    change,
    lsn: id(names.lsn),
    xid: id(names.xid),
    timestamp: id(names.timestamp),
    /** Orders the writes to one row. */
    place: sortBy ?? id(names.lsn),
    /** Follows the order of arrival. Never the LSN: a slow transaction arrives late with a low one. */
    position: sortBy ?? id(names.timestamp),
    adds,
    removes,
    /** 1 for an event that adds its row, and -1 for one that removes it. Their sum is a history's net count. */
    sign: sql`CASE WHEN ${adds} THEN 1 WHEN ${removes} THEN -1 ELSE 0 END`,
  };
}
