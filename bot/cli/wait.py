import inspect
import os
import textwrap

from bot.cli.arguments import parser_for
from bot.cli.verdicts import Errand, conclude, read_errand
from waits.conditions import CONDITIONS, spec_of
from waits.core.secrets import redact
from waits.core.spec import Option, reject

_INTRODUCTION = """\
usage: pinmerge wait CONDITION ... [--timeout D] [--quiet]

Blocks until the condition is true, cannot become true, or the timeout (10m) passes. Prints one
JSON line on stdout, with `result`, and with `reason` and `message` unless the result is ok.
D is a duration such as 90, 1.5s, 10m or 1h30m. Each condition has a --help of its own.

exit codes:
  0    ok
  1    it failed or someone has to act: read `message`, and do not simply repeat the call
  2    invalid arguments or settings
  3    it cannot happen before the deadline; `not_before` says when it can
  124  timeout; `reason` is what was still missing
"""


def main(arguments: list[str]) -> int:
    word = arguments[0] if arguments else ""
    if word in ("-h", "--help"):
        print(_INTRODUCTION, *map(_describe, CONDITIONS), sep="\n")
        return 0
    condition = redact(word, os.environ) if word and not word.startswith("-") else None

    def prepare() -> Errand:
        if condition is None:
            reject(f"Name a condition first: {', '.join(CONDITIONS)}.")
        spec = spec_of(condition.lower())
        values, timeout, quiet = read_errand(parser_for(f"wait {condition}", spec), arguments[1:])
        return Errand(spec.load(values).run, timeout, quiet)

    conclude(condition, prepare)


def _describe(condition: str) -> str:
    spec = spec_of(condition)
    options = sorted(spec.options(), key=lambda each: (each.name != "target", not each.required))
    synopsis = " ".join([condition, *map(_synopsis, options)])
    about = " ".join(inspect.cleandoc(spec.__doc__ or "").split())
    lines = textwrap.wrap(about, 100, initial_indent="    ", subsequent_indent="    ")
    return "\n".join([synopsis, *lines, f"    $ {spec.example}\n"])


def _synopsis(option: Option) -> str:
    words = option.flag if option.name == "target" else f"{option.flag} {option.metavar}".strip()
    return words if option.required else f"[{words}]"
