"""A machine with a team's policy. Nothing can move that file, so each command gets an /etc of its own."""

import shlex
import shutil
from pathlib import Path

from tests.support.host import PYTHON, write

FLOOR = "/etc/sandbox/policy.toml"

_NEEDED = ("passwd", "group", "hosts", "resolv.conf", "nsswitch.conf")


class Team:
    def __init__(self, host):
        self.etc = host.root / "etc"
        self.file = self.etc / "sandbox/policy.toml"
        write(self.etc / "ld.so.cache", "")
        for name in _NEEDED:
            shutil.copyfile(f"/etc/{name}", self.etc / name)
        self.under = [PYTHON, "-IS", str(Path(__file__).with_name("with_etc.py")), str(self.etc)]
        script = f'#!/bin/sh\nexec {shlex.join([*self.under, host.program])} "$@"\n'
        host.program = str(write(host.root / "sandbox-in-a-team", script, 0o755))

    def sets(self, text):
        """In one step, as a running session may be looking."""
        write(self.file.with_suffix(".new"), text, 0o644).replace(self.file)


def shell_status(shell, line):
    """Has the shell of `host.start("run", "sh")` run one line, and returns its status."""
    shell.stdin.write(f"{{ {line}; }} >/dev/null 2>&1; echo $?\n")
    shell.stdin.flush()
    return int(shell.stdout.readline())
