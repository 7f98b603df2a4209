import http from "node:http";
import https from "node:https";
import { text as readText } from "node:stream/consumers";
import { isSafeNumber, parse } from "lossless-json";
import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import { VERSION } from "../package.ts";
import { patiently } from "./patience.ts";
import { proxyAgent } from "./proxy.ts";

export interface HttpRequest {
  method: "GET" | "POST" | "PUT" | "PATCH";
  url: URL;
  /** Asked for each attempt, since a token can expire between two. */
  headers?: () => Promise<Record<string, string>>;
  body?: string | URLSearchParams | undefined;
  /** The request is not safe to repeat: where it may have taken effect, it fails with WORKSPACE_UNREACHABLE. */
  once?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

const USER_AGENT = `coldtier/${VERSION} node/${process.versions.node} os/${process.platform}`;
const REQUEST_TIMEOUT_MS = 60_000;
/** Attempts when nothing, or only a gateway, answers. That is more often a wrong host than a passing fault. */
const ATTEMPTS_WITHOUT_ANSWER = 4;

interface Reply {
  status: number;
  headers: http.IncomingHttpHeaders;
  text: string;
}

/**
 * Sends a request, with retries, and returns its JSON. Integers too large for a `number` come back as text.
 * Fails with WORKSPACE_DENIED, WORKSPACE_NOT_FOUND, WORKSPACE_UNREACHABLE or WORKSPACE_FAILED.
 */
export async function requestJson<T>(request: HttpRequest): Promise<T> {
  let unanswered = 0;
  /** An error without one came from signing in, which has had its own retries. */
  const replies = new Map<Error, { status: number | undefined; isLimited: boolean; retryAfter: string | undefined }>();
  async function ask() {
    const reply = await send(request);
    const answer = reply instanceof Error ? undefined : reply;
    const json = answer && parseJson(answer.text);
    if (answer && answer.status < 300 && json) return json as T;
    const error = answer ? failure(request, answer, json) : unreachable(request, reply as Error);
    const isLimited = answer?.status === 429 || json?.error_code === "REQUEST_LIMIT_EXCEEDED";
    replies.set(error, { status: answer?.status, isLimited, retryAfter: answer?.headers["retry-after"] });
    throw error;
  }
  function passes(error: Error) {
    const reply = replies.get(error);
    if (!reply || reply.isLimited || request.once) return Boolean(reply?.isLimited);
    return (
      reply.status === 503 || ([undefined, 502, 504].includes(reply.status) && ++unanswered < ATTEMPTS_WITHOUT_ANSWER)
    );
  }
  return patiently(ask, { passes, retryAfter: (error) => replies.get(error)?.retryAfter, signal: request.signal });
}

/** Where a page redirects to, if it does. */
export async function redirectOf(url: URL): Promise<URL | undefined> {
  const reply = await send({ method: "GET", url });
  const location = reply instanceof Error ? undefined : reply.headers.location;
  return location && URL.canParse(location) ? new URL(location) : undefined;
}

const agent = proxyAgent();

/** It follows no redirect, which leads to a login page or a Private Link notice, never to the API. */
async function send({ method, url, headers, body, signal }: HttpRequest): Promise<Reply | Error> {
  const form = body instanceof URLSearchParams && { "Content-Type": "application/x-www-form-urlencoded" };
  const options = {
    method,
    headers: { "User-Agent": USER_AGENT, Accept: "application/json", ...form, ...(await headers?.()) },
    signal: AbortSignal.any([AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...(signal ? [signal] : [])]),
  };
  try {
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      // A request that still waits for its proxy takes no notice of the signal.
      options.signal.addEventListener("abort", () => reject(options.signal.reason));
      const request =
        url.protocol === "https:" ? https.request(url, { ...options, agent }) : http.request(url, options);
      request.on("response", resolve).on("error", reject).end(body?.toString());
    });
    return { status: Number(response.statusCode), headers: response.headers, text: await readText(response) };
  } catch (error) {
    signal?.throwIfAborted();
    return new Error(messageOf((error as Error).cause ?? error));
  }
}

function parseJson(text: string): Record<string, unknown> | undefined {
  try {
    const value = parse(text.trim() || "{}", null, (digits) => (isSafeNumber(digits) ? Number(digits) : digits));
    return typeof value === "object" && value !== null ? (value as Record<string, unknown>) : undefined;
  } catch {
    return undefined;
  }
}

function unreachable({ url }: HttpRequest, cause: Error): ColdtierError {
  return new ColdtierError({
    code: "WORKSPACE_UNREACHABLE",
    message: `No answer from ${url.origin}: ${cause.message}`,
    hint: "Check the workspace's host, the network and HTTPS_PROXY, then run it again.",
  });
}

function failure({ method, url }: HttpRequest, reply: Reply, json: Record<string, unknown> | undefined): ColdtierError {
  const { status, text } = reply;
  const stated = [json?.error_code, json?.message, json?.detail, json?.error, json?.error_description];
  const page = /<title>([^<]*)/i.exec(text.slice(0, 10_000))?.[1] ?? text.slice(0, 2000).replace(/<[^>]*>/g, " ");
  const reason = json ? stated.filter((part) => typeof part === "string").join(": ") : page;
  const summary = messageOf(reason).replace(/\s+/g, " ").trim().slice(0, 500);
  const message = `${url.host} answered ${method} ${url.pathname} with HTTP ${status}${summary ? `: ${summary}` : "."}`;
  const error = (code: ErrorCode, hint: string) => new ColdtierError({ code, message, hint });

  if (status < 400) {
    const hint = "That is a login page or a Private Link refusal. Check the host, its ?o=<workspace id>, and the VPN.";
    return error("WORKSPACE_UNREACHABLE", hint);
  }
  if (status === 407) return error("WORKSPACE_UNREACHABLE", "That is the proxy. Check the credentials in HTTPS_PROXY.");
  if (status === 401 || status === 403) {
    return error("WORKSPACE_DENIED", "Check the credentials, and their privileges as listed in docs/deploying.md.");
  }
  if (status === 404 || (status === 400 && /does not exist/i.test(reason))) {
    return error("WORKSPACE_NOT_FOUND", "Check the workspace's host, and the names and ids in the configuration.");
  }
  if (status === 429 || status >= 500) return error("WORKSPACE_UNREACHABLE", "Run it again in a few minutes.");
  return error("WORKSPACE_FAILED", "Correct what the workspace objects to, then run it again.");
}
