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
        except BrokenPipeError:
            os._exit(0)  # the reader has seen enough; an orderly exit would flush again

    return run
