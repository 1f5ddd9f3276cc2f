"""From a kubeconfig's context to a client that the cluster accepts, by way of kr8s."""

import json
import os
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx
from kr8s._auth import KubeAuth

from waits.core.spec import reject
from waits.core.verdict import NotYet, Stop, denied
from waits.sources.http import open_client
from waits.sources.kubernetes.kubeconfig import Context, Entry


async def sign_in(context: Context, *, again: bool) -> httpx.AsyncClient:
    """A client with fresh credentials. A plugin that has worked before is given more tries."""
    auth = KubeAuth(_for_kr8s(context), serviceaccount="")  # type: ignore[arg-type]
    try:
        await auth
        verify = await auth.ssl_context()  # type: ignore[no-untyped-call]
        token = (auth.token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError
        return open_client(
            auth.server,
            base_url=auth.server,
            headers=[*_impersonation(context.user), *_bearer(token), ("User-Agent", "pinmerge")],
            proxy=auth.proxy,
            **({"verify": verify} if isinstance(verify, ssl.SSLContext) else {}),
        )
    except Exception as problem:
        # Only the type: a plugin's output, or the line that is wrong, may hold a secret.
        cause = type(problem).__name__
        if "exec" not in context.user:
            reject(f"The kubeconfig's cluster or user cannot be used ({cause}).", "bad_settings")
        command = context.user["exec"].get("command")
        message = f"The credential plugin {command} failed ({cause}); run it to see why."
        if again:
            raise NotYet("no_credentials", message) from None
        raise Stop(denied("bad_token", message)) from None
    finally:
        # kr8s leaves what it decodes, private keys too, in the temporary folder.
        own = {*map(str, context.cluster.values()), *map(str, context.user.values())}
        for file in (auth.client_key_file, auth.client_cert_file, auth.server_ca_file):
            if file and str(file) not in own:
                os.unlink(file)


def _for_kr8s(context: Context) -> dict[str, Any]:
    user = dict(context.user)
    if "tokenFile" in user:
        try:
            user["token"] = Path(user["tokenFile"]).read_text(errors="replace")
        except OSError as problem:
            reject(f"{user['tokenFile']} cannot be read: {problem.strerror}.", "bad_settings")
    if (provider := user.get("auth-provider", {}).get("name", "oidc")) != "oidc":
        message = f"Kubernetes has removed the auth provider {provider}; use its exec plugin."
        reject(message, "bad_settings")
    if plugin := user.get("exec"):
        info = {"name": "KUBERNETES_EXEC_INFO", "value": _exec_info(plugin, context.cluster)}
        user["exec"] = {**plugin, "env": [*(plugin.get("env") or ()), info]}
    return {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": context.cluster}],
        "users": [{"name": "it", "user": user}],
    }


def _exec_info(plugin: Mapping[str, Any], cluster: Entry) -> str:
    spec: dict[str, object] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: value for key, value in cluster.items() if key != "extensions"}
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    return json.dumps(info)


def _bearer(token: str) -> list[tuple[str, str]]:
    return [("Authorization", f"Bearer {token}")] if token else []


def _impersonation(user: Entry) -> list[tuple[str, str]]:
    names = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}
    headers = [(header, str(user[key])) for key, header in names.items() if key in user]
    return headers + [("Impersonate-Group", group) for group in user.get("as-groups", ())]
