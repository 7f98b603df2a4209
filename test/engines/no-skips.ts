import type { Reporter, TestModule, Vitest } from "vitest/node";

/** Fails a suite in which a test was skipped. A test that does not apply to some engines is not defined there. */
export default class NoSkips implements Reporter {
  #isWholeSuite = false;

  onInit({ config }: Vitest) {
    this.#isWholeSuite = Boolean(process.env.COLDTIER_TEST_SUITE) && !config.testNamePattern;
  }

  onTestRunEnd(modules: readonly TestModule[]) {
    if (!this.#isWholeSuite) return;
    for (const test of modules.flatMap((module) => [...module.children.allTests("skipped")])) {
      console.error(
        `A suite may skip nothing, and this one skipped: ${test.module.relativeModuleId} > ${test.fullName}`,
      );
      process.exitCode = 1;
    }
  }
}
