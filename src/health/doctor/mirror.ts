import { readPairings } from "../../archive/pairing.ts";
import { command } from "../../command.ts";
import { wantsMirror } from "../../config/config.ts";
import { deployOnceFed } from "../../history/feed-advice.ts";
import { findSource, namesakesOf, type Source } from "../../lakets/catalog.ts";
import { renameSources } from "../../lakets/names.ts";
import { currentRole } from "../../lakets/privileges.ts";
import { describeUnmirrored, findUnmirrored, installMirror, wakeMirror } from "../../lakets/triggers.ts";
import { findUnregistered } from "../../lakets/unregistered.ts";
import { missingGrants } from "../../lakets/writers.ts";
import { pg, quoteText } from "../../sql/postgres.ts";
import { count, suggestion } from "../../text.ts";
import type { Check, Patient } from "./check.ts";
import { afterSnapshot, catchUp, comment, installFirst, inTransaction, lines, retire } from "./steps.ts";

// Whether the table's writes reach its shadow.

const named = ({ name, schema }: Source) => pg`${quoteText(name)}, ${quoteText(schema)}`;

export const unknownToLakets: Check = async (patient) => {
  const { project, source, renamed, histories, state, overview, table, inPostgres } = patient;
  if (source || renamed || (histories ?? state?.definition)?.kind === "plain") return undefined;
  if (!overview.read.includes("lakebase") || !overview.read.includes("lakehouse")) return undefined;
  const forgotten = await inPostgres(async (connection) => {
    const paired = (await readPairings(project, connection, table)).find(({ isHere }) => isHere);
    return paired && findUnregistered(connection, paired.parent);
  });
  if (forgotten) {
    return {
      code: "NO_SOURCE",
      severity: "error",
      message: `LakeTS no longer knows ${forgotten.relation}, as after it was uninstalled and installed again.`,
      consequence: "Its writes reach neither the shadow nor the archive.",
      fix: lines(
        "-- This registers it again. Its policies and RollUps have to be added again too.",
        inTransaction(forgotten.register),
        patient.suggest("sync enable"),
        await catchUp(patient),
      ),
    };
  }
  const known = overview.sources.map((each) => each.table);
  return {
    code: "NO_SOURCE",
    severity: state ? "error" : "warning",
    message: `LakeTS in this database has no such table.${suggestion(table, known)}`,
    consequence:
      "No write reaches its archive. Nothing in Postgres is checked for it, and it cannot be verified or re-heated.",
    fix: lines(
      "# Check the name, and `lakebase` in the configuration. If the table is gone for good, add it to the list:",
      `exclude: [${JSON.stringify(table)}]`,
    ),
  };
};

export const renamedTable: Check = async (patient) => {
  const { renamed, source, suggest } = patient;
  if (!renamed) return undefined;
  const undo = [
    "-- Its writers then need the old name again, or a view under the new one.",
    inTransaction(renamed.undo),
  ];
  // Our mirror goes on, and so the table is still found.
  return {
    code: "TABLE_RENAMED",
    severity: source && renamed.mayStay ? "warning" : "error",
    message: `It is called ${renamed.relation} now, and LakeTS knows it by its old name.`,
    consequence: source
      ? "Its writes are mirrored. LakeTS' own jobs cannot find it, so it gets no new chunks."
      : "Its writes succeed and are not mirrored, and retention may drop their rows.",
    fix: source && renamed.mayStay ? suggest("maintain") : lines(undo, source ? [] : await catchUp(patient)),
  };
};

export const renamedTime: Check = ({ source }) => {
  if (!source?.time || source.time === source.registeredTime) return undefined;
  const time = quoteText(source.time);
  return {
    code: "TIME_RENAMED",
    severity: "error",
    message: `Its time column is ${source.time}, and LakeTS' registry still says ${source.registeredTime}.`,
    consequence: "LakeTS' triggers for tiering and RollUps use that name, so with either of them writes fail.",
    fix: inTransaction(
      pg`UPDATE lakets._chronotable_registry SET time_column = ${time} WHERE id = ${source.id};`,
      pg`UPDATE lakets._rollup_registry SET source_time_column = ${time} WHERE source_chronotable_id = ${source.id} ` +
        `AND source_time_column = ${quoteText(String(source.registeredTime))};`,
    ),
  };
};

/** After a new shadow, the repair takes out what was updated or deleted while there was none. */
const resume = (patient: Patient) =>
  lines(
    patient.suggest("sync enable"),
    afterSnapshot(patient),
    patient.state ? patient.suggest("verify", "--repair") : [],
  );

export const syncIsOff: Check = (patient) => {
  const { source, state, histories, suggest } = patient;
  if (!source || source.synced) return undefined;
  const again = source.shadow ? suggest("sync enable") : resume(patient);
  // Nobody drops the history of a table whose sync went off by mistake.
  const fix = histories
    ? lines(
        comment(`If the table is retired, add it to \`exclude\` instead. Its archive stays. To sync it again:`),
        again,
      )
    : lines(retire(patient), comment(`To sync it again instead: ${suggest("sync enable")}`));
  const dropping = source.retention?.enabled;
  return {
    code: "SYNC_OFF",
    severity: dropping || state ? "error" : "warning",
    message: state ? "It has an archive, and sync is off." : "Sync is off.",
    consequence: `Its writes do not reach the lakehouse${dropping ? ", and retention drops chunks without waiting for them" : ""}.`,
    fix: state ? fix : again,
  };
};

export const oldShadow: Check = async ({ source, suggest, inPostgres }) => {
  const shadow = source?.synced ? undefined : source?.shadow;
  if (!shadow) return undefined;
  const [row] = await inPostgres((connection) => connection.query(pg`SELECT count(*) FROM ${shadow.relation}`));
  if (Number(row?.count) === 0) return undefined;
  return {
    code: "OLD_SHADOW",
    severity: "warning",
    message: `${shadow.relation} is left from an earlier table of this name, with ${count(Number(row?.count), "row")}.`,
    consequence:
      "Sync would go on in it. Its rows stay archived, and deleting them would take them out of the archive.",
    fix: suggest("sync enable"),
  };
};

export const sharedName: Check = ({ project, mirrored, state, overview, suggest }) => {
  // The oldest keeps the name, and with it the archive.
  const all = mirrored ? [mirrored, ...namesakesOf(mirrored, overview.sources)].sort((a, b) => a.id - b.id) : [];
  const [keeper, ...others] = all;
  if (!keeper || others.length === 0) return undefined;
  const renamed = renameSources(others, overview.sources);
  const names = renamed.map((each) => each.table);
  return {
    code: "SHARED_SHADOW",
    severity: "error",
    message: `${all.map((each) => each.relation).join(" and ")} are synced under one name.`,
    consequence:
      "Their rows mix in one shadow and one archive, and switching sync off for one breaks the other's writes.",
    fix: lines(
      "# Pause retention, and let the feed catch up. Rows that are already archived stay mixed.",
      suggest(state ? "refresh" : "deploy-views"),
      inTransaction(
        all.map((each) => pg`SELECT lakets.disable_sync(${named(each)});`),
        renamed.flatMap((each) => each.statements),
      ),
      [`${keeper.schema}.${keeper.name}`, ...names].map((name) => command(project, "sync enable", name)),
      [keeper.table, ...names].map((name) => deployOnceFed(project, name.toLowerCase())),
    ),
  };
};

export const mirrorIsRunning: Check = async (patient) => {
  const { project, source, mirrored, inPostgres } = patient;
  if (!source?.synced) return undefined;
  const finding = (cause: string, fix: string) =>
    ({
      code: "NOT_MIRRORING",
      severity: "error",
      message: `LakeTS has sync on, and ${cause}.`,
      consequence: "Writes fail or never reach the archive, and retention may drop their rows.",
      fix,
    }) as const;
  if (!mirrored) return finding("the shadow is gone", resume(patient));

  const found = await inPostgres((connection) => findUnmirrored(connection, source));
  if (found.length === 0) return undefined;
  const { statements, byHand } = wakeMirror(mirrored, found, wantsMirror(project.config, source));
  const install = statements.includes(installMirror(mirrored)) ? await installFirst(patient) : [];
  return finding(describeUnmirrored(found), lines(install, inTransaction(statements, byHand), await catchUp(patient)));
};

export const writersDenied: Check = async ({ project, mirrored, suggest, inPostgres }) => {
  if (mirrored?.mirror !== "lakets") return undefined;
  const grants = await inPostgres((connection) => missingGrants(connection, mirrored));
  // A pass may have put our mirror in meanwhile, and so taken those rights away.
  const isStill = async () =>
    (await inPostgres((connection) => findSource(connection, mirrored.table)))?.mirror === "lakets";
  if (grants.length === 0 || !(await isStill())) return undefined;
  return {
    code: "WRITERS_DENIED",
    severity: "error",
    message: "A role that may write to the table may not write to its shadow, or read LakeTS' registry.",
    consequence: "LakeTS' own trigger runs as the writer, so that role's writes fail.",
    fix: wantsMirror(project.config, mirrored) ? suggest("sync enable") : lines(grants),
  };
};

export const hiddenRows: Check = async ({ hidden, inPostgres }) => {
  const tables = await hidden();
  const [first] = tables;
  if (!first) return undefined;
  const role = await inPostgres(currentRole);
  const owners = new Set(tables.filter(({ isOwner }) => !isOwner).map(({ owner }) => owner));
  return {
    code: "ROWS_HIDDEN",
    severity: "error",
    message: `Row-level security binds this role in ${first.relation}${tables.length > 1 ? ` and ${count(tables.length - 1, "more table")}` : ""}.`,
    consequence: "Rows that it cannot see can be neither compared nor backfilled, so those checks and commands stop.",
    fix: lines(
      "-- Connect as a role with BYPASSRLS, or exempt the owner alone:",
      tables
        .filter(({ isForced }) => isForced)
        .map(({ relation }) => pg`ALTER TABLE ${relation} NO FORCE ROW LEVEL SECURITY;`),
      [...owners].map((owner) => pg`GRANT ${owner} TO ${role};`),
    ),
  };
};
