import json
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest

from bot.agents.polls.first_words import first_word
from bot.agents.polls.transcripts import LONGEST_LINE
from bot.cli.polls import main

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def record(command, at=0, **more):
    use = {"type": "tool_use", "name": "Bash", "input": {"command": command}}
    fields = {
        "type": "assistant",
        "timestamp": (NOON + timedelta(seconds=at)).isoformat(),
        "message": {"content": [{"type": "text", "text": "sleep 9; cat x"}, use]},
    }
    return json.dumps(fields | more) + "\n"


@pytest.fixture
def count(tmp_path, capsys):
    def count(*lines):
        (tmp_path / "a.jsonl").write_text("".join(lines), errors="surrogateescape")
        assert main([str(tmp_path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return count


def test_a_day_of_work_and_waiting_is_counted(count, tmp_path):
    counts = count(
        record("git push", 0),
        record("sleep 60; glab ci status", 10),
        record("sleep 30", 75),
        record("echo waiting", 110),
        record("echo waiting", 130),
        record("glab mr merge 12", 140),
        record("until curl -f localhost; do sleep 1; done", 150),
        record("git commit -m 'sleep 5; tail log'", 160),
    )

    assert (counts["commands"], counts["waiting"], counts["share"]) == (8, 4, 0.5)
    assert counts["unpinned_merges"] == 1
    assert counts["first_words"] == {"git": 2, "sleep": 2, "echo": 2, "glab": 1, "until": 1}
    assert counts["rules"] == {"empty_turn": 2, "sleep_then_check": 1, "sleep_loop": 1}
    assert counts["replacements"] == {"pinmerge wait ci": 3, "pinmerge wait http": 1}
    assert [each["commands"] for each in counts["bursts"]] == [3, 1]
    assert counts["bursts"][0] == {
        "commands": 3,
        "start": "2026-03-02T12:00:10Z",
        "seconds": 120,
        "replacement": "pinmerge wait ci",
        "file": str(tmp_path / "a.jsonl"),
        "line": 2,
    }


def test_repeats_are_judged_by_the_transcripts_clock_and_session(count):
    quick = [record("glab ci status", at, sessionId="a") for at in range(0, 300, 30)]
    slow = [record("glab ci status", at, sessionId="b") for at in range(0, 700, 70)]

    counts = count(*(line for pair in zip(quick, slow, strict=True) for line in pair))

    assert counts["rules"] == {"third_check": 8}


def test_a_long_pause_ends_a_burst_and_only_the_longest_are_kept(count):
    lines = [record("true", hour * 3600 + n) for hour in range(1, 13) for n in range(hour)]

    assert [each["commands"] for each in count(*lines)["bursts"]] == list(range(12, 2, -1))


def test_broken_lines_are_counted_and_other_records_are_passed_over(count):
    counts = count(
        "\ufeff" + record("ls").replace("\n", "\r\n"),
        "\n",
        *("not json\n", "[1]\n", "\udcff\n", "[" * 5000 + "\n"),
        record("ls", type="user"),
        record("ls", message={"content": "text"}),
        record("ls", message=None),
        record(None),
        record("true", timestamp="yesterday"),
        record("ls")[:40],
    )

    assert (counts["commands"], counts["waiting"], counts["broken_lines"]) == (2, 1, 5)
    assert counts["bursts"][0]["seconds"] is None


def test_a_giant_line_is_skipped_without_being_held(tmp_path, capsys):
    file = tmp_path / "a.jsonl"
    file.write_text(record("x" * 15 * LONGEST_LINE) + record("true"))

    tracemalloc.start()
    main([str(file), "--json"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    counts = json.loads(capsys.readouterr().out)
    assert (counts["commands"], counts["long_lines"], counts["bursts"][0]["line"]) == (1, 1, 2)
    assert peak < 5 * LONGEST_LINE


def test_folders_are_searched_and_no_file_counts_twice(tmp_path, capsys):
    (tmp_path / "deep").mkdir()
    for name in ("a.jsonl", "deep/b.JSONL", "named.txt", "unnamed.txt"):
        (tmp_path / name).write_text(record("ls"))

    main([str(tmp_path), str(tmp_path / "a.jsonl"), str(tmp_path / "named.txt"), "--json"])

    assert json.loads(capsys.readouterr().out)["commands"] == 3


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("# look\n(git status)", "git"),
        ("TOKEN='a hunter2' B=$(cat x y) curl x", "curl"),
        ("TOKEN=hunter2; glab ci status", "glab"),
        ("TOKEN=hunter2", "(assignment)"),
        ("/home/hunter2/.venv/bin/python3.12 x", "python3.12"),
        ("./hunter2.sh", "(path)"),
        ("hunter2", "(other)"),
        ("$hunter2 x", "(other)"),
        ("'hunter2", "(other)"),
        ("", "(other)"),
    ],
)
def test_only_a_known_name_is_shown_as_a_first_word(command, word):
    assert first_word(command) == word


@pytest.mark.real_time
@pytest.mark.parametrize("flags", [[], ["--json"]])
async def test_no_argument_or_value_is_printed(cli, tmp_path, flags):
    commands = ["hunter2", "A=hunter2 ls", "sleep 9; curl hunter2", "echo hunter2"]
    lines = [record(each, sessionId="hunter2", cwd="/hunter2") for each in commands]
    (tmp_path / "a.jsonl").write_text("".join(lines) + "{hunter2\n")

    done = await cli.run("polls", tmp_path, *flags)

    assert (done.code, done.stderr) == (0, "")
    assert "pinmerge wait http" in done.stdout
    assert "hunter2" not in done.stdout


@pytest.mark.parametrize(("paths", "cause"), [([], "PATH"), (["missing"], "'missing'")])
def test_there_is_no_default_path_and_a_missing_one_is_named(capsys, paths, cause):
    assert main(paths) == 2
    assert cause in capsys.readouterr().err
