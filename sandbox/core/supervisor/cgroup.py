"""A cgroup (version 2) for one session, where part of the hierarchy is delegated to the user."""

import contextlib
import os
from collections.abc import Iterable

from sandbox.core.policy.model import LimitSettings

ROOT = "/sys/fs/cgroup"
OWN = "/proc/self/cgroup"
PREFIX = "sandbox-session-"
CONTROLLERS = {"memory", "pids"}


def find_parent() -> str | None:
    """The cgroup above our own, if it is ours to divide and hands both controllers down."""
    own = next((line[3:] for line in _read(OWN).splitlines() if line.startswith("0::")), "")
    if not own.startswith("/") or "/.." in own:
        return None
    # Only the parent: any higher, and the tree would escape a limit that was set for its caller's group.
    parent = os.path.dirname(f"{ROOT}{own}")
    offered = set(_read(f"{parent}/cgroup.subtree_control").split())
    writable = os.access(parent, os.W_OK) and os.access(f"{parent}/cgroup.procs", os.W_OK)
    return parent if offered >= CONTROLLERS and writable and _is_delegated(parent) else None


def _is_delegated(folder: str) -> bool:
    """Root can write anywhere, so for root it takes the mark that systemd leaves."""
    if os.geteuid() != 0:
        return True
    while len(folder) >= len(ROOT):
        with contextlib.suppress(OSError):
            if {"trusted.delegate", "user.delegate"} & set(os.listxattr(folder)):
                return True
        folder = os.path.dirname(folder)
    return False


class Cgroup:
    def __init__(self, parent: str, limits: LimitSettings, pids: Iterable[int]) -> None:
        _remove_abandoned(parent)
        self.folder = f"{parent}/{PREFIX}{os.getpid()}-{os.urandom(3).hex()}"
        os.mkdir(self.folder)
        try:
            if limits.memory:
                self._write("memory.max", limits.memory)
                self._write("memory.oom.group", 1)
                with contextlib.suppress(FileNotFoundError):
                    self._write("memory.swap.max", 0)
            if limits.processes:
                self._write("pids.max", min(limits.processes + 1, 1 << 22))  # one is the sandbox's init
            for pid in pids:
                self._write("cgroup.procs", pid)
        except OSError:
            self.close()
            raise

    def exceeded(self) -> str | None:
        if self._count("memory.events", "oom"):
            return "memory"
        return "processes" if self._count("pids.events", "max") else None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.folder)

    def _count(self, file: str, key: str) -> int:
        counts = dict(line.split() for line in _read(f"{self.folder}/{file}").splitlines())
        return int(counts.get(key, 0))

    def _write(self, file: str, value: int) -> None:
        fd = os.open(f"{self.folder}/{file}", os.O_WRONLY)
        try:
            os.write(fd, b"%d" % value)
        finally:
            os.close(fd)


def _remove_abandoned(parent: str) -> None:
    """A supervisor that was killed leaves an empty group. The kernel removes no group that is in use."""
    for name in os.listdir(parent):
        if name.startswith(PREFIX) and not os.path.exists(f"/proc/{name.removeprefix(PREFIX).split('-')[0]}"):
            with contextlib.suppress(OSError):
                os.rmdir(f"{parent}/{name}")


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
