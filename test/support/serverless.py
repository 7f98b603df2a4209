"""Runs a job's Python file as a serverless task would, on open-source Spark: serverless.py FILE [ARGUMENTS]."""

import sys
from pathlib import Path

from pyspark.sql.connect.readwriter import DataFrameWriter

SERVERLESS_OPTIONS = {
    *("host", "port", "database", "user", "password", "dbtable", "connectTimeout", "queryTimeout"),
    *("batchsize", "numPartitions", "isolationLevel", "truncate", "cascadeTruncate"),
}
save = DataFrameWriter.save


def save_through_jdbc(writer, mode):
    """Open-source Spark has no `postgresql` format."""
    write = writer._write
    assert (write.source, mode) == ("postgresql", "append"), (write.source, mode)
    assert set(write.options) <= SERVERLESS_OPTIONS, set(write.options) - SERVERLESS_OPTIONS
    assert int(write.options["numPartitions"]) <= 8, "Each partition opens a connection"
    host, port, database = (write.options.pop(name) for name in ("host", "port", "database"))
    url = f"jdbc:postgresql://{host}:{port}/{database}"
    save(writer, format="jdbc", mode=mode, url=url, driver="org.postgresql.Driver")


DataFrameWriter.save = save_through_jdbc
sys.argv = sys.argv[1:]
# A task has no __file__, and fails if it exits rather than returns.
try:
    exec(compile(Path(sys.argv[0]).read_text(), "task", "exec"), {"__name__": "__main__"})
except SystemExit as error:
    raise RuntimeError("The task exited") from error
