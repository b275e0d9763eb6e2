"""One command, run with no sandbox, under each peer or under ours, in a scratch home."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

from bench.figures import RunError, expect
from sandbox.core.folders import Folders, shipped
from sandbox.core.linux.beneath import remove_tree
from sandbox.record import sessions
from tests.support.installed import RELEASE
from tests.support.node import CACHE

PYTHON = os.path.realpath(sys.executable)
VERSIONS = (RELEASE, "sandbox")
PEERS = ("none", "bubblewrap", "floor", "strace", "srt", "sandlock", *VERSIONS)
LONGEST_RUN = 1800

_SANDLOCK = """
import json, os, sys
library, readable, writable, *command = sys.argv[1:]
sys.path.insert(0, library)
from sandlock import Sandbox
box = Sandbox(fs_readable=json.loads(readable), fs_writable=json.loads(writable), cwd=os.getcwd())
result = box.run(command)
sys.stdout.buffer.write(result.stdout)
sys.stderr.buffer.write(result.stderr or str(result.error or "").encode())
sys.exit(not result.success)
"""


class Result(NamedTuple):
    output: str
    launched: float  # seconds since the epoch
    ended: float

    @property
    def seconds(self):
        return self.ended - self.launched


class Bench:
    def __init__(self, root, tools, runs, scale):
        self.root, self.tools, self.runs, self._scale = root, tools, runs, scale
        self.home = root / "home"
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        (root / "tmp").mkdir()
        (self.home / ".gitconfig").write_text(
            "[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n"
        )
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{tools.node_bin}:/usr/bin:/bin",
            "TMPDIR": f"{root}/tmp",
        }
        self.has_other_peers = tools.srt is not None

    def taking_part(self, peers):
        return [
            peer for peer in peers if self.has_other_peers or version_of(peer) or peer in ("none", "floor")
        ]

    def env_of(self, peer):
        """Each version has a state folder of its own, so that neither pays for the other's history."""
        version = version_of(peer)
        return self.env | ({"XDG_STATE_HOME": f"{self.home}/.local/state/{version}"} if version else {})

    def command_of(self, peer):
        return self.tools.versions[version_of(peer)]

    def scaled(self, count):
        return max(round(count * self._scale), 1)

    def empty_project(self):
        remove_tree(str(self.project))
        self.project.mkdir()

    def empty_tmp(self):
        remove_tree(self.env["TMPDIR"])
        os.mkdir(self.env["TMPDIR"])

    def run(self, peer, command, hosts=(), flags=(), cwd=None):
        """`peer` is one of PEERS, or a version and ` light` or ` private`. `flags` are for those alone."""
        result = self.execute(self.wrapped(peer, command, hosts, flags), cwd, peer)
        if peer == "strace":
            expect(
                "execve(" in (self.root / "strace.log").read_text(errors="replace"), "strace logged no exec"
            )
        return result

    def execute(self, argv, cwd=None, peer="sandbox"):
        launched = time.time()
        with self.start(argv, cwd, peer, stdin=subprocess.DEVNULL) as process:
            try:
                output, errors = process.communicate(timeout=LONGEST_RUN)
            except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
                os.killpg(process.pid, signal.SIGKILL)
                if isinstance(error, KeyboardInterrupt):
                    raise
                raise RunError(f"still running after {LONGEST_RUN} s") from None
        result = Result(output, launched, time.time())
        expect(process.returncode == 0, f"status {process.returncode}: {(errors or output).strip()[-400:]!r}")
        return result

    def start(self, argv, cwd=None, peer="sandbox", **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        return subprocess.Popen(
            list(map(str, argv)),
            cwd=cwd or self.project,
            env=self.env_of(peer),
            errors="replace",
            process_group=0,
            **pipes,
        )

    def latest(self, peer="sandbox"):
        """That version's latest session: its folder and its info."""
        found = sessions.every(Folders.of(self.env_of(peer)))
        expect(found, "no session was recorded")
        return found[0]

    def wrapped(self, peer, command, hosts=(), flags=()):
        if peer == "none":
            return command
        if version_of(peer):
            level = "light" if peer.endswith(" light") else "full"
            flags = [*flags, *["--private", "node_modules"] * peer.endswith(" private")]
            allowed = (word for host in hosts for word in ("--allow-host", host))
            return [self.command_of(peer), "run", "--observe", level, *allowed, *flags, "--", *command]
        if peer == "bubblewrap":
            view = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", self.root, self.root]
            return ["bwrap", "--unshare-all", "--die-with-parent", *view, *command]
        if peer == "floor":
            return [
                self.command_of("sandbox").with_name("python"),
                "-I",
                Path(__file__).with_name("floor.py"),
                *command,
            ]
        if peer == "strace":
            return [
                "strace",
                "-f",
                "--seccomp-bpf",
                "-o",
                self.root / "strace.log",
                "-e",
                _traced(),
                *command,
            ]
        if peer == "srt":
            return [
                self.tools.srt,
                "--settings",
                self._srt_settings(hosts),
                "-c",
                shlex.join(map(str, command)),
            ]
        system = ("/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev", sys.base_prefix, CACHE)
        readable = json.dumps([str(path) for path in system if os.path.exists(path)])
        writable = json.dumps([str(self.root), "/dev/null"])
        return [PYTHON, "-c", _SANDLOCK, self.tools.sandlock, readable, writable, *command]

    def _srt_settings(self, hosts):
        path = self.root / "srt.json"
        filesystem = {"denyRead": [], "allowWrite": [str(self.root)], "denyWrite": [], "allowGitConfig": True}
        network = {"allowedDomains": list(hosts), "deniedDomains": []}
        path.write_text(json.dumps({"filesystem": filesystem, "network": network}))
        return path


def version_of(peer):
    """Which of VERSIONS a contender such as `sandbox light` runs, if any."""
    return next((version for version in VERSIONS if peer.startswith(version)), None)


def _traced():
    """The calls that we pause at the level `full`. strace cannot leave out the opens that only read."""
    table = tomllib.loads(Path(shipped("bwrap"), "seccomp.toml").read_text())
    return "trace=" + ",".join(
        f"?{call}" for row in table["pause"] if "full" in row["levels"] for call in row["calls"]
    )
