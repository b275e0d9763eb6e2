"""Tells that a shell has read another command line, without seeing what it read."""

import contextlib
import os
import stat

from sandbox.core.guards.tasks import Task
from sandbox.core.linux import inotify
from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.linux.process import pidfd_getfd, read_proc

# From a pipe, these take one byte at a time. Others read ahead, and from a file all do.
_READ_NO_FURTHER_THAN_A_LINE = ("bash", "zsh")


class InputReads:
    """Both must hold: inotify saw a read of its standard input, and its own count of bytes read has grown.

    Either alone misleads: an editor reads the terminal too, and the shell also reads the output of `$(ls)`.
    """

    def __init__(self, shell: Task) -> None:
        self._shell, self._bytes_read = shell, b""
        self._watch = -1
        self._is_terminal = self._was_ever_read = False
        with contextlib.suppress(OSError), closing_fd(pidfd_getfd(shell.tid, 0)) as source:
            if (is_terminal := os.isatty(source)) or stat.S_ISFIFO(os.fstat(source).st_mode):
                inotify.add_watch(watch := inotify.init(), b"/proc/self/fd/%d" % source, inotify.ACCESS)
                self._watch, self._is_terminal = watch, is_terminal

    def has_read_a_line(self) -> bool | None:
        """Since the last time that this was asked. None where lines do not show."""
        if self._watch < 0 or not (self._is_terminal or self._stops_at_each_line()):
            return None
        before, self._bytes_read = self._bytes_read, b""
        with contextlib.suppress(OSError):  # not every kernel counts them
            self._bytes_read = read_proc(b"task/%d/io" % self._shell.tid, self._shell.proc).split()[1]
        was_read = bool(inotify.drain(self._watch))
        self._was_ever_read |= was_read
        if not (self._is_terminal or self._was_ever_read):
            return None  # not every kernel reports on a pipe
        return was_read and (not before or before != self._bytes_read)

    def _stops_at_each_line(self) -> bool:
        actor = self._shell.process.actor
        return bool(actor and os.path.basename(actor.program) in _READ_NO_FURTHER_THAN_A_LINE)
