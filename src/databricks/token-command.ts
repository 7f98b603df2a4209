import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { type AuthSettings, authProblem } from "./settings.ts";

export interface TokenCommand {
  /** As in "the Azure CLI". */
  title: string;
  program: string;
  args: string[];
  /** The command that starts a session. */
  login: string;
}

/** The JSON that another program prints for its session's token. */
export async function askProgram({ host, env }: AuthSettings, { title, program, args, login }: TokenCommand) {
  const { stdout } = await promisify(execFile)(program, args, { env, timeout: 60_000 }).catch(
    (error: { code?: unknown; stderr?: string }) => {
      throw error.code === "ENOENT"
        ? authProblem("NO_CREDENTIALS", `Found no credentials for ${host}, and no ${title} to ask for some.`)
        : authProblem(
            "NO_CREDENTIALS",
            `The ${title} has no session for ${host}: ${error.stderr?.trim()}`,
            `Run \`${login}\`.`,
          );
    },
  );
  try {
    return JSON.parse(stdout) as Record<string, string | undefined>;
  } catch {
    // The parser's message would quote the output.
    throw authProblem("NO_CREDENTIALS", `The ${title} printed no JSON for its token.`, `Upgrade the ${title}.`);
  }
}
