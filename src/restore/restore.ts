import { readBacklog } from "../archive/backlog.ts";
import { comparedColumns } from "../archive/compared.ts";
import { describeExpired } from "../archive/expiry.ts";
import { hasImports } from "../archive/imports.ts";
import { betweenPasses } from "../archive/pass-lock.ts";
import { readState } from "../archive/state.ts";
import { requireDuration, roughly } from "../duration.ts";
import { ColdtierError } from "../errors.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import { boundsOf, listLeases } from "../lakets/leases.ts";
import { type Mirrored, withShadowLock } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { refresh } from "../refresh/refresh.ts";
import { withClaim } from "../reheat/carry.ts";
import { evictOrStop } from "../reheat/evict.ts";
import { type Call, callerOn, trialCaller } from "../reheat/functions.ts";
import { pinArchive, requireLoadable } from "../reheat/pinned.ts";
import { count } from "../text.ts";
import { describeRange, parseRange, type Range, secondsSince } from "../time.ts";
import { total } from "../total.ts";
import { untilSettled } from "../until-settled.ts";
import { joined, overlaps } from "../values/spans.ts";
import { carryOut, outcomeOf, type RestoredChunk } from "./carry.ts";
import { planRestore } from "./plan.ts";
import { recomputeRollups } from "./rollups.ts";
import { advanceSequences } from "./sequences.ts";
import { findRestorable, requireFeeder } from "./source.ts";

export interface RestoreOptions {
  table: string;
  /** A date, an ISO time (UTC unless it has a zone) or an age such as `90d`. The range stops short of `to`. */
  from: string;
  to: string;
  /** A duration for which to go on with the chunks that wait for the feed. */
  wait?: string | undefined;
  dryRun?: boolean | undefined;
}

export interface RestoreResult extends Range {
  table: string;
  dryRun: boolean;
  rows: number;
  /** Those in which the archive has rows. */
  chunks: RestoredChunk[];
  /** The RollUps whose buckets were recomputed. */
  rollups: string[];
  warnings: string[];
}

/** Adds to a ChronoTable the archived rows that it lacks, to stay. A chunk that is skipped has a `problem`. */
export async function restore(project: Project, options: RestoreOptions): Promise<RestoreResult> {
  const range = parseRange({ from: options.from, to: options.to });
  const deadline = Date.now() + (requireDuration("--wait", options.wait) ?? 0) * 1000;
  const { dryRun = false } = options;
  const source = await findRestorable(project, options.table);
  const { table } = source;
  if (!dryRun) await upgradeArchive(project, table);
  const warnings = new Set<string>();
  const warn = (message: string) => {
    if (!warnings.has(message)) project.notify({ kind: "warning", table, message });
    warnings.add(message);
  };

  const round = (held: Project) => restoreOnce(held, source, range, { dryRun, warn });
  const { chunks, rollups } = await untilSettled<Outcome>(
    async (earlier) => {
      const later = await (dryRun ? round(project) : betweenPasses(project, table, round));
      const before = ({ from }: Range) =>
        earlier?.chunks.find((each) => each.from === from && each.action === "restore");
      return { ...later, chunks: later.chunks.map((chunk) => before(chunk) ?? chunk) };
    },
    (outcome) => !dryRun && outcome.chunks.some(({ problem }) => problem?.code === "RESTORE_PENDING"),
    { deadline, signal: project.signal },
  );
  warnOfRetention(source, chunks, warn);
  return { table, ...range, dryRun, rows: total(chunks, ({ rows }) => rows), chunks, rollups, warnings: [...warnings] };
}

type Outcome = Pick<RestoreResult, "chunks" | "rollups">;

async function restoreOnce(
  project: Project,
  source: Mirrored,
  range: Range,
  { dryRun, warn }: { dryRun: boolean; warn: (message: string) => void },
): Promise<Outcome> {
  const { table } = source;
  const deployed = await readState(project, table);
  await requireFeeder(project, source, deployed);
  comparedColumns(project, source, deployed.definition);
  const { events, changed } = await readBacklog(project, deployed);
  if (changed) throw new ColdtierError(changed);
  if (dryRun && events > 0)
    warn(`The archive is ${count(events, "event")} behind. A real run refreshes it first, so its figures may differ.`);
  if (!dryRun && (events > 0 || (await hasImports(project, deployed.definition)))) await refreshOrStop(project, table);
  const expired = describeExpired(deployed, range);
  if (expired) warn(expired);

  async function plan(call: Call) {
    const state = await readState(project, table);
    const restoring = { project, source, state, pinned: await pinArchive(project, call, table) };
    await requireLoadable(project, restoring.pinned, range);
    const pieces = await planRestore(restoring, call, range);
    const { probes, warnings = [] } = restoring.pinned.source;
    const met = probes.filter((_, place) =>
      pieces.some(({ verdict, load }) => verdict === "restore" && load.probed?.[place]),
    );
    for (const message of [...warnings, ...met.flatMap(({ warning }) => warning ?? [])]) warn(message);
    return { restoring, pieces };
  }

  return inPostgres(project, async (connection) => {
    if (dryRun) {
      const { pieces } = await plan(await trialCaller(project, connection));
      return { chunks: pieces.map((piece) => outcomeOf(project, table, piece)), rollups: [] };
    }
    const call = callerOn(project, connection);
    await ensureInstalled(project, connection, () => call("find_chronotable", deployed.definition));
    const leases = (await listLeases(connection)).filter((lease) => lease.table === table).map(boundsOf);
    for (const leased of joined(leases.filter((lease) => overlaps(lease, range))))
      await evictOrStop(project, table, leased);
    const target = await call("find_chronotable", deployed.definition);
    return withClaim(project, connection, target, () =>
      withShadowLock(connection, source, async () => {
        const { restoring, pieces } = await plan(call);
        await advanceSequences(restoring, warn);
        const chunks = await carryOut(restoring, pieces);
        const whole = chunks.filter(({ action }) => action !== "skip");
        return { chunks, rollups: await recomputeRollups(restoring, whole, warn) };
      }),
    );
  });
}

async function refreshOrStop(project: Project, table: string): Promise<void> {
  project.notify({ kind: "step", table, message: "refreshing the archive" });
  const problem = (await refresh(project, { tables: [table] })).tables[0]?.problem;
  if (problem) throw new ColdtierError({ ...problem, message: `${problem.message} Nothing is restored.` });
}

function warnOfRetention(
  { retention }: Mirrored,
  chunks: readonly RestoredChunk[],
  warn: (message: string) => void,
): void {
  if (!retention?.enabled) return;
  const due = chunks.filter(({ action, to }) => action === "restore" && secondsSince(to) >= retention.seconds);
  if (due.length === 0) return;
  const range = describeRange({ from: due[0]?.from ?? null, to: due.at(-1)?.to ?? null });
  warn(
    `Retention keeps chunks for ${roughly(retention.seconds)}, and will drop ${range} again at its next run. ` +
      "The archive keeps the rows. To keep them in Postgres too, lengthen the policy's drop_after.",
  );
}
