// Vitest runs this before each file.
import { beforeEach } from "vitest";
import { isDue } from "../engines/turns.ts";

const turn = process.env.COLDTIER_TEST_TURN;
let place = 0;

beforeEach(({ task, skip }) => {
  if (turn && !isDue(Number(turn), [task.file.projectName, task.file.name].join(" "), place++)) skip("not its turn");
});
