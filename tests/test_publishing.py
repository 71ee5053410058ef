"""What a sync leaves behind: its report, staged files, views, and the target as readers see it."""

import gzip
import json
import time

from harness import both_exports, local_stack

NUMBERS = """
    CREATE TABLE t (id Int64, word String) ENGINE = ReplacingMergeTree ORDER BY id;
    INSERT INTO t SELECT number, toString(number) FROM numbers(500)"""


def read(job, key):
    return job.servers.s3.get_object(Bucket=job.bucket, Key=key)["Body"].read()


def data_files(job):
    return [key for key in job.staged_files() if key.endswith(".gz")]


@both_exports
def test_the_report_describes_the_run(job):
    job.source(NUMBERS)
    report = job.sync()
    assert (report["version"], report["status"], report["skipped"]) == (1, "ok", [])
    table = report.table()
    assert table["source"] == table["target"] == f"{job.db}.t"
    assert (table["status"], table["rows_staged"], table["error"]) == ("synced", 500, None)
    assert table["bytes_staged"] > 0
    assert job.sync()["run_id"] != report["run_id"]


def test_only_the_named_tables_are_synced(job):
    job.replicate("t", "other")
    job.source(f"{NUMBERS};\nCREATE TABLE other AS t")
    assert job.sync(f"{job.db}.t").statuses == {"t": "synced"}
    assert job.target_tables() == {"t"}


def test_a_missing_table_fails_by_name(job):
    job.replicate("nowhere")
    job.assert_refused("nowhere")


@both_exports
def test_staged_files_are_removed_unless_kept(job):
    job.source(NUMBERS)
    job.sync()
    assert data_files(job) == []
    job.config["staging"]["keep_files"] = True
    job.sync("--full-refresh")
    assert data_files(job) != []


@both_exports
def test_stage_only_leaves_files_a_manifest_and_a_copy_statement(job):
    job.source(NUMBERS)
    printed = job.run("sync", "--stage-only").stdout
    [manifest] = [key for key in job.staged_files() if f"'s3://{job.bucket}/{key}'" in printed]
    assert "COPY" in printed
    entries = json.loads(read(job, manifest))["entries"]
    assert all(entry["mandatory"] for entry in entries)
    files = [gzip.decompress(read(job, entry["url"].split("/", 3)[3])) for entry in entries]
    assert sum(len(file.splitlines()) for file in files) == 500
    assert job.target_tables() == set()

    job.assert_sync_is_exact()


def test_files_keep_their_size_when_one_block_holds_far_more(job):
    """A few long values in a dictionary make a block that is small until it is written out."""
    job.config["staging"] |= {"file_mb": 1, "keep_files": True}
    job.source("""
        CREATE TABLE t (id UInt16, body LowCardinality(String)) ENGINE = MergeTree ORDER BY id;
        INSERT INTO t SELECT number, arrayStringConcat(arrayMap(i -> hex(MD5(toString((i, number % 3)))), range(1500)))
        FROM numbers(200)""")
    job.assert_sync_is_exact()
    sizes = [len(read(job, key)) for key in job.staged_files() if key.endswith(".csv.gz")]
    assert len(sizes) >= 4
    assert max(sizes) < 1_300_000


def test_the_raw_schema_keeps_no_data(job):
    job.source(NUMBERS)
    job.sync()
    job.source("INSERT INTO t SELECT number, 'new' FROM numbers(400)")
    job.assert_sync_is_exact()
    tables = job.target_tables(job.raw_schema)
    counts = [
        job.target(f'SELECT COUNT(*) FROM {job.raw_schema}."{name}"')[0][0] for name in tables
    ]
    assert 0 < sum(counts) < 50  # the state


def test_only_changed_rows_get_a_new_sync_time(job):
    job.source(NUMBERS)
    job.sync()
    time.sleep(1.1)  # Redshift's GETDATE() counts whole seconds.
    job.source("INSERT INTO t VALUES (77, 'changed')")
    job.sync()
    job.assert_target(
        "SELECT COUNT(_bh_synced_at), COUNT(DISTINCT _bh_hash) FROM {db}.t", (500, 500)
    )
    job.assert_target(
        "SELECT id FROM {db}.t WHERE _bh_synced_at = (SELECT MAX(_bh_synced_at) FROM {db}.t)", (77,)
    )


def test_readers_see_all_of_the_old_rows_or_all_of_the_new(job):
    job.source("""
        CREATE TABLE t (id UInt32, edition UInt8) ENGINE = MergeTree ORDER BY id;
        INSERT INTO t SELECT number, 1 FROM numbers(20000)""")
    job.sync()
    job.source("TRUNCATE t; \n INSERT INTO t SELECT number, 2 FROM numbers(21000)")
    summary = "SELECT COUNT(*), MIN(edition), MAX(edition) FROM {db}.t"
    seen = set(job.target(summary))
    with job.start("sync", "--full-refresh") as refresh:
        while refresh.poll() is None:
            seen.update(job.target(summary))
        assert refresh.returncode == 0, refresh.stderr.read()
    assert seen | set(job.target(summary)) == {(20000, 1, 1), (21000, 2, 2)}


def test_a_refresh_happens_when_it_is_due_and_not_before(job):
    job.replicate("t", full_refresh_every="7d")
    job.source(NUMBERS)
    job.sync()
    assert job.sync().rows_staged == 0
    job.replicate("t", full_refresh_every="1s")
    job.sync()
    time.sleep(2.1)
    assert job.assert_sync_is_exact().rows_staged == 500


def test_a_table_that_backhaul_did_not_create_is_left_alone(job):
    job.source(NUMBERS)
    job.target("CREATE SCHEMA {db}")
    job.target("CREATE TABLE {db}.t (id BIGINT, word VARCHAR(20))")
    job.target("INSERT INTO {db}.t VALUES (1, 'precious')")
    job.assert_refused(f"{job.db}.t")
    job.sync("--full-refresh", exits=1)
    job.assert_target("SELECT * FROM {db}.t", (1, "precious"))


def test_a_target_that_another_source_feeds_is_left_alone(job):
    job.source(f"{NUMBERS};\nCREATE TABLE rival AS t;\nINSERT INTO rival VALUES (1, 'rival')")
    job.sync()
    job.replicate("rival", target="{db}.t")
    job.assert_refused(f"{job.db}.rival", f"{job.db}.t")
    job.assert_equal_to_source("t")


def test_a_dropped_target_is_loaded_again(job):
    job.source(NUMBERS)
    job.sync()
    job.target("DROP TABLE {db}.t")
    assert job.assert_sync_is_exact().rows_staged == 500


def test_the_final_view_holds_nothing_from_the_configuration(job):
    job.replicate("t", where="id < 10", exclude=["word"])
    job.source(NUMBERS)
    job.assert_sync_is_exact()
    assert job.source("SELECT count(word) FROM backhaul.{db}__t") == [(500,)]


def test_views_go_to_the_configured_database(job, new_job):
    elsewhere = new_job()
    job.config["clickhouse"]["views_database"] = elsewhere.db
    job.source(NUMBERS)
    job.assert_sync_is_exact()
    assert elsewhere.source("SHOW TABLES") == [(f"{job.db}__t",)]
    assert job.source("SHOW TABLES") == [("t",)]


def test_two_tables_cannot_share_a_view_name(job, new_job):
    neighbour = new_job(f"{job.db}__a")
    neighbour.source(NUMBERS)
    job.source("CREATE TABLE a__t (id Int64) ENGINE = ReplacingMergeTree ORDER BY id")
    job.replicate("a__t", f"{neighbour.db}.t")
    job.assert_refused(f"{job.db}__a__t")


@local_stack
def test_the_raw_schema_has_a_default_name(job):
    del job.config["redshift"]["raw_schema"]
    job.source(NUMBERS)
    before = job.target_tables("backhaul_raw")
    job.assert_sync_is_exact()
    assert job.target_tables("backhaul_raw") > before


@local_stack
def test_a_provisioned_cluster_with_a_database_user(job):
    job.config["redshift"] |= {"workgroup": None, "cluster": "local", "db_user": "loader"}
    job.source(NUMBERS)
    job.assert_sync_is_exact()


@local_stack
def test_a_login_from_secrets_manager_and_a_named_copy_role(job):
    login = json.dumps({"username": "loader", "password": "dummy"})
    secret = job.servers.client("secretsmanager").create_secret(Name=job.id, SecretString=login)
    job.config["redshift"]["secret_arn"] = secret["ARN"]
    job.config["redshift"]["iam_role"] = "arn:aws:iam::000000000000:role/copy"
    job.source(NUMBERS)
    job.assert_sync_is_exact()
