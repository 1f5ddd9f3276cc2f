import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from waits.sources.lines import LONGEST_LINE, Lines, Pattern, shown, tidy


def matching(pattern, *pieces):
    lines, pattern = Lines(), Pattern.parse(pattern)
    return [line.decode() for piece in pieces for _, line in pattern.find(tidy(lines.feed(piece)))]


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        ("ready", b"not yet\nall ready now\n", ["all ready now"]),
        ("a", b"a a a\n", ["a a a"]),
        ("ready", b"ready", []),
        ("ready", b"READY\n", []),
        ("(?i)prêt", "PRÊT\n".encode(), ["PRÊT"]),
        ("^ready$", b"one\r\nready\r\n", ["ready"]),
        ("^ready$", b"\xef\xbb\xbfready\n", ["ready"]),
        ("^caf. ready$", b"caf\xe9 ready\n", ["caf\ufffd ready"]),
        ("^ready$", b"\xf0\x9f\nready\n", ["ready"]),
        ("ready", b"\0ready\n", ["\0ready"]),
        ("^$", b"one\n\ntwo\n", [""]),
        ("x*", b"one\ntwo\n", ["one", "two"]),
        (r"\Atwo\z", b"one\ntwo\nthree\n", ["two"]),
        ("(?-m)^two$", b"one\ntwo\nthree\n", ["two"]),
        (r"one\stwo|(?s)one.two|one[^x]two|one\Ctwo", b"one\ntwo\n", []),
        ("\ufeffready\r\n", b"ready\n", ["ready"]),
        ("caf\udce9", b"ca\ncaf\xe9\n", ["caf\ufffd"]),
    ],
)
def test_which_lines_match_however_the_bytes_are_cut(pattern, text, found):
    assert matching(pattern, text) == found
    assert matching(pattern, *(bytes([byte]) for byte in text)) == found


ATOMS = ["a", "b?", ".", "^", "$", r"\b", r"\B", r"\s", r"\W*", "[^a]", "|", r"\A", r"\z", "(?s)"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(ATOMS), min_size=1, max_size=4).map("".join),
    st.lists(st.text("ab ", max_size=3), max_size=5),
)
def test_searching_many_lines_at_once_finds_what_searching_each_would(pattern, lines):
    text = "".join(f"{line}\n" for line in lines).encode()

    assert matching(pattern, text) == [line for line in lines if re2.search(pattern, line)]


def test_only_the_start_of_a_long_line_is_searched_and_the_next_line_is_whole():
    pieces = b"x" * (LONGEST_LINE - 4), b"keptlost", b"lost\nnext\n"

    assert [line[-5:] for line in matching("kept|next", *pieces)] == ["xkept", "next"]
    assert matching("lost", *pieces) == []


def test_a_line_that_never_ends_takes_bounded_memory():
    lines = Lines()
    for _ in range(5):
        lines.feed(b"x" * LONGEST_LINE)

    assert len(lines.unfinished) == LONGEST_LINE


@pytest.mark.parametrize("pattern", ["^(a+)+$", "(a|aa)*b", "(.*a){20}$"])
def test_a_pattern_that_would_backtrack_for_ever_ends(pattern):
    assert matching(pattern, b"a" * 500_000 + b"!\n") == []


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(ready", r"missing \): \(ready"),
        ("*.log", "repetition"),
        ("(?<!not )ready", "not an RE2 pattern"),
        (r"(a)\1", "invalid escape"),
        ("(a{1000}){1000}", "repetition"),
        ("one\ntwo", "one line"),
        ("\r\n", "one line"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_cause(pattern, cause):
    with pytest.raises(ValueError, match=cause):
        Pattern.parse(pattern)


def test_a_long_line_is_shown_cut_between_characters():
    assert shown(("a" + "🙂" * 1000).encode()) == "a" + "🙂" * 499
