"""Starts bubblewrap in steps, so that the command runs only once everything that watches it is ready."""

import _thread
import contextlib
import errno
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from sandbox.core.errors import CANNOT_RUN, REFUSED, SandboxError
from sandbox.core.linux import notify, process
from sandbox.core.linux.links import real_path
from sandbox.core.linux.polling import is_readable
from sandbox.core.linux.process import memfd_create, pidfd_open
from sandbox.core.walls import mount_points
from sandbox.core.walls.bubblewrap import Bubblewrap, arguments, left_to_graft
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.seccomp import Filters
from sandbox.core.walls.system import EMPTY_FILE

# In bubblewrap's own process group, Ctrl-C would kill bubblewrap and Ctrl-Z would be ignored. Only the
# command can leave that group, so with a terminal these lines run inside first and then become it.
# They import only built-in modules, so errors go by number: 8 is ENOEXEC, and 1 is EPERM.
_TAKE_FOREGROUND = """
import posix as os, _signal as signal, sys
os.setpgid(0, 0)
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
os.tcsetpgrp(os.open("/dev/tty", os.O_RDWR), os.getpid())
for number in (signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
with open("/proc/self/environ", "rb") as file:
    environment = dict(pair.split(b"=", 1) for pair in file.read().split(b"\\0")[:-1])
with open(int(sys.argv[1]), "rb") as file:
    program = file.read()
try:
    try:
        os.execve(program, sys.argv[2:], environment)
    except OSError as error:
        if error.errno != 8:
            raise
        os.execve("/bin/sh", ["/bin/sh", program, *sys.argv[3:]], environment)
except OSError as error:
    if error.errno != 1:  # a refusal has said why already
        print("sandbox: cannot run the command:", error.strerror, file=sys.stderr)
    os._exit(126)
"""


class BuildError(SandboxError):
    """Bubblewrap gave up. It wrote the reason to the command's standard error."""


class TreeExit(NamedTuple):
    status: int
    killed: bool  # bubblewrap itself was, by somebody else
    cpu: float
    peak_memory: int  # of the largest single process


class ProcessTree:
    """The steps are: construct, `build`, `release`, `wait`. The caller must have one thread."""

    def __init__(
        self,
        plan: MountPlan,
        bubblewrap: Bubblewrap,
        filters: Filters,
        stdio: tuple[int, int, int],
        terminal: int | None,
        pipes: Sequence[int] = (),
        cache_layers: Mapping[str, tuple[str, str]] = {},
    ) -> None:
        """The command gets the `pipes` under their numbers, and they are closed here."""
        process.become_subreaper()
        self._plan, self._to_graft = plan, left_to_graft(plan, bubblewrap)
        self._killed_by_us = False
        self._init: int | None = None
        self.init_pid = 0
        self.listener: int | None = None
        self.own_execs = 0 if terminal is None else 1  # after the release, and before the command's

        status, status_end = os.pipe()
        self._status = open(status, "rb")  # noqa: SIM115
        # Bubblewrap would take EOF on this pipe for the release, and run the command if we died.
        # So its own end is open for writing too, and there is never an EOF.
        reading, self._release = os.pipe()
        held = os.open(f"/proc/self/fd/{reading}", os.O_RDWR)
        os.close(reading)
        self._program = memfd_create("program")
        inherited = [status_end, held, *pipes]

        def descriptor_of(data: bytes) -> int:
            inherited.append(fd := memfd_create("bwrap"))
            os.pwrite(fd, data, 0)
            return fd

        words = arguments(plan, bubblewrap, descriptor_of, cache_layers)
        words += ["--json-status-fd", str(status_end), "--block-fd", str(held)]
        words += ["--seccomp", str(descriptor_of(filters.deny))]
        command = list(plan.command)
        if terminal is None:
            words.append("--new-session")
        else:
            inherited.append(os.dup(self._program))
            python = real_path(sys.executable)
            command[:0] = [python, "-ISc", _TAKE_FOREGROUND, str(inherited[-1])]
        packed = descriptor_of(b"".join(os.fsencode(word) + b"\0" for word in words))
        argv = [bubblewrap.path, "--args", str(packed), "--", *command]

        self._gate, gate = socket.socketpair()
        parent = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            _become_bubblewrap(argv, filters, stdio, terminal, inherited, gate, parent)
        gate.close()
        for fd in inherited:
            os.close(fd)
        self._pidfd = pidfd_open(self.pid)
        problem, listeners, _, _ = socket.recv_fds(self._gate, 1024, 1)
        if problem != b"ready":
            self.wait()
            raise SandboxError(problem.decode() or "the launcher was killed")
        self.listener = listeners[0] if listeners else None

    def fileno(self) -> int:
        """Readable once the command has ended."""
        return self._pidfd

    def let_bubblewrap_build(self) -> None:
        """Returns once it has switched to the new root. Raises BuildError."""
        with self._gate, contextlib.suppress(ConnectionError):
            self._gate.send(b"go")
        self._pass_calls_until(lambda: is_readable(self._status))
        with contextlib.suppress(ValueError, ProcessLookupError):
            self.init_pid = json.loads(self._status.readline())["child-pid"]
            self._init = pidfd_open(self.init_pid)
        # Bubblewrap gives no sign of the switch, so this polls.
        self._pass_calls_until(lambda: self._init is not None and _is_built(f"/proc/{self.init_pid}/root"))

    def build(self, workbench: Callable[[], str]) -> int:
        """Sets the sandbox up, checks its mounts, and returns a descriptor of its root."""
        self.let_bubblewrap_build()
        if self._to_graft:
            from sandbox.core.walls.grafting import Graft, graft

            os.close(graft(self.init_pid, workbench(), Graft(self._to_graft, overlay=self._plan.overlay)).top)
        root = os.open(f"/proc/{self.init_pid}/root", os.O_PATH)
        mount_points.verify(self._plan, root)
        return root

    def _pass_calls_until(self, is_done: Callable[[], bool]) -> None:
        """Bubblewrap's own calls are paused too. Nothing else runs before the release."""
        poller = select.poll()
        for fd in filter(None, (self._pidfd, self.listener)):
            poller.register(fd, select.POLLIN)
        listener = notify.Listener(self.listener) if self.listener else None
        while True:
            ready = dict(poller.poll(1))
            if listener and ready.get(listener.fd, 0) & select.POLLIN:
                if call := listener.receive():
                    listener.answer(call[0], notify.CONTINUE)
            elif self._pidfd in ready:
                raise BuildError("bubblewrap could not build the sandbox")
            elif is_done():
                return

    def release(self, program: str) -> None:
        os.pwrite(self._program, os.fsencode(program), 0)
        with contextlib.suppress(BrokenPipeError):
            os.write(self._release, b"1")

    def command_pid(self) -> int | None:
        # Orphans are adopted behind it, so it stays the first child.
        return next(iter(process.children(self.init_pid)), None)

    def kill(self) -> None:
        self._killed_by_us = self._killed_by_us or not is_readable(self._pidfd)
        if self._init is not None:
            process.kill(self._init)
        process.kill_tree(self.pid, self._pidfd)

    def wait(self) -> TreeExit:
        """Kills what is left, and returns when all of it is gone."""
        self.kill()
        _, wait_status, usage = os.wait4(self.pid, 0)
        cpu, peak = usage.ru_utime + usage.ru_stime, 0
        with contextlib.suppress(ChildProcessError):
            _, _, usage = os.wait4(self.init_pid or -self.pid, 0)
            cpu, peak = cpu + usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
        with self._status:
            ran = b"exit-code" in self._status.read()
        for fd in (self._release, self._program, self._init):
            if fd is not None:
                os.close(fd)
        code = os.waitstatus_to_exitcode(wait_status)
        if code < 0:
            return TreeExit(128 - code, code == -signal.SIGKILL and not self._killed_by_us, cpu, peak)
        return TreeExit(code if ran or code != 1 else CANNOT_RUN, False, cpu, peak)


def _is_built(root: str) -> bool:
    # Until it switches, its root is ours, which has the marker too if we run in a sandbox ourselves.
    try:
        switched = not os.path.samestat(os.stat(root + "/proc"), os.stat("/proc"))
        return switched and os.path.exists(root + EMPTY_FILE)
    except OSError:
        return False


def _hand_over_listener(filters: Filters, gate: socket.socket) -> None:
    """The filter pauses sendmsg, so a thread that is older than the filter sends its listener out."""
    listeners: list[int] = []
    installed = _thread.allocate_lock()

    def send() -> None:
        with installed:
            socket.send_fds(gate, [b"ready"], listeners)

    installed.acquire()
    _thread.start_new_thread(send, ())
    if filters.pause:
        listeners.append(notify.install(filters.numbers["seccomp"], filters.pause))
    installed.release()


def prepare_for_exec(stdio: Sequence[int], keep: Sequence[int]) -> None:
    """In a fork of the supervisor: drops its signal settings, and its descriptors other than `keep`."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for target, fd in enumerate([os.dup(fd) for fd in stdio]):
        os.dup2(fd, target)
    process.close_all_but(keep)


def _become_bubblewrap(
    argv: list[str],
    filters: Filters,
    stdio: tuple[int, int, int],
    terminal: int | None,
    inherited: list[int],
    gate: socket.socket,
    parent: int,
) -> NoReturn:
    try:
        process.die_with_parent()
        if os.getppid() != parent:  # it died before that; under the filter, even our exit would wait for ever
            os._exit(REFUSED)
        os.setsid()
        if terminal is not None:
            process.take_controlling_terminal(terminal)
        prepare_for_exec(stdio, keep=[*inherited, gate.fileno()])
        for fd in inherited:
            os.set_inheritable(fd, True)
        process.set_no_new_privs()
        _hand_over_listener(filters, gate)
        if gate.recv(2):
            os.execve(argv[0], argv, {})
    except OSError as error:
        if error.errno == errno.EBUSY:
            gate.send(
                b"system calls cannot be paused here: another supervisor holds the only seccomp listener "
                b"(WSL2's mirrored networking does). To go on with a coarser record and no guards, "
                b"add: --observe basic -p unguarded"
            )
        else:
            gate.send(f"cannot start bubblewrap: {error}".encode())
    except RuntimeError:
        gate.send(b"cannot start bubblewrap: no thread could be started; see `ulimit -u`")
    finally:
        os._exit(REFUSED)
