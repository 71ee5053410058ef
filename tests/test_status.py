"""`status` as a report and as a monitoring check, and `forget`."""

import json
from datetime import datetime

import pytest

from harness import local_stack, steps

pytest_plugins = ["harness.faults"]


@pytest.fixture(autouse=True)
def table(job):
    job.source("""
        CREATE TABLE t (id UInt32) ENGINE = ReplacingMergeTree ORDER BY id;
        INSERT INTO t SELECT number FROM numbers(1500)""")


def status(job, *arguments, exits=0):
    [table] = json.loads(job.run("status", "--json", *arguments, exits=exits).stdout)["tables"]
    return table


def last_success(job):
    return datetime.fromisoformat(status(job)["last_success"])


def test_it_shows_rows_position_and_recent_runs(job):
    job.replicate("t", full_refresh_every="7d")
    first, second = job.sync(), job.sync()
    shown = status(job)
    assert (shown["rows"], shown["position"], shown["proof_owed"]) == (1500, "id = 1499", False)
    assert shown["next_full_refresh"] > shown["last_success"]
    assert [(run["run_id"], run["status"], run["rows_staged"]) for run in shown["recent_runs"]] == [
        (second["run_id"], "unchanged", 0),
        (first["run_id"], "synced", 1500),
    ]
    text = job.run("status").stdout
    assert [word for word in (f"{job.db}.t", "1,500", "unchanged") if word not in text] == []


def test_the_position_is_the_cursors_greatest_value(job):
    job.source(
        "CREATE TABLE wide ENGINE = MergeTree ORDER BY number AS SELECT * FROM numbers(2500)"
    )
    job.replicate("wide")
    job.sync()
    assert status(job)["position"] == "number = 2499"


@pytest.mark.parametrize("entry", ["t", "*"])
def test_max_age_fails_before_the_first_sync(job, entry):
    job.replicate(entry)
    job.run("status")
    job.run("status", "--max-age", "1h", exits=1)
    assert job.target_tables(job.raw_schema) == set()


def test_max_age_names_a_stale_table_and_is_silent_otherwise(job):
    job.sync()
    assert job.run("status", "--max-age", "1h", "--quiet").stdout == ""
    assert f"{job.db}.t: stale" in job.run("status", "--max-age", "0s", "-q", exits=1).stdout
    result = json.loads(job.run("status", "--max-age", "0s", "--json", exits=1).stdout)
    assert (result["status"], result["stale"]) == ("failed", [f"{job.db}.t"])


def test_an_idle_table_stays_fresh(job):
    job.sync()
    before = last_success(job)
    assert job.sync().statuses == {"t": "unchanged"}
    assert last_success(job) > before


def test_a_failed_run_shows_its_error_and_is_no_success(job):
    job.sync()
    before = last_success(job)
    job.source("TRUNCATE TABLE t")
    job.sync(exits=1)
    assert last_success(job) == before
    assert status(job)["recent_runs"][0]["status"] == "failed"
    assert "--allow-mass-delete" in job.run("status").stdout


def test_a_proof_that_is_owed_shows_until_it_is_made(job):
    job.replicate("t", reconcile_every="1d")
    job.sync()
    job.source("DELETE FROM t WHERE id = 7;\nINSERT INTO t VALUES (2000)")
    job.sync()
    assert status(job)["proof_owed"]
    assert "owed" in job.run("status").stdout
    job.replicate("t", reconcile_every=None)
    job.assert_sync_is_exact()
    assert not status(job)["proof_owed"]


@local_stack
def test_a_proof_counts_though_rows_arrive_during_it(job, faults):
    """Or `reconcile_every` would spare a live table nothing."""
    job.source("CREATE VIEW v AS SELECT id FROM t")
    job.replicate("v", cursor="id")
    job.sync()
    first = last_success(job)
    job.source("DELETE FROM t WHERE id = 7;\nINSERT INTO t VALUES (2000), (2002)")

    def insert_meanwhile(exchange):
        job.source("INSERT INTO t VALUES (2001)")
        exchange.relay()

    faults.clickhouse.on(steps.export, insert_meanwhile)
    job.sync()
    assert status(job)["proof_owed"]
    assert datetime.fromisoformat(status(job)["last_proved"]) > first
    job.assert_target("SELECT id FROM {db}.v WHERE id IN (7, 2001)", (2001,))


@local_stack
def test_it_needs_no_clickhouse(job):
    job.sync()
    job.config["clickhouse"]["password"] = "wrong"
    assert status(job)["rows"] == 1500


def test_a_name_picks_one_table_and_a_slip_gets_the_nearest(job):
    job.source("CREATE TABLE orders AS t")
    job.replicate("*")
    job.sync()
    assert status(job, f"{job.db}.orders")["rows"] == 0
    assert f"`{job.db}.orders`" in job.run("status", f"{job.db}.ordres", exits=2).stderr


def test_forget_keeps_the_rows_and_the_next_sync_reloads_only_that_table(job):
    job.source("CREATE TABLE other AS t")
    job.replicate("t", "other")
    job.sync()
    result = json.loads(job.run("forget", f"{job.db}.t", "--json").stdout)
    assert result["tables"] == [{"source": f"{job.db}.t", "forgotten": True}]
    job.assert_equal_to_source()
    assert status(job, f"{job.db}.t")["last_success"] is None

    job.source("DELETE FROM t WHERE id = 1")
    report = job.assert_sync_is_exact()
    assert (report.statuses, report.rows_staged) == ({"t": "synced", "other": "unchanged"}, 1499)


def test_forgetting_twice_says_that_there_was_no_state(job):
    job.sync()
    assert "forgotten" in job.run("forget", f"{job.db}.t").stdout
    assert "no state" in job.run("forget", f"{job.db}.t").stdout


def test_forget_does_not_erase_an_archive(job):
    job.replicate("t", deletes="keep")
    job.sync()
    job.source("DELETE FROM t WHERE id < 10")
    job.run("forget", f"{job.db}.t")
    job.sync()
    job.assert_target("SELECT COUNT(*) FROM {db}.t", (1500,))


@pytest.mark.parametrize("name", ["*", "unlisted"])
def test_forget_does_nothing_if_any_name_is_wrong(job, name):
    job.sync()
    job.run("forget", f"{job.db}.t", f"{job.db}.{name}", exits=2)
    assert job.sync().statuses == {"t": "unchanged"}
