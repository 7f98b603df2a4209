import { isInteger, parse, stringify } from "lossless-json";
import { HttpResponse } from "msw";
import { z } from "zod";

export const json = (body: object, status = 200, headers = {}) =>
  new HttpResponse(stringify(body), { status, headers: { "Content-Type": "application/json", ...headers } });

/** Thrown by a handler; msw sends a thrown response as it is. */
export const apiError = (status: number, error_code: string, message: string) => json({ error_code, message }, status);

/** Integers past 2^53 stay exact, as bigints. */
export const parseExactly = (text: string) =>
  parse(text, null, (digits) => (isInteger(digits) && !Number.isSafeInteger(+digits) ? BigInt(digits) : +digits));

export async function bodyOf<T>(request: Request, schema: z.ZodType<T>): Promise<T> {
  const result = schema.safeParse(parseExactly(await request.text()));
  if (!result.success) throw apiError(400, "INVALID_PARAMETER_VALUE", z.prettifyError(result.error));
  return result.data;
}

export const queryOf = (request: Request) => Object.fromEntries(new URL(request.url).searchParams);

/** One page of `items`, as the API sends it: without the field when empty, and with a token when more follow. */
export function page(field: string, items: unknown[], token: string | undefined, size: number) {
  const start = Number(token?.replace("page-", "") ?? 0);
  const part = items.slice(start, start + size);
  return {
    ...(part.length > 0 && { [field]: part }),
    ...(start + size < items.length && { next_page_token: `page-${start + size}` }),
  };
}
