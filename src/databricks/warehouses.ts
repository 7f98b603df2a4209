import { setTimeout as sleep } from "node:timers/promises";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Workspace } from "./workspace.ts";

export interface WarehouseInfo {
  id: string;
  name: string;
  state: string;
  warehouse_type?: string;
  enable_serverless_compute?: boolean;
  health?: { summary?: string };
}

const LONGEST_START_MS = 20 * 60_000;

/** The pause before poll number `attempt`: short at first, for work that ends at once. */
export const pollDelay = (attempt: number) => Math.min(5000, 100 * 1.5 ** attempt);

/** Undefined where the API does not tell, which leaves it to the first statement to fail or succeed. */
export async function findWarehouse(workspace: Workspace, id: string): Promise<WarehouseInfo | undefined> {
  await workspace.token();
  try {
    return await workspace.get<WarehouseInfo>(`/api/2.0/sql/warehouses/${id}`);
  } catch (error) {
    if (hasCode(error, "WORKSPACE_NOT_FOUND", "WORKSPACE_DENIED", "WORKSPACE_FAILED")) return undefined;
    throw error;
  }
}

/** Starts a stopped warehouse and waits for it. That can take minutes, longer than the driver keeps trying. */
export async function awaitWarehouse(
  workspace: Workspace,
  id: string,
  { signal, onWait }: { signal?: AbortSignal | undefined; onWait(message: string): void },
): Promise<void> {
  const deadline = Date.now() + LONGEST_START_MS;
  let started = false;
  for (let attempt = 0; ; attempt++) {
    const warehouse = await findWarehouse(workspace, id);
    if (!warehouse || !["STOPPED", "STOPPING", "STARTING"].includes(warehouse.state)) return;
    if (attempt === 0) onWait(`Waiting for the warehouse ${warehouse.name} to start.`);
    if (warehouse.state === "STOPPED" && !started) {
      await workspace.post(`/api/2.0/sql/warehouses/${id}/start`, {});
      started = true;
    } else if (Date.now() > deadline || (warehouse.state === "STOPPED" && attempt > 10)) {
      throw new ColdtierError({
        code: "LAKEHOUSE_UNREACHABLE",
        message: `The warehouse ${warehouse.name} did not start. ${warehouse.health?.summary ?? ""}`.trim(),
        hint: `See ${workspace.host}/sql/warehouses/${id}, then run it again.`,
      });
    }
    await sleep(pollDelay(attempt), undefined, { signal });
  }
}
