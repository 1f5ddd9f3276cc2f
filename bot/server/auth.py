"""The API token."""

import hmac

from fastapi import Request


def bears(request: Request, token: str) -> bool:
    scheme, given = _credentials(request)
    return scheme == "bearer" and hmac.compare_digest(given, token.encode())


def _credentials(request: Request) -> tuple[str, bytes]:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower(), given.strip().encode("latin-1")
