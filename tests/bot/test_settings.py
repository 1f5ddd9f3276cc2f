from bot.settings import Settings


def test_a_secret_from_a_file_saved_on_windows_reads_the_same(monkeypatch):
    monkeypatch.setenv("PINMERGE_API_TOKEN", "\ufeffa-token\r\n")
    assert Settings().api_token.get_secret_value() == "a-token"
