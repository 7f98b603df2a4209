export interface WorkspaceAddress {
  host: string;
  workspaceId?: string | undefined;
}

const LOOPBACK = new Set(["localhost", "127.0.0.1", "[::1]"]);

export const HOST_FORM = "a workspace's address, such as https://name.cloud.databricks.com";

/** Reads a host name, or any URL within a workspace. Plain HTTP would expose tokens, so only loopback may use it. */
export function parseHost(text: string): WorkspaceAddress | undefined {
  const address = text.includes("://") ? text : `https://${text}`;
  if (!URL.canParse(address)) return undefined;
  const url = new URL(address);
  if (!isPrivateChannel(url) || url.username || !/^[\w.:[\]-]+$/.test(url.host)) return undefined;
  const workspaceId = url.searchParams.get("o") ?? url.searchParams.get("workspace_id") ?? "";
  return { host: url.origin, workspaceId: /^[\w-]+$/.test(workspaceId) ? workspaceId : undefined };
}

export function isPrivateChannel({ protocol, hostname }: URL): boolean {
  return protocol === "https:" || (protocol === "http:" && LOOPBACK.has(hostname));
}
