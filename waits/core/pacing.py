"""How long a wait rests when no signal comes."""

import random

from waits.core.verdict import Pace, Pending

SHORTEST_REST = 0.1
LONGEST_REST = 10.0
SAFETY_PROBE = 60.0
_SHARE = 0.15


def rest_for(pending: Pending, time_in_state: float) -> float | None:
    """Seconds until the next probe, or None if only a signal brings one.

    Resting for a share of the time already spent bounds the relative delay: a short state is
    noticed at once, and a long one costs few probes. Jitter keeps a fleet out of step.
    """
    match pending.pace:
        case Pace.WATCHED:
            return pending.due
        case Pace.ANNOUNCED:
            rest = SAFETY_PROBE * random.uniform(1, 1.25)
        case Pace.POLLED:
            rest = min(_SHARE * time_in_state, LONGEST_REST) * random.uniform(0.85, 1)
            rest = max(rest, SHORTEST_REST)
    return rest if pending.due is None else min(rest, pending.due)
