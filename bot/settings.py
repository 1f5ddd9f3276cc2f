"""The bot's environment variables."""

from pydantic import SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PINMERGE_", env_ignore_empty=True)

    webhook_secret: SecretStr = SecretStr("")
    webhook_signing_token: SecretStr = SecretStr("")
    database_url: SecretStr = SecretStr("sqlite:///pinmerge.db")
    api_token: SecretStr = SecretStr("")
    config: str | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _trim(cls, value: object) -> object:
        """A value that was read from a file often ends in a line break."""
        return value.strip() if isinstance(value, str) else value

    @property
    def takes_webhooks(self) -> bool:
        return bool(self.webhook_secret or self.webhook_signing_token)
