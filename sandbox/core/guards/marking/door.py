"""What a hook reports, and what it is told. All that it reports is hostile.

A hook "knocks" by trying to execute the door, a path that does not exist, with its name and its event as the
arguments. The observer reads them from the paused call.
"""

import contextlib
import json
import os
import struct
from typing import Any

from sandbox.core.guards.context import CallContext
from sandbox.core.guards.tasks import Task
from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.linux.memory import Memory
from sandbox.core.linux.polling import is_writable
from sandbox.core.linux.process import pidfd_getfd, write_once
from sandbox.core.policy.hooks import DOOR
from sandbox.core.text import printable, shorten

LONGEST_EVENT = 64 * 1024  # bytes; the rest is not read
LONGEST_NOTICE = 3000  # bytes, as JSON: with the reply around it, one write that a pipe takes whole

_LONGEST_NAME = 64
_LONGEST_LINE = 240  # characters, of up to 12 bytes each
_MOST_LINES = 200  # of one notice
_LONGEST_ESCAPE = len(r"\u0000")
_PAGE = 4096
_LEFT_OUT = "(Some lines are left out here.)"


def read_knock(context: CallContext, task: Task, named: bytes, arguments: int) -> tuple[str, str] | None:
    """A hook's name and its event, if this paused exec is a knock at the door."""
    memory = context.memory
    if named != DOOR.encode():
        return None
    with contextlib.suppress(OSError, struct.error):
        _, name, event = struct.unpack("3Q", memory.read(task.tid, arguments, 24))
        knock = _start_of(memory, task, name, _LONGEST_NAME), _start_of(memory, task, event, LONGEST_EVENT)
        return knock if context.listener.still_waits() else None
    return None


def _start_of(memory: Memory, task: Task, address: int, limit: int) -> str:
    text, end = b"", b""
    while not end and len(text) < limit:
        more, end, _ = memory.read(task.tid, address + len(text), _PAGE).partition(b"\0")
        text += more
    return os.fsdecode(text[:limit])


def parse_event(text: str) -> dict[str, Any]:
    """A JSON object, which may have been cut within one of its own strings. Empty for anything else."""
    closed = (text[: len(text) - dropped] + '"}' for dropped in range(_LONGEST_ESCAPE))
    for candidate in (text, *closed):
        with contextlib.suppress(ValueError, RecursionError):
            return event if isinstance(event := json.loads(candidate), dict) else {}
    return {}


class PendingNotices:
    """What the model has not been told yet. When that is too much, older notices lose their details first."""

    def __init__(self) -> None:
        self._notices: list[list[str]] = []
        self._is_cut = False

    def __bool__(self) -> bool:
        return bool(self._notices)

    def add(self, text: str) -> None:
        lines = text.split("\n")
        self._notices.append([shorten(printable(line), _LONGEST_LINE) for line in lines[:_MOST_LINES]])
        self._is_cut = self._is_cut or len(lines) > _MOST_LINES
        while len(json.dumps(self.text())) > LONGEST_NOTICE:
            self._is_cut = True
            if detailed := next((notice for notice in self._notices if len(notice) > 1), None):
                detailed.pop()
            else:
                del self._notices[0]

    def text(self) -> str:
        return "\n\n".join([*map("\n".join, self._notices), *[_LEFT_OUT] * self._is_cut])

    def hand_to(self, task: Task, reply: str) -> None:
        """Writes them to its standard output, as `reply` says. If that cannot be done, they stay."""
        fields = {"{notice}": self.text(), "{notice_json}": json.dumps(self.text())}
        field = next(each for each in fields if each in reply)
        with closing_fd(pidfd_getfd(task.process.pid, 1)) as output:
            data = reply.replace(field, fields[field], 1).encode()
            if is_writable(output) and write_once(output, data) == len(data):
                self._notices, self._is_cut = [], False
