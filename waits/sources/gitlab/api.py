"""GitLab's REST conventions: the token, paging, and what each kind of failure means."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from waits.core.readings import Readings
from waits.core.verdict import NotYet, Stop, Verdict, denied, error, invalid
from waits.sources.gitlab.account import Account
from waits.sources.gitlab.budget import Budget
from waits.sources.gitlab.slots import Slots
from waits.sources.http import (
    Refused,
    open_client,
    raise_if_transient,
    reaching,
    read_json,
    retry_after,
)

T = TypeVar("T")


def route(project: str | int, *parts: str | int) -> str:
    """A path below a project, with each part kept whole, as a branch name with slashes must be."""
    return "projects/" + "/".join(quote(str(part), safe="") for part in (project, *parts))


class Api:
    """One call is one HTTP request: nothing here retries."""

    def __init__(
        self,
        account: Account,
        *,
        budget: Budget | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.account = account
        self.budget = budget or Budget(per_minute=None)
        self.on_call: Callable[[str], object] = lambda status: None
        """Told the HTTP status of each call, or "none"."""
        self._slots = Slots()
        self._readings = Readings()
        self._http = open_client(
            account.url,
            base_url=f"{account.url}/api/v4/",
            headers={"Authorization": f"Bearer {account.token}", "User-Agent": "pinmerge"},
            transport=transport,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def send_now(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send without queueing, for the one call that must not be delayed."""
        self.budget.charge()
        return await self._send(method, path, **options)

    async def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """The 2xx answer to a call made in its turn."""
        project = path.split("/")[1] if path.startswith("projects/") else ""
        await self.budget.spend(project)
        async with self._slots.one_for(project):
            response = await self._send(method, path, **options)
        if not response.is_success:
            raise Refused(self._refusal(response, path), response.status_code)
        return response

    async def get(self, path: str, parse: Callable[[Any], T], **params: Any) -> T:
        return parsed(await self._read(path, params), parse)

    async def find(self, path: str, parse: Callable[[Any], T], **params: Any) -> T | None:
        try:
            return await self.get(path, parse, **params)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    async def list(
        self,
        path: str,
        parse: Callable[[Any], T],
        *,
        down_to: Callable[[T], bool] = lambda item: False,
        **params: Any,
    ) -> list[T]:
        """Every page, or the pages up to one whose last item satisfies `down_to`."""
        items: list[T] = []
        page = 1
        while True:
            query = {**params, "per_page": 100, "page": page}
            response = await self._read(path, query)
            items += parsed(response, lambda rows: [parse(row) for row in _rows(rows)])
            # Notes are filtered after paging, so a short page need not be the last.
            more = response.headers.get("x-next-page") or "next" in response.links
            if not more or (items and down_to(items[-1])):
                return items
            page += 1

    def complaint(self, response: httpx.Response) -> str:
        """GitLab's own words for a refusal, on one short line."""
        try:
            body = response.json()
            words = body.get("message") or body.get("error_description") or body["error"]
        except (ValueError, AttributeError, KeyError):
            words = f"{response.status_code} {response.reason_phrase}"
        return " ".join(str(words).replace(self.account.token, "[token]").split())[:200].rstrip(".")

    async def _read(self, path: str, params: dict[str, Any]) -> httpx.Response:
        key = path, repr(params)
        return await self._readings.share(key, lambda: self.send("GET", path, params=params))

    async def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            with reaching("GitLab"):
                response = await self._http.request(method, path, **options)
        except (NotYet, Stop):
            self.on_call("none")
            raise
        self.on_call(str(response.status_code))
        # The general throttle answers in plain text; one endpoint's own limit answers in JSON.
        if response.status_code == 429 and not response.content.startswith(b"{"):
            self.budget.hold(retry_after(response))
        raise_if_transient(response, "GitLab")
        return response

    def _refusal(self, response: httpx.Response, path: str) -> Verdict:
        said = self.complaint(response)
        match response.status_code:
            case 401:
                return denied("bad_token", f"GitLab rejects the token ({said}); set GITLAB_TOKEN.")
            case 403:
                return denied("forbidden", f"The token may not use {path} ({said}).")
            case 404:
                return invalid("not_found", f"GitLab shows this token no {path} ({said}).")
            case status if response.is_redirect:
                hint = "check the scheme of GITLAB_URL, and whether the project has moved"
                return invalid("redirected", f"GitLab redirects {path} ({status}); {hint}.")
        return error("gitlab_refused", f"GitLab refuses {path} ({said}).")


def parsed(response: httpx.Response, parse: Callable[[Any], T]) -> T:
    data = read_json(response, "GitLab")
    try:
        return parse(data)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise NotYet("unreachable", "GitLab's answer is not in the form of its API.") from None


def _rows(data: object) -> list[Any]:
    if not isinstance(data, list):
        raise TypeError
    return data
