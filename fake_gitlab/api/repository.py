"""Branches, commits, ancestry, and the one file that a repository has."""

import base64

from fake_gitlab.api import entities
from fake_gitlab.api.call import PROJECT, Call, Json, found, route
from fake_gitlab.model.commits import Commit
from fake_gitlab.web.messages import Refusal, Response, reply

CI_FILE = b"test:\n  script: make test\n"


@route("GET", f"{PROJECT}/repository/branches")
def list_branches(call: Call) -> Response:
    call.require_read_access()
    return call.page(sorted(call.project.branches), lambda name: _branch(call, name))


@route("GET", f"{PROJECT}/repository/branches/:name")
def get_branch(call: Call) -> Json:
    call.require_read_access()
    return _branch(call, call.segments["name"])


@route("GET", f"{PROJECT}/repository/commits/:sha")
def get_commit(call: Call) -> Json:
    return entities.commit(call.project, resolve(call, call.segments["sha"]))


@route("GET", f"{PROJECT}/repository/merge_base")
def merge_base(call: Call) -> Json:
    call.require_read_access()
    refs = call.texts("refs")
    if len(refs) < 2:
        raise Refusal(400, "Provide at least 2 refs")
    commits = {ref: call.project.resolve(ref) for ref in refs}
    if unknown := [ref for ref, commit in commits.items() if commit is None]:
        noun = "ref" if len(unknown) == 1 else "refs"
        raise Refusal(400, f"Could not find {noun}: {', '.join(unknown)}")
    base = call.gitlab.commits.merge_base(*(commit.sha for commit in commits.values() if commit))
    return entities.commit(call.project, call.gitlab.commits[found(base, "Merge Base")])


@route("GET", f"{PROJECT}/repository/files/:path")
def get_file(call: Call) -> Response:
    project, path = call.project, call.segments["path"]
    commit = resolve(call, call.required("ref"))
    if not project.has_ci_file or path != (project.ci_config_path or ".gitlab-ci.yml"):
        raise Refusal(404, "404 File Not Found")
    file = {
        "file_name": path.rpartition("/")[2],
        "file_path": path,
        "size": len(CI_FILE),
        "encoding": "base64",
        "commit_id": commit.sha,
    }
    headers = {f"x-gitlab-{name.replace('_', '-')}": str(value) for name, value in file.items()}
    content = base64.b64encode(CI_FILE).decode()
    return reply({**file, "ref": call.required("ref"), "content": content}, headers=headers)


def resolve(call: Call, ref: str) -> Commit:
    call.require_read_access()
    return found(call.project.resolve(ref), "Commit")


def _branch(call: Call, name: str) -> Json:
    project = call.project
    tip = call.gitlab.commits[found(project.branches.get(name), "Branch")]
    return {
        "name": name,
        "commit": entities.commit(project, tip),
        "default": name == project.default_branch,
        "protected": bool(project.protections_of(name)),
        "web_url": f"{project.url}/-/tree/{name}",
    }
