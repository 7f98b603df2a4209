import pRetry, { type Options } from "p-retry";

/** `pRetry`, except that an attempt that has succeeded counts even if the signal fired meanwhile: it may have committed. */
export async function retrying<T>(attempt: (number: number) => Promise<T>, options: Options): Promise<T> {
  let succeeded: { value: T } | undefined;
  await pRetry(async (number) => {
    succeeded = { value: await attempt(number) };
  }, options).catch((error) => {
    if (!succeeded) throw error;
  });
  return (succeeded as { value: T }).value;
}
