/** What the lakehouse holds of one distinct row. */
export interface LakehouseCopies {
  archive: number;
  /** Of those in the archive: the ones from an earlier history, and the other held ones. */
  inherited: number;
  held: number;
  /** Inserts less deletes. */
  history: number;
  removes: number;
  /** Events that the archive had not applied when the comparison began. */
  unapplied: number;
  /** Inserts at a WAL position that another insert of the row has too. */
  replays: number;
  /** The slice of time that it is in, if an inherited copy is older than one of the columns. */
  olderIn?: number | undefined;
}

export interface Copies extends LakehouseCopies {
  /** Undefined where the chunk is not hot. */
  table: number | undefined;
  shadow: number;
}

export const NO_COPIES: LakehouseCopies = {
  archive: 0,
  inherited: 0,
  held: 0,
  history: 0,
  removes: 0,
  unapplied: 0,
  replays: 0,
};

/** Each way in which a row can be wrong. */
export const FAULTS = {
  "not-in-shadow": "in the table, and not in the shadow",
  "not-in-table": "in the shadow, and not in the table",
  "stale-inherited": "inherited from an earlier history, and not in the table",
  "archive-differs": "in the archive more or less often than in the history",
  "not-delivered": "in the shadow, and never delivered to the history",
  "surplus-in-history": "delivered twice, or deleted without the history hearing of it",
} as const;

export type Fault = keyof typeof FAULTS;

/** `unapplied` is in the history and waits for a refresh. `undelivered` has not reached the history. */
export type Verdict = Fault | "unapplied" | "undelivered" | "unchecked";

export const isFault = (verdict: Verdict): verdict is Fault => verdict in FAULTS;

/** What is known of the feed. */
export interface Delivered {
  /** Whatever was committed when Postgres was read has arrived, or is overdue. */
  everything: boolean;
  /** Every delete has arrived. */
  deletes: boolean;
}

/** Why one row's counts differ, and by how many copies; undefined if they agree. */
export function judge(copies: Copies, delivered: Delivered): { verdict: Verdict; rows: number } | undefined {
  const { table, shadow, archive, inherited, held, removes, unapplied, replays } = copies;
  if (table !== undefined && table !== shadow) {
    return { verdict: table > shadow ? "not-in-shadow" : "not-in-table", rows: Math.abs(table - shadow) };
  }
  if (shadow === archive) return undefined;
  const rows = Math.abs(shadow - archive);
  const history = Math.max(copies.history, 0);
  if (unapplied > 0) return { verdict: "unapplied", rows };

  if (history > shadow) {
    const certain = delivered.everything || history - replays === shadow || (shadow > 0 && delivered.deletes);
    return { verdict: certain ? "surplus-in-history" : "undelivered", rows };
  }
  if (history < shadow) return { verdict: delivered.everything ? "not-delivered" : "undelivered", rows };
  // A dropped chunk's row is also rightly archived if the shadow was started again, or pruned, since.
  if (archive > shadow && table === undefined && (inherited > 0 || removes > 0)) return { verdict: "unchecked", rows };
  if (archive > shadow && archive - held <= shadow) return { verdict: "unchecked", rows };
  return { verdict: archive > shadow && inherited > 0 ? "stale-inherited" : "archive-differs", rows };
}
