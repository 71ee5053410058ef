"""A Buffer table arrives as its destination will be once the buffer is flushed."""

import random

import pytest

from harness import SEED, both_exports, local_stack

pytestmark = both_exports

ENGINE = "Buffer({db}, base, 1, 9999, 9999, 99999, 99999, 99999999, 99999999)"
BUFFER = f"CREATE TABLE t AS base ENGINE = {ENGINE}"
COLUMNS = "(id UInt8, qty Nullable(Int8), note String, rev UInt8, dead UInt8, sign Int8)"
KEYS = 150


def any_rows(rng, key):
    """So few values that versions tie, and that rows come back to what was flushed."""
    choices = (["NULL", 1, 2], ["'a'", "'b'"], [1, 2], [0, 0, 1])
    return [(key, *map(rng.choice, choices), 1) for _ in range(rng.randrange(6))]


def states_and_cancellations(rng, key):
    states = [(key, rng.choice([1, 2]), "'a'", 1, 0) for _ in range(3)]
    return [(*state, sign) for state in states for sign in (1, -1)][: rng.randrange(7)]


ENGINES = {
    "replacing": ("ReplacingMergeTree", any_rows),
    "tombstones": ("ReplacingMergeTree(rev, dead)", any_rows),
    "coalescing": ("CoalescingMergeTree", any_rows),
    "coalescing one column": ("CoalescingMergeTree(qty)", any_rows),
    "summing": ("SummingMergeTree(rev)", any_rows),
    "collapsing": ("CollapsingMergeTree(sign)", states_and_cancellations),
}


def assert_flush_changes_nothing(job, query):
    job.sync()
    job.source("OPTIMIZE TABLE t")  # flushes the buffer
    job.assert_equal_to_source(query=query)
    assert job.sync().rows_staged == 0


def insert_in_turns(job, table, histories):
    """One insert for each step, so that a key's rows lie in parts of their own."""
    for step in range(max(map(len, histories))):
        rows = [", ".join(map(str, rows[step])) for rows in histories if step < len(rows)]
        job.source(f"INSERT INTO {table} VALUES ({'), ('.join(rows)})")


@pytest.mark.parametrize("engine", ENGINES)
def test_rows_arrive_as_a_flush_will_leave_them(job, engine):
    definition, history = ENGINES[engine]
    rng = random.Random(SEED)
    histories = [history(rng, key) for key in range(KEYS)]
    cuts = [(rows, rng.randrange(len(rows) + 1)) for rows in histories]
    job.source(f"""
        CREATE TABLE base {COLUMNS} ENGINE = {definition} ORDER BY id;
        SYSTEM STOP MERGES base;
        {BUFFER}""")
    insert_in_turns(job, "base", [rows[:cut] for rows, cut in cuts])
    insert_in_turns(job, "t", [rows[cut:] for rows, cut in cuts])
    assert_flush_changes_nothing(job, "SELECT * FROM base FINAL")


def test_the_last_buffered_row_of_a_key_wins(job):
    job.source(f"""
        CREATE TABLE base (id UInt8, qty Int8, sign Int8) ENGINE = CollapsingMergeTree(sign) ORDER BY id;
        {BUFFER};
        INSERT INTO t VALUES (1, 5, 1), (2, 5, 1);
        INSERT INTO t VALUES (1, 5, -1), (1, 6, 1), (2, 5, -1)""")
    job.sync()
    job.assert_target("SELECT id, qty FROM {db}.t", (1, 6))


def test_values_of_any_type_are_coalesced(job):
    job.source(f"""
        CREATE TABLE base (
            id UInt8, tag LowCardinality(Nullable(String)), seen Nullable(DateTime('UTC')),
            list Array(UInt8), pair Tuple(a UInt8, b String), prices Map(String, UInt8), doc JSON,
            twice UInt16 ALIAS id * 2
        ) ENGINE = CoalescingMergeTree ORDER BY id;
        {BUFFER};
        INSERT INTO base VALUES (1, 'a', 5, [1], (1, 'a'), map('a', 1), '{{"n":1}}');
        INSERT INTO t VALUES (1, NULL, 3, [2], (2, 'b'), map('b', 2), '{{"n":2}}')""")
    assert_flush_changes_nothing(job, "SELECT *, twice FROM base FINAL")


def test_buffered_states_are_merged(job):
    insert = "SELECT number % 3, uniqExactState(number) FROM numbers({}, 9) GROUP BY 1"
    job.source(f"""
        CREATE TABLE base (id UInt8, users AggregateFunction(uniqExact, UInt64))
        ENGINE = AggregatingMergeTree ORDER BY id;
        {BUFFER};
        INSERT INTO base {insert.format(0)};
        INSERT INTO t {insert.format(6)}""")
    assert_flush_changes_nothing(job, "SELECT id, finalizeAggregation(users) users FROM base FINAL")


@local_stack
def test_a_buffer_before_two_shards(job, shard_2):
    create = "CREATE TABLE part (id UInt8, note String) ENGINE = ReplacingMergeTree ORDER BY id"
    shard_2.run(f"{create}; \n INSERT INTO part VALUES (1, 'far'), (2, 'far'), (3, 'far')")
    job.source(f"""{create};
        INSERT INTO part VALUES (4, 'near');
        CREATE TABLE base AS part ENGINE = Distributed(two_shards, {{db}}, part, id);
        {BUFFER};
        INSERT INTO t VALUES (3, 'new'), (1, 'new'), (1, 'far'), (4, 'new')""")
    job.sync()
    job.assert_target("SELECT id, note FROM {db}.t", (1, "far"), (2, "far"), (3, "new"), (4, "new"))


def test_aggregates_that_depend_on_order(job):
    insert = """SELECT toString(number % 50), number, number, [number],
        initializeAggregation('anyLastState', number) FROM numbers({}, {})
        SETTINGS optimize_on_insert = 0"""
    job.source(f"""
        CREATE TABLE base (
            id String, oldest SimpleAggregateFunction(any, UInt64),
            newest SimpleAggregateFunction(anyLast, UInt64),
            seen SimpleAggregateFunction(groupArrayArray, Array(UInt64)),
            state AggregateFunction(anyLast, UInt64)
        ) ENGINE = AggregatingMergeTree ORDER BY id;
        {BUFFER};
        INSERT INTO base {insert.format(0, 30)};
        INSERT INTO t {insert.format(30, 2000)}""")
    query = "SELECT * REPLACE finalizeAggregation(state) AS state FROM base FINAL"
    assert_flush_changes_nothing(job, query)


@pytest.mark.parametrize(("engine", "hits"), [("Replacing", 2), ("Summing", 3)])
def test_a_buffer_whose_columns_differ_from_its_destinations(job, engine, hits):
    job.source(f"""
        CREATE TABLE base (id UInt8, mood Enum8('calm' = 1), hits UInt8)
        ENGINE = {engine}MergeTree ORDER BY id;
        CREATE TABLE t (id UInt8, mood String, hits UInt8, extra String) ENGINE = {ENGINE};
        INSERT INTO base SELECT number, 'calm', 1 FROM numbers(9);
        INSERT INTO t VALUES (5, 'calm', 2, '')""")
    job.sync()
    job.assert_target("SELECT mood, hits FROM {db}.t WHERE id = 5", ("calm", hits))
