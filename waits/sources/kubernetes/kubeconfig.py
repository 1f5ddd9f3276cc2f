"""Which cluster, user and namespace kubectl would take. kr8s alone would choose otherwise."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from waits.core.spec import reject, unknown

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Entry = dict[str, Any]


@dataclass(frozen=True)
class Context:
    cluster: Entry
    user: Entry = field(repr=False)
    namespace: str


def find_context(environ: Mapping[str, str], kubeconfig: str | None, name: str | None) -> Context:
    listed = environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [kubeconfig] if kubeconfig else filter(os.path.exists, _split(listed))
    found: dict[str, dict[str, Entry]] = {"cluster": {}, "user": {}, "context": {}}
    for path in paths:
        current = _merge(Path(os.path.expanduser(path)).absolute(), found)
        name = name or current
    if not name:
        return _in_cluster(environ)
    context = _named(found, "context", name)
    user = _named(found, "user", context["user"]) if context.get("user") else {}
    cluster = _named(found, "cluster", context.get("cluster") or "")
    return Context(cluster, user, context.get("namespace") or "default")


def _split(paths: str) -> list[str]:
    return [os.path.expanduser(path) for path in paths.split(os.pathsep)]


def _merge(path: Path, found: dict[str, dict[str, Entry]]) -> str | None:
    """Add a file's entries, where no earlier file has the name. Returns its current context."""
    try:
        config = yaml.safe_load(path.read_bytes()) or {}
        for kind, entries in found.items():
            for item in config.get(f"{kind}s") or ():
                entries.setdefault(str(item["name"]), _anchored(item.get(kind) or {}, path.parent))
        return str(config.get("current-context") or "")
    except OSError as problem:
        reject(f"The kubeconfig {path} cannot be read: {problem.strerror}.", "bad_settings")
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        # The parser's own message would quote a line, which may hold a key.
        reject(f"{path} is not a kubeconfig.", "bad_settings")


def _anchored(entry: Entry, folder: Path) -> Entry:
    """Relative paths start from the folder of the file that holds them."""
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    entry.update({key: str(folder / entry[key]) for key in _FILES if key in entry})
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"]["command"] = str(folder / command)
    return entry


def _named(found: dict[str, dict[str, Entry]], kind: str, name: str) -> Entry:
    if str(name) not in found[kind]:
        reject(f"In the kubeconfig: {unknown(kind, str(name), found[kind])}", "bad_settings")
    return found[kind][str(name)]


def _in_cluster(environ: Mapping[str, str]) -> Context:
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT", 443)
    if not host or not (SERVICE_ACCOUNT / "token").exists():
        reject("No cluster is configured; set KUBECONFIG or pass --context.", "bad_settings")
    server = f"https://{f'[{host}]' if ':' in host else host}:{port}"
    return Context(
        {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")},
        {"tokenFile": str(SERVICE_ACCOUNT / "token")},
        (SERVICE_ACCOUNT / "namespace").read_text().strip(),
    )
