"""`export_urls`: several servers share the direct export of a Distributed table."""

import pytest

from harness import local_stack, steps

pytest_plugins = ["harness.faults"]
pytestmark = [local_stack, pytest.mark.parametrize("export", ["direct"])]

ROWS = 60_000


@pytest.fixture
def shards(job, shard_2):
    """Two shards that hold different versions of the same keys, in enough rows for several chunks."""
    shards = (job.clickhouse, shard_2)
    for number, shard in enumerate(shards):
        shard.run(f"""
            CREATE TABLE base (id UInt32, note String, rev UInt8) ENGINE = ReplacingMergeTree(rev)
            ORDER BY id SETTINGS index_granularity = 1024;
            CREATE TABLE t AS base ENGINE = Distributed(two_shards, {{db}}, base, rand());
            INSERT INTO base SELECT number, 'from {number}', (number + {number}) % 2 FROM numbers({ROWS})""")
    job.config["clickhouse"]["export_urls"] = [shard.url for shard in shards]
    job.config["staging"]["chunk_mb"] = 1
    return shards


def rows_written(shard):
    [(rows,)] = shard.run("""
        SYSTEM FLUSH LOGS;
        SELECT sum(written_rows) FROM system.query_log
        WHERE type = 'QueryFinish' AND query LIKE 'INSERT INTO FUNCTION s3%' AND query LIKE '%{db}%'""")
    return rows


def assert_newest_versions(job, rows):
    newest = "note = CASE WHEN id % 2 = 1 THEN 'from 0' ELSE 'from 1' END"
    job.assert_target(
        f"SELECT COUNT(*), COUNT(DISTINCT id), COUNT(CASE WHEN {newest} THEN 1 END) FROM {{db}}.t",
        (rows, rows, rows),
    )


def test_each_server_writes_a_share_and_each_key_arrives_once(job, shards):
    job.run("check")
    assert job.sync().rows_staged == ROWS
    assert_newest_versions(job, ROWS)
    shares = [rows_written(shard) for shard in shards]
    assert sum(shares) == ROWS
    assert min(shares) > ROWS / 4

    for shard in shards:
        shard.run("DELETE FROM base WHERE id < 100")
    job.sync()
    assert_newest_versions(job, ROWS - 100)
    job.run("verify")


def let_the_second_see_fewer_rows(job, shards, **options):
    for shard, wanted in zip(shards, (ROWS, ROWS // 2), strict=True):
        shard.run(f"CREATE TABLE wanted ENGINE = Log AS SELECT number FROM numbers({wanted})")
    job.replicate("t", where="id GLOBAL IN (SELECT number FROM {db}.wanted)", **options)


def test_a_server_that_sees_other_rows_is_put_right_in_the_same_sync(job, shards):
    let_the_second_see_fewer_rows(job, shards)
    job.sync()
    assert 0 < rows_written(shards[1]) < ROWS / 3
    assert_newest_versions(job, ROWS)


def test_a_resumed_load_is_proved_though_proofs_are_put_off(job, shards, faults):
    let_the_second_see_fewer_rows(job, shards, cursor="rev", reconcile_every="1d")
    run = faults.start_until(faults.s3.hold(steps.manifest))
    run.child.terminate()
    run.finish(4)
    faults.heal()
    assert 0 < rows_written(shards[1]) < ROWS / 3
    faults.sync_until_done()
    assert_newest_versions(job, ROWS)


def test_a_load_that_no_proof_guards_is_not_shared(job, shards):
    let_the_second_see_fewer_rows(job, shards)
    assert job.sync("--stage-only").rows_staged == ROWS
    job.sync()
    shared = rows_written(shards[1])
    assert job.sync("--full-refresh").rows_staged == ROWS
    assert rows_written(shards[1]) == shared


DIFFERENCES = {
    "engine": "DROP TABLE t",
    "columns": "ALTER TABLE t MODIFY COLUMN note FixedString(8)",
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_a_server_with_another_table_is_refused(job, shards, difference):
    shards[1].run(DIFFERENCES[difference])
    job.assert_refused(difference, "export_urls", shards[1].url.removeprefix("http://"))
    assert job.target_tables() == set()
    assert "export_urls" in job.run("check", exits=1).stdout


def test_other_tables_stay_on_the_server_of_url(job, shards):
    job.replicate("base")
    job.assert_sync_is_exact("base")
    assert [rows_written(shard) for shard in shards] == [ROWS, 0]
