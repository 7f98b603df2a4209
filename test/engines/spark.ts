import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ENGINES_FOLDER, freePort, LOOPBACK, type Service, startServer, stopServer } from "./processes.ts";
import { provisionPython } from "./python.ts";
import { startFront } from "./thrift-front.ts";

const PACKAGES = ["io.delta:delta-spark_4.1_2.13:4.4.1", "org.postgresql:postgresql:42.7.8"];

/** For tables of a few rows, where planning and compiling take longer than running. */
export const SMALL_DATA = {
  "spark.driver.memory": "4g",
  "spark.driver.extraJavaOptions": [
    "-XX:+UseParallelGC -XX:ReservedCodeCacheSize=512m",
    "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages",
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
  ].join(" "),
  // Each task compiles its own code and takes its own pages, so one task to a scan, with small pages.
  "spark.default.parallelism": "1",
  "spark.buffer.pageSize": "1m",
  "spark.broadcast.compress": "false",
  "spark.shuffle.compress": "false",
  // Otherwise each expression that Delta builds takes a stack trace.
  "spark.sql.dataFrameQueryContext.enabled": "false",
  "spark.sql.shuffle.partitions": "1",
  "spark.sql.codegen.wholeStage": "false",
  "spark.sql.codegen.factoryMode": "NO_CODEGEN",
  "spark.databricks.delta.allFilesInCrc.enabled": "false",
  "spark.sql.adaptive.enabled": "false",
  // No statement may depend on the session's zone, and a job cannot set it.
  "spark.sql.session.timeZone": "America/St_Johns",
};

/** Spark's defaults, sized for one machine. */
export const SPARK_FOR_BENCHMARKS = {
  "spark.driver.memory": "8g",
  "spark.driver.extraJavaOptions": "-XX:+UseParallelGC -XX:ReservedCodeCacheSize=512m",
  "spark.sql.shuffle.partitions": "16",
  "spark.sql.session.timeZone": "UTC",
};

/** Starts Spark with Delta Lake, serving both the Databricks driver and Spark Connect from one catalog. */
export async function startSpark(folder: string, tuning: Record<string, string> = SMALL_DATA): Promise<Service> {
  const python = provisionPython();
  const home = execFileSync(python, ["-c", "import pyspark; print(pyspark.__path__[0])"], { encoding: "utf8" }).trim();
  const [thriftPort, connectPort] = [await freePort(), await freePort()];
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "log4j2.properties"), LOGGING);

  const settings = {
    "spark.master": "local[*]",
    "spark.jars.packages": PACKAGES.join(","),
    "spark.jars.ivy": join(ENGINES_FOLDER, "ivy"),
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.sources.default": "delta",
    "spark.sql.warehouse.dir": join(folder, "warehouse"),
    "spark.local.dir": join(folder, "scratch"),
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.thriftServer.incrementalCollect": "true",
    "spark.sql.maxPlanStringLength": "2000",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "10",
    "spark.sql.codegen.cache.maxEntries": "4000",
    // Otherwise each session has its own class loader, and compiles everything again.
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.ui.enabled": "false",
    "spark.driver.host": LOOPBACK,
    "spark.driver.bindAddress": LOOPBACK,
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": LOOPBACK,
    "spark.connect.grpc.binding.port": connectPort,
    ...tuning,
  };
  // The binary transport, because the HTTP one listens on every interface whatever it is told.
  const hive = {
    "hive.server2.transport.mode": "binary",
    "hive.server2.thrift.bind.host": LOOPBACK,
    "hive.server2.thrift.port": thriftPort,
    "hive.server2.authentication": "NOSASL",
    "hive.server2.enable.doAs": "false",
    "hive.server2.logging.operation.enabled": "false",
    "hive.exec.scratchdir": join(folder, "hive"),
    "hive.exec.local.scratchdir": join(folder, "hive-local"),
  };
  const flags = (flag: string, values: object) =>
    Object.entries(values).flatMap(([key, value]) => [flag, `${key}=${value}`]);

  console.log("Starting Spark (needs Java 17 or 21)");
  const server = await startServer(
    join(home, "bin", "spark-submit"),
    [
      ...["--class", "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2"],
      ...flags("--conf", settings),
      "spark-internal",
      ...flags("--hiveconf", hive),
    ],
    {
      cwd: folder,
      env: {
        ...process.env,
        SPARK_HOME: home,
        SPARK_CONF_DIR: folder,
        SPARK_LOCAL_IP: LOOPBACK,
        PYSPARK_PYTHON: python,
      },
      log: join(folder, "spark.log"),
      port: thriftPort,
    },
  );
  const front = await startFront(folder, thriftPort).catch(async (error) => {
    await stopServer(server, "SIGKILL");
    throw error;
  });
  return {
    env: {
      ...front.env,
      COLDTIER_TEST_CATALOG: "spark_catalog",
      COLDTIER_TEST_PYTHON: python,
      COLDTIER_TEST_SPARK_CONNECT: `sc://${LOOPBACK}:${connectPort}`,
    },
    async stop() {
      await front.stop();
      await stopServer(server, "SIGKILL");
    },
  };
}

const LOGGING = `
rootLogger.level = error
rootLogger.appenderRef.stderr.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1}: %m%n%ex{5}
`;
