"""Runs the maintenance job's launcher as a serverless task would: runtime.py HOST TOKEN_FILE FILE [ARGUMENTS].

Databricks' SDK finds the task's identity in a runtime that only Databricks has. This one reads it from a file.
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

host, token_file = sys.argv[1:3]
sys.argv = sys.argv[3:]


def headers():
    return {"Authorization": f"Bearer {Path(token_file).read_text()}"}


os.environ.update(DATABRICKS_RUNTIME_VERSION="client.4.0", DATABRICKS_AUTH_TYPE="runtime")
sys.modules["databricks.sdk.runtime"] = SimpleNamespace(
    init_runtime_native_auth=lambda: (host, headers),
    init_runtime_native_unified=None,
    init_runtime_repl_auth=None,
    init_runtime_legacy_auth=None,
    dbutils=None,
)
sys.modules["dbruntime"] = SimpleNamespace(UserNamespaceInitializer=None)
# No test waits for the pause between two tries.
time.sleep = lambda _: None

# A task has no __file__, and fails if it exits rather than returns.
try:
    exec(compile(Path(sys.argv[0]).read_text(), "task", "exec"), {"__name__": "__main__"})
except SystemExit as error:
    raise RuntimeError("The task exited") from error
