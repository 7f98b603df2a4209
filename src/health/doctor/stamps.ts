import { wantsGate } from "../../config/config.ts";
import { ALL_WRITES } from "../../lakets/triggers.ts";
import { missingGrants } from "../../lakets/writers.ts";
import { pg, quoteText } from "../../sql/postgres.ts";
import { secondsSince } from "../../time.ts";
import type { Check } from "./check.ts";
import { leavingAge, onceArchived } from "./dropping.ts";
import { inTransaction, lines } from "./steps.ts";

// An application's own triggers count too, if they write the stamp.
const STAMPING = pg`
  SELECT
    (SELECT coalesce(bit_or(tgtype), 0) & ${ALL_WRITES} = ${ALL_WRITES} FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
     WHERE tgrelid = $1::oid AND tgenabled IN ('O', 'A') AND (tgname ~ '^trg_lakets_tier_lsn' OR prosrc ~ 'last_write_lsn')
    ) AS "isStamped",
    bool_or(policy_type = 'tiering') AS "hasTiering",
    coalesce(min(config ->> 'after'), min(config ->> 'tier_after'), min(config ->> 'drop_after')) AS after
  FROM lakets._policy_registry WHERE chronotable_id = $2`;

export const noStamps: Check = async (patient) => {
  const { mirrored, chunks, gate, inPostgres } = patient;
  const age = mirrored && leavingAge(mirrored);
  // The gate stamps the chunks that it clears, and notices writes by itself.
  if (!mirrored || age === undefined || gate || wantsGate(patient.project.config, mirrored)) return undefined;
  const [found] = await inPostgres((connection) =>
    connection.query<{ isStamped: boolean; hasTiering: boolean; after: string }>(STAMPING, [mirrored.oid, mirrored.id]),
  );
  if (!found || found.isStamped) return undefined;

  const [name, schema] = [quoteText(mirrored.name), quoteText(mirrored.schema)];
  const cure = lines(
    "-- A tiering policy installs the triggers. With them, writers to one chunk take turns until they commit.",
    inTransaction(
      await inPostgres((connection) => missingGrants(connection, mirrored, "stamps")),
      found.hasTiering ? pg`SELECT lakets.remove_tiering_policy(${name}, ${schema});` : [],
      pg`SELECT lakets.add_tiering_policy(${name}, ${quoteText(found.after)}, ${schema});`,
      pg`UPDATE lakets._chunk_metadata SET last_write_lsn = (SELECT pg_current_wal_lsn()) WHERE chronotable_id = ${mirrored.id} AND status <> 'dropped' AND last_write_lsn IS NOT NULL;`,
    ),
  );
  const leaving = chunks.filter(({ state, to }) => state !== "dropped" && to !== null && secondsSince(to) > age);
  const [first, last] = [leaving[0], leaving.at(-1)];
  return {
    code: "NO_WRITE_STAMPS",
    severity: "error",
    message: "It has a retention policy, and no triggers that stamp each chunk with its last write.",
    consequence:
      "Retention never drops a chunk without a stamp. One that a backfill stamped is dropped without waiting for later writes.",
    fix: first && last ? await onceArchived(patient, { from: first.from, to: last.to }, () => cure) : cure,
  };
};
