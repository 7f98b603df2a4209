import { presentHistory } from "../../archive/changed.ts";
import { findLaxTables } from "../../archive/conflicts.ts";
import { outputsOf } from "../../archive/definition.ts";
import { planWayBack } from "../../archive/edited.ts";
import { findOpenErasure } from "../../archive/pairing.ts";
import type { ArchiveState } from "../../archive/state.ts";
import { isStop, STOPS, stopHint } from "../../archive/stops.ts";
import { findUnconverted } from "../../archive/unconverted.ts";
import { hasCode, messageOf } from "../../errors.ts";
import type { FindingCode } from "../../finding-codes.ts";
import { missingPrivileges } from "../../lakets/privileges.ts";
import type { Project } from "../../project.ts";
import { databricks } from "../../sql/dialect.ts";
import { displayName, id, qualified, type Sql, sql } from "../../sql/fragment.ts";
import type { Check, Found, Patient } from "./check.ts";
import { comment, fromHint, lines, newSnapshot, retire } from "./steps.ts";

/** No command is left to be pasted: only a person can say that the two sides go together. */
export const estranged: Check = async ({ standing }) => {
  const { is, problem } = await standing();
  if (is !== "estranged" || !problem) return undefined;
  const consequence = "Until that is settled, the gate holds every chunk that is not cleared.";
  return {
    code: problem.code as FindingCode,
    severity: "error",
    message: problem.message,
    consequence,
    fix: comment(String(problem.hint)),
  };
};

/** No erased value is on record, so the command cannot be spelt out. */
export const openErasure: Check = async ({ project, state, source, standing, inPostgres }) => {
  if (!state || !source || (await standing()).is === "estranged") return undefined;
  const message = await inPostgres((connection) => findOpenErasure(project, connection, state));
  if (!message) return undefined;
  return {
    code: "COPIES_REMAIN",
    severity: "error",
    message,
    consequence: "Rows that were to be erased may be there, and would stay in the archive for good.",
    fix: comment(
      "Run that erasure again, and any earlier one that a side has missed. The next that runs to its end settles this, even if it finds no row.",
    ),
  };
};

export const unconverted: Check = async ({ project, state, backlog }) => {
  const problem =
    state && !state.isMigrating && !backlog?.changed && (await findUnconverted(project, state.definition));
  if (!problem) return undefined;
  return {
    code: "NOT_CONVERTED",
    severity: "error",
    message: problem.message,
    consequence:
      "The view of all rows has NULL there. Those rows cannot be re-heated or restored, nor erased by that column.",
    fix: fromHint(problem.hint),
  };
};

export const notDeployed: Check = async ({ histories, state, backlog, problem, standing, suggest }) => {
  if (!histories || state || backlog || problem || (await standing()).is === "estranged") return undefined;
  return {
    code: "NOT_DEPLOYED",
    severity: "error",
    message: "It has a history, and its views and archive have never been deployed.",
    consequence: "The history is the only copy of its dropped chunks in the lakehouse, and the feed may overwrite it.",
    fix: suggest("deploy-views"),
  };
};

export const changedHistory: Check = async (patient) => {
  const { project, state, backlog, histories, suggest } = patient;
  const changed = backlog?.changed;
  if (changed) {
    const { code, message, hint } = changed;
    let fix = fromHint(hint);
    if (code === "HISTORY_MISSING") fix = newHistory(patient);
    else if (code === "ARCHIVE_CHANGED" && state) fix = lines(comment(String(hint)), await wayBack(patient, state));
    else if (code === "HISTORY_CHANGED") fix = lines(comment(String(hint)), suggest("deploy-views"));
    else if (code === "HISTORY_AMBIGUOUS" || code === "HISTORY_NOT_FOUND")
      fix = lines(comment(`${hint} Then:`), suggest("deploy-views"));
    return {
      code: code as FindingCode,
      severity: "error",
      message,
      consequence: "Every refresh stops, or reads a history that gets no more events, so the archive falls behind.",
      fix,
    };
  }
  const choice =
    histories && histories.candidates.length > 1 ? await presentHistory(project, histories, state) : undefined;
  const warning = choice?.warnings[0];
  if (!warning) return undefined;
  return {
    code: "HISTORY_SUPERSEDED",
    severity: choice.isStale ? "error" : "warning",
    message: warning,
    consequence: "Events in the newer history do not reach the archive.",
    fix: lines("# Remove any `history:` of this table from the configuration, then:", suggest("deploy-views")),
  };
};

async function wayBack({ project, suggest }: Patient, state: ArchiveState): Promise<string[]> {
  const { dialect } = await project.lakehouse();
  const { statements, full } = await planWayBack(project, state);
  return [
    ...statements.map((each) => `${each.render(dialect)};`),
    full ? suggest("refresh", "--full") : suggest("refresh"),
  ];
}

function newHistory(patient: Patient): string {
  const check =
    "# Check lakehouse.history_schema. If the history was dropped, UNDROP it, or have the feed write a new one.";
  return patient.mirrored
    ? lines(check, newSnapshot(patient))
    : lines("# If it is still synced, check lakehouse.history_schema, or UNDROP the history.", retire(patient));
}

export const stoppedRefresh: Check = ({ project, table, lastRun, backlog, suggest }) => {
  if (!lastRun || !["stopped", "failed"].includes(lastRun.outcome) || !backlog?.events) return undefined;
  const stop = isStop(lastRun.reason) ? lastRun.reason : undefined;
  const hint = stop ? fromHint(stopHint(project, table, stop)) : "";
  return {
    code: "REFRESH_STOPPED",
    severity: "error",
    message: `The last refresh ${lastRun.outcome}. ${lastRun.detail ?? (stop && STOPS[stop].cause) ?? ""}`.trim(),
    consequence: "The archive falls behind until a refresh goes through.",
    fix: lines(hint || [], /^coldtier /m.test(hint) ? [] : suggest("refresh")),
  };
};

export const postgresPrivileges: Check = async ({ source, inPostgres }) => {
  const missing = source ? await inPostgres((connection) => missingPrivileges(connection, source)) : [];
  if (missing.length === 0) return undefined;
  return {
    code: "LAKEBASE_DENIED",
    severity: "error",
    message: `In Postgres this role ${missing.map((each) => each.lack).join(", and ")}.`,
    consequence: "It cannot run reheat, evict, sync or verify --repair on this table.",
    fix: missing.map((each) => each.grant).join("\n"),
  };
};

/** Unity Catalog checks privileges when it plans a statement, so EXPLAIN asks without writing. */
export const lakehousePrivileges: Check = async ({ project, table, histories, state, problem }) => {
  const { lakehouse } = project.config;
  if (!("warehouseId" in lakehouse) || !(histories || state || problem)) return undefined;
  const history = histories && { ...lakehouse.historySchema, name: String(histories.candidates.at(-1)) };
  const { archive, ledger, log } = outputsOf(lakehouse, table);
  const probes = [
    ...(history ? [sql`SELECT * FROM ${qualified(history)}`] : []),
    ...(state ? [archive, ledger, log].map((each) => sql`DELETE FROM ${qualified(each)} WHERE FALSE`) : []),
  ];
  let denial = problem?.code === "LAKEHOUSE_DENIED" ? problem.message : undefined;
  for (const probe of probes) denial ??= await denialOf(project, probe);
  return denial === undefined ? undefined : lakehouseDenied(project, denial);
};

async function denialOf(project: Project, statement: Sql): Promise<string | undefined> {
  try {
    const [row] = await (await project.lakehouse()).query(sql`EXPLAIN ${statement}`, project);
    return /.*(PERMISSION_DENIED|INSUFFICIENT_PERMISSIONS).*/.exec(row?.plan ?? "")?.[0];
  } catch (error) {
    return hasCode(error, "LAKEHOUSE_DENIED") ? messageOf(error) : undefined;
  }
}

export async function lakehouseDenied(project: Project, denial: string): Promise<Found> {
  const { historySchema, outputSchema } = project.config.lakehouse;
  const user = id(
    await project
      .workspace()
      .then((workspace) => workspace.userName())
      .catch(() => "your principal"),
  );
  const grants = [
    ...[...new Set([historySchema.catalog, outputSchema.catalog])].map(
      (catalog) => sql`GRANT USE CATALOG ON CATALOG ${id(catalog)} TO ${user};`,
    ),
    sql`GRANT USE SCHEMA, SELECT ON SCHEMA ${qualified(historySchema)} TO ${user};`,
    sql`GRANT USE SCHEMA, CREATE TABLE, SELECT, MODIFY ON SCHEMA ${qualified(outputSchema)} TO ${user};`,
  ];
  return {
    code: "LAKEHOUSE_DENIED",
    severity: "error",
    message: denial,
    consequence: `With these credentials nothing can be read from ${displayName(historySchema)} into the archives.`,
    fix: grants.map((grant) => grant.render(databricks)).join("\n"),
  };
}

export const racingWriters: Check = async ({ project, table, state, suggest }) => {
  const lax = state ? await findLaxTables(project, table) : [];
  if (lax.length === 0) return undefined;
  return {
    code: "WRITERS_MAY_RACE",
    severity: "error",
    message: lax.map(({ fault }) => fault).join(" "),
    consequence: "The refresh job cannot see that, and if another run overlaps it, rows may be doubled.",
    fix: suggest("refresh"),
  };
};
