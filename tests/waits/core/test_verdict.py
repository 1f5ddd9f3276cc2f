import pytest

from waits.core.secrets import redact
from waits.core.verdict import Result, head_moved, ok, state_in, unexpected


def test_exit_codes_are_those_of_the_interface():
    ones = ["head_moved", "conflict", "blocked", "failed", "closed", "denied", "cancelled", "error"]
    others = {"ok": 0, "invalid": 2, "not_in_time": 3, "timeout": 124}
    assert {each.value: each.exit_code for each in Result} == dict.fromkeys(ones, 1) | others


def test_ok_needs_no_reason():
    line = ok(sha="a").line("merge", 0.04004)
    assert line == {"condition": "merge", "result": "ok", "elapsed": 0.04, "sha": "a"}


def test_a_line_reads_back_as_its_verdict():
    verdict = head_moved("new_head", "It moved.", head="b")
    assert state_in(verdict.line("merge", 1)) == verdict


def test_an_unexpected_error_is_named_but_not_quoted():
    message = unexpected(KeyError("hunter2")).message
    assert "KeyError" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "text", ["a-plain-token", "glpat-a.b-c", "https://me:a-password@gitlab.test"]
)
def test_secrets_are_redacted(text):
    said = redact(f"No {text} here", {"GITLAB_TOKEN": "a-plain-token\n"})
    assert said in ("No [secret] here", "No https://[secret]@gitlab.test here")
