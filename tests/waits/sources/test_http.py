import httpx
import pytest

from waits.sources.http import parse_url, retry_after


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("localhost:8000/up", "http://localhost:8000/up"),
        ("a.test/?next=http://b.test", "http://a.test/?next=http://b.test"),
        (" HTTPS://A.test:443/Up\n", "https://a.test/Up"),
        ("[::1]:8000", "http://[::1]:8000"),
        ("my_service/a b", "http://my_service/a%20b"),
    ],
)
def test_urls_are_read_as_curl_reads_them(typed, url):
    assert str(parse_url(typed)) == url


@pytest.mark.parametrize(
    "typed",
    [
        *("", "/up", ":8000", "http://", "http:/a.test", "ftp://a.test", "file:///up", "a b.test"),
        *("a.test:0", "a.test:65536", "a.test:http", "a..test", "http://[::1", "a.test/\udcff"),
    ],
)
def test_what_is_no_http_url_is_refused(typed):
    with pytest.raises(ValueError, match="not an http or https URL"):
        parse_url(typed)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("1.5", 1.5), ("-1", 0), ("soon", 0), ("9" * 400, 3600), ("1 Jan 2001 0:0 GMT", 0)],
    ids=lambda value: str(value)[:20],
)
def test_retry_after_is_kept_within_reason(header, seconds):
    assert retry_after(httpx.Response(503, headers={"Retry-After": header})) == seconds
