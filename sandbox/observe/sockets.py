"""Paused `connect` and `listen` calls."""

import errno
import os
import socket
from os import fsdecode

from sandbox.audit.events import event
from sandbox.linux.channel import Channel
from sandbox.linux.notify import CONTINUE
from sandbox.linux.process import pidfd_getfd
from sandbox.observe.paths import AT_FDCWD
from sandbox.observe.scene import INT, Call, Handler, Scene
from sandbox.observe.tasks import Task

_DNS_PORT = 53


class Sockets:
    def __init__(self, scene: Scene, gateway: Channel | None) -> None:
        self.gateway = gateway
        self.waiting: dict[int, Task] = {}  # calls that the gateway is to answer, by id
        self._scene = scene

    def handlers(self) -> dict[str, Handler]:
        return {"connect": self._connect, "listen": self._listen}

    def receive(self) -> None:
        """The gateway's channel is readable."""
        if self.gateway:
            self.gateway.receive()

    def _connect(self, task: Task, call: Call) -> int | None:
        raw = self._scene.memory.read(task.tid, call[4], min(call[5] & INT, 128))
        family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
        if family == socket.AF_UNIX:
            return self._connect_locally(task, raw[2:].partition(b"\0")[0])
        if family == socket.AF_INET and len(raw) >= 8:
            host = socket.inet_ntop(family, raw[4:8])
        elif family == socket.AF_INET6 and len(raw) >= 24:
            host = socket.inet_ntop(family, raw[8:24])
        else:
            return CONTINUE
        actor, note = task.process.actor, self._scene.batch.append
        if not host.removeprefix("::ffff:").startswith(("127.", "0.")) and host not in ("::1", "::"):
            note(event("network", "connect", "blocked", actor, host=host, port=port, rule="no network"))
        elif port == _DNS_PORT and not self.gateway:
            note(event("network", "resolve", "blocked", actor, host=None, rule="no network"))
        else:
            note(event("network", "connect", "unconfirmed", actor, host=host, port=port))
        return CONTINUE

    def _connect_locally(self, task: Task, raw: bytes) -> int:
        """A guard: a read-only mount does not stop a connection to a host socket in it."""
        paths, view = self._scene.paths, self._scene.plan.view
        if not raw:
            return CONTINUE  # abstract names belong to the network namespace
        real = paths.real(task, b"/".join(paths.locate(task, AT_FDCWD, raw)))
        path, actor, note = fsdecode(real), task.process.actor, self._scene.batch.append
        mount = view.at(path)
        if not paths.exists(real):
            if not mount.is_host and os.path.exists(path) and not path.endswith("/nscd/socket"):
                note(event("network", "connect", "blocked", actor, path=path, rule="outside the project"))
            return CONTINUE
        if mount.is_host and not mount.writable and mount.path != path:
            note(event("network", "connect", "blocked", actor, path=path, rule=mount.rule))
            return errno.EACCES
        note(event("network", "connect", "unconfirmed", actor, path=path))
        return CONTINUE

    def _listen(self, task: Task, call: Call) -> int:
        """Makes the call itself, which gives both the result and the port."""
        fd = pidfd_getfd(task.process.pid, call[3] & INT)
        try:
            theirs = socket.socket(fileno=fd)
        except OSError:
            os.close(fd)
            return CONTINUE
        with theirs:
            # A unix socket would take our pid for its own.
            if theirs.family not in (socket.AF_INET, socket.AF_INET6):
                return CONTINUE
            try:
                theirs.listen(min(call[4] & INT, 65535))
            except OSError as error:
                return error.errno or errno.EINVAL
            host, port = theirs.getsockname()[:2]
        self._scene.batch.append(event("network", "listen", "done", task.process.actor, host=host, port=port))
        return 0
