import { posix } from "node:path";
import { hasCode } from "../errors.ts";
import type { Id, Principal } from "./jobs.ts";
import type { Workspace } from "./workspace.ts";

const API = "/api/2.0/workspace";

export async function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (hasCode(error, "WORKSPACE_NOT_FOUND")) return undefined;
    throw error;
  }
}

export async function downloadFile(workspace: Workspace, path: string): Promise<string | undefined> {
  const file = await unlessMissing(workspace.get<{ content?: string }>(`${API}/export`, { path, format: "AUTO" }));
  return file && Buffer.from(file.content ?? "", "base64").toString();
}

/** Any format but AUTO would turn the file into a notebook. */
export async function uploadFile(workspace: Workspace, path: string, text: string): Promise<void> {
  const content = Buffer.from(text).toString("base64");
  await workspace.post(`${API}/import`, { path, content, format: "AUTO", overwrite: true });
}

export async function makeFoldersFor(workspace: Workspace, files: readonly string[]): Promise<void> {
  for (const path of new Set(files.map(posix.dirname))) await workspace.post(`${API}/mkdirs`, { path });
}

export async function deleteFile(workspace: Workspace, path: string): Promise<void> {
  await unlessMissing(workspace.post(`${API}/delete`, { path }));
}

/** Adds to the folder's permissions. */
export async function shareFolder(
  workspace: Workspace,
  path: string,
  principal: Principal,
  permission_level: "CAN_READ" | "CAN_MANAGE",
): Promise<void> {
  const { object_id } = await workspace.get<{ object_id: Id }>(`${API}/get-status`, { path });
  const access_control_list = [{ ...principal, permission_level }];
  await workspace.patch(`/api/2.0/permissions/directories/${object_id}`, { access_control_list });
}
