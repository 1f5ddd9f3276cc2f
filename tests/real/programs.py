"""Starting outside programs on loopback, and ending exactly those."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import httpx


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on the PATH; `make test-real` installs it"
    return path


class Programs(ExitStack):
    """They end in the reverse order of their start. Each writes a log in `folder`."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self, name, *arguments, ready, **options):
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            process = subprocess.Popen(
                [program(name), *map(str, arguments)],
                cwd=self.folder,
                env={"HOME": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **options,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        deadline = time.monotonic() + 90
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError, OSError):
                if ready():
                    return process
            time.sleep(0.05)
        raise AssertionError(f"{name} did not come up:\n{log.read_text()[-3000:]}")
