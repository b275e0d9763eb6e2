"""A plain shell's checkpoints: one before each command line has its first effect.

An effect is an exec by the shell or a fork of it, or a file that one of them opens to write. Both are paused,
so the checkpoint is always in time. What differs is how we know that a new line has begun:

    a shell with our hook            it knocks, with the line
    another at a terminal,           it has read its input since the last checkpoint
      or bash or zsh on a pipe
    any other                        it reads ahead, so lines do not show: each pipeline counts as one

Without a hook, the label is put together from the effects: `sort a > b; echo x > c` gives `sort a > b; > c`.
"""

import contextlib
import os
import re
import stat
from os import fsdecode
from typing import NamedTuple

from sandbox.core.guards.context import INT, Call, CallContext, CallHandler
from sandbox.core.guards.marking.input_reads import InputReads
from sandbox.core.guards.marking.labels import BoundedLog
from sandbox.core.guards.paths import AT_FDCWD
from sandbox.core.guards.tasks import COMMAND_PID, Task
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.policy.hooks import HISTORY_KNOCK, LINE_KNOCK, is_shell
from sandbox.core.redact import Redactor
from sandbox.core.text import shell_quoted

_MOST_PARTS = 8  # of a label
_LONGEST_PART = 1000  # characters; more than a label keeps
_MOST_PIPES = 1000
_HISTORY_NUMBER = re.compile(r"\A *\d+[ *] ")


class _Effect(NamedTuple):
    order: int  # forks run in any order, but their pids are in the order of the line
    text: str
    is_piped_to: bool


class ShellMarker:
    def __init__(self, context: CallContext, log: BoundedLog, redactor: Redactor) -> None:
        self._context, self._log, self._redactor = context, log, redactor
        self._shell: Task | None = None
        self._is_replaced = False  # by a program that is no shell
        self._own_streams: list[bytes] = []
        self._input: InputReads | None = None
        self._has_hook = self._hook_gave_no_line = False
        self._last_history = ""
        self._number = 0  # of the checkpoint that `_effects` label
        self._effects: list[_Effect] = []
        self._pipes: set[bytes] = set()
        self._redirections: dict[bytes, _Effect] = {}  # by path, until a program takes them

    def handlers(self) -> dict[str, CallHandler]:
        return {
            "open": lambda task, call: self._opening(task, call, AT_FDCWD, call[3], call[4]),
            "openat": lambda task, call: self._opening(task, call, call[3] & INT, call[4], call[5]),
        }

    def knocked(self, task: Task, name: str, line: str) -> None:
        """Any process may knock: a bash that the shell starts inherits the hook."""
        if name not in (HISTORY_KNOCK, LINE_KNOCK):
            return
        # Before the first knock, a hook of the user's may have begun this line's checkpoint.
        is_begun = not self._has_hook and self._input and self._input.has_read_a_line() is False
        begun = self._number if is_begun and self._is_the_shell(task) else 0
        self._has_hook = self._has_hook or self._is_the_shell(task)
        if name == HISTORY_KNOCK:  # which stays as it was if the shell leaves a line out of it
            is_new, self._last_history = line != self._last_history, line
            line = _HISTORY_NUMBER.sub("", line) if is_new else ""
        self._number, self._hook_gave_no_line = 0, not line
        if line and begun:
            self._log.relabel(begun, line)
        elif line:
            self._log.mark("command", line)

    def executing(self, task: Task, argv: list[str]) -> None:
        if self._shell is None:
            self._shell, self._own_streams, self._input = task, self._streams(task), InputReads(task)
        elif self._is_the_shell(task):
            self._take_effect(task, self._spell(argv), None)
            if task.process.inner_pid == COMMAND_PID:
                self._has_hook, self._is_replaced = False, not (argv and is_shell(argv[0]))

    def _opening(self, task: Task, call: Call, fd: int, address: int, flags: int) -> int:
        if flags & (os.O_WRONLY | os.O_RDWR) and self._is_the_shell(task):
            named = self._context.memory.string(call[1], address)
            path, mode = self._context.paths.follow(task, fd, named)
            area = self._context.plan.area_of(fsdecode(path))
            if area in ("project", "granted") and (not mode or stat.S_ISREG(mode)):
                sign = ">>" if flags & os.O_APPEND else ">"
                self._take_effect(task, f"{sign} {self._spell([fsdecode(named)])}", path)
        return CONTINUE

    def _is_the_shell(self, task: Task) -> bool:
        """Or a fork of it that has executed nothing."""
        actor, shells = task.process.actor, self._shell and self._shell.process.actor
        return bool(actor and shells and actor.exec_number == shells.exec_number) and not self._is_replaced

    def _take_effect(self, task: Task, text: str, opened: bytes | None) -> None:
        streams = self._streams(task)
        pipes = {each for each in streams if each.startswith(b"pipe:") and each not in self._own_streams}
        taken = [self._redirections.pop(each) for each in streams[1:] if each in self._redirections]
        if begins := self._begins_line(bool(taken or pipes & self._pipes)):
            self._effects, self._pipes, self._redirections, taken = [], set(), {}, []
        if len(self._pipes) < _MOST_PIPES:
            self._pipes |= pipes
        if not (begins or (self._number and len(self._effects) < _MOST_PARTS)):
            return
        self._effects = [each for each in self._effects if each not in taken]
        earlier = [each.text for each in taken]
        text = " ".join([*earlier, text] if opened else [text, *earlier])
        order = max([task.process.inner_pid, *(each.order for each in self._effects if not pipes)])
        self._effects.append(_Effect(order, text, streams[0] in pipes))
        if opened:
            self._redirections[opened] = self._effects[-1]
        if begins:
            self._number = self._log.mark("command", text)
        else:
            self._log.relabel(self._number, self._label())

    def _begins_line(self, is_joined_to_the_last: bool) -> bool:
        if self._has_hook:
            begins, self._hook_gave_no_line = self._hook_gave_no_line, False
            return begins
        has_read = self._input.has_read_a_line() if self._input else None
        return not is_joined_to_the_last if has_read is None else has_read

    def _spell(self, words: list[str]) -> str:
        """Each word is redacted by itself, since quoting can change a secret's spelling."""
        line = ""
        for word in words:
            line += " " + shell_quoted(self._redactor.text(word)[:_LONGEST_PART])
            if len(line) > _LONGEST_PART:
                break
        return line[1:]

    def _label(self) -> str:
        first, *rest = sorted(self._effects, key=lambda effect: effect.order)
        label = first.text + "".join((" | " if each.is_piped_to else "; ") + each.text for each in rest)
        return label + "; …" * (len(self._effects) == _MOST_PARTS)

    def _streams(self, task: Task) -> list[bytes]:
        streams = [b""] * 3
        for fd in range(3):
            with contextlib.suppress(OSError):
                streams[fd] = self._context.paths.of_descriptor(task, fd)
        return streams
