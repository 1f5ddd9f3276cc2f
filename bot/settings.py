"""The bot's environment variables."""

from pydantic import SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from waits.core.spec import reject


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
        """A value from a file often ends in a line break, and may start with a BOM."""
        return value.removeprefix("\ufeff").strip() if isinstance(value, str) else value

    @field_validator("*")
    @classmethod
    def _is_text(cls, value: object, field: ValidationInfo) -> object:
        """Not a `ValueError`, since pydantic's report of one would quote the secret."""
        if isinstance(value, SecretStr) and not value.get_secret_value().isprintable():
            name = f"PINMERGE_{field.field_name}".upper()
            reject(f"{name} has an invisible character or is not UTF-8.", "bad_settings")
        return value

    @property
    def takes_webhooks(self) -> bool:
        return bool(self.webhook_secret or self.webhook_signing_token)
