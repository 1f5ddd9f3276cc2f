"""Finding the GitLab and the token. Nothing here makes a call."""

import pytest

from waits.core.verdict import Stop
from waits.sources.gitlab.account import Account, find_account

URL = "https://gitlab.test"
SAVED = "[global]\ndefault = work\n[work]\nurl = https://saved.test/\nprivate_token = saved-token\n"


def refusal(environ):
    with pytest.raises(Stop) as stop:
        find_account(environ)
    assert stop.value.verdict.result == "invalid"
    return stop.value.verdict


def config(tmp_path, text=SAVED):
    (tmp_path / "saved.cfg").write_text(text)
    return {"PYTHON_GITLAB_CFG": str(tmp_path / "saved.cfg")}


@pytest.mark.parametrize(
    ("spelled", "url"),
    {
        "gitlab.test": URL,
        " HTTPS://GitLab.test:443/\n": URL,
        "https://gitlab.test/api/v4/": URL,
        "https://me:password@gitlab.test": URL,
        "http://gitlab.test:8080/Git/": "http://gitlab.test:8080/Git",
        "http://[::1]:8929": "http://[::1]:8929",
    }.items(),
)
def test_spellings_of_the_url(spelled, url):
    assert find_account({"GITLAB_URL": spelled, "GITLAB_TOKEN": "t"}).url == url


@pytest.mark.parametrize(
    "url", ["ftp://gitlab.test", "https://", "http://gitlab.test:port", "a b", "gitlab..test"]
)
def test_a_url_that_is_none_is_a_bad_setting(url):
    assert refusal({"GITLAB_URL": url, "GITLAB_TOKEN": "t"}).reason == "bad_settings"


def test_each_source_of_the_url_gives_way_to_the_one_before(tmp_path):
    names = {"GITLAB_URL": "a.test", "GITLAB_HOST": "b.test", "CI_SERVER_URL": "c.test"}
    environ = {**names, **config(tmp_path), "GITLAB_TOKEN": "t"}
    for name, host in {**names, "PYTHON_GITLAB_CFG": "saved.test"}.items():
        assert find_account(environ).url == f"https://{host}"
        environ[name] = ""


def test_with_no_url_at_all_it_is_gitlab_com(monkeypatch):
    monkeypatch.setattr("os.path.exists", lambda path: False)
    assert find_account({"GITLAB_TOKEN": "t"}).url == "https://gitlab.com"


def test_each_source_of_the_token_gives_way_to_the_one_before(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    environ = {
        "GITLAB_TOKEN": " first\n",
        "GITLAB_TOKEN_FILE": str(tmp_path / "token"),
        "GITLAB_PRIVATE_TOKEN": "private",
        **config(tmp_path),
    }
    for name, token in zip(environ, ["first", "from-file", "private", "saved-token"], strict=True):
        assert find_account(environ).token == token
        environ[name] = ""


def test_the_config_file_is_found_at_home(own_home):
    (own_home / ".python-gitlab.cfg").write_text(SAVED)
    assert find_account({}) == Account("https://saved.test", "saved-token")


def test_a_saved_token_goes_to_no_other_host(tmp_path):
    assert refusal({"GITLAB_URL": URL, **config(tmp_path)}).reason == "no_token"


@pytest.mark.parametrize(
    "text",
    [
        "saved-token\n",
        "[global]\ndefault = missing\n",
        SAVED + "timeout = saved-token\n",
        SAVED.replace("saved-token", "helper: ./no-such-program"),
    ],
    ids=["no section", "no server", "no number", "no helper"],
)
def test_a_broken_config_file_is_named_but_not_quoted(tmp_path, text):
    verdict = refusal(config(tmp_path, text))
    assert verdict.reason == "bad_settings"
    assert "saved.cfg" in verdict.message
    assert "saved-token" not in verdict.message


@pytest.mark.parametrize("content", [None, "hunter2".encode("utf-16"), b"hunter2\nhunter2\n"])
def test_a_token_file_that_holds_no_token_is_a_bad_setting(tmp_path, content):
    if content:
        (tmp_path / "token").write_bytes(content)
    verdict = refusal({"GITLAB_URL": URL, "GITLAB_TOKEN_FILE": str(tmp_path / "token")})
    assert verdict.reason == "bad_settings"
    assert "hunter2" not in verdict.message


def test_an_account_does_not_print_its_token():
    assert "hunter2" not in repr(Account(URL, "hunter2"))
