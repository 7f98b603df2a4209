import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const files = readdirSync("src", { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
const read = (file: string) => readFileSync(join("src", file), "utf8");
const folderOf = (file: string) => (file.includes("/") ? file.split("/")[0] : undefined);

test("each folder imports only from those below it in docs/architecture.md", () => {
  const table = readFileSync("docs/architecture.md", "utf8").split("## Folders")[1].split("\n## ")[0];
  const order = [...table.matchAll(/^\| `([a-z]+)` \|/gm)].map(([, folder]) => folder);
  expect(order.toSorted()).toEqual([...new Set(files.flatMap((file) => folderOf(file) ?? []))].sort());

  const upward = files.filter(folderOf).flatMap((file) =>
    [...read(file).matchAll(/from "(\.[^"]+)"/g)]
      .map(([, path]) => join(dirname(file), path))
      .filter((target) => folderOf(target) && order.indexOf(folderOf(target)) < order.indexOf(folderOf(file)))
      .map((target) => `${file} imports ${target}`),
  );
  expect(upward).toEqual([]);
});

test.for(["Source", "Chunk", "Stage", "Segment", "Run"])("the type %s has one meaning", (name) => {
  expect(
    files.filter((file) => new RegExp(`^(export )?(interface|type) ${name}\\b`, "m").test(read(file))),
  ).toHaveLength(1);
});
