"""Where a configuration comes from, and what is said when it is wrong."""

import json
import tomllib

import jsonschema
import pytest

from harness import local_stack
from harness.cli import backhaul

# Every slip below is refused before anything is contacted.
SOUND = """\
[clickhouse]
url = "http://127.0.0.1:8123"
user = "backhaul"

[staging]
url = "s3://bucket/backhaul/"

[redshift]
workgroup = "analytics"
database = "dev"

[tables."shop.*"]
deletes = "mark"

[tables."shop.orders"]
cursor = "updated_at"
"""

# What is replaced, by what, the line at fault, and words of the fix.
SLIPS = {
    "key": ("cursor", "curser", 16, "Did you mean `cursor`?"),
    "section": ("[staging]", "[stageing]", 5, "Did you mean `staging`?"),
    "value": ('"mark"', '"marked"', 13, "Did you mean `mark`?"),
    "missing key": ('database = "dev"', "", 8, "`database`"),
    "repeated key": ('deletes = "mark"', 'deletes = "mark"\ndeletes = "keep"', 14, "duplicate"),
    "unquoted text": ('"updated_at"', "updated_at", 16, "quote"),
    "unquoted table": ('"shop.orders"', "shop.orders", 15, "in quotes"),
    "no database": ('"shop.orders"', '"orders"', 15, "database.orders"),
    "duration": ('cursor = "updated_at"', 'reconcile_every = "often"', 16, '"6h"'),
    "no scheme": ("http://", "", 2, "https://"),
    "native scheme": ("http://", "clickhouse://", 2, "HTTP interface"),
    "password in clear": ('url = "http', 'export_urls = ["http://b"]\nurl = "https', 2, "TLS"),
    "no s3 scheme": ("s3://", "", 6, "s3://"),
    "unset variable": ('"backhaul"', '"${BACKHAUL_TEST_UNSET}"', 3, "BACKHAUL_TEST_UNSET"),
    "two warehouses": ('"analytics"', '"analytics"\ncluster = "main"', 8, "either"),
    "role name": ('"dev"', '"dev"\niam_role = "Loader"', 11, "ARN"),
}


@pytest.fixture
def shop(job):
    job.source("CREATE TABLE orders ENGINE = MergeTree ORDER BY number AS SELECT * FROM numbers(5)")
    job.replicate("orders")
    return job


@local_stack
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_gets_its_line_and_its_fix(job, slip):
    right, wrong, line, fix = SLIPS[slip]
    (job.folder / "backhaul.toml").write_text(SOUND.replace(right, wrong, 1))
    done = backhaul(job, "sync", exits=2)
    assert done.stdout == ""
    assert f"backhaul.toml:{line}:" in done.stderr
    assert fix in done.stderr


def test_a_missing_file_points_to_init(job):
    assert "backhaul init" in backhaul(job, "sync", exits=2).stderr


def test_a_misspelt_table_gets_the_nearest_name(shop):
    assert f"`{shop.db}.orders`" in shop.run("sync", f"{shop.db}.ordres", exits=2).stderr
    shop.replicate("ordres")
    shop.assert_refused(f"Did you mean `{shop.db}.orders`?")


def test_a_pattern_that_matches_nothing_is_an_error(shop):
    shop.replicate("invoice*")
    shop.assert_refused(f"{shop.db}.invoice*", "matches no table")


@local_stack
def test_the_native_port_is_recognised(shop):
    shop.config["clickhouse"]["url"] = f"http://127.0.0.1:{shop.env['CLICKHOUSE_NATIVE_PORT']}"
    shop.assert_refused("native port", "8123")


@local_stack
def test_a_missing_region_names_the_variable(shop):
    del shop.env["AWS_REGION"], shop.env["AWS_DEFAULT_REGION"]
    assert "AWS_REGION" in shop.run("sync", exits=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_saved_on_windows_loads(shop, encoding):
    text = f'{shop.config_text()}# größe\nwhere = """\nnumber > 1\nAND number < 4"""'
    (shop.folder / "backhaul.toml").write_text(text, encoding, newline="\r\n")
    backhaul(shop, "sync")
    shop.assert_target("SELECT number FROM {db}.orders", ("2",), ("3",))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_fix(job, encoding):
    (job.folder / "backhaul.toml").write_text(f"# größe\n{SOUND}", encoding)
    assert "Save the file as UTF-8" in backhaul(job, "sync", exits=2).stderr


def test_the_flag_beats_the_variable_which_beats_the_default(shop):
    (shop.folder / "backhaul.toml").write_text("not this one")
    (shop.folder / "chosen.toml").write_text(shop.config_text())
    shop.env["BACKHAUL_CONFIG"] = "chosen.toml"
    backhaul(shop, "plan")
    assert "backhaul.toml:1" in backhaul(shop, "plan", "--config", "backhaul.toml", exits=2).stderr


def test_a_configuration_in_s3(shop):
    url = shop.config["staging"]["url"] + "backhaul.toml"
    place = {"Bucket": shop.bucket, "Key": url.split("/", 3)[3]}
    shop.servers.s3.put_object(Body=shop.config_text().encode(), **place)
    backhaul(shop, "sync", "--config", url)
    shop.assert_equal_to_source("orders")
    shop.servers.s3.put_object(Body=SOUND.replace("cursor", "curser").encode(), **place)
    assert f"{url}:16:" in backhaul(shop, "sync", "--config", url, exits=2).stderr


def test_a_missing_configuration_in_s3_is_bad_usage(job):
    url = job.config["staging"]["url"] + "backhaul.toml"
    assert url in backhaul(job, "sync", "--config", url, exits=2).stderr


def test_the_json_schema_takes_every_table_key_and_no_slip(job):
    schema = json.loads(backhaul(job, "schema").stdout)
    config = tomllib.loads(SOUND)
    config["tables"]["shop.orders"] |= tomllib.loads("""
        enabled = true
        target = "sales.orders"
        lookback = 100
        key = ["id"]
        where = "id > 0"
        exclude = ["note"]
        rename = { a = "b" }
        types = { blob = "varbyte" }
        deleted_when = "gone"
        history = true
        unfit = "fit"
        full_refresh_every = "7d"
        reconcile_every = "6h"
        dist_key = "id"
        sort_key = ["id"]
        export = "direct"
        allow_mass_delete = true""")
    config["defaults"] = {"lookback": "10m"}
    jsonschema.validate(config, schema)
    for slip in ("key", "section", "value", "missing key"):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(SOUND.replace(*SLIPS[slip][:2], 1)), schema)


def test_a_filter_that_chokes_on_a_value_does_not_quote_it(job):
    job.replicate("t", where="toInt32(email) > 0")
    job.source("""
        CREATE TABLE t (email String) ENGINE = MergeTree ORDER BY email;
        INSERT INTO t VALUES ('ann@example.com')""")
    said = job.assert_refused(f"{job.db}.t", "withheld")
    assert "ann@example.com" not in said + job.run("status").stdout
