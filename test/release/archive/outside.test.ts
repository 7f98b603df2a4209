import { expect, test } from "vitest";
import { doctor } from "../../../src/index.ts";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { METRICS } from "../../support/history.ts";
import { jobOf } from "../../support/job.ts";

test("after a DELETE, and a RESTORE across a widening, CLI and job stop, and the advised RESTORE mends it", async () => {
  const archive = await openArchive({ columns: { ...METRICS, cpu: "FLOAT" }, events: inserts(reading(1)) });
  const { lakehouse, history, refresh } = archive;
  const table = qualified(archive.output("archive"));
  const [{ version: narrow }] = await lakehouse.versions(archive.output("archive"));
  const precise = reading(2, "d1", "0.123456789012");
  await history.overwrite(inserts(precise), METRICS);
  await archive.deploy();
  const job = await jobOf(archive);

  const edits = [
    [sql`DELETE FROM ${table}`, "changed outside coldtier"],
    [sql`RESTORE TABLE ${table} TO VERSION AS OF ${literal(narrow)}`, "its column cpu is gone or has another type"],
  ] as const;
  for (const [edit, cause] of edits) {
    await lakehouse.query(edit);
    await expect(job()).rejects.toThrow(new RegExp(`\\[USER_RAISED_EXCEPTION\\] metrics: .*${cause}`));
    const { problem } = await refresh();
    expect(problem?.message).toContain(cause);
    const undo = String(/^RESTORE [^;]*/m.exec(String(problem?.hint)));
    const { findings } = await doctor(archive.project);
    expect(findings.find(({ code }) => code === "ARCHIVE_CHANGED")?.fix.replace(/^#.*\n/gm, "")).toBe(
      `${undo};\ncoldtier refresh metrics`,
    );
    await lakehouse.query({ render: () => undo } as never);
    await archive.expectRows([reading(1), precise], METRICS);
  }
});

test("a job's stale run does not finish another, and a dropped log does not forget a keep", async () => {
  const settings = { key: ["time", "device"] };
  const archive = await openArchive({ settings, events: inserts(reading(1), reading(2), reading(3)) });
  const { lakehouse, history, project } = archive;
  await history.append(deletes(reading(1)));
  await archive.refresh({ removals: "keep" });

  const [stale, job] = [await jobOf(archive), await jobOf(archive)];
  await stale(0, 1);
  await history.append(deletes(reading(2)));
  await job(0, 2);
  await stale(1);
  await archive.expectRows([reading(1), reading(2), reading(3)]);
  await job(2);
  await job();
  await archive.expectRows([reading(1), reading(3)]);

  await history.append(transaction([reading(3)], [reading(4)]));
  await lakehouse.query(sql`DROP TABLE ${qualified(archive.output("refresh_log"))}`);
  await takeAdvice(project, (await archive.refresh()).problem?.hint, "metrics");
  await archive.expectRows([reading(1), reading(4)]);
});
