"""The text of the question that a terminal shows, and the keys that answer it. No I/O."""

import re

from sandbox.core.ipc.events import Reply
from sandbox.core.ipc.requests import Request, Scope
from sandbox.core.text import printable, shorten, shorten_middle

# The choices appear, and count, only once the keyboard has been quiet for this long.
QUIET_SECONDS = 0.6
# Keys that arrive sooner than anyone can react were meant for the program.
REACTION_SECONDS = 0.25

_CHOICES = b"\r\x1b[K  [y] once   [s] this session   [a] always for this project   [n] no "
_CHOICES_FOR_ONCE = b"\r\x1b[K  [y] once   [n] no "
NO_CHOICES = b"\r\x1b[K  ..."

_VERBS = {
    "command": "run this command",
    "host": "connect to this host",
    "remote": "use your git login for this repository",
    "push": "send this push",
    "request": "send this request with your login",
    "link": "open this link in your browser",
}
# Each key's reply and, for a no, how long that lasts.
_ANSWERS: dict[bytes, tuple[Reply, Scope]] = {
    b"y": ("once", "once"),
    b"s": ("session", "once"),
    b"a": ("always", "once"),
    b"n": ("no", "once"),
    b"\x03": ("no", "once"),
    b"d": ("no", "session"),
    b"v": ("no", "always"),
}
_REPORT = re.compile(rb"\x1b(?:\[[?>]?[\d;]*\$?[Rcnty]|\[\?\d+u|[]P_][^\x07\x1b]*(?:\x07|\x1b\\))")


def question(request: Request, rows: int, columns: int) -> bytes:
    title, subject, *rest = question_lines(request, rows, columns)
    lines = [f"\a\x1b[1;7m{title}\x1b[0m", f"  \x1b[1m{subject.removeprefix('  ')}\x1b[0m", *rest, ""]
    return "\r\n".join(lines).encode() + NO_CHOICES


def question_lines(request: Request, rows: int, columns: int) -> list[str]:
    """A title, the subject, and details. They fit the screen, so a long command cannot hide its own start."""
    subject = printable(request.subject)
    # Outside ASCII, a character may take two cells.
    room = max(rows - 11, 1) * columns // (1 if subject.isascii() else 2)
    details = request.details() | {"never": "[d] don't ask again in this session   [v] nor in this project"}
    content = [shorten(printable(line), max(columns - 5, 20)) for line in request.content]
    shown = content[: max(rows - 12 - len(subject) // max(columns, 1), 0)]
    if shown != list(request.content):
        details["cut"] = "`sandbox pending` shows more"
    if len(subject) > room:
        details["cut"] = f"{len(subject) - room + 1:,} more characters: see `sandbox pending`"
    return [
        f" sandbox: {_VERBS[request.kind]}? ",
        f"  {shorten(subject, room)}",
        *(f"    {line}" for line in shown),
        *(
            f"  {name:<8}{shorten_middle(printable(text), max(columns - 11, 20))}"
            for name, text in details.items()
        ),
    ]


def choices(request: Request) -> bytes:
    return _CHOICES if request.grant else _CHOICES_FOR_ONCE


def answer_for(keys: bytes) -> tuple[Reply, Scope] | None:
    """Only a key on its own answers: not a letter in pasted text, or in a report from the terminal."""
    return _ANSWERS.get(keys.rstrip(b"\r\n").lower())


def reports_in(keys: bytes) -> bytes:
    """The terminal's answers to the program's queries, which the program is waiting for."""
    return b"".join(_REPORT.findall(keys))
