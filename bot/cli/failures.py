"""The frame of the commands that people run: a message and exit code 2 for bad input."""

import os
import sys
from collections.abc import Callable
from functools import wraps

from waits.core.secrets import redact
from waits.core.verdict import Stop

Main = Callable[[list[str]], int]


def explains_failures(main: Main) -> Main:
    @wraps(main)
    def run(arguments: list[str]) -> int:
        try:
            return main(arguments)
        except Stop as stop:
            print(f"pinmerge: {redact(stop.verdict.message, os.environ)}", file=sys.stderr)
            return stop.verdict.result.exit_code
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:  # the reader has seen enough
            discard_output()
            return 0
        except OSError as problem:  # such as a full disk behind stdout
            print(f"pinmerge: {redact(str(problem), os.environ)}.", file=sys.stderr)
            discard_output()
            return 1

    return run


def discard_output() -> None:
    """After a failed write. Each later one would fail too, up to the flush at exit."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
