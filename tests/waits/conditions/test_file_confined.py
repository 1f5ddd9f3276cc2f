"""File waits for a caller on another machine."""

import asyncio
import os

import pytest

from waits.conditions.file import File
from waits.core.engine import Wait
from waits.core.spec import Bounds, Sources
from waits.core.verdict import Stop
from waits.sources import files

pytestmark = pytest.mark.real_time


@pytest.fixture
def root(tmp_path):
    """Beside it is the folder `logs-private`, which holds `app.log`."""
    (tmp_path / "logs-private").mkdir()
    (tmp_path / "logs-private" / "app.log").write_text("ready, and private\n")
    (tmp_path / "logs" / "web").mkdir(parents=True)
    return tmp_path.resolve() / "logs"


def confined(path, *roots):
    return File.load({"target": str(path), "match": "ready"}).confined(Bounds(file_roots=roots))


def refusal(path, *roots):
    with pytest.raises(Stop) as stop:
        confined(path, *roots)
    return stop.value.verdict


async def run(spec, report=lambda state: None):
    async with Sources({}) as sources:
        return await spec.run(Wait(20, report=report), sources)


def point(link, target):
    link.with_name("new").symlink_to(target)
    if link.is_dir():
        link.rename(link.with_name("old"))
    link.with_name("new").rename(link)


@pytest.mark.parametrize("path", ["web/app.log", "web/../web/app.log", "link", "../alias/link"])
async def test_a_path_that_leads_into_a_root_is_read(path, root):
    (root / "web" / "app.log").write_text("ready\n")
    (root / "link").symlink_to("web/app.log")
    (root.parent / "alias").symlink_to(root)

    verdict = await run(confined(root / path, root.parent / "other", root))

    assert verdict.fields["line"] == "ready"


@pytest.mark.parametrize(
    "path",
    [
        "../logs-private/app.log",
        "../logs-private/absent.log",
        "absent/../../logs-private/app.log",
        "folder/app.log",
        "folder/../app.log",
        "link",
        "dangling",
        "..",
    ],
)
def test_a_path_that_leads_out_is_refused_up_front(path, root):
    (root / "folder").symlink_to("../logs-private")
    (root / "link").symlink_to("../logs-private/app.log")
    (root / "dangling").symlink_to("../absent")

    verdict = refusal(root / path, root)

    assert (verdict.result, verdict.reason) == ("denied", "not_allowed")
    assert verdict.message == f"{root / path} is outside the server's file_roots."


def test_with_no_roots_nothing_is_allowed(root):
    assert refusal(root / "app.log").reason == "not_allowed"


@pytest.mark.parametrize("path", ["app.log", "~/app.log"])
def test_a_relative_path_is_invalid(path, own_home):
    assert refusal(path, own_home).result == "invalid"


def test_a_caller_cannot_choose_the_roots(root):
    with pytest.raises(Stop, match="no key 'roots'"):
        File.load({"target": str(root), "match": "x", "roots": [str(root)]})


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("web/app.log", "logs-private/app.log"),
        ("web/app.log", "logs-private/absent.log"),
        ("web/app.log", "logs-private"),
        ("web", "logs-private"),
    ],
)
async def test_a_symlink_that_comes_later_gets_the_same_refusal(link, target, exists, root):
    log, states = root / "web" / "app.log", asyncio.Queue()
    if exists:
        log.write_text("starting\n")
    waiting = asyncio.create_task(run(confined(log, root), states.put_nowait))
    await states.get()

    point(root / link, root.parent / target)

    assert await waiting == refusal(log, root)


@pytest.mark.parametrize(
    ("link", "target"), [("web/app.log", "logs-private/app.log"), ("web", "logs-private")]
)
async def test_also_between_the_check_and_the_opening(link, target, root, monkeypatch):
    log, resolve = root / "web" / "app.log", files.resolve_within

    def overtaken(path, roots):
        real = resolve(path, roots)
        point(root / link, root.parent / target)
        return real

    monkeypatch.setattr(files, "resolve_within", overtaken)

    assert await run(confined(log, root)) == refusal(log, root)


@pytest.mark.parametrize("name", ["app.log", "absent.log", ""])
async def test_a_symlink_loop_does_not_hide_the_rest_of_the_path(name, root):
    os.symlink("loop", root / "loop")
    os.symlink("../logs-private", root / "folder")

    assert refusal(root / "loop/../folder" / name, root).reason == "not_allowed"
