import pytest

from waits.conditions.logs import Logs, Tally, what_is_missing
from waits.core.verdict import Stop
from waits.sources.kubernetes.objects import Object


def spec(**values):
    return Logs.load({"selector": "app=web", "match": "ready", **values})


def pod(waiting=None):
    status = {"name": "app", "state": {"waiting": {"reason": waiting}} if waiting else {}}
    return Object(
        {
            "metadata": {"name": "web"},
            "spec": {"containers": [{"name": "app"}]},
            "status": {"containerStatuses": [status]},
        }
    )


@pytest.mark.parametrize(
    ("count", "blocks", "matches", "decided"),
    [
        (1, ["starting\n"], 0, None),
        (1, ["ready 1\nready 2\n"], 1, ("ok", "pod-0", "ready 1")),
        (2, ["ready, ready\n"], 1, None),
        (2, ["ready 1\n", "ready 2\nready 3\n"], 2, ("ok", "pod-1", "ready 2")),
        (1, ["panic\nready\n"], 0, ("failed", "pod-0", "panic")),
        (1, ["\nready\n"], 0, ("failed", "pod-0", "")),
        (1, ["ready\npanic\n"], 1, ("ok", "pod-0", "ready")),
        (1, ["ready to panic\n"], 0, ("failed", "pod-0", "ready to panic")),
        (2, ["ready\npanic\nready\n"], 1, ("failed", "pod-0", "panic")),
        (1, ["panic\n", "ready\n"], 0, ("failed", "pod-0", "panic")),
        (1, ["ready\n", "panic\n"], 1, ("ok", "pod-0", "ready")),
    ],
)
def test_the_first_line_to_decide_decides(count, blocks, matches, decided):
    tally = Tally(spec(count=count, fail_on="panic|^$"))

    for number, block in enumerate(blocks):
        tally.add(f"pod-{number}", "app", tally.search(block.encode()))

    verdict = tally.verdict
    assert tally.matches == matches
    assert (verdict and (verdict.result, verdict.fields["pod"], verdict.fields["line"])) == decided


@pytest.mark.parametrize(
    ("values", "pods", "reason", "message"),
    [
        ({}, [], "no_pods", "No pod matches"),
        ({}, [pod()], "no_match", "No line matches"),
        ({"count": 3}, [pod("ContainerCreating")], "no_match", "Fewer than 3"),
        ({}, [pod("ImagePullBackOff")], "pod_stuck", "ImagePullBackOff"),
        ({"container": "ap"}, [pod()], "no_container", "did you mean app?"),
    ],
)
def test_what_is_still_missing(values, pods, reason, message):
    state = what_is_missing(spec(**values), pods)

    assert state.reason == reason
    assert message in state.message


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"target": "web"}, "either"),
        ({"selector": None}, "either"),
        ({"selector": " "}, "--selector: it is blank"),
        ({"selector": None, "target": "deployment/web"}, "pod/NAME"),
        ({"selector": "app=caf\udce9"}, "--selector: .* no label"),
        ({"count": 0}, "--count"),
        ({"fail_on": "("}, "--fail-on: not an RE2 pattern"),
        ({"since": "yesterday"}, "--since"),
    ],
)
def test_bad_arguments_are_named(values, message):
    with pytest.raises(Stop, match=message):
        spec(**values)
