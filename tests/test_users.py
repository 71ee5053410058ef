"""ClickHouse users whose profile or rights could spoil a result without any error."""

import pytest

from harness import local_stack

pytestmark = local_stack

# A profile of the local stack, and the setting that makes it dangerous.
PROFILES = {
    "result_limit": "result_",
    "limit": "limit",
    "final": "final",
    "partition_final": "do_not_merge_across_partitions_select_final",
    "deleted_rows": "apply_deleted_mask",
    "formats": "output_format_float_precision",
}

# Each of those settings has something to spoil here.
SOURCE = """
    CREATE TABLE t (id UInt32, month UInt8, rev UInt8, dead UInt8, f Float64, yes Bool,
        seen DateTime, note Nullable(String), pair Tuple(big Int64, f Float64))
    ENGINE = ReplacingMergeTree(rev, dead) PARTITION BY month ORDER BY id
    SETTINGS index_granularity = 16, max_bytes_to_merge_at_max_space_in_pool = 1;
    INSERT INTO t SELECT number, 1, 1, 0, 1 / 7, true, 1750000000, NULL, (5, 1 / 7) FROM numbers(500);
    INSERT INTO t (id, month, rev) VALUES (1, 2, 2);
    DELETE FROM t WHERE id = 2"""
CHANGES = """
    INSERT INTO t (id, month, rev, dead) VALUES (3, 1, 2, 1), (4, 3, 2, 0);
    INSERT INTO t (id, month, rev) SELECT number, 1, 1 FROM numbers(500, 300);
    DELETE FROM t WHERE id = 5"""


@pytest.mark.parametrize("profile", PROFILES)
def test_a_harmful_setting_is_overridden_where_that_is_allowed(job, profile):
    job.connect_as(f"{profile}_ro2")
    for script in (SOURCE, CHANGES):
        job.source(script)
        job.assert_sync_is_exact()


@pytest.mark.parametrize("profile", PROFILES)
def test_a_harmful_setting_that_is_locked_is_refused_by_name_or_does_no_harm(job, profile):
    job.connect_as(f"{profile}_ro1")
    for script in (SOURCE, CHANGES):
        job.source(script)
        done = job.run("sync", exits=(0, 1, 2))
        if done.returncode == 0:
            job.assert_equal_to_source()
        else:
            assert PROFILES[profile] in done.stdout + done.stderr
            assert job.target_tables() == set()


def test_a_locked_setting_that_cannot_affect_the_table_is_accepted(job):
    job.connect_as("partition_final_ro1")
    job.source("CREATE TABLE t ENGINE = MergeTree ORDER BY number AS SELECT * FROM numbers(5)")
    job.assert_sync_is_exact()


@pytest.mark.parametrize("user", ["skip_shards_ro1", "skip_shards_ro2"])
def test_a_profile_cannot_hide_a_dead_shard(job, user):
    job.connect_as(user)
    job.source("""
        CREATE TABLE base ENGINE = MergeTree ORDER BY number AS SELECT * FROM numbers(5);
        CREATE TABLE t AS base ENGINE = Distributed(dead_shard, {db}, base)""")
    job.run("sync", "--max-duration", "5s", exits=(1, 2, 4))
    assert job.target_tables() == set()


def test_a_view_over_a_collapsing_table_is_refused_for_a_read_only_user(job):
    job.connect_as("reader")
    job.source(f"{SOURCE};\nCREATE VIEW unmerged AS SELECT id FROM t")
    job.replicate("unmerged")
    job.assert_refused(f"{job.db}.unmerged", "readonly")
    assert job.target_tables() == set()


def test_a_view_over_a_plain_table_works_for_a_read_only_user(job):
    job.connect_as("reader")
    job.source("""
        CREATE TABLE base ENGINE = MergeTree ORDER BY number AS SELECT * FROM numbers(5);
        CREATE VIEW t AS SELECT number * 2 AS even FROM base""")
    job.assert_sync_is_exact()


@pytest.mark.parametrize("user", ["reader", "limit_ro2"])
def test_a_read_only_user_who_asks_for_a_direct_export_is_told_and_streams(job, user):
    job.connect_as(user)
    job.config["staging"]["named_collection"] = job.servers.named_collection
    job.replicate("t", export="direct")
    for script in (SOURCE, CHANGES):
        job.source(script)
        assert "INSERT INTO FUNCTION" not in job.run("plan", "--sql").stdout
        assert "cannot export directly" in job.run("sync").stderr
        job.assert_equal_to_source()
    assert "cannot export directly" not in job.run("sync").stderr
    assert "`readonly`" in job.run("check", exits=1).stdout


def test_a_row_policy_decides_which_rows_are_copied(new_job):
    job = new_job("test_row_policy")
    job.connect_as("tenant")
    visible = "SELECT * FROM t WHERE tenant = 1"
    job.source("""
        CREATE TABLE t (id UInt32, tenant UInt8) ENGINE = MergeTree ORDER BY id;
        INSERT INTO t SELECT number, number % 3 FROM numbers(90)""")
    assert job.sync().rows_staged == 30
    job.assert_equal_to_source(query=visible)
    job.source("""
        ALTER TABLE t UPDATE tenant = if(id = 3, 1, 0) WHERE id IN (3, 4);
        INSERT INTO t VALUES (100, 1), (101, 2)""")
    job.sync()
    job.assert_equal_to_source(query=visible)
