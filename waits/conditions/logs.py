import asyncio
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import islice

from waits.conditions.cluster_rules.pods import death, stuck
from waits.conditions.cluster_rules.spec import ClusterSpec, Named, Scope, named, parse_name
from waits.conditions.cluster_rules.tracking import Tracked, watched
from waits.core.engine import Wait
from waits.core.spec import Sources, option, parse_count, reject, unknown
from waits.core.times import parse_duration
from waits.core.verdict import Pending, Verdict, failed, ok
from waits.sources.kubernetes.logs import Follower
from waits.sources.kubernetes.objects import Object, containers, is_finished
from waits.sources.lines import Pattern, shown

MOST_CONTAINERS = 500


@dataclass(frozen=True, kw_only=True)
class Logs(ClusterSpec):
    """Enough log lines match, over all selected pods and containers.

    Counts from the start of each current container, and no line twice. Fails at once on a line
    that matches --fail-on, or when a named pod has finished without enough lines.
    """

    example = "pinmerge wait logs -n shop -l app=web --match 'cache warm' --fail-on 'panic|FATAL'"

    target: Named | None = option("POD", "a pod's name", named({"pod": "po"}, "pod"), default=None)
    selector: str | None = option("SELECTOR", "or a label selector", default=None, short="-l")
    match: Pattern = option("REGEX", "an RE2 pattern, searched in each line", Pattern.parse)
    count: int = option("N", "how many lines (default: 1)", parse_count, default=1)
    fail_on: Pattern | None = option("REGEX", "fail on such a line", Pattern.parse, default=None)
    since: float | None = option("D", "ignore older lines", parse_duration, default=None)
    container: str | None = option("NAME", "default: all", parse_name, default=None, short="-c")

    def __post_init__(self) -> None:
        if bool(self.target) == bool(self.selector):
            reject("Give either a pod's name or --selector.")

    async def run(self, wait: Wait, sources: Sources) -> Verdict:
        with self.scope(wait, sources) as scope:
            reader = _Reader(self, wait, scope)
            try:
                verdict: Verdict = await wait.repeat(reader.probe)
            finally:
                await reader.aclose()
        return verdict.adding(matches=reader.tally.matches, namespace=scope.namespace)


class Tally:
    """Counts lines in the order in which they come. The first to decide, decides."""

    def __init__(self, spec: Logs) -> None:
        self.matches = 0
        self.verdict: Verdict | None = None
        self._spec = spec

    def add(self, pod: str, container: str, block: bytes) -> None:
        if self.verdict:
            return
        spec, where = self._spec, {"pod": pod, "container": container}
        bad = next(spec.fail_on.find(block), None) if spec.fail_on else None
        good = spec.match.find(block[: bad[0]] if bad else block)
        for _, line in islice(good, spec.count - self.matches):
            self.matches += 1
            if self.matches == spec.count:
                self.verdict = ok(**where, line=shown(line))
        if bad and not self.verdict:
            message = f"Pod {pod} has logged a line that matches --fail-on; read its log."
            self.verdict = failed("fail_on_matched", message, **where, line=shown(bad[1]))


class _Reader:
    def __init__(self, spec: Logs, wait: Wait, scope: Scope) -> None:
        self.tally = Tally(spec)
        self._spec = spec
        self._wait = wait
        self._scope = scope
        name = spec.target.name if spec.target else None
        self._view = scope.watch("v1", "pods", name=name, labels=spec.selector)
        self._named = Tracked(self._view, spec.target, scope.namespace) if spec.target else None
        self._followers: dict[tuple[str, str], Follower] = {}

    async def probe(self) -> Pending | Verdict:
        if self.tally.verdict:
            return self.tally.verdict
        if self._named is None:
            return self._follow((await self._view.read()).objects)
        pod = await self._named.read()
        listed = [*pod.get("spec.initContainers", ()), *pod.get("spec.containers", ())]
        names = [each["name"] for each in listed]
        if self._spec.container not in (None, *names):
            reject(unknown("container", self._spec.container or "", names))
        state = self._follow([pod])
        if is_finished(pod) and all(each.is_drained for each in self._followers.values()):
            message = f"Pod {pod.name} has finished with too few matching lines; read its log."
            state = failed("pod_finished", message, **death(pod) or {"pod": pod.name})
        return self.tally.verdict or self._named.unless_deleted(state)

    async def aclose(self) -> None:
        tasks = [follower.task for follower in self._followers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _follow(self, pods: list[Object]) -> Pending | Verdict:
        spec, api, namespace = self._spec, self._scope.cluster.api, self._scope.namespace
        wanted = {
            (pod.uid, container.name): (pod, container)
            for pod in pods
            for container in containers(pod)
            if spec.container in (None, container.name)
        }
        if len(wanted) > MOST_CONTAINERS:
            reject(f"That selects over {MOST_CONTAINERS} containers; narrow it down.")
        for key in self._followers.keys() - wanted.keys():
            self._followers.pop(key).task.cancel()
        age = spec.since and timedelta(seconds=spec.since + self._wait.elapsed)
        for key, (pod, container) in wanted.items():
            if key not in self._followers:
                since = api.now() - age if age else None
                deliver = partial(self._deliver, pod.name, container.name)
                self._followers[key] = Follower(
                    api, namespace, pod.name, container, since, deliver, self._wait.signal
                )
            self._followers[key].update(container)
        troubles = [each.trouble for each in self._followers.values() if each.trouble]
        troubles.sort(key=lambda trouble: isinstance(trouble, Pending))
        if not pods:
            return watched("no_pods", "No pod matches the selector.")
        waiting = watched("no_match", f"Fewer than {spec.count} lines match.")
        return troubles[0] if troubles else stuck(pods) or waiting

    def _deliver(self, pod: str, container: str, block: bytes) -> None:
        self.tally.add(pod, container, block)
        if self.tally.verdict:
            self._wait.signal.set()
