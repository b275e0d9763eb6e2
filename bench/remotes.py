"""Git through the broker, against a real Gitea in this network namespace."""

import os
import threading
from contextlib import suppress
from functools import partial
from itertools import count

import psutil

from bench.figures import Figures, expect, judge
from bench.peers import VERSIONS
from sandbox.core.linux.beneath import remove_tree
from tests.support import forge_tools
from tests.support.forge import Gitea
from tests.support.host import Host
from tests.support.servers import Internet

TRANSPORTS = {"https": "https://git.test/me/{}", "ssh": "forge:me/{}"}
FILE_SIZE = 100_000
TIMED = 'start=$(date +%s%N); "$@" >&2 && echo $(($(date +%s%N) - start))'
MEMORY = "MB in the gateway"

prepare = forge_tools.install


def remote(bench):
    """A push and a clone of 200 MB in 2,000 files, with the user's own login."""
    host = Host(bench.root)
    with Internet(bench.root) as internet:
        host.env = bench.env = bench.env | internet.env
        with Gitea(host, internet) as gitea:
            for transport in TRANSPORTS:
                yield from _transfers(bench, host, gitea, transport)


def _transfers(bench, host, gitea, transport):
    address, numbers = TRANSPORTS[transport].format, count()
    flags = ("--remote", address("*"), "--push", "main")
    sources = {size: _source(bench, size) for size in (200, 20)}

    def once(peer, size=200):
        gitea.api("user/repos", name=(name := f"{transport}{next(numbers)}"), private=True)
        figures, url = {}, address(f"{name}.git")
        with _GatewayMemory() as memory:
            for act, cwd, *words in (("push", sources[size], url, "main"), ("clone", None, url, "clone")):
                command = ["sh", "-c", TIMED, "sh", "git", act, "-q", *words]
                result = bench.run(peer, command, flags=flags, cwd=cwd)
                figures |= {
                    f"s to {act}": int(result.output) / 1e9,
                    f"s for its session ({act})": result.seconds,
                }
        heads = {host.git("rev-parse", "HEAD", cwd=each) for each in (sources[size], bench.project / "clone")}
        expect(len(heads) == 1, "the clone is not what was pushed")
        bench.empty_project()
        remove_tree(str(bench.root / f"gitea/data/gitea-repositories/me/{name}.git/objects/pack"))
        return figures | {MEMORY: memory.peak / 1e6}

    direct, ours, small = (f"{name}, {transport}" for name in ("none", "sandbox", "sandbox, a tenth"))
    contenders = {
        direct: partial(once, "none"),
        ours: partial(once, "sandbox"),
        small: partial(once, "sandbox", 20),
    }
    figures = Figures(contenders, bench.runs)
    yield from figures.show(2, direct)
    for act in ("push", "clone"):
        yield judge(
            f"{act} over {transport}, sandbox / direct",
            figures.ratio(ours, direct, f"s to {act}"),
            "at most",
            1.3,
        )
    yield judge(f"memory over {transport}, all / a tenth", figures.ratio(ours, small, MEMORY), "at most", 1.1)


def _source(bench, megabytes):
    """Packed, as a repository that one has cloned is."""
    if not (folder := bench.home / f"source-{megabytes}").exists():
        folder.mkdir()
        for number in range(bench.scaled(megabytes * 1_000_000 // FILE_SIZE)):
            (folder / f"{number}.bin").write_bytes(os.urandom(FILE_SIZE))
        script = "git init -qb main && git add -A && git commit -qm start && git repack -qad --window=0"
        bench.execute(["sh", "-c", f"{script} && rm *.bin"], folder)
    return folder


class _GatewayMemory(threading.Thread):
    """The kernel keeps each process's peak, so a few looks are enough."""

    def __enter__(self):
        self.peak, self._is_over = 0, threading.Event()
        self.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self.join()

    def run(self):
        while not self._is_over.wait(0.1):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError):
                    if process.name() == "sandbox-gateway":
                        with open(f"/proc/{process.pid}/status") as status:
                            self.peak = max(
                                self.peak, 1024 * int(status.read().split("VmHWM:")[1].split()[0])
                            )


def unused_remote(bench):
    """`true`, from start to exit, in a repository whose remote is never used."""
    bench.execute(["sh", "-c", "git init -q && git remote add origin https://git.test/me/app.git"])

    def once(version):
        return {"ms": 1000 * bench.run(version, ["true"]).seconds}

    figures = Figures({version: partial(once, version) for version in VERSIONS}, bench.runs, once)
    yield from figures.show(0)
    yield from figures.against_release("ms")
