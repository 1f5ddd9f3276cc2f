"""A real PostgreSQL on loopback. Import the fixtures where they are used."""

import itertools
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import psycopg
import pytest

from tests.real.programs import Programs, free_ports, program

PASSWORD = "the-database-password"


class Postgres:
    def __init__(self, programs):
        [self.port] = free_ports(1)
        self._programs = programs
        self._numbers = itertools.count(1)
        self._bin = Path(program("postgres")).resolve().parent
        self._user = {}
        folder = programs.folder
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._bin = _within_reach(self._bin, folder)
        options = "-D data -U bot -A scram-sha-256 -E UTF8 --no-locale --no-sync --pwfile=password"
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        initdb = [self._bin / "initdb", *options.split()]
        subprocess.run(
            initdb, cwd=folder, env={}, stdout=subprocess.DEVNULL, check=True, **self._user
        )
        self.start()

    def start(self):
        with mock.patch.dict(os.environ, PATH=str(self._bin)):
            self._process = self._programs.start(
                "postgres",
                *("-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""),
                "--fsync=off",  # the tests end processes, not the machine
                ready=self._is_ready,
                **self._user,
            )
        self._programs.callback(self.stop)

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # SIGKILL would leak its shared memory
        self._process.wait()

    def url(self, name):
        return f"postgresql://bot:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self, options=""):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return self.url(name)

    def _is_ready(self):
        ask = [self._bin / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run(ask, env={}).returncode == 0


def _within_reach(bin, folder):
    """The programs as any user can run them: a copy, if they are under /root or the like."""
    if all(each.stat().st_mode & 0o001 for each in (bin, *bin.parents)):
        return bin
    copy = folder / "programs"
    (copy / "bin").mkdir(parents=True)
    for name in ("postgres", "initdb", "pg_isready"):
        (copy / "bin" / name).write_bytes(_moved((bin / name).read_bytes(), bin.parent, copy))
        (copy / "bin" / name).chmod(0o755)
    for name in ("lib", "share"):
        shutil.copytree(bin.parent / name, copy / name, symlinks=True)
    for path in (copy, *copy.rglob("*")):
        os.lchown(path, folder.stat().st_uid, -1)
    return copy / "bin"


def _moved(binary, old, new):
    """conda writes its folder into a program's strings, and pads them to fit a longer one."""

    def rewrite(found):
        string = found[0].rstrip(b"\0").replace(bytes(old), bytes(new))
        return string.ljust(len(found[0]), b"\0")

    return re.sub(re.escape(bytes(old)) + rb"[^\0]*\0{100,}", rewrite, binary)


@pytest.fixture(scope="module")
def postgres():
    # Not in pytest's own folder, which only its user can enter.
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(prefix="pinmerge-") as folder,
        Programs(Path(folder)) as programs,
    ):
        for name in [name for name in os.environ if name.startswith("PG")]:
            patch.delenv(name)
        yield Postgres(programs)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.real)])
def database_url(request, tmp_path):
    """An empty database, of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/pinmerge.db"
    return request.getfixturevalue("postgres").new_database()
