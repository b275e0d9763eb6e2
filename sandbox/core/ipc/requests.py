"""What a session asks a person, and the answers that it takes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import About, Grantable, Reply
from sandbox.core.text import printable, shorten

Scope = Literal["once", "session", "always"]

# The default for programs: one that knows only these two kinds would approve the others unread.
FIRST_KINDS: tuple[About, ...] = ("command", "host")
EVERY_KIND: tuple[About, ...] = get_args(About)
# The section and the key of a profile to which a lasting yes adds its rule.
GRANTED_IN: dict[About, tuple[str, str]] = {
    "command": ("commands", "allow"),
    "host": ("network", "allow"),
    "remote": ("git", "remotes"),
    "push": ("git", "push"),
    "request": ("network", "requests"),
}
# By the keywords of the API's `grant`.
KINDS_OF_RULES: dict[str, Grantable] = {
    "hosts": "host", "commands": "command", "remotes": "remote", "pushes": "push", "requests": "request",
    "read": "read", "write": "write", "publish": "publish", "host_ports": "host port",
}  # fmt: skip

REASONS: dict[Reply, str] = {
    "once": "allowed once",
    "session": "allowed for this session",
    "always": "always allowed in this project",
    "no": "the answer was no",
}
REFUSALS: dict[Scope, str] = {
    "once": REASONS["no"],
    "session": "refused for this session",
    "always": "always refused in this project",
}


class _RequestTuple(NamedTuple):
    number: int
    kind: About
    subject: str  # a command line, host:port, a repository's address, what a push does, or a method and URL
    rule: str  # the rule that asks
    source: str  # where that rule came from
    grant: str  # the rule that a lasting yes adds
    program: str | None  # who started it
    pid: int | None  # inside the sandbox
    waiting: int  # how many equal requests share this one


class Request(_RequestTuple):
    """Programs unpack it as a tuple of nine, so any further field is an attribute only."""

    folder: str | None = None  # in which a command would run
    executable: str | None = None  # the file that would really run
    content: Sequence[str] = ()  # lines: a push's commits, or the start of a request's body

    @classmethod
    def of(cls, message: Mapping[str, Any]) -> "Request":
        request = cls(*(message[field] for field in cls._fields))
        request.folder, request.executable = message.get("folder"), message.get("executable")
        request.content = tuple(message.get("content", ()))
        return request

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "folder": self.folder,
            "executable": self.executable,
            "content": [*self.content],
        }

    @property
    def brief(self) -> str:
        return f"`{shorten(printable(self.subject), 80)}`"

    @property
    def refusal(self) -> str:
        """What a lasting no covers, as `session.refuse` spells it."""
        return refusal_of(self.kind, self.grant, self.subject)

    def effect_of(self, reply: Reply) -> Reply:
        """A yes cannot last where no rule can name the request."""
        return reply if self.grant or reply == "no" else "once"

    def details(self) -> dict[str, str]:
        """Labelled lines for a person to decide by. They may hold text from the sandbox."""
        nobody = (
            "the launch itself, or an unknown process" if self.kind == "command" else "an unknown process"
        )
        asker = f"{self.program} (pid {self.pid})" if self.program else nobody
        where = {"folder": self.folder, "runs": self.executable}
        return {name: text for name, text in where.items() if text} | {
            "from": asker + (f" and {self.waiting - 1} more" if self.waiting > 1 else ""),
            "rule": f"{self.rule} ({self.source})" if self.source else self.rule,
            "grants": f"{self.grant}, if allowed for the session or always"
            if self.grant
            else "this once only",
        }


def refusal_of(kind: About, grant: str, subject: str) -> str:
    if kind == "link":
        subject = re.split("[/?#]", subject)[2].lower()  # its host
    return f"{kind} {grant or subject}"


def checked_kinds(kinds: Sequence[str]) -> tuple[About, ...]:
    if isinstance(kinds, str) or not set(kinds) <= set(EVERY_KIND):
        raise SandboxError(f"the kinds of request are a list of some of: {', '.join(EVERY_KIND)}")
    return tuple(kind for kind in EVERY_KIND if kind in kinds)
