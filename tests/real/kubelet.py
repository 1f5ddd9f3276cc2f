"""As much of a kubelet as the API server needs to serve logs, on loopback."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

RUNNING = {"running": {}}


@dataclass
class Container:
    name: str
    state: dict
    instances: list = field(default_factory=lambda: [[]])
    """For each, its log file: a list of a time and bytes."""
    last_state: dict = field(default_factory=dict)
    removed: bool = False

    def status(self):
        restarts = len(self.instances) - 1
        return {
            "name": self.name,
            "image": "web",
            "imageID": "web",
            "ready": False,
            "restartCount": restarts,
            "containerID": f"test://{self.name}-{restarts}",
            "state": self.state,
            "lastState": self.last_state,
        }


class Pod:
    """Changes are the kubelet's own knowledge until `report` tells the API server."""

    def __init__(self, kubelet, name, containers, inits, state):
        self.name = name
        self.containers = {each: Container(each, state) for each in (*containers, *inits)}
        self._inits = inits
        self._kubelet = kubelet

    def print(self, *lines, container="app", age=0, end=b"\n"):
        at = datetime.now(UTC) - timedelta(seconds=age)
        for line in lines:
            text = line if isinstance(line, bytes) else line.encode()
            self.containers[container].instances[-1].append((at, text + end))
        self._kubelet.notify()

    def rotate(self):
        """Followers stay with the old file, as they do on some versions."""
        self.containers["app"].instances[-1] = []

    def become(self, state, container="app"):
        self.containers[container].state = state
        self._kubelet.notify()

    def exit(self, code=0, reason="Completed", container="app"):
        self.become({"terminated": {"exitCode": code, "reason": reason}}, container)

    def crash(self):
        self.containers["app"].last_state = {"terminated": {"exitCode": 1, "reason": "Error"}}
        self.become({"waiting": {"reason": "CrashLoopBackOff"}})

    def restart(self):
        self.crash()
        self.containers["app"].instances.append([])
        self.become(RUNNING)

    async def report(self, phase="Running", **status):
        for name, container in self.containers.items():
            key = "initContainerStatuses" if name in self._inits else "containerStatuses"
            status.setdefault(key, []).append(container.status())
        body = {"status": {"phase": phase, **status}}
        await self._kubelet.cluster.patch("pods", f"{self.name}/status", body)


class Kubelet:
    def __init__(self, cluster):
        self.cluster = cluster
        self.requests = []
        self.caught_up = 0
        """How many requests have been sent all that was there when they came."""
        self._pods = {}
        self._connections = set()
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def serve(self):
        """Join as a node that is named after the test's namespace."""
        tls, plane = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.cluster.control_plane
        tls.load_cert_chain(plane.certificate, plane.key)
        async with await asyncio.start_server(self._answer, "127.0.0.1", 0, ssl=tls) as server:
            status = {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {
                    "kubeletEndpoint": {"Port": server.sockets[0].getsockname()[1]}
                },
            }
            node = {"metadata": {"name": self.cluster.name}, "status": status}
            (await self.cluster.http.post("/api/v1/nodes", json=node)).raise_for_status()
            try:
                yield self
            finally:
                await self.hang_up()
                await self.cluster.http.delete(f"/api/v1/nodes/{self.cluster.name}")

    async def run(self, name="web", containers=("app",), inits=(), app="web", state=RUNNING):
        pod = self._pods[name] = Pod(self, name, containers, inits, state)
        spec = {
            "nodeName": self.cluster.name,
            "containers": [{"name": each, "image": "web"} for each in containers],
            "initContainers": [{"name": each, "image": "web"} for each in inits],
        }
        metadata = {"name": name, "labels": {"app": app}}
        await self.cluster.create("pods", {"metadata": metadata, "spec": spec})
        await pod.report()
        return pod

    async def hang_up(self):
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)

    async def has_served(self, requests):
        async with asyncio.timeout(30):
            while self.caught_up < requests:
                await self._changed.wait()

    def notify(self):
        self._changed.set()
        self._changed = asyncio.Event()

    async def _answer(self, reader, writer):
        self._connections.add(asyncio.current_task())
        with suppress(OSError, EOFError, asyncio.CancelledError):
            url = urlsplit((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
            *_, pod, name = url.path.split("/")
            container, query = self._pods[pod].containers[name], dict(parse_qsl(url.query))
            self.requests.append(query)
            if refusal := _refusal(container, query):
                writer.write(_head("400 Bad Request") + _chunk(refusal.encode()))
                self._count_one()
            else:
                writer.write(_head("200 OK"))
                await self._send(writer, container, query)
            writer.write(_chunk(b""))
        writer.close()

    async def _send(self, writer, container, query):
        instance = len(container.instances) - (2 if query.get("previous") else 1)
        file, sent = container.instances[instance], 0
        since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
        self._count_one()
        while True:
            for at, text in file[sent:]:
                stamp = f"{at:%Y-%m-%dT%H:%M:%S.%f}000Z " if query.get("timestamps") else ""
                if at >= since:
                    writer.write(_chunk(stamp.encode() + text))
            sent = len(file)
            is_live = container.state == RUNNING and instance == len(container.instances) - 1
            if not (query.get("follow") and is_live):
                return
            await self._changed.wait()

    def _count_one(self):
        self.caught_up += 1
        self.notify()


def _refusal(container, query):
    if container.removed:
        return f'container "{container.name}" is terminated'
    if query.get("previous") and len(container.instances) < 2:
        return f'previous terminated container "{container.name}" not found'
    if "waiting" in container.state and not container.last_state:
        return f'container "{container.name}" is waiting to start'


def _head(status):
    headers = "Content-Type: text/plain\r\nTransfer-Encoding: chunked\r\nConnection: close"
    return f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode()


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)
