"""A file that grows, and may be created, truncated, rotated or replaced at any time."""

import asyncio
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path

from watchfiles._rust_notify import RustNotify, WatchfilesRustInternalError

from waits.core.signals import Signal, Topics
from waits.core.spec import reject
from waits.core.verdict import NotYet, Stop, denied
from waits.sources.lines import Lines

_PIECE = 1024 * 1024
_REMEMBERED = 4096


class Tail:
    """Reads each line once. Its methods block, so they belong in a thread."""

    def __init__(self, path: Path) -> None:
        self.lines = Lines()
        self.modified: float | None = None
        """None while there is no file."""
        self._path = path
        self._file: FileIO | None = None
        self._last_read = b""

    def close(self) -> None:
        if self._file:
            self._file.close()

    def read(self) -> Iterator[bytes]:
        """Blocks of new lines, one for each piece that is read."""
        try:
            yield from self._read_to_the_end()
            if self._file is None or self._was_replaced(self._file):
                # What was written to a rotated file before it was moved still counts.
                yield from self._read_to_the_end()
                if self.lines.unfinished:
                    yield self.lines.feed(b"\n")
                self._reopen()
                yield from self._read_to_the_end()
        except PermissionError:
            raise Stop(denied("forbidden", f"{self._path} may not be read.")) from None
        except OSError as problem:
            self._let_go()
            raise NotYet("unreadable", f"The file cannot be read: {problem.strerror}.") from None

    def _read_to_the_end(self) -> Iterator[bytes]:
        while file := self._file:
            # A file that was truncated may have grown past the old position since.
            start = file.tell() - len(self._last_read)
            if os.pread(file.fileno(), len(self._last_read), start) != self._last_read:
                file.seek(0)
                self.lines, self._last_read = Lines(), b""
            self.modified = os.fstat(file.fileno()).st_mtime
            if not (piece := file.read(_PIECE)):
                return
            self._last_read = (self._last_read + piece[-_REMEMBERED:])[-_REMEMBERED:]
            yield self.lines.feed(piece)

    def _was_replaced(self, file: FileIO) -> bool:
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(file.fileno()))
        except (FileNotFoundError, NotADirectoryError):
            return False  # its writer may go on with the old one until there is a new one

    def _reopen(self) -> None:
        self._let_go()
        with suppress(FileNotFoundError, NotADirectoryError):
            # Opening a pipe or a device could block, and reading one would not be read-only.
            if not stat.S_ISREG(self._path.stat().st_mode):
                reject(f"{self._path} is not a regular file.", "not_a_file")
            self._file = FileIO(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK))

    def _let_go(self) -> None:
        self.close()
        self._file, self.lines, self._last_read, self.modified = None, Lines(), b"", None


class FileEvents:
    """Wakes waits when a path changes. Waits on one folder share its watch."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._topics = Topics()
        self._folders: dict[Signal, set[tuple[Path, int]]] = {}
        self._watches: dict[tuple[Path, int], tuple[threading.Event, set[Signal]]] = {}

    def watch(self, signal: Signal, path: Path) -> None:
        """Watch the nearest folder that exists: a watch on a file dies when it is replaced."""
        folders = set()
        self._topics.unsubscribe(signal)
        for each in {path, Path(os.path.realpath(path))}:
            with suppress(OSError, StopIteration):
                child = next(part for part in (each, *each.parents) if part.parent.is_dir())
                folder = child.parent.resolve()
                self._topics.subscribe(signal, str(folder), str(folder / child.name))
                folders.add((folder, folder.stat().st_ino))
        self._keep(signal, folders)

    def forget(self, signal: Signal) -> None:
        self._topics.unsubscribe(signal)
        self._keep(signal, set())
        del self._folders[signal]

    async def aclose(self) -> None:
        for stop, _ in self._watches.values():
            stop.set()

    def _keep(self, signal: Signal, folders: set[tuple[Path, int]]) -> None:
        for folder in self._folders.get(signal, set()) - folders:
            stop, users = self._watches[folder]
            users.discard(signal)
            if not users:
                stop.set()
                del self._watches[folder]
        for folder in folders:
            if folder not in self._watches:
                self._watches[folder] = self._start(folder[0]), set()
                signal.nudge()  # a subfolder may have appeared before the watch was in place
            self._watches[folder][1].add(signal)
        self._folders[signal] = folders

    def _start(self, folder: Path) -> threading.Event:
        stop = threading.Event()
        # With no watch to be had, such as past the system's limit, the wait's slow poll remains.
        with suppress(OSError, WatchfilesRustInternalError):
            # Unlike `awatch`, this is in place once it returns, and takes no thread from a pool.
            notify = RustNotify([str(folder)], False, False, 0, False, False)
            threading.Thread(target=self._listen, args=(notify, stop), daemon=True).start()
        return stop

    def _listen(self, notify: RustNotify, stop: threading.Event) -> None:
        # A RuntimeError is the watch failing, or the loop having closed.
        with closing(notify), suppress(OSError, RuntimeError):
            while isinstance(changes := notify.watch(20, 10, 0, stop), set):
                for path in {path for _, path in changes}:
                    self._loop.call_soon_threadsafe(self._topics.publish, path)
