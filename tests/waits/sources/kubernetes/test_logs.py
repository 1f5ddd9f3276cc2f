from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waits.sources.kubernetes.logs import Cursor


def log(*lines):
    """`01.5Z a` is the line `a`, at a second and a half past nine."""
    return "".join(f"2026-03-02T09:00:{line}\n" for line in lines).encode()


def read(cursor, *blocks):
    cursor.rewind()
    return b"".join(map(cursor.advance, blocks)).decode().splitlines()


@pytest.mark.parametrize(
    ("first", "second", "new"),
    [
        (["01.1Z a"], ["01.1Z a"], []),
        (["01.1Z a", "01.2Z b"], ["01.1Z a", "01.2Z b", "01.3Z c"], ["c"]),
        (["01.1Z a"], ["01.1Z a", "01.2Z a"], ["a"]),
        (["01.1Z a", "01.1Z a"], ["01.1Z a", "01.1Z a", "01.1Z a"], ["a"]),
        (["01.000000001Z a"], ["01.000000001Z a", "01.000000002Z b"], ["b"]),
        (["01Z a", "01.15Z b"], ["01Z a", "01.15Z b", "01.2Z c"], ["c"]),
        (["01.1+02:00 a"], ["01.1+02:00 a", "01.2+02:00 b"], ["b"]),
        pytest.param(["01.1Z a"], ["01.2Z b"], ["b"], id="rotated"),
        pytest.param(["01.2Z a", "01.1Z b"], ["01.2Z a", "01.1Z b"], [], id="stderr overtakes"),
    ],
)
def test_a_reconnect_gives_only_new_lines(first, second, new):
    cursor = Cursor(None)

    assert read(cursor, log(*first)) == [line[-1] for line in first]
    assert read(cursor, log(*second)) == new
    assert read(cursor, log(*second)) == []


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, 12), max_size=30), st.lists(st.integers(0, 30)), st.integers(1, 12))
def test_each_line_comes_once_wherever_the_connection_breaks(times, breaks, size):
    lines = [f"{time / 2:04.1f}Z {number}" for number, time in enumerate(sorted(times))]
    cursor, seen = Cursor(None), []

    for end in [*breaks, len(lines)]:
        second = (cursor.rewind() or "00Z")[-3:-1]
        sent = [line for line in lines if line[:2] >= second][:end]
        seen += read(cursor, *(log(*sent[at : at + size]) for at in range(0, end, size)))

    assert seen == [str(number) for number in range(len(lines))]


def test_since_is_kept_to_within_the_second_that_the_server_cuts_it_to():
    cursor = Cursor(datetime(2026, 3, 2, 9, 0, 1, 500_000, tzinfo=UTC))

    assert cursor.rewind() == "2026-03-02T09:00:01Z"
    assert read(cursor, log("01.4Z old", "01.6Z new")) == ["new"]


def test_only_the_kubelets_timestamp_is_taken_off():
    lines = log("01Z 2026-03-02T09:00:00Z own", "02Z ", "03Z   indented")

    assert read(Cursor(None), lines) == ["2026-03-02T09:00:00Z own", "", "  indented"]


def test_the_kubelets_own_complaint_is_no_line_of_the_log():
    complaint = b"unable to retrieve container logs for containerd://1\n"

    assert read(Cursor(None), complaint, log("05Z a"), complaint) == ["a"]
