import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import { count } from "../text.ts";
import { registryOf, type Source } from "./catalog.ts";
import { listLeases } from "./leases.ts";
import type { Mirrored } from "./mirror.ts";
import { FAMILY } from "./partitions.ts";

/** The table, or a partition of it, some of whose writes do not reach the shadow. */
export interface Unmirrored {
  /** Quoted, with its schema. */
  relation: Pg;
  isParent: boolean;
  /** It is in another schema than the table, or part of a chunk, where LakeTS' own trigger does nothing. */
  isAway: boolean;
  /** The triggers that are disabled or replica-only, and would mirror no write a second time. Quoted. */
  dormant: Pg[];
  /** The bits of `tgtype` for the writes that a trigger does mirror. */
  covered: number;
}

/** INSERT, DELETE and UPDATE in `tgtype`. */
export const ALL_WRITES = 28;

// Some applications replace LakeTS' trigger with their own, so any trigger whose function names the shadow counts.
// One that fires for each statement is on the table alone, and stands for its partitions too.
const UNMIRRORED = pg`
  WITH RECURSIVE ${FAMILY}, functions AS MATERIALIZED (
    SELECT oid FROM pg_proc WHERE oid IN (SELECT tgfoid FROM pg_trigger) AND prosrc ~ 'lakets_cdf|_shadow_'
  ), mirrors AS (
    SELECT tgrelid AS oid, tgname, tgtype & ${ALL_WRITES} AS writes, tgtype & 1 = 1 AS each_row, tgenabled IN ('O', 'A') AS fires
    FROM pg_trigger JOIN family ON family.oid = tgrelid
    WHERE tgname = 'trg_lakets_sync' OR tgfoid IN (TABLE functions) AND tgname !~ '^trg_lakets_(tier|lvc|rollup|touch)'
  ), members AS (
    SELECT oid, child, coalesce(bit_or(writes) FILTER (WHERE fires), 0)
        | (SELECT coalesce(bit_or(writes), 0) FROM mirrors WHERE oid = $1::oid AND fires AND NOT each_row) AS covered,
      array_agg(tgname) FILTER (WHERE NOT fires) AS names, array_agg(writes) FILTER (WHERE NOT fires) AS writes
    FROM family LEFT JOIN mirrors USING (oid) GROUP BY oid, child
  )
  SELECT format('%s.%I', relnamespace::regnamespace, relname) AS relation, oid = $1::oid AS "isParent", away AS "isAway",
    ARRAY(SELECT quote_ident(name) FROM unnest(names, writes) AS each(name, bits) WHERE bits & covered = 0) AS dormant, covered
  FROM members JOIN pg_class USING (oid),
    CAST($2 AND (relnamespace <> (SELECT relnamespace FROM pg_class WHERE oid = $1::oid) OR child <> oid) IS true AS boolean) AS away
  WHERE covered <> ${ALL_WRITES} OR away ORDER BY 2 DESC, 1`;

/** Empty if every write to the table is mirrored. It reads only the catalog. */
export async function findUnmirrored(connection: Connection, source: Source): Promise<Unmirrored[]> {
  const found = await connection.query<Unmirrored>(UNMIRRORED, [source.oid, source.mirror === "lakets"]);
  const leased = new Set((found.length > 0 ? await listLeases(connection) : []).map((lease) => lease.partition));
  return found.filter(({ relation }) => !leased.has(relation));
}

/** Ends a sentence. */
export function describeUnmirrored([first, ...rest]: readonly Unmirrored[]): string {
  const others = rest.length > 0 ? ` and ${count(rest.length, "other partition")}` : "";
  const where = first?.isParent ? "" : ` for ${first?.relation}${others}`;
  const why = first?.isAway ? ": LakeTS' own passes over partitions in another schema, and those of a chunk" : "";
  return `no enabled trigger writes to the shadow${where}${why}`;
}

/**
 * The SQL that makes the mirror run again, which is `ours` or LakeTS' own. `byHand` is the part that changes what the
 * user has built.
 */
export function wakeMirror(source: Mirrored, found: readonly Unmirrored[], ours: boolean) {
  const silent = found.filter(({ covered }) => covered !== ALL_WRITES);
  // What is done to the table's trigger is done to its partitions' too.
  const parent = silent.find(({ isParent }) => isParent);
  const [statements, byHand]: [Pg[], string[]] = [[], []];
  for (const { relation, dormant, covered } of parent ? [parent] : silent) {
    if (dormant.length > 0)
      statements.push(...dormant.map((name) => pg`ALTER TABLE ${relation} ENABLE TRIGGER ${name};`));
    else if (covered === 0) statements.push(...(ours ? [installMirror(source)] : laketsTrigger(source)));
    else byHand.push("-- The table's own triggers mirror only some writes. Make them cover INSERT, UPDATE and DELETE.");
  }
  if (found.some(({ isAway }) => isAway)) {
    if (ours) statements.push(installMirror(source));
    else
      byHand.push(
        "-- Take `mirror: false` out of the configuration, or make each chunk one table in the table's schema.",
      );
  }
  return { statements, byHand };
}

export const installMirror = ({ relation, shadow }: Mirrored) =>
  pg`SELECT coldtier.install_mirror(${quoteText(relation)}, ${quoteText(shadow.relation)});`;

/**
 * LakeTS creates the trigger only while its flag is off, and keeps a shadow that has the name it expects. A table that
 * was renamed has one under its old name, which is lent the new one for the moment.
 */
export function laketsTrigger({ kind, id, name, schema, shadow }: Source): Pg[] {
  const update = (change: Pg) => pg`UPDATE ${registryOf(kind)} SET ${change} WHERE id = ${id};`;
  const enable = [
    update(pg`sync_enabled = false`),
    pg`SELECT lakets.enable_sync(${quoteText(name)}, ${quoteText(schema)});`,
  ];
  const expected = `_shadow_${name}`;
  if (!shadow?.hasOldName) return enable;
  return [
    pg`ALTER TABLE ${shadow.relation} RENAME TO ${quoteName(expected)};`,
    ...enable,
    pg`ALTER TABLE lakets_cdf.${quoteName(expected)} RENAME TO ${quoteName(shadow.name)};`,
    update(pg`shadow_table_name = ${quoteText(shadow.name)}`),
  ];
}

/** Makes a shadow, with LakeTS' own trigger. With its flag on, LakeTS would do nothing, even though the shadow is gone. */
export function restartSync({ name, schema }: Source): Pg[] {
  return [pg`disable_sync`, pg`enable_sync`].map(
    (verb) => pg`SELECT lakets.${verb}(${quoteText(name)}, ${quoteText(schema)});`,
  );
}
