"""Which project hears of each change, and under which event name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fake_gitlab.webhooks import payloads

if TYPE_CHECKING:
    from fake_gitlab.model.merge_request import MergeRequest
    from fake_gitlab.model.notes import Note
    from fake_gitlab.model.pipelines import Job, Pipeline
    from fake_gitlab.model.project import Project


def note(note: Note, action: str) -> None:
    event = "Confidential Note Hook" if note.internal else "Note Hook"
    emit = note.mr.gitlab.webhooks.emit
    # An edit is credited to the author, whoever made it.
    emit(note.mr.project, event, lambda: payloads.note(note, action, note.author))


def merge_request(mr: MergeRequest, action: str, by: str, **details: Any) -> None:
    emit = mr.gitlab.webhooks.emit
    emit(
        mr.project, "Merge Request Hook", lambda: payloads.merge_request(mr, action, by, **details)
    )


def pipeline(pipeline: Pipeline) -> None:
    gitlab = pipeline.project.gitlab
    gitlab.changed()
    if gitlab.users[pipeline.user].state == "active":
        gitlab.webhooks.emit(pipeline.project, "Pipeline Hook", lambda: payloads.pipeline(pipeline))


def job(job: Job) -> None:
    job.project.gitlab.webhooks.emit(job.project, "Job Hook", lambda: payloads.job(job))


def push(project: Project, branch: str, before: str, after: str, by: str) -> None:
    emit = project.gitlab.webhooks.emit
    emit(project, "Push Hook", lambda: payloads.push(project, branch, before, after, by))
