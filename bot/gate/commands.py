"""Finding the command in a comment."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from bot.plans.plan import parse_plan_name
from waits.core.spec import parse_sha
from waits.core.times import parse_duration
from waits.core.verdict import Verdict, invalid

LONGEST_COMMENT = 50_000
"""Characters that are read as Markdown. A command has to stand within them."""

_MARKDOWN = MarkdownIt("zero", {"html": True}).enable(
    ["blockquote", "code", "fence", "html_block", "list", "heading", "hr", "backticks", "escape"]
)
_CODE = frozenset({"code_block", "fence", "html_block"})
_MARK = "\ue000"
_AS_TYPED = str.maketrans(f"\u00a0\u2007\u202f\r{_MARK}", "   \n\ufffd", "\ufeff\u200b")
_IN_BACKTICKS = re.compile(r"(`+) ?(/merge(?:[ \t][^`\n]*)?)\1\.?", re.IGNORECASE)
_COMMIT_URL = re.compile(r"https?://\S+(?:/commits?/|[?&]commit_id=)(\w+)/?(?:[?#&]\S*)?")


@dataclass(frozen=True, slots=True)
class Merge:
    sha: str
    timeout: float | None = None
    wait_for_people: bool = False
    squash: bool = False
    then: str | None = None

    def comment(self) -> str:
        options = (
            f"timeout={self.timeout:.15g}s" if self.timeout else "",
            "wait-for-people" if self.wait_for_people else "",
            "squash" if self.squash else "",
            f"then={self.then}" if self.then else "",
        )
        return f"`/merge {' '.join(filter(None, (self.sha, *options)))}`"


@dataclass(frozen=True, slots=True)
class Cancel:
    def comment(self) -> str:
        return "`/merge cancel`"


Command = Merge | Cancel | Verdict
"""A verdict stands for a command that cannot be understood."""


def may_be_command(text: str, bot: str | None) -> bool:
    """A quick test that misses no command. None stands for a bot of any name."""
    text = _clean(text)
    return bool(_line_start(bot).search(text) or _whole_comment(text, bot) is not None)


def parse_command(text: str, bot: str | None) -> Command | None:
    text = _clean(text)
    if (whole := _whole_comment(text, bot)) is not None:
        return _understand(whole)
    pattern = _line_start(bot)
    if not pattern.search(text):
        return None
    if any(found.end() > LONGEST_COMMENT for found in pattern.finditer(text)):
        message = f"A command has to be within the first {LONGEST_COMMENT:,} characters."
        return invalid("comment_too_long", message)
    spoken = _spoken(text[:LONGEST_COMMENT].split("\n"), pattern)
    if len(spoken) > 1:
        return invalid("several_commands", "The comment holds more than one command; send one.")
    return _understand(spoken[0]) if spoken else None


def _clean(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_AS_TYPED)


def _mention(bot: str | None) -> str:
    return "@" + (re.escape(bot) if bot else r"[\w.-]+")


@cache
def _line_start(bot: str | None) -> re.Pattern[str]:
    meant_as_command = r"/\w|(?:merge|cancel|[0-9a-f]{7,64})(?![\w-])"
    addressed = rf"{_mention(bot)}[,:]?[ \t]++(?=`*+(?:{meant_as_command}))"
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


def _spoken(lines: list[str], pattern: re.Pattern[str]) -> list[str]:
    """The commands that are neither quoted nor code.

    Tokens do not tell which lines a code span swallows. So each command is marked with its
    line's number, and counts if that mark comes out of the parser as plain text.
    """
    commands: dict[int, str] = {}
    for number, line in enumerate(lines):
        if found := pattern.match(line):
            commands[number] = found["command"]
            lines[number] = f"{line[: found.start('command')]}{_MARK}{number} {found['command']}"
    plain: set[int] = set()
    code: set[int] = set()
    quotes = 0
    for token in _MARKDOWN.parse("\n".join(lines)):
        if token.tag == "blockquote":
            quotes += token.nesting
        elif token.map and token.type in _CODE:
            code.update(range(*token.map))
        elif token.children and not quotes:
            text = "".join(child.content for child in token.children if child.type == "text")
            plain.update(map(int, re.findall(rf"{_MARK}(\d+)", text)))
    # GitLab's own kind of quote runs from one line of ">>>" to the next, or to the end.
    inside = False
    for number, line in enumerate(lines):
        inside ^= number not in code and line.strip().startswith(">>>") and not line.strip("> \t")
        if inside:
            plain.discard(number)
    return [commands[number] for number in sorted(plain)]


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
        if name not in ("timeout=", "wait-for-people", "squash", "then="):
            raise ValueError(f"{option[:40]!r} is not an option")
        if given.setdefault(name, value) != value:
            raise ValueError(f"{name} is given twice")
    return Merge(
        sha,
        timeout=parse_duration(given["timeout="]) if "timeout=" in given else None,
        wait_for_people="wait-for-people" in given,
        squash="squash" in given,
        then=parse_plan_name(given["then="]) if "then=" in given else None,
    )
