import asyncio
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest

from waits.conditions import file
from waits.conditions.file import File
from waits.core.engine import Wait
from waits.core.spec import Sources
from waits.sources import files
from waits.sources.files import Tail

pytestmark = pytest.mark.real_time


@pytest.fixture
def log(tmp_path):
    (tmp_path / "build").mkdir()
    return tmp_path / "build" / "server.log"


@pytest.fixture
async def looks(monkeypatch):
    """Gets the path whenever a wait has read all there is."""
    looks, read, loop = asyncio.Queue(), Tail.read, asyncio.get_running_loop()

    def counted(tail):
        yield from read(tail)
        loop.call_soon_threadsafe(looks.put_nowait, tail._path)

    monkeypatch.setattr(Tail, "read", counted)
    return looks


@pytest.fixture
def events_only(monkeypatch):
    monkeypatch.setattr(file, "SLOW_POLL", 3600)


@pytest.fixture
def resting(caller, looks):
    """Starts a wait for the line `ready`, and returns it once it has nothing left to read."""

    async def start(path):
        values = {"target": str(path), "match": "^ready$", "timeout": 20}
        waiting = asyncio.create_task(caller.wait("file", **values))
        await looks.get()
        await looks.get()  # a new watch is followed by another look
        return waiting

    return start


def append(path, text):
    with path.open("a") as stream:
        stream.write(text)


def replace_by_rename(log):
    log.with_suffix(".new").write_text("ready\n")
    log.with_suffix(".new").rename(log)


def rotate(log):
    log.rename(log.with_suffix(".1"))
    log.write_text("ready\n")


def rotate_with_last_words(log):
    append(log.rename(log.with_suffix(".1")), "ready")
    log.write_text("new\n")


def truncate_under_a_writer_that_keeps_its_position(log):
    with log.open("w") as stream:
        stream.seek(3_000_000)
        stream.write("ready\n")


def make_the_folder_again(log):
    shutil.rmtree(log.parent)
    log.parent.mkdir()
    log.write_text("ready\n")


CHANGES = {
    "appended": lambda log: append(log, "ready\n"),
    "truncated": lambda log: log.write_text("ready\n"),
    "rewritten at the same size": lambda log: log.write_text("ready\nup\n"),
    "truncated and grown": lambda log: log.write_text("ready\n" + "more\n" * 50),
    "truncated with a hole": truncate_under_a_writer_that_keeps_its_position,
    "replaced": replace_by_rename,
    "rotated": rotate,
    "rotated with last words": rotate_with_last_words,
    "folder made again": make_the_folder_again,
}


@pytest.mark.parametrize("change", CHANGES)
async def test_an_event_brings_the_line(change, log, resting, events_only):
    log.write_text("starting\n")
    waiting = await resting(log)

    CHANGES[change](log)

    assert (await waiting)["line"] == "ready"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
async def test_a_line_that_is_there_counts_however_it_was_saved(encoding, log, caller):
    mark = "\ufeff" if "16" in encoding else ""
    log.write_bytes(f"{mark}prêt\r\nprêt too\r\n".encode(encoding))

    verdict = await caller.wait("file", target=str(log), match="^prêt$", timeout=20)

    assert (verdict["result"], verdict["path"], verdict["line"]) == ("ok", str(log), "prêt")


@pytest.mark.parametrize("target", ["a b.log", "~/a b.log"])
async def test_a_path_may_start_here_or_at_home(target, own_home, caller):
    (own_home / "a b.log").write_text("ready\n")

    verdict = await caller.wait("file", target=target, match="ready", timeout=20)

    assert verdict["path"] == str(own_home / "a b.log")


async def test_a_folder_whose_name_is_not_utf8(tmp_path, caller):
    log = tmp_path / os.fsdecode(b"caf\xe9") / "log"
    log.parent.mkdir()
    log.write_text("ready\n")

    assert (await caller.wait("file", target=str(log), match="ready"))["result"] == "ok"


async def test_the_file_and_its_folders_may_come_later(tmp_path, caller, resting, events_only):
    log = tmp_path / "a" / "b" / "server.log"
    waiting = await resting(log)
    await caller.reaches("not_found")

    log.parent.mkdir(parents=True)
    log.touch()
    await caller.reaches("no_match")
    append(log, "ready\n")

    assert (await waiting)["result"] == "ok"


async def test_a_folder_that_is_made_again_is_watched_again(log, caller, resting, events_only):
    waiting = await resting(log)

    log.parent.rmdir()
    log.parent.mkdir()
    log.touch()
    await caller.reaches("no_match")
    append(log, "ready\n")

    assert (await waiting)["result"] == "ok"


async def test_a_symlink_is_followed_into_another_folder(log, tmp_path, resting, events_only):
    (tmp_path / "link").symlink_to(log)
    waiting = await resting(tmp_path / "link")

    log.write_text("ready\n")

    assert (await waiting)["result"] == "ok"


async def test_a_change_that_sends_no_event_is_found(log, tmp_path, resting, monkeypatch):
    monkeypatch.setattr(file, "SLOW_POLL", 0.05)
    (tmp_path / "old").mkdir()
    (tmp_path / "current").symlink_to("old")
    log.write_text("ready\n")
    waiting = await resting(tmp_path / "current" / log.name)

    (tmp_path / "next").symlink_to("build")
    (tmp_path / "next").rename(tmp_path / "current")

    assert (await waiting)["result"] == "ok"


async def test_half_a_line_is_not_a_line(log, resting, events_only, monkeypatch):
    monkeypatch.setattr(files, "QUIET", 3600)
    log.write_text("ready")
    waiting = await resting(log)
    assert not waiting.done()

    append(log, " or not\nready\n")

    assert (await waiting)["result"] == "ok"


async def test_a_last_line_with_no_end_counts_once_the_file_is_quiet(log, caller):
    log.write_text("ready")
    os.utime(log, (1, 1))

    assert (await caller.wait("file", target=str(log), match="^ready$"))["line"] == "ready"


@pytest.mark.parametrize("make", [Path.mkdir, os.mkfifo])
@pytest.mark.parametrize("later", [False, True])
async def test_what_is_not_a_regular_file_is_invalid(make, later, log, caller, resting):
    waiting = await resting(log) if later else caller.wait("file", target=str(log), match="x")

    make(log)

    verdict = await waiting
    assert (verdict["result"], verdict["reason"]) == ("invalid", "not_a_file")


@pytest.mark.parametrize("target", ["a\0b", "x" * 256, "x/" * 2048])
async def test_a_path_that_no_file_can_have_is_invalid(target, caller):
    assert (await caller.wait("file", target=target, match="x"))["result"] == "invalid"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda log: None, "not_found"),
        (Path.touch, "no_match"),
        (lambda log: log.symlink_to(log), "unreadable"),
    ],
)
async def test_a_timeout_says_what_is_missing(make, reason, log, caller):
    make(log)
    waiting = asyncio.create_task(caller.wait("file", target=str(log), match="x"))

    await caller.reaches(reason)
    caller.current.deadline = 0
    caller.current.signal.set()

    verdict = await waiting
    assert (verdict["result"], verdict["reason"]) == ("timeout", reason)


async def test_the_deadline_holds_while_scanning(log, caller):
    with log.open("wb") as stream:
        stream.seek(2**40)  # a hole, which takes no room
        stream.write(b"\nready\n")

    verdict = await caller.wait("file", target=str(log), match="ready", timeout=0.2)

    assert verdict["result"] == "timeout"


async def test_at_rest_neither_its_own_reads_nor_other_files_wake_it(
    log, resting, looks, events_only
):
    log.write_text("starting\n")
    waiting = await resting(log)
    other = log.with_name("other.log")
    neighbour = await resting(other)

    other.write_text("ready\n")
    await neighbour

    assert log not in [looks.get_nowait() for _ in range(looks.qsize())]
    append(log, "ready\n")
    assert (await waiting)["result"] == "ok"


async def test_waits_on_one_folder_share_a_watch_that_ends_with_them(log, events_only):
    def watches():
        return [each for each in threading.enumerate() if each.name == f"watch {log.parent}"]

    states, paths = asyncio.Queue(), [log, log.with_name("other.log")]
    async with Sources({}) as sources:
        specs = [File.load({"target": str(path), "match": "ready"}) for path in paths]
        waits = [
            asyncio.create_task(spec.run(Wait(20, report=states.put_nowait), sources))
            for spec in specs
        ]
        for _ in waits:
            await states.get()
        assert len(watches()) == 1

        for path, waiting in zip(paths, waits, strict=True):
            path.write_text("ready\n")
            assert (await waiting).ok

    assert watches() == []


@pytest.mark.parametrize("modified", [0, 1000])
def test_a_last_line_with_no_end_is_not_searched_at_every_look(log, modified):
    def look(text):
        append(log, text)
        os.utime(log, (modified, modified))
        return b"".join(tail.read())

    with closing(Tail(log)) as tail:
        assert [look("rea"), look(""), look("dy")] == [b"rea\n", b"", b"ready\n"]
