/** The rules of docs/archive.md, written out over arrays. It shares nothing with the SQL. */

/** By column identity: a retyped or re-added column has a new one. */
export type Row = Record<string, string | null>;

export interface Change {
  sign: 1 | -1;
  xid: number;
  /** `_sort_by` where the history has it, else the LSN. */
  place: number;
  row: Row;
}

const project = (row: Row, columns: string[]) => JSON.stringify(columns.map((column) => row[column] ?? null));

function groups<T>(items: T[], label: (item: T) => unknown) {
  const found = new Map<unknown, T[]>();
  for (const item of items) found.set(label(item), [...(found.get(label(item)) ?? []), item]);
  return [...found.values()];
}

const net = (changes: Change[]) => changes.reduce((sum, { sign }) => sum + sign, 0);

/** For each distinct row, the last transaction that changed its count. */
function lastChanges(changes: Change[], columns: string[]) {
  return groups(changes, ({ row }) => project(row, columns)).flatMap((equal) =>
    groups(equal, ({ xid }) => xid)
      .map((own) => ({ row: own[0].row, net: net(own), place: Math.min(...own.map(({ place }) => place)) }))
      .filter((transaction) => transaction.net !== 0)
      .sort((a, b) => a.place - b.place)
      .slice(-1),
  );
}

export function viewOf(changes: Change[], columns: string[], key?: string[]): Row[] {
  if (!key) {
    return groups(changes, ({ row }) => project(row, columns)).flatMap((equal) =>
      Array(Math.max(0, net(equal))).fill(equal[0].row),
    );
  }
  const alive = lastChanges(changes, columns).filter((last) => last.net > 0);
  return groups(alive, ({ row }) => project(row, key)).map((rivals) => rivals.sort((a, b) => b.place - a.place)[0].row);
}

/** Event by event: an insert takes over the closest held row, and a kept transaction leaves its net deletes held. */
export function archiveOf(
  inherited: Row[],
  changes: Change[],
  kept: Set<number>,
  columns: string[],
  key?: string[],
): Row[] {
  let held = [...inherited];
  const common = (row: Row) => columns.filter((column) => column in row);
  for (const own of groups(changes, ({ xid }) => xid)) {
    const before = viewOf(changes.slice(0, changes.indexOf(own[0])), columns, key);
    const after = viewOf(changes.slice(0, changes.indexOf(own.at(-1) as Change) + 1), columns, key);
    const nets = groups(own, ({ row }) => project(row, columns)).map((equal) => ({
      row: equal[0].row,
      net: net(equal),
    }));
    const isKept = kept.has(own[0].xid);
    if (key) {
      const taken = new Set(
        [...after, ...nets.flatMap(({ row, net }) => (net > 0 ? row : []))].map((row) => project(row, key)),
      );
      held = [...held, ...(isKept ? before : [])].filter((row) => !taken.has(project(row, key)));
      continue;
    }
    // A kept transaction's own inserts offset its deletes.
    for (const { row: inserted } of isKept ? [] : own.filter(({ sign }) => sign === 1)) {
      const [closest] = held
        .filter((row) => project(row, common(row)) === project(inserted, common(row)))
        .sort((a, b) => common(b).length - common(a).length);
      if (closest) held.splice(held.indexOf(closest), 1);
    }
    if (isKept) held.push(...nets.flatMap(({ row, net }) => Array.from({ length: -net }, () => ({ ...row }))));
  }
  return [...held, ...viewOf(changes, columns, key)];
}
