import re
from dataclasses import dataclass

import httpx

from waits.core.engine import Wait
from waits.core.spec import Sources, Spec, option
from waits.core.verdict import NotYet, Pending, Stop, Verdict, ok
from waits.sources.http import open_client, origin, parse_url, reaching, retry_after

LARGEST_BODY = 10_000_000
"""Characters of a body that are searched."""
MOST_REDIRECTS = 10

_TEXT_MISSING = Pending("text_missing", "The status is right, but the body lacks the text.")


def _parse_status(text: str) -> int:
    if not re.fullmatch(r"[2-5][0-9][0-9]", text.strip()):
        raise ValueError("a status is a number from 200 to 599")
    return int(text)


def _parse_header(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w!#$%&'*+.^`|~-]+) *:([\t -~]*)", text.strip(), re.ASCII)):
        raise ValueError("a header is 'Name: value', on one line and in ASCII")
    return found[1], found[2].strip()


@dataclass(frozen=True, kw_only=True)
class Http(Spec):
    """A GET answers with the status, and the text if one is given.

    Never fails: refused connections, certificates that are not trusted and other statuses are all
    waited out. Redirects are followed, unless the status asked for is one.
    """

    example = "pinmerge wait http http://localhost:8000/version --contains 78b3ba1"

    target: httpx.URL = option("URL", "an http or https URL", parse_url)
    status: int = option("N", "the status to wait for (default: 200)", _parse_status, default=200)
    contains: str | None = option("TEXT", "plain text that the body holds", str, default=None)
    header: tuple[tuple[str, str], ...] = option(
        "'K: V'", "a request header; may be repeated", _parse_header, default=()
    )

    async def run(self, wait: Wait, sources: Sources) -> Verdict:
        async def probe() -> Pending | Verdict:
            try:
                with reaching(self.target.netloc.decode()):
                    return await self._get(wait)
            except Stop as stop:
                # A new service's certificate often comes a little after the service.
                if stop.verdict.reason != "untrusted_certificate":
                    raise
                raise NotYet(stop.verdict.reason, stop.verdict.message) from None

        return await wait.repeat(probe)

    async def _get(self, wait: Wait) -> Pending | Verdict:
        url = self.target
        for _ in range(MOST_REDIRECTS + 1):
            headers = httpx.Headers({"Accept-Encoding": "identity", "User-Agent": "pinmerge"})
            if origin(url) == origin(self.target):  # they may hold credentials
                headers.update(list(self.header))
            async with (
                open_client(str(url), timeout=30) as client,
                client.stream("GET", url, headers=headers) as response,
            ):
                if not response.next_request or 300 <= self.status < 400:
                    return await self._judge(wait, response)
                url = response.next_request.url
        return Pending("too_many_redirects", f"There are more than {MOST_REDIRECTS} redirects.")

    async def _judge(self, wait: Wait, response: httpx.Response) -> Pending | Verdict:
        status = response.status_code
        if status != self.status:
            message = f"The status is {status}, not {self.status}."
            return Pending("wrong_status", message, {"status": status}, hold=retry_after(response))
        if self.contains is None:
            return ok(status=status)
        recent, size = "", 0
        async for text in response.aiter_text():
            recent = recent[-len(self.contains) :] + text
            if self.contains in recent:
                return ok(status=status)
            wait.enter(_TEXT_MISSING)  # the body may never end
            if (size := size + len(text)) > LARGEST_BODY:
                break
        return _TEXT_MISSING
