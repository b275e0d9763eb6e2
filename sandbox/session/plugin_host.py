"""Runs each plugin in a process of its own, so that nothing it does can hold up the session."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from urllib.parse import quote

from sandbox.core.errors import SandboxError
from sandbox.core.linux.polling import is_readable
from sandbox.core.text import printable, shorten
from sandbox.export.cursor import CursorFile, ExportCursor
from sandbox.export.settings import OtelSettings, require_extra
from sandbox.record.sessions import SessionFolder

GROUP = "sandbox.plugins"
ANSWER_SECONDS = 5.0  # how long a request waits for a plugin when nobody else could answer it
STALL_SECONDS = 3.0  # once the session has ended: how long a plugin may go without progress
LONGEST_FAREWELL_SECONDS = 30.0

# What a plugin's process says on its standard output. The end of its input says that the record is closed.
NEVER_ANSWERS = b"n"
PROGRESS = b"."
HAS_NOTE = b"!"  # the last line of its log is for the user


def check_plugin(name: str) -> None:
    """Raises SandboxError."""
    if name == "otel":  # which is ours; looking for others takes a fifth of a launch's time
        require_extra("session.plugins: otel")
        if not (settings := OtelSettings(os.environ)).is_disabled:
            settings.endpoint()
        return
    from importlib.metadata import entry_points

    if name not in (installed := entry_points(group=GROUP).names):
        known = ", ".join(sorted(installed)) or "none"
        raise SandboxError(f"session.plugins: no plugin {name!r} is installed (there are: {known})")


class _PluginProcess:
    def __init__(self, name: str, folder: SessionFolder) -> None:
        self.name = name
        self.log = f"{folder.path}/plugin-{quote(name, safe='')}.log"
        self.never_answers = self.has_note = False
        with open(self.log, "ab") as log:
            # Not from the project: the sandbox could plant a module there for Python to import.
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", "sandbox.plugins", name, folder.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                process_group=0,
            )
        assert self.child.stdout
        self.output = self.child.stdout.fileno()

    def listen(self, seconds: float) -> bytes | None:
        """What it has said: nothing once it has gone, and None if it stays silent."""
        if not is_readable(self.output, seconds):
            return None
        said = os.read(self.output, 1 << 16)
        self.never_answers |= not said or NEVER_ANSWERS in said
        self.has_note |= HAS_NOTE in said
        return said

    def end(self, ended: float) -> str | None:
        """Returns what went wrong, if anything did."""
        progress = ended
        while said := self.listen(
            min(progress + STALL_SECONDS, ended + LONGEST_FAREWELL_SECONDS) - time.monotonic()
        ):
            progress = time.monotonic()
        # It is not reaped yet, so the group's id is still ours.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        status = self.child.wait()
        if said is None:
            return (
                f"plugin {self.name} was too slow and was ended; it may have missed events (see {self.log})"
            )
        if status:
            return f"plugin {self.name} failed: {shorten(self._last_words(status), 200)} (see {self.log})"
        return f"plugin {self.name}: {self._last_words(status)}" if self.has_note else None

    def _last_words(self, status: int) -> str:
        with contextlib.suppress(OSError, IndexError), open(self.log, "rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - 4096, 0))
            return printable(log.read().decode(errors="replace").strip().splitlines()[-1])
        return f"status {status}"


class PluginHost:
    def __init__(self, names: list[str], folder: SessionFolder) -> None:
        self._names, self._folder = names, folder
        self._processes: list[_PluginProcess] = []

    def start(self) -> None:
        if "otel" in self._names and not (settings := OtelSettings(os.environ)).is_disabled:
            # Before the command runs, so that its events are owed whatever becomes of the plugin.
            endpoint = settings.endpoint()
            CursorFile(self._folder, endpoint.key).save(ExportCursor(endpoint.name))
        self._processes = [_PluginProcess(name, self._folder) for name in self._names]

    def answer_timeout(self) -> float:
        """Zero if no plugin may answer a request. One that is still loading may."""
        for process in self._processes:
            process.listen(0)
        return 0 if all(process.never_answers for process in self._processes) else ANSWER_SECONDS

    def close(self) -> list[str]:
        """Call it once the record is closed. Returns a line for each plugin that did not finish well."""
        for process in self._processes:
            assert process.child.stdin
            process.child.stdin.close()
        ended = time.monotonic()
        return [problem for process in self._processes if (problem := process.end(ended))]
