// What the tests of test/spark have sent, for test/engines/every-statement.ts.
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";

const file = () => join(String(process.env.COLDTIER_TEST_SCRATCH), "statements");

/** No statement has a NUL in it. */
export const recordStatement = (text: string) => appendFileSync(file(), `${text}\0`);

export const recordedStatements = () => readFileSync(file(), "utf8").split("\0");
