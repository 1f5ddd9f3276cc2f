from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waits.core.times import LONGEST_WAIT, format_duration, iso, parse_duration

quick = settings(max_examples=100, derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "1.5s": 1.5,
        "500ms": 0.5,
        "500MS": 0.5,
        "10m": 600,
        "1h30m": 5400,
        " 1H 30M ": 5400,
        "2d": 172800,
        "7d": 604800,
    }.items(),
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "0ms", "-5", "7d1s", "1h30", "m", "1w", "1e3", "nan", "1.5.5s", "9" * 400]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"not a duration|above zero"):
        parse_duration(text)


@quick
@given(st.integers(1, LONGEST_WAIT))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@quick
@given(st.lists(st.sampled_from("0123456789.dhmsMS -e"), max_size=8).map("".join))
def test_any_text_is_a_duration_in_range_or_refused(text):
    try:
        assert 0 < parse_duration(text) <= LONGEST_WAIT
    except ValueError as problem:
        assert repr(text) in str(problem)


def test_times_are_shown_in_utc():
    assert iso(datetime.fromisoformat("2026-03-02T10:00:00.5+01:00")) == "2026-03-02T09:00:00Z"
