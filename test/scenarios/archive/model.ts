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

/** The changes that count for the archive: a kept transaction's deletes of a row only offset its own inserts of it. */
export function afterKeeps(changes: Change[], kept: Set<number>, columns: string[]): Change[] {
  return groups(changes, ({ xid, row }) => `${xid} ${project(row, columns)}`).flatMap((own) =>
    kept.has(own[0].xid) && net(own) < 0
      ? own.filter(({ sign }) => sign === 1).flatMap((each) => [each, { ...each, sign: -1 as const }])
      : own,
  );
}

export function archiveOf(inherited: Row[], changes: Change[], columns: string[], key?: string[]): Row[] {
  let left = [...inherited];
  if (key) {
    const changed = new Set(lastChanges(changes, columns).map(({ row }) => project(row, key)));
    left = left.filter((row) => !changed.has(project(row, key)));
  } else {
    const common = (row: Row) => columns.filter((column) => column in row);
    for (const insert of changes.filter(({ sign }) => sign === 1)) {
      const [closest] = left
        .filter((row) => project(row, common(row)) === project(insert.row, common(row)))
        .sort((a, b) => common(b).length - common(a).length);
      if (closest) left.splice(left.indexOf(closest), 1);
    }
  }
  return [...left, ...viewOf(changes, columns, key)];
}
