import type { Change, ChangeSource, FedTable } from "../../src/demo/changes.ts";

const NAME = String.raw`"[^"]*(?:""[^"]*)*"|[^\s"[:]+`;
const HEADER = new RegExp(`^table lakets_cdf\\.(${NAME}): (INSERT|UPDATE|DELETE):`);
const FIELD = new RegExp(String.raw` (old-key:|new-tuple:)| (${NAME})\[.+?\]:(?:B?'([^']*(?:''[^']*)*)'|(\S+))`, "gy");

const unquote = (name = "") => (name.startsWith('"') ? name.slice(1, -1).replaceAll('""', '"') : name);

/** Changes from a logical replication slot that uses test_decoding, so positions and their order are Postgres' own. */
export function decodedChanges(slot: string): ChangeSource {
  return {
    watch: async () => {},
    async take(connection, tables) {
      const records = await connection.query<{ position: string; lsn: string; xid: string; data: string }>(
        `SELECT lsn::text AS position, lsn - '0/0' AS lsn, xid::text, data
         FROM pg_logical_slot_get_changes($1, NULL, NULL, 'skip-empty-xacts', 'on')
         WHERE starts_with(data, 'table lakets_cdf.') OR starts_with(data, 'COMMIT')`,
        [slot],
      );
      const commits = new Map(records.map(({ xid, position }) => [xid, position]));
      return records.flatMap(({ lsn, xid, data }) => {
        const [header = "", name, operation] = HEADER.exec(data) ?? [];
        const table = tables.find((each) => each.name === unquote(name));
        if (!table) return [];
        const types = operation === "UPDATE" ? ["update_preimage", "update_postimage"] : [operation?.toLowerCase()];
        const images = parseImages(data.slice(header.length), table);
        const shared = { oid: table.oid, lsn, xid, committed: commits.get(xid) };
        return types.map((type, index) => ({ ...shared, type, values: images[index] }) as Change);
      });
    },
  };
}

/** One row, or an update's two. An old row leaves its NULLs out, and a new one its unchanged large values. */
function parseImages(text: string, { columns }: FedTable) {
  const images = [new Map<string, string | null>()];
  for (const [, marker, name, quoted, bare] of text.matchAll(FIELD)) {
    if (marker === "new-tuple:") images.push(new Map(images[0]));
    if (marker || bare === "unchanged-toast-datum") continue;
    images.at(-1)?.set(unquote(name), bare === "null" ? null : (bare ?? quoted?.replaceAll("''", "'") ?? null));
  }
  return images.map((image) => columns.map(({ name }) => image.get(name) ?? null));
}
