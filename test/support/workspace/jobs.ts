import { http } from "msw";
import { z } from "zod";
import { apiError, bodyOf, json, page, queryOf } from "./http.ts";
import { jobAccess, jobSettings } from "./job-schema.ts";

const API = "*/api/2.2/jobs";
const id = z.bigint();

/** Runs one task, with its references filled in. It returns the task's output or, for SQL, its rows, or throws its error. */
export type TaskRunner = (task, job) => Promise<string | object[] | undefined>;

export function mockJobs(owner: string) {
  // Past 2^53, where neighbours round to the same number.
  let lastId = 8_800_000_000_000_000_000n;
  const state = {
    jobs: new Map<string, { job_id: bigint; created_time: number; settings; access }>(),
    runs: [],
    /** The errors that a notification has gone out for. */
    pages: [] as string[],
    runTask: (async () => undefined) as TaskRunner,

    /** Adds a job without checking it, as another tool would have. Returns its id. */
    addJob(settings, access = []) {
      const job_id = ++lastId;
      const withOwner = [{ user_name: owner, permission_level: "IS_OWNER" }, ...access];
      state.jobs.set(`${job_id}`, { job_id, created_time: state.jobs.size + Date.now(), settings, access: withOwner });
      return `${job_id}`;
    },

    /** Starts a run, as the schedule would. Await its `ended`. */
    startRun(jobId: string, { job_parameters = {}, only = undefined, idempotency_token = undefined } = {}) {
      const job = jobOf(jobId);
      const defaults = Object.fromEntries((job.settings.parameters ?? []).map((each) => [each.name, each.default]));
      const unknown = Object.keys(job_parameters).find((name) => !(name in defaults));
      if (unknown) throw apiError(400, "INVALID_PARAMETER_VALUE", `Unknown job parameter ${unknown}`);
      const values = { ...defaults, ...job_parameters };
      const run = {
        run_id: ++lastId,
        job_id: job.job_id,
        start_time: Date.now(),
        idempotency_token,
        values,
        tasks: [],
      };
      const fill = (text: string) => text.replace(/\{\{job\.parameters\.(\w+)\}\}/g, (_, name) => values[name]);

      // As in Databricks, a reference that leads nowhere stays as it is.
      const fillOutput = (text: string) =>
        text.replace(
          /\{\{tasks\.(\w+)\.output\.first_row\.(\w+)\}\}/g,
          (whole, key, column) => run.tasks.find((each) => each.task_key === key)?.rows?.[0]?.[column] ?? whole,
        );
      const hasFailed = ({ task_key }) =>
        run.tasks.some((each) => each.task_key === task_key && each.result === "FAILED");

      async function execute() {
        for (const task of structuredClone(job.settings.tasks)) {
          const entry = { run_id: ++lastId, task_key: task.task_key, attempt_number: 0, result: "EXCLUDED" };
          if (task.spark_python_task) task.spark_python_task.parameters = task.spark_python_task.parameters.map(fill);
          const parameters = task.sql_task?.parameters ?? {};
          for (const name of Object.keys(parameters)) parameters[name] = fillOutput(parameters[name]);
          if (task.depends_on?.some(hasFailed)) entry.result = "UPSTREAM_FAILED";
          else if (!only || only.includes(task.task_key)) {
            const outcome = await state.runTask(task, job).then(
              (output) => ({ result: "SUCCESS", [Array.isArray(output) ? "rows" : "logs"]: output }),
              (error) => ({ result: "FAILED", error: error.message, logs: error.logs }),
            );
            Object.assign(entry, outcome);
            const notifies = (each) => each.email_notifications?.on_failure ?? each.webhook_notifications?.on_failure;
            if (outcome.error && [job.settings, task].some(notifies)) state.pages.push(outcome.error);
          }
          run.tasks.push(entry);
        }
        run.result ??= run.tasks.some((task) => task.result === "FAILED") ? "FAILED" : "SUCCESS";
      }
      state.runs.push(run);
      return Object.assign(run, { ended: execute() });
    },
  };

  function jobOf(jobId) {
    return state.jobs.get(`${jobId}`) ?? missing(`Job ${jobId}`);
  }
  function missing(what: string): never {
    throw apiError(400, "INVALID_PARAMETER_VALUE", `${what} does not exist.`);
  }
  const runOf = (runId) => state.runs.find((run) => `${run.run_id}` === `${runId}`) ?? missing(`Run ${runId}`);
  const stateOf = ({ result }) => ({
    life_cycle_state: result ? "TERMINATED" : "RUNNING",
    result_state: result,
    state_message: result === "FAILED" ? "Workload failed, see run output for details." : "",
  });
  const summaryOf = (run, origin: string) => ({
    run_id: run.run_id,
    job_id: run.job_id,
    start_time: run.start_time,
    run_page_url: `${origin}/?o=1#job/${run.job_id}/run/${run.run_id}`,
    state: stateOf(run),
  });

  const handlers = [
    http.post(`${API}/create`, async ({ request }) => {
      const { access_control_list, ...settings } = await bodyOf(
        request,
        jobSettings.extend({ access_control_list: jobAccess.optional() }),
      );
      return json({ job_id: BigInt(state.addJob(settings, access_control_list)) });
    }),
    http.post(`${API}/reset`, async ({ request }) => {
      const body = await bodyOf(request, z.strictObject({ job_id: id, new_settings: jobSettings }));
      jobOf(body.job_id).settings = body.new_settings;
      return json({});
    }),
    http.post(`${API}/update`, async ({ request }) => {
      const body = await bodyOf(request, z.strictObject({ job_id: id, new_settings: jobSettings }));
      Object.assign(jobOf(body.job_id).settings, body.new_settings);
      return json({});
    }),
    http.post(`${API}/delete`, async ({ request }) => {
      state.jobs.delete(`${jobOf((await bodyOf(request, z.strictObject({ job_id: id }))).job_id).job_id}`);
      return json({});
    }),
    http.get(`${API}/list`, ({ request }) => {
      const { limit = "20", name, page_token } = queryOf(request);
      if (+limit > 100) throw apiError(400, "INVALID_PARAMETER_VALUE", "limit must be at most 100");
      const jobs = [...state.jobs.values()]
        .filter(({ settings }) => name === undefined || settings.name.toLowerCase() === name.toLowerCase())
        .map(({ job_id, created_time, settings }) => ({
          job_id,
          created_time,
          settings: { ...settings, tasks: undefined },
        }));
      return json(page("jobs", jobs.reverse(), page_token, +limit));
    }),
    http.get(`${API}/get`, ({ request }) => {
      const { job_id, created_time, settings } = jobOf(queryOf(request).job_id);
      const filled = (settings.tasks ?? []).map((task) => ({ run_if: "ALL_SUCCESS", timeout_seconds: 0, ...task }));
      const { tasks, next_page_token } = page("tasks", filled, queryOf(request).page_token, 100);
      const defaults = { format: "MULTI_TASK", email_notifications: {}, webhook_notifications: {} };
      return json({ job_id, created_time, settings: { ...defaults, ...settings, tasks }, next_page_token });
    }),
    http.post(`${API}/run-now`, async ({ request }) => {
      const { job_id, ...options } = await bodyOf(
        request,
        z.strictObject({
          job_id: id,
          job_parameters: z.record(z.string(), z.string()).optional(),
          idempotency_token: z.string().max(64).optional(),
          only: z.array(z.string()).optional(),
          queue: z.strictObject({ enabled: z.boolean() }).optional(),
        }),
      );
      const token = options.idempotency_token;
      const earlier = token && state.runs.find((run) => run.idempotency_token === token);
      return json({ run_id: (earlier || state.startRun(`${job_id}`, options)).run_id });
    }),
    http.get(`${API}/runs/list`, ({ request }) => {
      const { job_id, completed_only, limit = "20", page_token } = queryOf(request);
      if (+limit > 25) throw apiError(400, "INVALID_PARAMETER_VALUE", "limit must be at most 25");
      const runs = state.runs.filter((run) => `${run.job_id}` === job_id && (run.result || completed_only !== "true"));
      const summaries = runs.map((run) => summaryOf(run, new URL(request.url).origin));
      return json(page("runs", summaries.reverse(), page_token, +limit));
    }),
    http.get(`${API}/runs/get`, ({ request }) => {
      const run = runOf(queryOf(request).run_id);
      const tasks = run.tasks.map((task) => {
        const { run_id, task_key, attempt_number } = task;
        return { run_id, task_key, attempt_number, state: stateOf(task) };
      });
      return json({
        ...summaryOf(run, new URL(request.url).origin),
        ...page("tasks", tasks, queryOf(request).page_token, 100),
      });
    }),
    http.get(`${API}/runs/get-output`, ({ request }) => {
      const task = state.runs.flatMap((run) => run.tasks).find((each) => `${each.run_id}` === queryOf(request).run_id);
      if (!task)
        throw apiError(
          400,
          "INVALID_PARAMETER_VALUE",
          "Retrieving the output of runs with multiple tasks is not supported.",
        );
      return json({ error: task.error, logs: task.logs });
    }),
    http.get("*/api/2.0/permissions/jobs/:id", ({ params }) => {
      const direct = jobOf(params.id).access.map(({ permission_level, ...who }) => ({
        ...who,
        display_name: "Someone",
        all_permissions: [{ permission_level, inherited: false }],
      }));
      const admins = { group_name: "admins", all_permissions: [{ permission_level: "CAN_MANAGE", inherited: true }] };
      return json({ access_control_list: [...direct, admins] });
    }),
    http.patch("*/api/2.0/permissions/jobs/:id", async ({ request, params }) => {
      const { access_control_list } = await bodyOf(request, z.strictObject({ access_control_list: jobAccess }));
      jobOf(params.id).access.push(...access_control_list);
      return json({});
    }),
    http.put("*/api/2.0/permissions/jobs/:id", async ({ request, params }) => {
      const { access_control_list } = await bodyOf(request, z.strictObject({ access_control_list: jobAccess }));
      if (access_control_list.filter((entry) => entry.permission_level === "IS_OWNER").length !== 1) {
        throw apiError(400, "INVALID_PARAMETER_VALUE", "The job must have exactly one owner.");
      }
      jobOf(params.id).access = access_control_list;
      return json({});
    }),
  ];
  return { state, handlers };
}
