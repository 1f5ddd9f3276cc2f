"""One seed, from an empty database to the last reply."""

import asyncio
import random
import shutil
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from sqlalchemy import event

from bot.config import Config
from bot.store.database import open_engine
from bot.store.migrations import migrate
from fake_gitlab import GitLab
from tests.harness import Bot, after, replies, virtual_clock, virtual_loop
from tests.simulation.faults import CALLS, MERGE, Faults
from tests.simulation.invariants import broken_promises, unanswered
from tests.simulation.people import TARGETS, People
from tests.simulation.record import Record

CONFIG = Config(projects=["shop/api"], sweep_interval="2m", policy={"timeout": "30m"})
LONGEST_RUN = 3600


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def seconds(self, longest):
        """As often milliseconds as minutes: races need the one, and lost work the other."""
        return 0.01 * (longest / 0.01) ** self.random()


@dataclass
class Outcome:
    broken: list[str]
    totals: Counter
    story: list[str]


@contextmanager
def simulator(folder):
    """A function from a seed to its outcome. The database lives in `folder`."""
    database, empty = folder / "pinmerge.db", folder / "empty.db"
    url = f"sqlite:///{database}"
    # One engine for all seeds keeps its compiled statements, and no disk has to survive a crash.
    engine = open_engine(url)
    event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
    with engine.begin() as db:
        migrate(db)
    shutil.copy(database, empty)

    def simulate(seed):
        shutil.copy(empty, database)
        random.seed(seed)  # the bot's jitter
        with asyncio.Runner(loop_factory=virtual_loop) as runner:
            return runner.run(Run(seed).play(url))

    with patch("tests.harness.open_engine", lambda url: engine):
        yield simulate


class Run:
    def __init__(self, seed):
        self.dice = Dice(seed)
        self.totals = Counter()
        self.restarts = asyncio.Queue()
        self._story = []
        self._staged = 0
        self._restarting = False

    async def play(self, database_url):
        self.gitlab = self._set_up_gitlab()
        self._record = Record(self.gitlab)
        self._bot = bot = Bot(self.gitlab, database_url)
        bot.config = CONFIG
        await bot.start()
        async with asyncio.TaskGroup() as group:
            chores = group.create_task(self._sweep()), group.create_task(self._supervise())
            await asyncio.sleep(1)  # comments count from when the bot has met the project
            self._stage(People(self), Faults(self))
            await self._calm()
            for chore in chores:
                chore.cancel()
        await bot.kill()
        await self.gitlab.aclose()
        self._record.snap()
        return self._outcome()

    def do(self, act, *mr):
        if said := act(*mr):
            self.totals[f"act {act.__name__}"] += 1
            self._tell(act.__name__, *(f"!{each.iid}" for each in mr), said)
            self._record.snap()

    def later(self, seconds, act, *mr):
        def due():
            self._staged -= 1
            self.do(act, *mr)

        self._staged += 1
        after(seconds, due)

    def _set_up_gitlab(self):
        dice = self.dice
        gitlab = GitLab(now=virtual_clock(), check_order=dice.choice(["current", "older"]))
        gitlab.latency = dice.choice([0.005, 0.05, 0.2])
        gitlab.check_seconds = dice.choice([0, 0.2, 2, 8])
        project = gitlab.project
        project.only_allow_merge_if_pipeline_succeeds = dice.chance(0.3)
        project.set_role(gitlab.add_user("bob").username, "maintainer")
        for branch in TARGETS[1:]:
            project.add_branch(branch)
        project.protect("stable")
        for _ in range(dice.pick({1: 6, 2: 3, 3: 1})):
            gitlab.open_mr(dice.pick({"success": 8, "failed": 1, None: 1}))
        return gitlab

    def _stage(self, people, faults):
        """Rounds of an MR made ready and asked for, with trouble ahead and more acts to follow."""
        dice = self.dice

        def set_traps(mr):
            for _ in range(dice.randint(0, 3)):
                self.do(dice.pick(faults.acts))
            if dice.chance(0.3):
                self._race(dice.pick(people.upsets), mr)
            if dice.chance(0.4):
                self._during_a_stall(dice.pick(people.upsets), mr, faults)

        for mr in self._record.mrs:
            time = dice.seconds(10)
            for _ in range(dice.randint(1, 2)):
                if dice.chance(0.5):
                    self.later(time, people.start_pipeline, mr)
                self.later(time, set_traps, mr)
                self.later(time + 0.001, people.ask, mr)
                for _ in range(dice.randint(0, 3)):
                    time += dice.seconds(60)
                    self.later(time, dice.pick(people.acts), mr)
                time += dice.seconds(60)

    def _race(self, act, mr):
        """Act at the worst moment: just as one of the bot's calls arrives, or has been answered."""
        dice, gitlab = self.dice, self.gitlab
        if dice.chance(0.5):
            gitlab.before(*MERGE, lambda: self.do(act, mr))
        else:
            gitlab.after(*dice.choice(CALLS), lambda: self.do(act, mr))

    def _during_a_stall(self, act, mr, faults):
        """Act while what the bot has read grows old, or while a dead bot's call lives on."""

        def meanwhile(seconds):
            self.later(self.dice.uniform(0, seconds / 2), act, mr)
            if self.dice.chance(0.3):
                self.later(self.dice.uniform(0, seconds / 2), faults.restart)

        def stall():
            return faults.stall(meanwhile)

        self.do(stall)

    async def _sweep(self):
        """In place of the scheduler, which runs on the real clock."""
        while True:
            if keeper := self._bot.keeper:
                keeper.shift.sweep()
            await asyncio.sleep(CONFIG.sweep_interval)

    async def _supervise(self):
        while True:
            drain, seconds = await self.restarts.get()
            self._restarting = True
            await self._bot.stop(drain)
            await asyncio.sleep(seconds)
            await self._bot.start()
            self._bot.keeper.shift.sweep()
            self._restarting = False
            self._tell("the bot is back")

    async def _calm(self):
        """Return once all has been answered, and another sweep has had its chance to undo that."""
        time = asyncio.get_running_loop().time
        busy_at = time()
        while time() < min(busy_at + CONFIG.sweep_interval, LONGEST_RUN):
            await asyncio.sleep(10)
            owed = (any(unanswered(self._record.commands(mr))) for mr in self._record.mrs)
            if self._staged or self._restarting or any(owed):
                busy_at = time() + 10

    def _tell(self, *words):
        self._story.append((asyncio.get_running_loop().time(), " ".join(map(str, words))))

    def _outcome(self):
        record, calls = self._record, self.gitlab.requests
        lines = [line for mr in record.mrs for line in replies(mr)]
        self.totals.update(f"verdict {line['result']}" for line in lines)
        self.totals["commands"] = sum(len(record.commands(mr)) for mr in record.mrs)
        self.totals["merges by the bot"] = len(list(record.bots_merges()))
        self.totals["calls"] = len(calls)
        self.totals["calls answered 429"] = sum(call.status == 429 for call in calls)
        self.totals["calls answered 5xx"] = sum((call.status or 0) >= 500 for call in calls)
        timed = self._story + [(c.time, f"    {c.method} {c.path} {c.status}") for c in calls]
        story = [f"{time:8.3f} {words}" for time, words in sorted(timed, key=lambda each: each[0])]
        return Outcome(broken_promises(record), self.totals, story + list(map(str, lines)))
