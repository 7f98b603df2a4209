import { unlessMissing } from "../databricks/files.ts";
import { type Id, JOBS_API, listJobs, type Principal } from "../databricks/jobs.ts";
import type { Workspace } from "../databricks/workspace.ts";
import { hasCode } from "../errors.ts";
import { retrying } from "../retry.ts";
import { sameName } from "../text.ts";
import { TAGS } from "./identity.ts";
import type { JobStep } from "./plan.ts";
import { type JobDefinition, principalOf } from "./settings.ts";

const CREATE_ATTEMPTS = 3;

/** Returns the job's id. */
export async function applyStep(workspace: Workspace, step: JobStep): Promise<string> {
  if (step.action === "create") return createJob(workspace, step.job);
  const { id } = step.deployed;
  if (step.action === "delete") await deleteJob(workspace, id);
  if (step.action === "update") {
    // The settings hold the digest, so they go last: a run that stops between the two does both again.
    if (step.job.permissions) await replacePermissions(workspace, id, step.job);
    await workspace.post(`${JOBS_API}/reset`, { job_id: BigInt(id), new_settings: step.job.settings });
  }
  return id;
}

async function deleteJob(workspace: Workspace, id: Id): Promise<void> {
  await unlessMissing(workspace.post(`${JOBS_API}/delete`, { job_id: BigInt(id) }));
}

/** `create` has no idempotency token, so after a lost reply the job is looked for before it is asked for again. */
async function createJob(workspace: Workspace, job: JobDefinition): Promise<string> {
  const access_control_list = job.permissions && accessList(job, [await workspace.userName()]);
  const create = () =>
    workspace.post<{ job_id: Id }>(`${JOBS_API}/create`, { ...job.settings, access_control_list }, { once: true });

  const isLost = (error: unknown) => hasCode(error, "WORKSPACE_UNREACHABLE");
  // An earlier request may have gone through, and even late.
  async function findOrCreate(attempt: number) {
    const earlier = attempt > 1 && (await keepOne(workspace, job));
    if (earlier) return earlier;
    const { job_id } = await create();
    return (attempt > 1 && (await keepOne(workspace, job))) || String(job_id);
  }
  const retries = {
    retries: CREATE_ATTEMPTS - 1,
    minTimeout: 500,
    shouldRetry: ({ error }: { error: Error }) => isLost(error),
  };
  return retrying(findOrCreate, retries).catch(
    async (error) => (isLost(error) && (await keepOne(workspace, job))) || Promise.reject(error),
  );
}

async function keepOne(workspace: Workspace, { settings: { name, tags } }: JobDefinition): Promise<string | undefined> {
  const [oldest, ...twins] = (await listJobs(workspace, name))
    .filter(({ settings }) => settings.name === name && settings.tags?.[TAGS.digest] === tags?.[TAGS.digest])
    .sort((a, b) => (a.created_time ?? 0) - (b.created_time ?? 0));
  for (const twin of twins) await deleteJob(workspace, twin.job_id);
  return oldest && String(oldest.job_id);
}

type AccessEntry = Partial<Record<"user_name" | "service_principal_name" | "group_name", string>>;

const nameOf = (entry: AccessEntry) => entry.user_name ?? entry.service_principal_name ?? entry.group_name ?? "";

function accessList(
  { permissions = [] }: JobDefinition,
  except: string[],
): (Principal & { permission_level: string })[] {
  return permissions
    .filter(({ principal }) => !except.some((name) => sameName(name, nameOf(principal))))
    .map(({ principal, level }) => ({ ...principal, permission_level: level }));
}

const permissionsPath = (id: string) => `/api/2.0/permissions/jobs/${id}`;

async function holdersOf(workspace: Workspace, id: string, ...levels: string[]): Promise<string[]> {
  type Entry = AccessEntry & { all_permissions?: { permission_level: string }[] };
  const { access_control_list = [] } = await workspace.get<{ access_control_list?: Entry[] }>(permissionsPath(id));
  return access_control_list
    .filter((entry) => entry.all_permissions?.some((each) => levels.includes(each.permission_level)))
    .map(nameOf);
}

/** Adds to the job's permissions. */
export async function letManage(workspace: Workspace, id: string, name: string): Promise<void> {
  if ((await holdersOf(workspace, id, "IS_OWNER", "CAN_MANAGE")).some((each) => sameName(each, name))) return;
  const access_control_list = [{ ...principalOf(name), permission_level: "CAN_MANAGE" }];
  await workspace.patch(permissionsPath(id), { access_control_list });
}

/** The list is replaced whole, so it restates the owner, and keeps the deployer able to deploy. */
async function replacePermissions(workspace: Workspace, id: string, job: JobDefinition): Promise<void> {
  const deployer = await workspace.userName();
  const [owner = deployer] = await holdersOf(workspace, id, "IS_OWNER");
  await workspace.put(permissionsPath(id), {
    access_control_list: [
      { ...principalOf(owner), permission_level: "IS_OWNER" },
      ...(sameName(owner, deployer) ? [] : [{ ...principalOf(deployer), permission_level: "CAN_MANAGE" }]),
      ...accessList(job, [owner, deployer]),
    ],
  });
}
