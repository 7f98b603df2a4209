"""coldtier's re-heat and evict jobs. Written by coldtier: edits are overwritten.

Spark carries rows from the archive into Postgres as text. Every decision is made by the functions of the `coldtier`
schema there, the ones that the CLI calls. The SQL in SETTINGS_JSON has `?` where a name goes.
"""

import argparse
import json
import operator
import os
import shlex
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache, partial, reduce
from itertools import pairwise
from threading import Lock
from typing import Any

import pg8000.native as pg
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as f

Json = dict[str, Any]


class ColdtierError(Exception):
    """A cause and a next step."""


def summary(error: Exception) -> str:
    return str(error).split("\n")[0][:1000] if isinstance(error, PySparkException) else str(error)


def command(verb: str, table: str = "") -> str:
    """A command for a message to suggest, with its table and target."""
    name = shlex.quote(table) if table else ""
    words = [SETTINGS["place"], "--", name] if table.startswith("-") else [name, SETTINGS["place"]]
    return f"`{' '.join(filter(None, ['coldtier', verb, *words]))}`"


@cache
def workspace(endpoint: str) -> tuple[Any, str, str]:
    """A way to call the REST API, the endpoint's direct host, and the identity that the job runs as."""
    from databricks.sdk import WorkspaceClient

    client = WorkspaceClient()
    api: Any = client.api_client
    known = SETTINGS["workspaceId"] or getattr(client.config, "workspace_id", None)
    me = api.do("GET", "/api/2.0/preview/scim/v2/Me", headers=routing(known), response_headers=["X-Databricks-Org-Id"])
    rest = partial(api.do, headers=routing(known or me.get("X-Databricks-Org-Id")))
    return rest, rest("GET", f"/api/2.0/postgres/{endpoint}")["status"]["hosts"]["host"], str(me["userName"])


def routing(workspace_id: object) -> Json:
    """A host that serves several workspaces answers with a login page unless it is told which."""
    return {"X-Databricks-Workspace-Id": str(workspace_id)} if workspace_id else {}


def login() -> Json:
    """Where Postgres is, with a new credential each time: Lakebase's last an hour."""
    names = ("host", "port", "user", "database", "password", "sslmode")
    found = {name: os.environ[f"PG{name.upper()}"] for name in names if f"PG{name.upper()}" in os.environ}
    found = {"port": "5432", "password": "", "sslmode": "prefer", **found, **SETTINGS["lakebase"]}
    if endpoint := found.pop("endpoint", None):
        rest, host, user = workspace(endpoint)
        token = rest("POST", "/api/2.0/postgres/credentials", body={"endpoint": endpoint})["token"]
        found.update(host=host, user=user, password=token, sslmode="verify-full")
    if missing := [name for name in names if name not in found]:
        raise ColdtierError(f"Postgres' {missing[0]} is not set. Add `lakebase` to coldtier.yml, and deploy again.")
    return found


def call(postgres: pg.Connection, name: str, *values: object) -> Any:
    texts = {f"v{index}": json.dumps(value) for index, value in enumerate(values)}
    try:
        return postgres.run(f"SELECT coldtier.{name}({', '.join(f':{key}' for key in texts)})", **texts)[0][0]
    except pg.DatabaseError as error:
        raise ColdtierError(f"{error.args[0]['M']} {error.args[0].get('H', '')}".strip()) from None


def require_schema(postgres: pg.Connection) -> None:
    """Any later revision of the job's own version will do."""
    version, revision = (
        call(postgres, name) if postgres.run(f"SELECT to_regproc('coldtier.{name}') IS NOT NULL")[0][0] else 0
        for name in ("version", "revision")
    )
    if version > SETTINGS["schemaVersion"]:
        raise ColdtierError(
            f"The coldtier schema in Postgres has version {version}, which is too new for this job. "
            "Deploy the jobs again, with the release that installed it."
        )
    if (version, revision) < (SETTINGS["schemaVersion"], SETTINGS["schemaRevision"]):
        raise ColdtierError(
            f"This job needs version {SETTINGS['schemaVersion']}, revision {SETTINGS['schemaRevision']}, of the "
            f"coldtier schema in Postgres. Run {command('install')}."
        )


def dial() -> pg.Connection:
    options = login()
    tls = {"disable": False, "prefer": None}.get(options.pop("sslmode"), ssl.create_default_context())
    options.update(port=int(options["port"]), ssl_context=tls, application_name="coldtier")
    return pg.Connection(**options)


@cache
def refuse_pooler() -> None:
    """Each client asks twice in a row. A pool then shows both the same session, or one of them several."""
    with closing(dial()) as one, closing(dial()) as other:
        seen = {(each, each.run("SELECT pg_backend_pid()")[0][0]) for each in [one, one, other, other] * 5}
    if len(seen) > 2 or len({backend for _, backend in seen}) < 2:
        raise ColdtierError(
            "The host is a pooler that shares Postgres' sessions, so coldtier's settings and locks would reach other "
            "clients. Set `lakebase` to the direct host, or to a pooler in session mode, and deploy again."
        )


@contextmanager
def connect() -> Iterator[pg.Connection]:
    refuse_pooler()
    with closing(dial()) as postgres:
        postgres.run(SETTINGS["session"])
        postgres.run("SELECT set_config('coldtier.place', :place, false)", place=SETTINGS["place"])
        require_schema(postgres)
        call(postgres, "prepare_session")
        yield postgres


@contextmanager
def claim(postgres: pg.Connection, target: Json) -> Iterator[list[str]]:
    """Waits to be the only run on a table, and drops its staging tables before and after."""
    while not call(postgres, "claim", target):
        print(f"{target['table']}: waiting for another re-heat or eviction to end", flush=True)
        time.sleep(5)
    try:
        yield call(postgres, "sweep", target)
    finally:
        with suppress(ColdtierError, pg.InterfaceError):
            call(postgres, "sweep", target)
            call(postgres, "release", target)


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def render(form: str, column: Json, value: str = "") -> Column:
    template = SETTINGS["types"][column["type"].split("(")[0]][form]
    return f.expr(template.replace("`?`", value or quote(column["name"])))


def condition(node: Json) -> Column:
    if "any" in node:
        return reduce(operator.or_, map(condition, node["any"]), f.lit(False))
    if "all" in node:
        return reduce(operator.and_, map(condition, node["all"]))
    column, kind = f.expr(quote(node["column"])), node["type"]
    values = [f.unhex(f.lit(value)) if kind == "BINARY" else f.lit(value).cast(kind) for value in node["values"]]
    if node["test"] == "in":
        return column.isin(values)
    return column >= values[0] if node["test"] == ">=" else column < values[0]


def deployed(spark: SparkSession, table: str) -> Json:
    """A table's definition, feeder and readings. Its name reaches a statement only as the catalog spells it."""
    schema, suffix = SETTINGS["outputSchema"], SETTINGS["suffixes"]["ledger"]
    for row in spark.sql(f"SHOW TABLES IN {schema}").collect():
        if row.tableName.lower() == table.strip().lower() + suffix:
            for entry in spark.sql(SETTINGS["deployment"].replace("`?`", f"{schema}.{quote(row.tableName)}")).collect():
                if entry.format > SETTINGS["format"]:
                    raise ColdtierError("The archive has a newer format than this job reads. Deploy the jobs again.")
                return {key: json.loads(entry[key] or "null") for key in ("definition", "feeder", "readings")}
    raise ColdtierError(
        f"There is no archive of {table!r} in {schema}. Check the name, or run {command('deploy-views', table)}."
    )


def pin(spark: SparkSession, postgres: pg.Connection, table: str) -> tuple[DataFrame, Json]:
    deployment = deployed(spark, table)
    name = f"{SETTINGS['outputSchema']}.{quote(deployment['definition']['table'] + SETTINGS['suffixes']['archive'])}"
    version = int(spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0].version)
    archive = spark.sql(f"SELECT * FROM {name} VERSION AS OF {version}")
    found = deployment | {"version": version, "columnNames": archive.columns}
    if converted := {each["name"]: f.expr(each["value"]) for each in deployment["readings"]}:
        archive = archive.withColumns(converted)
    return archive, call(postgres, "describe", found | SETTINGS["archiveForm"])


def survey(archive: DataFrame, source: Json, chunks: list[Json]) -> list[Json]:
    """Adds the archive's count, checksum and answers to the probes to each chunk that has a filter."""
    loose = {
        each["name"]: SETTINGS["looseJson"].replace("`?`", quote(each["name"]))
        for each in source["carried"]
        if each["jsonb"]
    }
    fields = (render("field", column, loose.get(column["name"], "")) for column in source["carried"])
    row_text = f.concat_ws(",", *fields).alias("?")
    probes = {
        f"probe_{index}": f.expr(quote(probe["column"])).isNotNull() for index, probe in enumerate(source["probes"])
    }
    values = [row_text, *(test.alias(name) for name, test in probes.items())]
    totals = [f.count("*"), f.expr(SETTINGS["checksum"]), f.sum(f.length("?")), *map(f.count_if, probes)]
    wanted, size = [chunk for chunk in chunks if "filter" in chunk], SETTINGS["chunksPerSurvey"]
    for batch in (wanted[start : start + size] for start in range(0, len(wanted), size)):
        tests = [condition(chunk["filter"]) for chunk in batch]
        place = f.coalesce(*(f.when(test, index) for index, test in enumerate(tests))).alias("place")
        groups = archive.where(reduce(operator.or_, tests)).select(place, *values).groupBy("place")
        found = {row[0]: row[1:] for row in groups.agg(*totals).collect()}
        for index, chunk in enumerate(batch):
            figures = found.get(index, (0, "0", 0, *(0 for _ in probes)))
            chunk["rows"], chunk["checksum"], chunk["textBytes"], *chunk["probed"] = figures
    return chunks


def parts(rows: DataFrame, source: Json, chunk: Json) -> list[DataFrame]:
    """A chunk's rows, cut by time so that each part has about `stagedBytes`. The cuts only balance them."""
    count, origin = -(-chunk["textBytes"] // SETTINGS["stagedBytes"]), source["time"]["origin"]
    if count <= 1:
        return [rows]
    column = f.expr(quote(origin["name"]))
    quantiles = f.percentile_approx(column, [index / count for index in range(1, count)]).cast("array<string>")
    cuts = [f.lit(cut).cast(origin["type"]) for cut in dict.fromkeys(rows.select(quantiles).collect()[0][0] or [])]
    below = [column < cut for cut in cuts]
    return [rows.where(~start & end) for start, end in pairwise([f.lit(False), *below, f.lit(True)])]


def load(archive: DataFrame, source: Json, chunk: Json) -> Any:
    with connect() as postgres:
        stage = call(postgres, "stage", source, chunk, True)
        generation = {"name": source["generationColumn"], "type": "BIGINT"}
        texts = [render("text", column) for column in [generation, *source["carried"]]]
        for index, rows in enumerate(parts(archive.where(condition(chunk["filter"])), source, chunk)):
            stage = call(postgres, "absorb", source, stage) if index else stage
            # Serverless compute refuses sslmode, and uses TLS by itself.
            options = {name: value for name, value in login().items() if name != "sslmode"}
            options.update(dbtable=stage["table"], batchsize=10_000, numPartitions=SETTINGS["writersPerChunk"])
            rows.select(*texts).toDF(*stage["columns"]).write.format("postgresql").options(**options).save(
                mode="append"
            )
        return call(postgres, "check_stage", source, chunk, stage)


def carry(postgres: pg.Connection, archive: DataFrame | None, source: Json, chunks: list[Json]) -> list[Json]:
    """Chunks load side by side, and then take turns on the session that holds the claim."""
    turn = Lock()

    def advance(chunk: Json) -> Json:
        stage = load(archive, source, chunk) if archive is not None and chunk.get("loads") else None
        state = {"stage": stage, "waitSeconds": SETTINGS["waitSeconds"]}
        with turn:
            while not (state := call(postgres, "advance", source, chunk, state)).get("done"):
                try:
                    if "statement" in state:
                        postgres.run(state["statement"])
                except pg.DatabaseError as error:
                    if error.args[0]["C"] != "55P03":
                        raise
        return state

    def report(chunk: Json) -> Json:
        try:
            chunk |= {} if chunk["action"] in ("skip", "keep") else advance(chunk)
        except Exception as error:
            chunk |= {"problem": {"message": summary(error)}, "expiresAt": None}
        outcome = "failed" if "problem" in chunk else f"{chunk['action']} ({chunk['reason']})"
        print(f"{source['table']}: {chunk['from']} to {chunk['to']}: {outcome}\n", end="", flush=True)
        shown = ("from", "to", "action", "reason", "rows", "partial", "expiresAt", "problem")
        return {key: chunk[key] for key in shown if chunk.get(key) is not None}

    with ThreadPoolExecutor(SETTINGS["jobs"]) as pool:
        return list(pool.map(report, chunks))


def backlog_warnings(spark: SparkSession, table: str, request: Json) -> list[str]:
    try:
        # Postgres wrote these two times. Under Delta's parser, Spark leaves a statement's parameters unbound.
        query = SETTINGS["backlogs"][table].replace("`?from`", f"'{request['from']}'")
        backlog = spark.sql(query.replace("`?to`", f"'{request['to']}'")).collect()[0]
    except Exception as error:
        return [f"Cannot tell whether the archive is behind. Run {command('deploy-views', table)}. {summary(error)}"]
    if backlog.changed == "true":
        return [f"The history has changed, so the archive may be behind. Run {command('deploy-views', table)}."]
    behind = f"The archive is behind in this range (unapplied events: {backlog.events})."
    return [f"{behind} Run {command('refresh', table)}, and re-heat again."] if int(backlog.events) else []


def parse_match(text: str) -> list[list[str]]:
    with suppress(ValueError):
        plain = [part.strip() for part in text.split(",") if part.strip()]
        pairs = json.loads(text) if text.lstrip().startswith("[") else plain
        if all(isinstance(pair, str) and "=" in pair for pair in pairs):
            return [pair.split("=", 1) for pair in pairs]
    raise ColdtierError(f'match {text!r} is not column=value. Write device=d1,site=a or ["device=d1", "note=a,b"].')


def reheat(spark: SparkSession, postgres: pg.Connection, asked: Json) -> list[Json]:
    asked["match"] = parse_match(asked["match"])
    target = call(postgres, "find_chronotable", deployed(spark, asked["table"])["definition"])
    with claim(postgres, target):
        archive, source = pin(spark, postgres, asked["table"])
        request = call(postgres, "request", source, asked)
        origin = source["time"]["origin"]
        ends = [render("text", origin, f"{end}({quote(origin['name'])})") for end in ("min", "max")]
        extent = list(archive.where(condition(request["filter"])).select(*ends).collect()[0])
        chunks = survey(archive, source, call(postgres, "chunks", source, request, extent))
        plan = call(postgres, "plan", source, request, chunks)
        warnings = backlog_warnings(spark, source["table"], request) + plan["warnings"]
        print("".join(f"warning: {warning}\n" for warning in warnings + plan["notes"]), end="", flush=True)
        chunks = carry(postgres, archive, source, plan["chunks"])
        return [{"table": source["table"], "chunks": chunks, "warnings": warnings}]


def evict(spark: SparkSession, postgres: pg.Connection) -> Iterator[Json]:
    for target in call(postgres, "leased_tables", {}):
        try:
            with claim(postgres, target) as leftovers:
                archive, source, chunks = None, target, call(postgres, "due", target, {})
                if any(chunk["action"] != "keep" for chunk in chunks):
                    archive, source = pin(spark, postgres, target["table"])
                    surveyed = survey(archive, source, call(postgres, "with_filters", source, chunks))
                    chunks = call(postgres, "plan_eviction", surveyed)
                result = {"chunks": carry(postgres, archive, source, chunks), "leftovers": leftovers}
        except Exception as error:
            result = {"chunks": [], "problem": {"message": f"{summary(error)} Its leases were kept."}}
        yield {"table": target["table"], **result}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["reheat", "evict"])
    for name in ("table", "from", "to", "keep", "match"):
        parser.add_argument(f"--{name}", default="")
    asked = vars(parser.parse_args())
    spark = SparkSession.builder.getOrCreate()
    with connect() as postgres:
        tables = reheat(spark, postgres, asked) if asked["command"] == "reheat" else list(evict(spark, postgres))
    print(json.dumps({"tables": tables}))
    failures = [
        f"{table['table']} {part.get('from', '')}: {problem['message']} {problem.get('hint', '')}"
        for table in tables
        for part in (table, *table["chunks"])
        if (problem := part.get("problem"))
    ]
    if failures:
        raise ColdtierError("\n".join(failures))


SETTINGS_JSON = r"""
{
  "lakebase": {
    "endpoint": "projects/iot/branches/production/endpoints/primary",
    "database": "databricks_postgres"
  },
  "outputSchema": "`main`.`cold`",
  "suffixes": {
    "ledger": "_ledger",
    "archive": "_archive"
  },
  "format": 6,
  "schemaVersion": 2,
  "schemaRevision": 7,
  "place": "",
  "workspaceId": null,
  "jobs": 4,
  "writersPerChunk": 4,
  "stagedBytes": 256000000,
  "waitSeconds": 60,
  "chunksPerSurvey": 50,
  "session": "SET statement_timeout = 0; SET idle_session_timeout = 0; SET idle_in_transaction_session_timeout = 0; SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) IS NOT NULL; SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 1; SET bytea_output = 'hex'; SET standard_conforming_strings = on; SET row_security = off",
  "deployment": "SELECT format, definition, feeder, readings FROM `?` WHERE fact = 'state' ORDER BY entry DESC LIMIT 1",
  "checksum": "CAST(coalesce(CAST(sum(shiftright(CAST(conv(string(substr(binary(md5(`?`)), 1, 15)), 16, 10) AS BIGINT), 30)) AS DECIMAL(20,0)) * 1073741824 + sum(CAST(conv(string(substr(binary(md5(`?`)), 1, 15)), 16, 10) AS BIGINT) & 1073741823), 0) AS STRING)",
  "looseJson": "replace(replace(`?`, ', ', ','), ': ', ':')",
  "types": {
    "BOOLEAN": {"text":"CAST(`?` AS STRING)","field":"coalesce(CAST(`?` AS STRING), '')"},
    "TINYINT": {"text":"CAST(`?` AS STRING)","field":"coalesce(CAST(`?` AS STRING), '')"},
    "SMALLINT": {"text":"CAST(`?` AS STRING)","field":"coalesce(CAST(`?` AS STRING), '')"},
    "INT": {"text":"CAST(`?` AS STRING)","field":"coalesce(CAST(`?` AS STRING), '')"},
    "BIGINT": {"text":"CAST(`?` AS STRING)","field":"coalesce(CAST(`?` AS STRING), '')"},
    "FLOAT": {"text":"CAST(`?` AS STRING)","field":"coalesce(replace(string(lpad(binary(lower(hex(CAST((shiftleft(least(greatest(bigint(rint(log2(least(greatest(abs(CAST(`?` AS DOUBLE)), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023) + 1022, 52) + bigint((least(greatest(abs(CAST(`?` AS DOUBLE)), 4.9E-324), 1.7976931348623157E308) / pow(2, least(greatest(bigint(rint(log2(least(greatest(abs(CAST(`?` AS DOUBLE)), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023)) - greatest(1 - least(greatest(abs(CAST(`?` AS DOUBLE)), 4.9E-324), 1.7976931348623157E308) / pow(2, least(greatest(bigint(rint(log2(least(greatest(abs(CAST(`?` AS DOUBLE)), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023)), 0) * sign(least(greatest(bigint(rint(log2(least(greatest(abs(CAST(`?` AS DOUBLE)), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023) + 1022)) * 4503599627370496) + CASE abs(CAST(`?` AS DOUBLE)) WHEN 0 THEN -1 WHEN double('inf') THEN 1 WHEN double('nan') THEN 2 ELSE 0 END) | CASE WHEN CAST(`?` AS DOUBLE) < 0 THEN shiftleft(1L, 63) WHEN CAST(`?` AS DOUBLE) >= 0 THEN 0 END AS BIGINT)))), 16, X'30')), '7ff0000000000001', 'NaN'), '')"},
    "DOUBLE": {"text":"CAST(`?` AS STRING)","field":"coalesce(replace(string(lpad(binary(lower(hex(CAST((shiftleft(least(greatest(bigint(rint(log2(least(greatest(abs(`?`), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023) + 1022, 52) + bigint((least(greatest(abs(`?`), 4.9E-324), 1.7976931348623157E308) / pow(2, least(greatest(bigint(rint(log2(least(greatest(abs(`?`), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023)) - greatest(1 - least(greatest(abs(`?`), 4.9E-324), 1.7976931348623157E308) / pow(2, least(greatest(bigint(rint(log2(least(greatest(abs(`?`), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023)), 0) * sign(least(greatest(bigint(rint(log2(least(greatest(abs(`?`), 4.9E-324), 1.7976931348623157E308)))), -1022), 1023) + 1022)) * 4503599627370496) + CASE abs(`?`) WHEN 0 THEN -1 WHEN double('inf') THEN 1 WHEN double('nan') THEN 2 ELSE 0 END) | CASE WHEN `?` < 0 THEN shiftleft(1L, 63) WHEN `?` >= 0 THEN 0 END AS BIGINT)))), 16, X'30')), '7ff0000000000001', 'NaN'), '')"},
    "DECIMAL": {"text":"CAST(`?` AS STRING)","field":"coalesce(format_number(`?`, '0.######################################'), '')"},
    "STRING": {"text":"replace(`?`, chr(0), '<NUL\uffff>')","field":"coalesce(octet_length(`?`) || ':' || `?`, '')"},
    "BINARY": {"text":"'\\\\x' || hex(`?`)","field":"coalesce('x' || lower(hex(`?`)), '')"},
    "DATE": {"text":"CASE WHEN year(`?`) < 1 THEN format_string('%04d%s BC', 1 - year(`?`), regexp_replace(CAST(`?` AS STRING), '^-?[0-9]+', '')) ELSE ltrim('+', CAST(`?` AS STRING)) END","field":"coalesce(right(string(lpad(binary(lower(hex(CAST(unix_date(`?`) - 10957 AS BIGINT)))), 16, X'30')), 8), '')"},
    "TIMESTAMP": {"text":"CASE WHEN year(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(`?`)) < 1 THEN format_string('%04d%s BC', 1 - year(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(`?`)), regexp_replace(CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(`?`) AS STRING), '^-?[0-9]+', '') || '+00') ELSE ltrim('+', CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(`?`) AS STRING)) || '+00' END","field":"coalesce(string(lpad(binary(lower(hex(CAST(unix_micros(`?`) - 946684800000000 AS BIGINT)))), 16, X'30')), '')"},
    "TIMESTAMP_NTZ": {"text":"CASE WHEN year(`?`) < 1 THEN format_string('%04d%s BC', 1 - year(`?`), regexp_replace(CAST(`?` AS STRING), '^-?[0-9]+', '')) ELSE ltrim('+', CAST(`?` AS STRING)) END","field":"coalesce(string(lpad(binary(lower(hex(CAST((unix_date(date(`?`)) * 1440L + hour(`?`) * 60 + minute(`?`)) * 60000000 + bigint(extract(SECOND FROM `?`) * 1000000) - 946684800000000 AS BIGINT)))), 16, X'30')), '')"}
  },
  "archiveForm": {
    "fields": {"BOOLEAN":{"twin":"bool","field":"%1$s::text"},"TINYINT":{"twin":"int2","field":"%1$s::text"},"SMALLINT":{"twin":"int2","field":"%1$s::text"},"INT":{"twin":"int4","field":"%1$s::text"},"BIGINT":{"twin":"int8","field":"%1$s::text"},"FLOAT":{"twin":"float4","field":"CASE WHEN %1$s = 'NaN' THEN 'NaN' ELSE encode(float8send(%1$s::float8 + 0), 'hex') END"},"DOUBLE":{"twin":"float8","field":"CASE WHEN %1$s = 'NaN' THEN 'NaN' ELSE encode(float8send(%1$s::float8 + 0), 'hex') END"},"DECIMAL":{"twin":"numeric","field":"trim_scale(nullif(%1$s, 'NaN'))::text"},"STRING":{"twin":"text","field":"octet_length(%1$s)::text || ':' || %1$s"},"BINARY":{"twin":"bytea","field":"'x' || encode(%1$s, 'hex')"},"DATE":{"twin":"date","field":"encode(date_send(%1$s), 'hex')"},"TIMESTAMP":{"twin":"timestamptz","field":"encode(timestamptz_send(%1$s), 'hex')"},"TIMESTAMP_NTZ":{"twin":"timestamp","field":"encode(timestamp_send(%1$s), 'hex')"}},
    "generationColumn": "_coldtier_generation",
    "nul": "<NUL\uffff>"
  },
  "backlogs": {
    "metrics": "WITH\nstate AS (\n  SELECT * FROM `main`.`cold`.`metrics_ledger` WHERE fact = 'state' ORDER BY entry DESC LIMIT 1\n),\nprogress AS (\n  SELECT entry AS ledger_entry, 0 AS logged, run, generation, origin, reached, events_seen, newest_at, rows_after, top_mark, is_doubtful, recomputes FROM state\n  UNION ALL\n  SELECT ledger_entry, entry, run, generation, origin, reached, events_seen, newest_at, rows_after, top_mark, is_doubtful, recomputes FROM `main`.`cold`.`metrics_refresh_log` WHERE outcome = 'done'\n  ORDER BY ledger_entry DESC, logged DESC LIMIT 1\n),\nhistory_now AS (\n  SELECT surplus, surplus < 0 OR ((SELECT CAST(origin AS STRING) FROM progress LIMIT 1) IS NOT NULL AND (SELECT 1 FROM `main`.`cdf`.`lb__shadow_metrics_history` WHERE `_timestamp` = CAST((SELECT CAST(origin AS STRING) FROM progress LIMIT 1) AS TIMESTAMP_NTZ) LIMIT 1) IS NULL) AS overwritten\n  FROM (\n    SELECT (SELECT count(*) FROM `main`.`cdf`.`lb__shadow_metrics_history`) - count(*) - (SELECT CAST(events_seen AS BIGINT) FROM progress LIMIT 1) AS surplus\n    FROM `main`.`cdf`.`lb__shadow_metrics_history`\n    WHERE `_sort_by` > (SELECT CAST(reached AS BIGINT) FROM progress LIMIT 1) OR `_sort_by` IS NULL\n  ) AS counted\n),\nunapplied AS (\n  SELECT count(*) AS events, CAST(min(`_timestamp`) AS STRING) AS oldest_at\n  FROM `main`.`cdf`.`lb__shadow_metrics_history`\n  WHERE `_sort_by` > CASE WHEN (SELECT CAST(recomputes AS BOOLEAN) FROM progress LIMIT 1) THEN -1 ELSE (SELECT CAST(reached AS BIGINT) FROM progress LIMIT 1) END\n  AND `time` >= CAST(`?from` AS TIMESTAMP)\n  AND `time` < CAST(`?to` AS TIMESTAMP)\n)\nSELECT\n  CAST(unapplied.events + greatest(surplus, 0) AS STRING) AS events,\n  unapplied.oldest_at,\n  CAST(overwritten AS STRING) AS changed\nFROM unapplied CROSS JOIN history_now"
  }
}
"""
SETTINGS: Json = json.loads(SETTINGS_JSON)

if __name__ == "__main__":
    main()
