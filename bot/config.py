"""The settings file."""

from dataclasses import dataclass

from bot.gate.policy import Policy


@dataclass(frozen=True)
class Config:
    projects: tuple[str, ...] = ()
    requests_per_minute: int = 1200

    def policy_for(self, path: str) -> Policy | None:
        """None for a project that is not served."""
        return Policy() if not self.projects or path in self.projects else None
