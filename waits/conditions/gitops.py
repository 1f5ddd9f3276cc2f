import math
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from waits.conditions.cluster_rules import argo, flux
from waits.conditions.cluster_rules.spec import ClusterSpec, Named, Scope, named
from waits.conditions.cluster_rules.tracking import Tracked
from waits.core.engine import Wait
from waits.core.spec import Sources, option, parse_sha, reject
from waits.core.verdict import NotYet, Pending, Stop, Verdict
from waits.sources import git
from waits.sources.gitlab.client import GitLab
from waits.sources.gitlab.refs import locate_project
from waits.sources.kubernetes.objects import Object

_KINDS = {"kustomization": "ks", "application": "app"}
_GROUPS = {"kustomization": "kustomize.toolkit.fluxcd.io", "application": "argoproj.io"}
_SOURCES = {"GitRepository": "gitrepositories", "OCIRepository": "ocirepositories"}


@dataclass(frozen=True, kw_only=True)
class Gitops(ClusterSpec):
    """Flux or Argo CD has applied a revision that contains the commit.

    Give the commit that landed (merge_commit), not the reviewed head. An Argo CD application has
    to be Healthy too. Fails at once when such a revision fails; not_in_time if it is suspended or
    nothing will sync it.
    """

    example = "pinmerge wait gitops ks/apps -n flux-system --commit 78b3ba1 --project shop/api"

    target: Named = option("(kustomization|application)/NAME", "its name", named(_KINDS))
    commit: str = option("SHA", "the commit that landed", parse_sha)
    project: str | None = option("P", "the GitLab project that knows its ancestry", default=None)
    repo: str | None = option("DIR", "or a repository here that does", default=None, local=True)

    def __post_init__(self) -> None:
        if self.project and self.repo:
            reject("Give either --project or --repo.")

    async def run(self, wait: Wait, sources: Sources) -> Verdict:
        if self.repo:
            await git.check_repository(self.repo)
            contains = partial(git.contains, self.repo)
        else:
            gitlab = GitLab.of(sources)
            project = locate_project(self.project, gitlab.account, sources.environ)
            contains = partial(gitlab.contains, project)
        with self.scope(wait, sources) as scope:
            observer = _Observer(wait, scope, self.target, Ancestry(self.commit, contains))
            verdict: Verdict = await wait.repeat(observer.probe)
        return verdict.adding(
            object=str(self.target), namespace=scope.namespace, commit=self.commit
        )


class Ancestry:
    """A controller sees only the newest commit at each fetch, so ours may never appear itself."""

    def __init__(self, commit: str, contains: Callable[[str, str], Awaitable[bool | None]]) -> None:
        self._commit = commit
        self._contains = contains
        self._known: dict[str, bool | None] = {}

    async def containing(self, revisions: Iterable[str | None]) -> tuple[set[str], Pending | None]:
        """Those that contain the commit, and why more might if that is so."""
        asked = sorted({each for each in revisions if each and re.fullmatch("[0-9a-f]+", each)})
        doubt = None
        for revision in asked:
            if revision.startswith(self._commit):
                self._known[revision] = True
            try:
                if self._known.get(revision) is None:
                    self._known[revision] = await self._contains(revision, self._commit)
            except NotYet as trouble:
                doubt = trouble.pending
        unknown = [each[:8] for each in asked if self._known.get(each) is None]
        if unknown and not doubt:
            message = f"The repository lacks {unknown[0]} or the commit; fetch it, or check both."
            doubt = Pending("unknown_commit", message)
        return {each for each in asked if self._known.get(each)}, doubt


class _Observer:
    def __init__(self, wait: Wait, scope: Scope, target: Named, ancestry: Ancestry) -> None:
        self._wait = wait
        self._scope = scope
        self._target = target
        self._ancestry = ancestry
        self._tracked: Tracked | None = None
        self._versions: dict[str, str | None] = {}
        self._degraded_since = math.inf

    async def probe(self) -> Pending | Verdict:
        kind, scope = self._target.kind, self._scope
        if self._tracked is None:
            version = await scope.cluster.served_version(_GROUPS[kind], f"{kind}s")
            view = scope.watch(version, f"{kind}s", name=self._target.name)
            self._tracked = Tracked(view, self._target, scope.namespace)
        subject = await self._tracked.read()
        state, doubt = await (self._argo if kind == "application" else self._flux)(subject)
        # An unknown commit is not a no. Nothing announces a fetch, so that state is polled.
        if doubt and state.reason in ("not_applied", "suspended"):
            state = (
                doubt if isinstance(state, Pending) or doubt.reason != "unknown_commit" else state
            )
        return self._tracked.unless_deleted(state)

    async def _flux(self, subject: Object) -> tuple[Pending | Verdict, Pending | None]:
        source = await self._source_of(subject)
        commits = [*flux.commits(subject, source)]
        commits += [flux.fetched(source)] if source and source.get("spec.suspend") else []
        ours, doubt = await self._ancestry.containing(commits)
        return flux.judge(subject, source, ours), doubt

    async def _argo(self, subject: Object) -> tuple[Pending | Verdict, Pending | None]:
        ours, doubt = await self._ancestry.containing(argo.commits(subject))
        now = self._wait.time()
        since = min(self._degraded_since, now)
        state = argo.judge(subject, ours, now - since)
        self._degraded_since = since if state.reason == "degraded" else math.inf
        return state, doubt

    async def _source_of(self, kustomization: Object) -> Object | None:
        """It only tells whether it is suspended, so the wait goes on without the right to it."""
        reference = Object(kustomization.get("spec.sourceRef", {}))
        if not (resource := _SOURCES.get(reference.get("kind"))):
            return None
        with suppress(Stop):
            if resource not in self._versions:
                group = "source.toolkit.fluxcd.io"
                try:
                    found = await self._scope.cluster.served_version(group, resource)
                except Stop:
                    found = None
                self._versions[resource] = found
            if version := self._versions[resource]:
                name, namespace = reference.get("name"), reference.get("namespace")
                view = self._scope.watch(version, resource, name=name, namespace=namespace)
                return next(iter((await view.read()).objects), None)
        return None
