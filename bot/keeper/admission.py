"""What a caller of the API may have the bot look at, and how that is kept."""

import base64
import hashlib
import json
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

from bot.catalog import refuse_local, wait_spec
from bot.config import Config
from waits.core.spec import Bounds, Spec
from waits.core.verdict import Stop, error

Options = dict[str, Any]


class Admission:
    def __init__(self, config: Config, api_token: str) -> None:
        self._bounds = Bounds(frozenset(config.api.http_allow), config.api.file_roots)
        key = hashlib.sha256(b"pinmerge waits\0" + api_token.encode()).digest()
        self._cipher = Fernet(base64.urlsafe_b64encode(key))

    def admit(self, condition: str, options: Options) -> Spec:
        """The wait, kept within the operator's bounds. `Stop` says why there is none."""
        spec = wait_spec(condition)
        refuse_local(spec, options)
        return spec.load(options).confined(self._bounds)

    def seal(self, condition: str, options: Options) -> Options:
        """For the store. An HTTP wait's headers and URL may hold the caller's credentials."""
        if condition != "http":
            return options
        return {"sealed": self._cipher.encrypt(json.dumps(options).encode()).decode()}

    def unseal(self, stored: Options) -> Options:
        if "sealed" not in stored:
            return stored
        try:
            return dict(json.loads(self._cipher.decrypt(stored["sealed"])))
        except InvalidToken:
            message = "The bot's API token has changed since this wait began; ask again."
            raise Stop(error("token_changed", message)) from None
