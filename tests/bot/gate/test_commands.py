import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.gate.commands import LONGEST_COMMENT, Cancel, Merge, may_be_command, parse_command

SHA = "4f2a9c1e0b7d4f2a9c1e0b7d4f2a9c1e0b7d4f2a"
ASK = f"@pinmerge /merge {SHA}"
MB = 1_000_000


def parse(text):
    command = parse_command(text, "pinmerge")
    assert command is None or (may_be_command(text, "pinmerge") and may_be_command(text, None))
    return command


def cases(*texts):
    return pytest.mark.parametrize("text", texts, ids=lambda text: text.replace(SHA, "S")[:60])


@cases(
    ASK,
    f"@pinmerge merge {SHA}",
    f"`/merge {SHA}`",
    f"`/merge {SHA}`.",
    f"\n`/merge\t{SHA}`\r\n",
    f"/merge {SHA}",
    f"   /merge {SHA}",
    f"/merge\t{SHA}",
    ASK.upper(),
    f"`/MERGE {SHA}`",
    f"LGTM\r\n\r\n{ASK}\r\nThanks!\r\n",
    f"LGTM\n{ASK}",
    f"LGTM\\\n{ASK}",
    f"\ufeff{ASK}",
    f"\ufeff`/merge {SHA}`",
    ASK.replace(" ", "\u00a0"),
    f"`/merge\u00a0{SHA}`",
    f"@pinmerge   /merge   {SHA}  ",
    f"@pinmerge: /merge {SHA}",
    f"@pinmerge /merge `{SHA}`",
    f"@pinmerge /merge `{SHA}`.",
    f"@pinmerge `/merge {SHA}`",
    f"{ASK}.",
    f"@pinmerge /merge https://gitlab.test/shop/api/-/commit/{SHA}",
    f"@pinmerge /merge https://gitlab.test/shop/api/-/commit/{SHA}?merge_request_iid=3.",
    f"@pinmerge /merge <https://gitlab.test/shop/api/-/commit/{SHA}#note_1>",
    f"@pinmerge /merge https://gitlab.test/shop/api/-/merge_requests/3/diffs?commit_id={SHA}",
    f"> @pinmerge /merge 1234567\n\n{ASK}",
    f"```\n@pinmerge /merge 1234567\n```\n{ASK}",
    f">>>\n@pinmerge /merge 1234567\n>>>\n\n{ASK}",
    f">>>\nIs it ready?\n>>>\n{ASK}",
    f"```python\n>>> 1 + 1\n2\n>>>\n```\n{ASK}",
    f"It prints `a\nb` now.\n{ASK}",
    f"- tests pass\n- docs too\n\n{ASK}",
)
def test_every_form_asks_for_the_same_merge(text):
    assert parse(text) == Merge(SHA)


@pytest.mark.parametrize("length", [7, 8, 40, 64])
def test_a_sha_is_7_to_64_digits(length):
    assert parse(f"@pinmerge merge {'A' * length}") == Merge("a" * length)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("timeout=30m", {"timeout": 1800}),
        ("TIMEOUT=1H30M.", {"timeout": 5400}),
        ("timeout=1.5s", {"timeout": 1.5}),
        ("wait-for-people", {"wait_for_people": True}),
        ("--wait-for-people", {"wait_for_people": True}),
        ("squash", {"squash": True}),
        (
            "squash timeout=90 wait-for-people",
            {"squash": True, "timeout": 90, "wait_for_people": True},
        ),
    ],
)
def test_options_follow_the_sha(options, expected):
    assert parse(f"{ASK} {options}") == parse(f"`/merge {SHA} {options}`") == Merge(SHA, **expected)


@cases("@pinmerge /merge cancel", "@pinmerge merge CANCEL.", "`/merge cancel`", " /merge cancel")
def test_cancel_stands_in_place_of_the_sha(text):
    assert parse(text) == Cancel()


@cases(
    "",
    "LGTM",
    SHA,
    f"> {ASK}",
    f"> Someone said:\n{ASK}",
    f"> `/merge {SHA}`",
    f">>>\n{ASK}\n>>>",
    f">>>\nSomeone said:\n\n{ASK}\n>>>",
    f"```\n{ASK}\n```",
    f"```\n/merge {SHA}\n```",
    f"~~~\n{ASK}\n~~~",
    f"````\n```\n{ASK}\n```\n````",
    f"```\nnever closed\n\n{ASK}",
    f"- step\n  ```\n  {ASK}\n  ```",
    f"{'- ' * 30}deep\n\n```\n{ASK}\n```",
    f"    {ASK}",
    f"\t{ASK}",
    f"    `/merge {SHA}`",
    f"<pre>\n{ASK}\n</pre>",
    f"<!--\n{ASK}\n-->",
    f"Type `this:\n{ASK}\n` and wait.",
    f"`{ASK}`",
    f"Please {ASK}",
    f"LGTM /merge {SHA}",
    f"Then type `/merge {SHA}`",
    f"`/merge {SHA}` is what you type.",
    f"@pinmerge2 /merge {SHA}",
    f"@pinmerge-staging /merge {SHA}",
    f"@alice /merge {SHA}",
    "@alice",
    "@pinmerge merged this yesterday",
    "@pinmerge is our bot",
    f"/merged {SHA}",
    f"merge {SHA}",
)
def test_quotes_code_and_prose_are_no_commands(text):
    assert parse(text) is None


@cases(
    "@pinmerge",
    " @PinMerge \r\n",
    "@pinmerge /merge",
    "@pinmerge merge",
    "`/merge`",
    " /merge",
    f"@pinmerge /merge\n{SHA}",
    f"@pinmerge {SHA}",
    f"@pinmerge /mrege {SHA}",
    f"@pinmerge /merge{SHA}",
    "@pinmerge /merge main",
    "@pinmerge /merge 4f2a9c",
    f"@pinmerge /merge {'a' * 65}",
    "@pinmerge /merge https://gitlab.test/shop/api/-/commits/main",
    f"{ASK} {SHA}",
    f"{ASK} if the tests pass",
    f"{ASK} force",
    f"{ASK} squash=false",
    f"{ASK} timeout",
    f"{ASK} timeout=",
    f"{ASK} timeout=0",
    f"{ASK} timeout=-5m",
    f"{ASK} timeout=8d",
    f"{ASK} timeout=1m timeout=2m",
    f"{ASK} then=",
    f"@pinmerge /merge squash {SHA}",
    f"@pinmerge /merge cancel {SHA}",
)
def test_what_cannot_be_understood_is_invalid(text):
    command = parse(text)
    assert (command.result, command.reason) == ("invalid", "bad_command")


@cases(f"{ASK}\n{ASK}", f"{ASK}\n\n /merge cancel")
def test_two_commands_in_one_comment_are_refused(text):
    assert parse(text).reason == "several_commands"


def test_the_bots_name_is_no_pattern():
    assert parse_command(f"@merge.bot /merge {SHA}", "merge.bot") == Merge(SHA)
    assert parse_command(f"@merge-bot /merge {SHA}", "merge.bot") is None


def test_a_long_log_may_follow_a_command_but_not_bury_it():
    log = "a line of a log\n" * (MB // 16)
    assert parse(f"{ASK}\n\n{log}") == Merge(SHA)
    assert parse(f"{log}\n{ASK}").reason == "comment_too_long"
    assert parse(log) is None


@pytest.mark.parametrize(
    "unit", ["`", "` ``", "> ", "> a\nb\n", "- ", "[", "\\", " ", "\n", "@", " /merge\n"], ids=repr
)
def test_pathological_markdown_is_refused_without_being_parsed(unit, monkeypatch):
    monkeypatch.delattr(MarkdownIt, "parse")

    assert parse(f"{unit * (MB // len(unit))}\n{ASK}").reason == "comment_too_long"


@pytest.mark.parametrize("unit", ["` ``", "> ", "- ", "["], ids=repr)
def test_the_deepest_nesting_that_is_parsed_keeps_code_as_code(unit):
    nested = unit * ((LONGEST_COMMENT - 100) // len(unit))

    assert parse(f"{nested}\n\n```\n{ASK}\n```") is None


PIECES = st.sampled_from(
    [
        *("@pinmerge", "@PINMERGE", "/merge", "merge", "cancel", SHA, ASK, "squash", "word"),
        *(" ", "    ", "\t", "\n", "\r", "\r\n", "\u00a0", "\ufeff", "\u200b", "\u2028"),
        *("`", "```", ">", ">>>", "- ", ".", ":", "\\", "<pre>"),
    ]
)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(PIECES, max_size=8).map("".join))
def test_the_quick_test_misses_no_command(text):
    if parse_command(text, "pinmerge") is not None:
        assert may_be_command(text, "pinmerge")
        assert may_be_command(text, None)
