"""Each way to get a table from ClickHouse into files in S3."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stacklib.common import DUMMY_AWS
from stacklib.services import BUCKET

from . import install
from .backhaul import Backhaul
from .bucket import key_of
from .common import BenchError
from .confirm import Staged
from .meter import Usage, measure, watch
from .rig import Rig
from .tables import Table

ROWS_PER_FILE = 500_000
Outcome = tuple[Usage, Staged | None]


def backhaul(rig: Rig, table: Table, **settings: str) -> Outcome:
    sync = Backhaul(rig, [table.name], **settings).sync("--stage-only")
    if sync.rows_staged != table.rows:
        raise BenchError(f"backhaul staged {sync.rows_staged:,} of {table.rows:,} rows")
    [result] = sync.tables
    manifest = rig.bucket.read_json(key_of(result["manifest"]))
    keys = [key_of(entry["url"]) for entry in manifest["entries"]]
    return sync.usage, Staged(keys, "CSV", result["columns"], result["null_marker"])


def dlt(rig: Rig, table: Table) -> Outcome:
    # dlt cannot take ClickHouse's UUID through Arrow.
    columns = ", ".join(
        f"toString({name}) AS {name}" if kind == "UUID" else name
        for name, kind, *_ in rig.clickhouse.rows(f"DESCRIBE {table.name}")
    )
    usage, _ = measure(
        rig,
        *(install.peers_python(), "-I", Path(__file__).with_name("dlt_pipeline.py")),
        str(rig.state.ports["clickhouse"]),
        f"SELECT {columns} FROM {table.source}",
        f"s3://{BUCKET}/dlt",
        DATA_WRITER__FILE_MAX_ITEMS=str(ROWS_PER_FILE),
        CREDENTIALS__AWS_ACCESS_KEY_ID=DUMMY_AWS["AWS_ACCESS_KEY_ID"],
        CREDENTIALS__AWS_SECRET_ACCESS_KEY=DUMMY_AWS["AWS_SECRET_ACCESS_KEY"],
        CREDENTIALS__ENDPOINT_URL=rig.bucket.endpoint,
    )
    return usage, Staged([key for key in rig.bucket.sizes("dlt/") if "/rows/" in key], "Parquet")


def sling(rig: Rig, table: Table) -> Outcome:
    target = {
        "type": "s3",
        "bucket": BUCKET,
        "endpoint": rig.bucket.endpoint,
        "region": DUMMY_AWS["AWS_REGION"],
        "access_key_id": DUMMY_AWS["AWS_ACCESS_KEY_ID"],
        "secret_access_key": DUMMY_AWS["AWS_SECRET_ACCESS_KEY"],
    }
    options = {"format": "csv", "compression": "gzip", "file_max_rows": ROWS_PER_FILE}
    port = rig.state.ports["clickhouse-native"]
    usage, _ = measure(
        rig,
        *(install.sling(), "run", "--src-conn", f"clickhouse://default@127.0.0.1:{port}/bench"),
        *("--src-stream", f"select * from {table.source}" if table.final else table.name),
        *("--tgt-conn", "STAGING", "--tgt-object", "sling/", "--tgt-options", json.dumps(options)),
        STAGING=json.dumps(target),
    )
    return usage, Staged(list(rig.bucket.sizes("sling/")), "CSVWithNames", null_marker="")


def s3_function(rig: Rig, table: Table, **settings: int) -> Outcome:
    key = "clickhouse/rows.csv.gz"
    into = f"FUNCTION s3(backhaul_s3, filename = '{key}', format = 'CSV')"
    with watch(rig) as usage:
        rig.clickhouse.run(f"INSERT INTO {into} SELECT * FROM {table.source}", **settings)
    return usage, Staged([key])


def limit(rig: Rig, table: Table, wire_format: str) -> Outcome:
    with watch(rig) as usage:
        rig.clickhouse.drain(f"SELECT * FROM {table.source} FORMAT {wire_format}")
    return usage, None


@dataclass(frozen=True)
class Tool:
    label: str
    export: Callable[[Rig, Table], Outcome]

    def run(self, rig: Rig, table: Table) -> Outcome:
        """Starts from an empty bucket, so that there is nothing to resume."""
        rig.bucket.empty()
        return self.export(rig, table)


TOOLS = {
    "backhaul": Tool("backhaul", backhaul),
    "backhaul-lz4": Tool(
        "backhaul, lz4 on the wire", partial(backhaul, clickhouse='compression = "lz4"')
    ),
    "backhaul-zstd": Tool(
        "backhaul, zstd on the wire", partial(backhaul, clickhouse='compression = "zstd"')
    ),
    "backhaul-direct": Tool(
        "backhaul, direct export",
        partial(backhaul, staging='named_collection = "backhaul_s3"', defaults='export = "direct"'),
    ),
    "dlt": Tool("dlt, Arrow to Parquet", dlt),
    "sling": Tool("Sling", sling),
    "s3": Tool("s3(), default level", s3_function),
    "s3-level-1": Tool("s3(), level 1", partial(s3_function, output_format_compression_level=1)),
    "limit-csv": Tool("Limit, CSV to nowhere", partial(limit, wire_format="CSV")),
    "limit-native": Tool("Limit, Native to nowhere", partial(limit, wire_format="Native")),
}
