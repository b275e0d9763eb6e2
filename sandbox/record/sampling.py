"""What psutil sees of the tree: its use of resources and, at the basic level, its processes and ports."""

import contextlib
import itertools
import socket
import time
from collections.abc import Iterator

import psutil

from sandbox.core.ipc.events import Actor, Event, Exec, Exit, NetworkEvent
from sandbox.record.rows import Sample

_LISTENING = "0A"


class Sampler:
    def __init__(self, root: int) -> None:
        # The sandbox's own /proc holds the tree and nothing else.
        psutil.PROCFS_PATH = self._proc = f"/proc/self/fd/{root}/proc"
        self._cpu = 0.0
        self._numbers = itertools.count(1)
        self._running: dict[int, tuple[Actor, list[str]]] = {}
        self._ports: set[tuple[str, int]] = set()

    def sample(self) -> Sample:
        cpu, memory, count = 0.0, 0, 0
        for process in self._processes():
            with contextlib.suppress(psutil.Error, OSError):
                cpu += sum(process.cpu_times()[:4])
                if process.pid != 1:
                    memory, count = memory + process.memory_info().rss, count + 1
        self._cpu = max(self._cpu, cpu)
        return Sample(time.time(), self._cpu, memory, count)

    def changes(self) -> Iterator[Event]:
        """The processes and ports that came or went since the last look."""
        gone = dict(self._running)
        for process in self._processes():
            with contextlib.suppress(psutil.Error, OSError):
                argv, known = process.cmdline(), gone.pop(process.pid, None)
                above = known or self._running.get(process.ppid())
                is_ours = process.pid == 1 or argv[1:2] in (["--args"], ["-ISc"])
                if argv and not is_ours and not (above and above[1] == argv):
                    actor = Actor(next(self._numbers), process.pid, process.exe())
                    cwd, parent = process.cwd(), above[0].exec_number if above else None
                    self._running[process.pid] = actor, argv
                    yield Exec(argv, cwd, parent, actor=actor)
        for pid, (actor, _) in gone.items():
            del self._running[pid]
            yield Exit(None, actor=actor)
        ports = set(self._listening())
        yield from (NetworkEvent("listen", host, port) for host, port in ports - self._ports)
        self._ports = ports

    def _processes(self) -> Iterator[psutil.Process]:
        with contextlib.suppress(IndexError, OSError):  # the tree has ended
            for pid in psutil.pids():
                with contextlib.suppress(psutil.Error):
                    yield psutil.Process(pid)

    def _listening(self) -> Iterator[tuple[str, int]]:
        """psutil reads only our own network namespace."""
        for name, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
            with contextlib.suppress(OSError), open(f"{self._proc}/1/net/{name}") as table:
                for _, local, _, state, *_ in map(str.split, itertools.islice(table, 1, None)):
                    if state == _LISTENING:
                        address, _, port = local.partition(":")
                        raw = bytes.fromhex(address)
                        words = b"".join(raw[start : start + 4][::-1] for start in range(0, len(raw), 4))
                        yield socket.inet_ntop(family, words), int(port, 16)
