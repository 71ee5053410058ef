"""Tables whose rows live in another table: the engine beneath decides what is right."""

import pytest

from harness import both_exports, local_stack, stack

pytestmark = both_exports

COLUMNS = "(id UInt32, mood String, rev UInt8, dead UInt8)"


def versions(name="base"):
    return f"""
        CREATE TABLE {name} {COLUMNS} ENGINE = ReplacingMergeTree(rev, dead) ORDER BY id;
        SYSTEM STOP MERGES {name};
        """


def assert_moods(job, *rows):
    job.sync()
    job.assert_target("SELECT id, mood FROM {db}.t", *rows)


WRAPPERS = {
    "view": "CREATE VIEW t AS SELECT * FROM base",
    "view of a view": "CREATE VIEW v AS SELECT * FROM base; \n CREATE VIEW t AS SELECT * FROM v",
    "materialized view": f"""CREATE TABLE feed {COLUMNS} ENGINE = Null;
        CREATE MATERIALIZED VIEW t TO base AS SELECT * FROM feed""",
    "merge": "CREATE TABLE t AS base ENGINE = Merge({db}, '^base$')",
    "alias": "CREATE TABLE t ENGINE = Alias('{db}', 'base')",
    "buffer": "CREATE TABLE t AS base ENGINE = Buffer({db}, base, 1, 600, 600, 1e6, 1e6, 1e9, 1e9)",
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_exposes_no_unmerged_rows(job, wrapper):
    job.source(f"""{versions()} {WRAPPERS[wrapper]};
        INSERT INTO base VALUES (1, 'calm', 1, 0), (2, 'calm', 1, 0), (3, 'calm', 1, 0);
        INSERT INTO base VALUES (1, 'glad', 2, 0)""")
    assert_moods(job, (1, "glad"), (2, "calm"), (3, "calm"))
    job.source("""
        INSERT INTO base VALUES (2, '', 2, 1), (4, 'shy', 1, 0);
        SYSTEM START MERGES base;
        DELETE FROM base WHERE id = 3""")
    assert_moods(job, (1, "glad"), (4, "shy"))


def test_a_view_computes_over_final_rows_on_both_sides_of_a_join(job):
    job.source(f"""{versions()} {versions("names")}
        CREATE VIEW t AS SELECT b.id AS id, concat(n.mood, ' is ', b.mood) AS mood
        FROM base AS b JOIN names AS n ON b.id = n.id;
        INSERT INTO base VALUES (1, 'calm', 1, 0);
        INSERT INTO base VALUES (1, 'glad', 2, 0);
        INSERT INTO names VALUES (1, 'Al', 1, 0);
        INSERT INTO names VALUES (1, 'Alma', 2, 0)""")
    assert_moods(job, (1, "Alma is glad"))


def test_a_parameterized_view_is_refused_by_name(job):
    job.source(versions() + "CREATE VIEW t AS SELECT * FROM base WHERE id = {wanted:UInt32}")
    job.assert_refused(f"{job.db}.t", "parameter")


def test_a_materialized_view_over_its_own_aggregating_table(job):
    job.source("""
        CREATE TABLE orders (shop String, buyer UInt32) ENGINE = Null;
        CREATE MATERIALIZED VIEW t ENGINE = AggregatingMergeTree ORDER BY shop
        AS SELECT shop, uniqExactState(buyer) AS buyers FROM orders GROUP BY shop;
        INSERT INTO orders VALUES ('north', 1), ('north', 2), ('south', 1)""")
    job.assert_sync_is_exact()
    job.source("INSERT INTO orders VALUES ('north', 2), ('north', 3)")
    job.sync()
    job.assert_target("SELECT shop, buyers FROM {db}.t", ("north", "3"), ("south", "1"))


def test_a_key_in_two_merged_tables_arrives_once(job):
    job.source(f"""{versions("year_1")} {versions("year_2")}
        CREATE TABLE t AS year_1 ENGINE = Merge({{db}}, '^year_');
        INSERT INTO year_1 VALUES (1, 'calm', 1, 0), (2, 'glad', 5, 0);
        INSERT INTO year_2 VALUES (1, 'glad', 2, 0), (2, 'calm', 1, 0)""")
    assert_moods(job, (1, "glad"), (2, "glad"))
    job.source("INSERT INTO year_1 VALUES (1, '', 3, 1)")
    assert_moods(job, (2, "glad"))


def test_a_buffered_version_does_not_double_its_key(job):
    job.source(f"""{versions()} {WRAPPERS["buffer"]};
        INSERT INTO base VALUES (1, 'calm', 1, 0);
        INSERT INTO t VALUES (1, 'glad', 2, 0)""")
    job.sync()
    job.assert_target("SELECT id FROM {db}.t", (1,))
    job.source("OPTIMIZE TABLE t")  # flushes the buffer
    assert_moods(job, (1, "glad"))


@local_stack
def test_a_dictionary_loads_whole(job):
    job.source("""
        CREATE TABLE base (id UInt64, mood String) ENGINE = MergeTree ORDER BY id;
        INSERT INTO base VALUES (1, 'calm'), (2, 'calm');
        CREATE DICTIONARY t (id UInt64, mood String) PRIMARY KEY id
        SOURCE(CLICKHOUSE(DB '{db}' TABLE 'base')) LAYOUT(HASHED()) LIFETIME(0)""")
    job.assert_sync_is_exact()
    job.source("""
        ALTER TABLE base UPDATE mood = 'glad' WHERE id = 2;
        SYSTEM RELOAD DICTIONARY t""")
    assert_moods(job, ("1", "calm"), ("2", "glad"))


def distributed(cluster):
    return f"CREATE TABLE t AS base ENGINE = Distributed({cluster}, {{db}}, base, rand());\n"


@local_stack
def test_a_key_on_two_shards_arrives_once(job, shard_2):
    job.source(f"""{versions()} {distributed("two_shards")}
        INSERT INTO base VALUES (1, 'calm', 1, 0), (2, 'glad', 2, 0), (3, 'calm', 1, 0)""")
    shard_2.run(f"""{versions()}
        INSERT INTO base VALUES (1, 'glad', 2, 0), (2, 'calm', 1, 0), (4, 'calm', 1, 0)""")
    assert_moods(job, (1, "glad"), (2, "glad"), (3, "calm"), (4, "calm"))

    # Only the far shard changes, and its tombstone is for a row on the near one.
    shard_2.run("INSERT INTO base VALUES (3, '', 2, 1), (4, 'shy', 2, 0)")
    assert_moods(job, (1, "glad"), (2, "glad"), (4, "shy"))


@local_stack
def test_plain_shards_keep_their_duplicates_and_follow_deletes(job, shard_2):
    for shard in (job.clickhouse, shard_2):
        shard.run("""
            CREATE TABLE base (n UInt32) ENGINE = MergeTree ORDER BY n;
            INSERT INTO base SELECT number FROM numbers(300)""")
    job.source(distributed("two_shards"))
    assert job.assert_sync_is_exact().rows_staged == 600
    shard_2.run("DELETE FROM base WHERE n % 100 = 0; \n INSERT INTO base VALUES (5)")
    job.assert_sync_is_exact()


@local_stack
def test_a_shard_that_is_down_is_not_mistaken_for_deletes(job, shard_2):
    job.source(
        f"{versions()} {distributed('two_shards')} INSERT INTO base VALUES (1, 'near', 1, 0)"
    )
    shard_2.run(f"{versions()} INSERT INTO base VALUES (2, 'far', 1, 0)")
    job.sync()

    stack("stop", "clickhouse-2")
    job.source("INSERT INTO base VALUES (3, 'new', 1, 0)")
    # The limit cuts short the retries that wait for a server to come back.
    report = job.sync("--max-duration", "5s", exits=(1, 4))
    assert report.table()["status"] in ("failed", "incomplete")
    job.assert_target("SELECT id, mood FROM {db}.t", (1, "near"), (2, "far"))

    stack("up", "clickhouse-2")
    assert_moods(job, (1, "near"), (2, "far"), (3, "new"))


def test_a_materialized_view_that_lacks_part_of_its_tables_key(job):
    job.source("""
        CREATE TABLE feed (id UInt32, mood String) ENGINE = Null;
        CREATE TABLE base (id UInt32, mood String, day Date DEFAULT '2026-01-01')
        ENGINE = ReplacingMergeTree ORDER BY (day, id);
        CREATE MATERIALIZED VIEW t TO {db}.base AS SELECT id, mood FROM {db}.feed;
        INSERT INTO feed VALUES (1, 'old');
        INSERT INTO feed VALUES (1, 'new');
        INSERT INTO base VALUES (1, 'next', '2026-01-02')""")
    job.sync()
    job.assert_target("SELECT id, mood FROM {db}.t", (1, "new"), (1, "next"))


def test_summing_tables_are_combined_as_a_merge_would(job):
    job.source("""
        CREATE TABLE a (
            id UInt8, hits Int32, views Int32, top SimpleAggregateFunction(max, UInt8),
            rate Float64 ALIAS hits / greatest(views, 1)
        ) ENGINE = SummingMergeTree ORDER BY id;
        CREATE TABLE b AS a;
        CREATE TABLE t AS a ENGINE = Merge({db}, '^[ab]$');
        INSERT INTO a VALUES (1, 1, 2, 3), (2, 0, 0, 9);
        INSERT INTO b VALUES (1, 1, 2, 4)""")
    job.sync()
    rows = [(1, 2, 4, 0.5), (2, 0, 9, 0.0)]
    job.assert_target('SELECT id, hits, "top", rate FROM {db}.t', *rows)
