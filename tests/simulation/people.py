"""What people and CI do to an MR. Each act returns a few words on what it did, if it could."""

ASKERS = {"alice": 8, "bob": 8, "dev": 2, "reporter": 1}
OUTCOMES = {"success": 7, "failed": 2, "canceled": 1}
KINDS = {"merge_request": 3, "branch": 1, "merged_results": 1}
TARGETS = ("main", "stable", "scratch")
"""The last is not protected, so a developer may merge into it."""


class People:
    def __init__(self, run):
        self._run = run
        self._dice = run.dice
        self.acts = {
            self.ask: 8,
            self.cancel: 3,
            self.push: 3,
            self.push_back: 1,
            self.start_pipeline: 3,
            self.retarget: 1.5,
            self.change_role: 1,
            self.toggle_draft: 0.5,
            self.close_or_reopen: 0.3,
            self.merge_by_hand: 0.3,
        }
        self.upsets = {
            self.push: 3,
            self.cancel: 3,
            self.ask: 1,
            self.fail_pipeline: 2,
            self.retarget: 2,
            self.change_role: 1,
            self.close_or_reopen: 0.5,
            self.merge_by_hand: 0.5,
        }
        """The acts that take a ready MR's readiness away."""

    def ask(self, mr):
        dice = self._dice
        sha = mr.tip if dice.chance(0.85) else dice.choice(mr.versions).head
        options = dice.pick({"": 6, " wait-for-people": 1, " timeout=20s": 1})
        return self._comment(mr, sha[: dice.pick({40: 3, 8: 1})] + options)

    def cancel(self, mr):
        return self._comment(mr, "cancel")

    def push(self, mr):
        if not mr.is_open:
            return None
        late = self._dice.chance(0.3)
        sha = mr.push(refresh=not late)
        if late:
            self._run.later(self._dice.uniform(0, 8), self.register_push, mr)
        if self._dice.chance(0.9):
            self._run.later(self._dice.pick({0: 2, 5: 1}), self.start_pipeline, mr)
        return sha[:8]

    def register_push(self, mr):
        mr.refresh()
        return mr.head[:8]

    def push_back(self, mr):
        return mr.is_open and mr.force_push(self._dice.choice(mr.versions).head)[:8]

    def start_pipeline(self, mr):
        kind = self._dice.pick(KINDS)
        pipeline = mr.add_pipeline("running", kind, mr.tip)

        def end_pipeline(mr):
            pipeline.set_status(self._dice.pick(OUTCOMES))
            return pipeline

        self._run.later(self._dice.seconds(60), end_pipeline, mr)
        return f"{pipeline}, {kind}, for {mr.tip[:8]}"

    def fail_pipeline(self, mr):
        return mr.add_pipeline("failed", self._dice.pick(KINDS))

    def retarget(self, mr):
        if mr.is_open:
            mr.retarget(self._dice.choice([each for each in TARGETS if each != mr.target_branch]))
            return mr.target_branch

    def change_role(self, mr):
        role = self._dice.choice(["maintainer", "developer", "reporter", None])
        mr.project.set_role("bob", role)
        return f"bob is {role}"

    def toggle_draft(self, mr):
        mr.set_draft(not mr.draft)
        if mr.draft:
            self._run.later(self._dice.seconds(60), self.mark_ready, mr)
        return mr.title

    def mark_ready(self, mr):
        mr.set_draft(False)
        return mr.title

    def close_or_reopen(self, mr):
        if mr.state != "merged":
            (mr.close if mr.is_open else mr.reopen)()
            return mr.state

    def merge_by_hand(self, mr):
        if mr.is_open:
            mr.merge()
            return mr.head[:8]

    def _comment(self, mr, words):
        note = mr.comment(f"@pinmerge /merge {words}", by=self._dice.pick(ASKERS))
        return f"{note.id} by {note.author}: {words}"
