"""What goes wrong between the bot and GitLab. Each act returns a few words on what it staged."""

import asyncio

from tests.harness import after

READS = [
    ("GET", r"/merge_requests/\d+$"),
    ("GET", "/merge_requests$"),
    ("GET", "/notes$"),
    ("GET", "/pipelines$"),
    ("GET", "/members/"),
]
MERGE = "PUT", "/merge$"
POST = "POST", "/notes$"
CALLS = [*READS, MERGE, MERGE, MERGE, POST, POST, ("PUT", "/notes/"), ("*", "")]

LONGEST_STALL = 20
LONGEST_POST = 2
"""GitLab has no idempotency key, so a comment that lands long after its call can be doubled."""


class Faults:
    def __init__(self, run):
        self._run = run
        self._dice = run.dice
        self._gitlab = run.gitlab
        self._stalled = set()
        self._lost = self._dice.choice([0, 0, 0.1, 0.5, 1])
        self._gitlab.hook_delays = self._hook_delays
        self.acts = {
            self.throttle: 2,
            self.fail: 3,
            self.lose_answer: 3,
            self.stall: 3,
            self.outage: 0.5,
            self.restart: 1,
            self.restart_during_a_call: 2,
        }

    def throttle(self):
        call, headers = self._dice.choice(CALLS), {"Retry-After": str(self._dice.randint(1, 30))}
        self._gitlab.fail(*call, 429, headers=headers)
        return call, headers

    def fail(self):
        call, status = self._dice.choice(CALLS), self._dice.choice([500, 502, 503])
        self._gitlab.fail(*call, status, times=self._dice.randint(1, 3))
        return call, status

    def lose_answer(self):
        call, after_effect = self._dice.choice(CALLS), self._dice.chance(0.7)
        self._gitlab.drop(*call, after_effect=after_effect)
        return call, "after its effect" if after_effect else "before its effect"

    def stall(self, meanwhile=lambda seconds: None):
        call = self._dice.choice([*READS, MERGE, MERGE, POST])
        seconds = self._dice.uniform(0, LONGEST_POST if call == POST else LONGEST_STALL)

        async def hold():
            # Two stalls of one call would add up to more than the longest.
            if asyncio.current_task() not in self._stalled:
                self._stalled.add(asyncio.current_task())
                meanwhile(seconds)
                await asyncio.sleep(seconds)

        self._gitlab.before(*call, hold)
        return call, f"{seconds:.1f} s"

    def outage(self):
        seconds = self._dice.seconds(90)
        after(seconds, self._gitlab.fail("*", "", 503, times=None).clear)
        return f"{seconds:.1f} s"

    def restart(self):
        drain, seconds = self._dice.chance(0.3), self._dice.seconds(150)
        self._run.restarts.put_nowait((drain, seconds))
        return "SIGTERM" if drain else "SIGKILL", f"down for {seconds:.1f} s"

    def restart_during_a_call(self):
        call, when = self._dice.choice(CALLS), self._dice.choice(["before", "after"])
        getattr(self._gitlab, when)(*call, lambda: self._run.do(self.restart))
        return when, call

    def _hook_delays(self, delivery):
        dice = self._dice
        copies = 0 if dice.chance(self._lost) else dice.pick({1: 9, 2: 1})
        self._run.totals["webhooks lost"] += copies == 0
        self._run.totals["webhooks doubled"] += copies == 2
        return [dice.seconds(90) if dice.chance(0.2) else 0 for _ in range(copies)]
