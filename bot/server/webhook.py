"""`POST /webhook`. GitLab never retries, and disables a hook that keeps failing."""

import asyncio
import base64
import hmac
import json

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from bot.keeper.events import read_event
from bot.keeper.keeper import Keeper
from bot.server.bodies import read_body
from bot.settings import Settings
from waits.core.spec import reject
from waits.core.verdict import NotYet

LARGEST_PAYLOAD = 25 * 1024 * 1024
STORE_PATIENCE = 8.0
"""Seconds until a 503. GitLab itself gives up after ten."""

_NOT_AUTHENTIC = "The secret token or the signature is missing or wrong."


class Receiver:
    def __init__(self, keeper: Keeper, settings: Settings) -> None:
        self._keeper = keeper
        self._secret = settings.webhook_secret.get_secret_value().encode()
        self._signer = signer(settings.webhook_signing_token.get_secret_value())

    async def receive(self, request: Request) -> Response:
        response = await self._answer(request)
        self._keeper.meters.webhooks.labels(response.status_code).inc()
        return response

    async def _answer(self, request: Request) -> Response:
        sent = request.headers.get("x-gitlab-token", "").encode("latin-1")
        knows_secret = bool(self._secret) and hmac.compare_digest(sent, self._secret)
        if not knows_secret and not (self._signer and "webhook-signature" in request.headers):
            return _refuse(401, _NOT_AUTHENTIC)
        body = await read_body(request, LARGEST_PAYLOAD)
        if body is None:
            return _refuse(413, "The body is over 25 MB.")
        if not knows_secret and not self._is_signed(request, body):
            return _refuse(401, _NOT_AUTHENTIC)
        try:
            payload = json.loads(body)
        except (ValueError, RecursionError):
            payload = None
        if not isinstance(payload, dict):
            return _refuse(400, "The body is not a JSON object.")
        try:
            if event := read_event(payload):
                async with asyncio.timeout(STORE_PATIENCE):
                    await self._keeper.receive(event)
        except (NotYet, TimeoutError):
            return _refuse(503, "The bot cannot write to its database.")
        return Response(status_code=202)

    def _is_signed(self, request: Request, body: bytes) -> bool:
        try:
            if self._signer:
                self._signer.verify(body, dict(request.headers), json_parse=False)
        except (WebhookVerificationError, ValueError):
            return False
        return self._signer is not None


def signer(token: str) -> Webhook | None:
    try:
        # The library would skip stray characters, and then refuse every delivery.
        key = base64.b64decode(token.removeprefix("whsec_"), validate=True)
        return Webhook(key) if token else None
    except (ValueError, EmptyWebhookSecretError):
        reject("PINMERGE_WEBHOOK_SIGNING_TOKEN must be whsec_ and base64.", "bad_settings")


def _refuse(status: int, message: str) -> Response:
    return JSONResponse({"message": message}, status)
