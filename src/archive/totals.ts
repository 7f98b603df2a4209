export interface Totals {
  eventsRead: number;
  rowsAdded: number;
  rowsRemoved: number;
}

export const NO_TOTALS: Totals = { eventsRead: 0, rowsAdded: 0, rowsRemoved: 0 };

export function addTotals(a: Totals, b: Totals): Totals {
  return {
    eventsRead: a.eventsRead + b.eventsRead,
    rowsAdded: a.rowsAdded + b.rowsAdded,
    rowsRemoved: a.rowsRemoved + b.rowsRemoved,
  };
}
