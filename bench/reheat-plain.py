"""What the re-heat job is measured against: a JDBC append, then the same casts, checksum and indexes."""

import json
import sys

import pg8000.native as pg
from pyspark.sql import SparkSession

task = json.loads(sys.argv[1])
login = task["login"]
spark = SparkSession.builder.getOrCreate()
postgres = pg.Connection(**login)

postgres.run("CREATE UNLOGGED TABLE texts (time text, device text, cpu text, memory text)")
writer = spark.sql(task["texts"]).write.format("postgresql")
writer.options(**login, dbtable="texts", batchsize=10_000, numPartitions=8).save(mode="append")
postgres.run("INSERT INTO plain SELECT time::timestamptz, device, cpu::float8, memory::int FROM texts")
postgres.run("DROP TABLE texts")
assert postgres.run(task["postgresChecksum"])[0][0] == spark.sql(task["lakehouseChecksum"]).collect()[0][0]
postgres.run(task["indexes"])
