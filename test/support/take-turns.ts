// Vitest runs this before each file.
import { beforeEach } from "vitest";
import { isDue, type Suite } from "../engines/turns.ts";

const suite = (process.env.COLDTIER_TEST_ENGINES ?? "embedded") as Suite;
const turn = process.env.COLDTIER_TEST_TURN;
let place = 0;

beforeEach(({ task, skip }) => {
  const file = `${task.file.projectName ?? ""} ${task.file.name}`.trim();
  if (turn && !isDue(suite, Number(turn), { file, name: task.name, place: place++ })) skip("not its turn");
});
