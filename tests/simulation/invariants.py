"""What must hold after any run. Each check yields pairs of a promise's name and how it broke."""

from tests.harness import replies

ROUND_TRIP = 1.5
"""Seconds before a merge call in which a change may go unseen. GitLab can pin only the SHA."""


def broken_promises(record):
    checks = (_merges_are_justified, _ok_means_merged, _one_reply_each, _refusals_have_causes)
    return [f"{promise}: {how}" for check in checks for promise, how in check(record)]


def _merges_are_justified(record):
    for merge, called in record.bots_merges():
        commands = [each for each in record.commands(merge.mr) if each.time <= called]
        asked = [each for each in commands if each.sha == merge.sha]
        objections = [list(_objections(each, commands, merge, called)) for each in asked]
        for promise in min(objections, key=len, default=["asked_for"]):
            yield promise, f"!{merge.mr.iid} was merged at {merge.sha[:8]}, at {merge.time:.2f} s"


def _objections(command, commands, merge, called):
    """Why this command does not justify this merge."""
    seen_by = called - ROUND_TRIP
    lately = command.between(seen_by, called)
    if not any(command.by in each.allowed for each in lately):
        yield "allowed"
    if not any(each.ci.get(merge.sha) == {"success"} for each in lately):
        yield "green"
    if any(each.target != command.target for each in command.between(0, seen_by)):
        yield "same_target"
    for later in commands:
        if later.note.id > command.note.id and later.time < seen_by:
            own_cancel = later.sha is None and later.by == command.by
            if own_cancel or all(later.by in each.allowed for each in later.between(0, called)):
                yield "not_withdrawn"


def _ok_means_merged(record):
    merges = {merge.mr: merge for merge in record.gitlab.merges}
    for mr in record.mrs:
        merge = merges.get(mr)
        landed = merge and (merge.sha, merge.target_branch, merge.landed)
        for command in record.commands(mr):
            for line in command.answers:
                claimed = command.sha, command.target, line.get("merge_commit")
                if line["result"] == "ok" and claimed != landed:
                    yield "ok_is_true", f"{command} got {line}"
    for merge, _ in record.bots_merges():
        if not any(_owns_up_to(merge, line) for line in replies(merge.mr)):
            yield "merge_is_told", f"!{merge.mr.iid} was merged, and no reply says so"


def _owns_up_to(merge, line):
    # A retarget within the round trip is the one merge that is not ok.
    diverted = line.get("reason") == "target_changed" and "was merged into" in line["message"]
    return line.get("sha") == merge.sha and (line["result"] == "ok" or diverted)


def _one_reply_each(record):
    for mr in record.mrs:
        commands = record.commands(mr)
        if len(replies(mr)) != sum(len(each.answers) for each in commands):
            yield "one_reply", f"!{mr.iid} has a reply to no command"
        for command in unanswered(commands):
            yield "one_reply", f"{command} got {[each['result'] for each in command.answers]}"


def unanswered(commands):
    """Those without exactly one verdict. A cancel that is accepted shows in its request's reply."""
    live = 0
    for command in commands:
        results = [line["result"] for line in command.answers]
        if command.sha is None and not results and live:
            live = 0
        elif len(results) != 1 or results == ["pending"]:
            yield command
        elif command.sha and _may_follow_a_cancel(command):
            live += 1


def _may_follow_a_cancel(command):
    [line] = command.answers
    return line.get("reason") == "withdrawn" or command.note.mr.state == "merged"


def _refusals_have_causes(record):
    """Without this, a bot that merged nothing would pass."""
    for mr in record.mrs:
        commands = record.commands(mr)
        for command in commands:
            later = [each for each in commands if each.note.id > command.note.id]
            for line in command.answers if command.sha else ():
                if line["result"] not in ("ok", "pending") and not _has_cause(line, command, later):
                    yield "refusal_is_true", f"{command} got {line}"


def _has_cause(line, command, later):
    sha, since = command.sha, command.since
    if line["result"] == "timeout":
        return "timeout=" in command.options
    return {
        "new_head": any(each.head != sha for each in since),
        "merged_at_other_sha": command.note.mr.head != sha,
        "unknown_sha": sha not in since[0].ci,
        "target_changed": any(each.target != command.target for each in since),
        "pipeline_failed": any(each.ci.get(sha, set()) & {"failed", "canceled"} for each in since),
        "no_pipeline": any(not each.ci.get(sha) for each in since),
        "not_allowed": any(
            command.by not in each.allowed & each.rights[command.target] for each in since
        ),
        "draft_status": any(each.draft for each in since),
        "closed": any(each.state == "closed" for each in since),
        "withdrawn": any(each.sha is None for each in later),
        "superseded": any(each.sha for each in later),
    }.get(line["reason"], False)
