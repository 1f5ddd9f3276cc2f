"""Finding the command in a comment."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from waits.core.spec import parse_sha
from waits.core.times import parse_duration
from waits.core.verdict import Verdict, invalid

LONGEST_COMMENT = 50_000
"""Characters that are read as Markdown. A command has to stand within them."""

_MARKDOWN = MarkdownIt("zero", {"html": True}).enable(
    ["blockquote", "code", "fence", "html_block", "list", "heading", "hr", "backticks", "escape"]
)
_NOT_SPOKEN = frozenset({"blockquote_open", "code_block", "fence", "html_block"})
_AS_TYPED = str.maketrans("\u00a0\u2007\u202f\r", "   \n", "\ufeff\u200b")
_IN_BACKTICKS = re.compile(r"(`+) ?(/merge(?: [^`\n]*)?)\1\.?", re.IGNORECASE)
_COMMIT_URL = re.compile(r"https?://\S+(?:/commits?/|[?&]commit_id=)(\w+)/?(?:[?#&]\S*)?")


@dataclass(frozen=True, slots=True)
class Merge:
    sha: str
    timeout: float | None = None
    wait_for_people: bool = False
    squash: bool = False


@dataclass(frozen=True, slots=True)
class Cancel:
    pass


Command = Merge | Cancel | Verdict
"""A verdict stands for a command that cannot be understood."""


def may_be_command(text: str, bot: str | None) -> bool:
    """A quick test that misses no command. None stands for a bot of any name."""
    text = _clean(text)
    return bool(_line_start(bot).search(text) or _whole_comment(text, bot) is not None)


def parse_command(text: str, bot: str) -> Command | None:
    text = _clean(text)
    if (whole := _whole_comment(text, bot)) is not None:
        return _understand(whole)
    lines: dict[int, str] = {}
    for found in _line_start(bot).finditer(text):
        if found.end() > LONGEST_COMMENT:
            message = f"A command has to be within the first {LONGEST_COMMENT:,} characters."
            return invalid("comment_too_long", message)
        lines[text.count("\n", 0, found.start())] = found["command"]
    spoken = _spoken(text[:LONGEST_COMMENT], lines) if lines else []
    if len(spoken) > 1:
        return invalid("several_commands", "The comment holds more than one command; send one.")
    return _understand(spoken[0]) if spoken else None


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_AS_TYPED)


def _mention(bot: str | None) -> str:
    return "@" + (re.escape(bot) if bot else r"[\w.-]+")


@cache
def _line_start(bot: str | None) -> re.Pattern[str]:
    addressed = rf"{_mention(bot)}[,:]?[ \t]++(?=`*+/?(?:merge|cancel|[0-9a-f]{{7,64}})(?![\w-]))"
    bare = r"(?=/merge(?!\S))"
    return re.compile(rf"^ *+(?:{addressed}|{bare})(?P<command>.*)", re.IGNORECASE | re.MULTILINE)


def _whole_comment(text: str, bot: str | None) -> str | None:
    if text.lstrip("\n").startswith(("    ", "\t")):
        return None
    text = text.strip()
    if found := _IN_BACKTICKS.fullmatch(text):
        return found[2]
    # All that is left of "@bot", a new line and "/merge ..." once GitLab has had its share.
    return "" if re.fullmatch(rf"{_mention(bot)}[,:.]?", text, re.IGNORECASE) else None


def _spoken(text: str, lines: dict[int, str]) -> list[str]:
    """Those of `lines` that are neither quoted nor code."""
    quoted: set[int] = set()
    tokens = _MARKDOWN.parse(text)
    for token in tokens:
        if token.map and token.type in _NOT_SPOKEN:
            quoted.update(range(*token.map))
        elif token.map and token.children:
            # A code span may run over several lines, and each one it swallows has no break.
            breaks = sum(c.content.count("\n") for c in token.children if c.type != "code_inline")
            if breaks < token.content.count("\n"):
                quoted.update(range(token.map[0] + 1, token.map[1]))
    # GitLab's own kind of quote runs from one line of ">>>" to the next, or to the end.
    inside = False
    for number, line in enumerate(text.split("\n")):
        inside ^= line.strip().startswith(">>>") and not line.strip("> \t")
        if inside:
            quoted.add(number)
    return [command for number, command in lines.items() if number not in quoted]


def _understand(text: str) -> Command:
    words = [word.strip("`<>") for word in text.lower().strip().removesuffix(".").split()]
    words = [word for word in words if word]
    try:
        match [words[0].removeprefix("/"), *words[1:]] if words else []:
            case ["cancel"] | ["merge", "cancel"]:
                return Cancel()
            case ["cancel", *_] | ["merge", "cancel", *_]:
                raise ValueError("cancel takes nothing after it")
            case ["merge", sha, *options]:
                return _merge(sha, options)
            case ["merge"]:
                raise ValueError("it names no SHA")
            case _:
                raise ValueError("merge and a SHA have to follow the mention, on the same line")
    except ValueError as problem:
        return invalid("bad_command", f"The command cannot be understood: {problem}.")


def _merge(commit: str, options: list[str]) -> Merge:
    commit = commit.rstrip(".,`")
    url = _COMMIT_URL.fullmatch(commit) if len(commit) < 2000 else None
    sha = parse_sha(url[1] if url else commit)
    given: dict[str, str] = {}
    for option in options:
        name, equals, value = option.rstrip(",").removeprefix("--").partition("=")
        name = name.replace("_", "-") + equals
        if name not in ("timeout=", "wait-for-people", "squash"):
            raise ValueError(f"{option[:40]!r} is not an option")
        if given.setdefault(name, value) != value:
            raise ValueError(f"{name} is given twice")
    return Merge(
        sha,
        timeout=parse_duration(given["timeout="]) if "timeout=" in given else None,
        wait_for_people="wait-for-people" in given,
        squash="squash" in given,
    )
