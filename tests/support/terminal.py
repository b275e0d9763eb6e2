"""Real terminals for tests: a bare pseudo-terminal for exact bytes, and tmux for what a person would see."""

import contextlib
import os
import shlex
import subprocess
import tempfile
import termios
import time

from sandbox.core.linux.polling import is_readable
from tests.support.host import eventually

PATIENCE = 60  # only bounds a failing test
CHOICES = "[n] no"  # a prompt takes an answer once it shows this


class Pty:
    """Runs `argv` as a terminal emulator would: as a session leader, with the terminal as its own."""

    def __init__(self, host, *argv, rows=24, columns=80, env=None):
        self.master, self.slave = os.openpty()
        self.resize(rows, columns)
        self.first_settings = self.settings()
        self.output = bytearray()
        self._matched = 0
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, argv)],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            cwd=host.project,
            env=host.env | {"TERM": "xterm-256color"} | (env or {}),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def settings(self):
        return termios.tcgetattr(self.slave)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def type(self, text):
        os.write(self.master, text.encode())

    def read(self, seconds=0.05):
        ready = is_readable(self.master, seconds)
        if ready:
            self.output += os.read(self.master, 1 << 16)
        return bool(ready)

    def read_until(self, condition, wanted="the condition"):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"{wanted!r} never came, after {bytes(self.output[-3000:])}"
            self.read()

    def expect(self, text):
        """Waits for `text` to come after what the last call matched."""
        wanted = text.encode()
        self.read_until(lambda: self.output.find(wanted, self._matched) >= 0, text)
        self._matched = self.output.find(wanted, self._matched) + len(wanted)

    def answer(self, key):
        self.expect(CHOICES)
        self.type(key)

    def wait(self):
        """Reads until the process has ended, and returns its status."""
        self.read_until(lambda: self.process.poll() is not None, "the end")
        while self.read(0):
            pass
        return self.process.returncode

    def hang_up(self):
        if self.master is not None:
            os.close(self.slave)
            os.close(self.master)
            self.master = None


class Tmux:
    """A tmux server of its own, with one window."""

    def __init__(self, host, rows=24, columns=100, env=None):
        self._host = host
        self._size = ("-x", columns, "-y", rows)
        self._env = {"LANG": "C.UTF-8", "SHELL": "/bin/sh"} | (env or {})
        self._folder = tempfile.TemporaryDirectory(prefix="tmux-")  # a socket's path must be short

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self, *argv):
        """The window stays after `argv` has ended."""
        options = ("set", "-g", "remain-on-exit", "on", ";", "set", "-g", "status", "off", ";")
        self.command(*options, "new-session", "-d", *self._size, f"exec {shlex.join(map(str, argv))}")
        return self

    def shell(self):
        self.start("env", "PS1=$ ", "bash", "--norc", "--noprofile")
        self.wait_for("$")
        return self

    def command(self, *arguments, check=True):
        socket = f"{self._folder.name}/socket"
        argv = ("tmux", "-u", "-f", os.devnull, "-S", socket, *arguments)
        return self._host.outside(*argv, env=self._env, check=check).stdout

    def type(self, text):
        self.command("send-keys", "-l", "--", text)

    def press(self, *keys):
        """Keys by tmux's names, such as `Enter` and `C-]`."""
        self.command("send-keys", *keys)

    def enter(self, *argv):
        self.type(shlex.join(map(str, argv)) + "\r")

    def answer(self, key):
        self.wait_for(CHOICES)
        self.type(key)

    def screen(self):
        return self.command("capture-pane", "-p", "-J")

    def flag(self, name):
        """One of tmux's format variables, such as `alternate_on`."""
        return self.command("display-message", "-p", f"#{{{name}}}").strip()

    def wait_for(self, text, seconds=PATIENCE):
        with contextlib.suppress(AssertionError):
            return eventually(lambda: (screen := self.screen()) and text in screen and screen, seconds)
        raise AssertionError(f"no {text!r} on the screen:\n{self.screen()}")

    def resize(self, rows, columns):
        self.command("resize-window", "-x", columns, "-y", rows)

    def close(self):
        """As when a terminal is closed or an ssh connection drops."""
        self.command("kill-server", check=False)
        self._folder.cleanup()
