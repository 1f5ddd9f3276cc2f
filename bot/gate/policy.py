"""What the operator has decided for a project."""

from dataclasses import dataclass
from typing import Literal

from waits.conditions.merge_rules.pipelines import CiRule
from waits.core.times import HOUR


@dataclass(frozen=True, kw_only=True)
class Policy:
    ci: CiRule = "required"
    timeout: float = 2 * HOUR
    wait_for_people: bool = False
    merge_train: Literal["refuse", "bypass"] = "refuse"
