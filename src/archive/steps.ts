import { settingsOf } from "../config/config.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";
import { askHotTier, type HotTier } from "./hot.ts";
import type { ArchiveState } from "./state.ts";
import {
  appendStatement,
  byRunner,
  type Draft,
  type Entry,
  lastEntryQuery,
  newRunner,
  previewQuery,
} from "./statements/log.ts";
import { type Removals, startDraft } from "./statements/start.ts";
import { subjectOf } from "./statements/subject.ts";
import { type Facts, factsQuery } from "./statements/survey.ts";
import { planRun } from "./survey.ts";

export interface RunOptions {
  full?: boolean | undefined;
  removals?: Removals | undefined;
  /** Bring back the rows that this run removed. */
  recover?: number | undefined;
  /** Read this version of the history, to drain it. */
  source?: TableAt | undefined;
  /** Apply the readable events of a history that is being left, and warn of the others. */
  skipUnreadable?: boolean | undefined;
  /** For `deploy-views`: log nothing if there is nothing to do. */
  quiet?: boolean | undefined;
  runner?: "edit";
}

export type Steps = Awaited<ReturnType<typeof stepsOf>>;

/** The statements of one runner's runs on one table, ready to send. */
export async function stepsOf(project: Project, deployed: ArchiveState, options: RunOptions) {
  const { definition, history } = deployed;
  const lakehouse = await project.lakehouse();
  const subject = subjectOf(project.config.lakehouse, definition, options.source ?? { table: history });
  const { log } = subject;
  const guard = settingsOf(project.config, definition);
  const runner = newRunner(options.runner);
  const execute = (statement: Sql) => lakehouse.query(statement, project);
  const write = (draft: Draft) => execute(appendStatement(log, draft));
  const readOne = async (query: Sql) => (await execute(query))[0] as Entry;

  let asked: Promise<HotTier | undefined> | undefined;
  function hot() {
    // Postgres has moved on from a history that is being drained, and its rows may be spelt otherwise by now.
    asked ??= options.source ? Promise.resolve(undefined) : askHotTier(project, deployed);
    return asked;
  }

  return {
    subject,
    runner,
    /** The command to run again with a flag. `refresh` cannot drain. */
    verb: options.quiet ? "deploy-views" : "refresh",
    execute,
    hot,
    /** For a run that is tried again: chunks may have been dropped. */
    forgetHot() {
      asked = undefined;
    },
    async survey(state: Entry) {
      const [facts] = await execute(factsQuery(subject, state));
      return planRun(definition, state, facts as Facts, { ...options, runner });
    },
    async start(survey: Entry, allowRemovals = options.removals === "allow") {
      const ranges = guard.retentionSeconds && survey.first_xid !== null ? (await hot())?.ranges : undefined;
      // Without Postgres' word, a keep leaves only the deletes of rows that have come back.
      allowRemovals ||= options.removals === "keep" && !(await hot());
      return startDraft(subject, survey, { ...guard, hot: ranges }, { ...options, allowRemovals });
    },
    preview: (draft: Draft) => readOne(previewQuery(log, draft)),
    write,
    /** Returns this run's last entry: the new one, unless the draft's conditions failed. */
    async append(draft: Draft) {
      await write(draft);
      return readOne(lastEntryQuery(log, byRunner(runner)));
    },
  };
}
