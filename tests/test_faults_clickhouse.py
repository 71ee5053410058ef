"""ClickHouse's replies are cut short, stall or come late."""

import os
import time

import pytest

from harness import local_stack, steps
from harness.proxy import ALWAYS, Reply, Request, answer, hang_up
from harness.subjects import Subject

pytest_plugins = ["harness.faults"]
pytestmark = local_stack

WAKE_SECONDS = int(os.environ.get("BACKHAUL_TEST_WAKE_SECONDS", "3"))
ZSTD_FRAME_HEADER = bytes.fromhex("28b52ffd0058")
every_compression = pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])


def create_blocks(job, compression="none"):
    """A table that is exported in several blocks."""
    job.config["clickhouse"]["compression"] = compression
    job.source("""
        CREATE TABLE t (id Int64, note String) ENGINE = MergeTree PARTITION BY id % 4 ORDER BY id;
        INSERT INTO t SELECT number, hex(MD5(toString(number))) FROM numbers(2000)""")


def drop_framing(exchange):
    """Takes `compress=1` out of a request, and says whether it was there."""
    path = exchange.received.path
    exchange.received.path = path.replace("compress=1", "compress=0")
    return exchange.received.path != path


def in_frames(exchange, content):
    """Has ClickHouse send these bytes as it sends a result."""
    sql = f"SELECT unhex('{content.hex()}') FORMAT RawBLOB".encode()
    headers = exchange.received.headers | {"content-length": str(len(sql))}
    path = "/?compress=1&network_compression_method=lz4"
    exchange.received = Request("POST", path, headers, sql)
    return exchange.forward()


def between_blocks(exchange):
    """The first block alone, which is a well-formed result."""
    encoding = exchange.received.headers.pop("accept-encoding", None)
    is_framed = drop_framing(exchange)
    reply = exchange.forward()
    # The blocks are equally long, so each begins with the same counts and first column name.
    reply = reply.first(reply.body.index(reply.body[:12], 1))
    if is_framed:
        return in_frames(exchange, reply.body)
    if encoding != "zstd":
        return reply
    # A frame that stops after one stored block, as it does when the server has flushed.
    body = ZSTD_FRAME_HEADER + (len(reply.body) << 3).to_bytes(3, "little") + reply.body
    return Reply(200, body, reply.headers | {"Content-Encoding": "zstd"})


def inside_a_block(exchange):
    reply = exchange.forward()
    return reply.first(len(reply.body) * 3 // 8)


def before_any_byte(exchange):
    return exchange.forward().first(0)


@every_compression
@pytest.mark.parametrize("framing", ["unfinished", "chunked", "close"])
@pytest.mark.parametrize("cut", [before_any_byte, between_blocks, inside_a_block])
def test_an_export_that_is_cut_short_is_read_again(job, faults, cut, framing, compression):
    """With `chunked` and `close`, a proxy has hidden the cut: HTTP sees a whole reply."""
    create_blocks(job, compression)
    delivered = []

    def cut_short(exchange):
        delivered.append(cut(exchange))
        exchange.respond(delivered[0], framing)

    faults.clickhouse.on(steps.export, cut_short)
    job.assert_sync_is_exact()
    assert len(delivered) == 1


@pytest.mark.parametrize("framing", ["unfinished", "chunked"])
def test_no_cut_reply_is_mistaken_for_an_answer(job, faults, framing):
    """Empties the reply to each of a sync's queries in turn. It may fail, but not succeed wrongly."""
    subject = Subject(job)
    job.config["run"] = {"retry_for": "5s"}
    proxy = faults.clickhouse
    job.sync()
    for position in range(100):
        subject.write()
        rule = proxy.on(
            steps.anything, lambda ex: ex.respond(before_any_byte(ex), framing), skip=position
        )
        done = job.run("sync", exits=0 if framing == "unfinished" else (0, 1, 2))
        proxy.heal()
        if done.returncode != 0:
            job.sync()
        subject.assert_exact()
        if not rule.fired:
            break
    assert 3 < position < 99


@every_compression
def test_an_error_in_the_middle_of_an_export_publishes_nothing(job, compression):
    job.config["clickhouse"]["compression"] = compression
    job.source("""
        CREATE TABLE t (id Int64, note String ALIAS
            concat(hex(MD5(toString(id))), toString(throwIf(id = 299999, 'the last row is bad'))))
        ENGINE = MergeTree ORDER BY id;
        INSERT INTO t SELECT number FROM numbers(300000)""")
    assert "the last row is bad" in job.sync(exits=1).table()["error"]
    assert job.target_tables() == set()


@every_compression
def test_an_error_before_the_first_row_keeps_its_message(job, compression):
    job.config["clickhouse"]["compression"] = compression
    job.source("""
        CREATE TABLE t (id Int64, note UInt8 ALIAS throwIf(id = 1, 'the first row is bad'))
        ENGINE = MergeTree ORDER BY id;
        INSERT INTO t VALUES (1)""")
    assert "the first row is bad" in job.sync(exits=1).table()["error"]


@every_compression
def test_a_value_that_does_not_parse_is_named_by_its_error_alone(job, compression):
    job.config["clickhouse"]["compression"] = compression
    job.source("""
        CREATE TABLE t (id Int64, raw String, size Int32 ALIAS toInt32(raw))
        ENGINE = MergeTree ORDER BY id;
        INSERT INTO t VALUES (1, 'private')""")
    assert "private" not in job.assert_refused("CANNOT_PARSE_TEXT")


@pytest.mark.parametrize("obstacle", [None, "read-only user", "proxy"])
def test_lz4_gives_way_to_zstd_where_it_is_not_offered(job, faults, obstacle):
    create_blocks(job, "lz4")
    job.connect_as("reader" if obstacle == "read-only user" else "default")
    asked = []

    def relay(exchange):
        if steps.export(request := exchange.received):
            asked.append(
                "lz4" if "compress=1" in request.path else request.headers["accept-encoding"]
            )
        if obstacle == "proxy":
            drop_framing(exchange)
        exchange.relay()

    faults.clickhouse.on(steps.anything, relay, times=ALWAYS)
    job.assert_sync_is_exact()
    assert asked == ["zstd" if obstacle else "lz4"]


def test_a_frame_with_an_altered_value_is_read_again(job, faults):
    create_blocks(job, "lz4")
    [(note,)] = job.source("SELECT note FROM t WHERE id = 0")

    def alter(exchange):
        reply = exchange.forward()
        body = reply.body.replace(note[:12].encode(), b"x" * 12)
        altered.append(body != reply.body)
        exchange.respond(Reply(200, body, reply.headers))

    altered = []
    faults.clickhouse.on(steps.export, alter)
    job.assert_sync_is_exact()
    assert altered == [True]


def test_an_export_that_is_always_cut_fails_in_the_end(job, faults):
    create_blocks(job)
    job.config["run"] = {"retry_for": "1s"}
    faults.clickhouse.on(
        steps.export, lambda ex: ex.respond(ex.forward().first(999), "unfinished"), times=ALWAYS
    )
    assert job.sync(exits=1).statuses == {"t": "failed"}
    assert job.target_tables() == set()


def test_an_export_that_falls_silent_is_read_again(job, faults):
    create_blocks(job)
    job.config["clickhouse"]["timeout"] = "2s"
    gate = faults.clickhouse.hold(steps.export, at="midway")
    job.assert_sync_is_exact()
    assert len(gate.waiting) == 1


TOO_BUSY = (
    b"Code: 202. DB::Exception: Too many simultaneous queries. (TOO_MANY_SIMULTANEOUS_QUERIES)"
)


@pytest.mark.parametrize(
    "action",
    [answer(500, TOO_BUSY), answer(502, b"<html>Bad Gateway</html>"), answer(503), hang_up],
    ids=["too many queries", "502", "503", "hang-up"],
)
def test_passing_faults_are_tried_again(job, faults, action):
    create_blocks(job)
    rules = [faults.clickhouse.on(step, action, times=2) for step in (steps.export, steps.anything)]
    job.assert_sync_is_exact()
    assert [rule.fired for rule in rules] == [2, 2]


@pytest.mark.parametrize("meanwhile", ["holds requests", "answers 503"])
def test_a_service_that_is_slow_to_wake(job, faults, meanwhile):
    create_blocks(job)
    arrivals = []

    def wake(exchange):
        arrivals.append(time.monotonic())
        left = max(0, arrivals[0] + WAKE_SECONDS - arrivals[-1])
        if left and meanwhile == "answers 503":
            exchange.respond(Reply(503))
        else:
            time.sleep(left)
            exchange.relay()

    faults.clickhouse.on(steps.anything, wake, times=ALWAYS)
    job.assert_sync_is_exact()
