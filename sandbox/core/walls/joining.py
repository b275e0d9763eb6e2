"""Starts one more command in a running sandbox.

A fork of the supervisor takes on all of the sandbox's walls but its process namespace, which only a child
can enter. Then it becomes the sandbox's /bin/sh, with three streams. So by the time that its child appears
inside, nothing of ours is left in it. That shell could still signal the host's processes, so it must run
nothing that a sandbox could have written: it starts in /, and no variable keeps its own name.
"""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.linux import notify, process
from sandbox.core.linux.links import real_path
from sandbox.core.linux.namespaces import enter, enter_owner_of
from sandbox.core.walls.launch import prepare_for_exec
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.seccomp import Filters

OWN_EXECS = 2  # the shell's, and its child's
_NAMESPACES = ("net", "ipc", "uts", "cgroup", "pid", "mnt")
# The parentheses make it fork: with vfork, its memory could be written from inside. It reports no signal.
_STAY_OUTSIDE = 'exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit $?'
# The arguments are the folder, the stream that is its terminal or nothing, and then the command.
# Errors go by number: 8 is ENOEXEC, and 1 is EPERM.
_GO_INSIDE = """
import posix as os, _signal as signal, sys
os.setsid()
_, folder, terminal, *command = sys.argv
if terminal:
    os.close(os.open("/proc/self/fd/" + terminal, os.O_RDWR))
if os.access(folder, os.X_OK):
    os.chdir(folder)
for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
environment = dict(pair.split(b"=", 1) for name, pair in os.environ.items() if name.startswith(b"INSIDE_"))
environment[b"PWD"] = os.getcwdb()
name, status, problem = command[0], 127, "command not found in the sandbox"
search = environment[b"PATH"].decode(sys.getfilesystemencoding(), "surrogateescape").split(":")
for path in [name] if "/" in name else [(each or ".") + "/" + name for each in search]:
    if os.access(path, os.F_OK if "/" in name else os.X_OK):
        try:
            try:
                os.execve(path, command, environment)
            except OSError as error:
                if error.errno != 8:
                    raise
                os.execve("/bin/sh", ["/bin/sh", path, *command[1:]], environment)
        except OSError as error:
            status, problem = 126, error.errno != 1 and error.strerror  # a refusal has said why already
        break
if problem:
    print(f"sandbox: {name!r}: {problem}", file=sys.stderr, flush=True)
os._exit(status)
"""


class Joined(NamedTuple):
    pid: int  # of the process that stays outside. It ends as its child does
    listener: int | None  # as numbered in that process, whose exec waits until the observer has a copy


def join(
    init_pid: int,
    plan: MountPlan,
    filters: Filters,
    command: Sequence[str],
    stdio: Sequence[int],
    terminal: int | None,
    cgroup: str | None,
) -> Joined:
    """`terminal` is the number of a stream that is one. The caller must have one thread."""
    argv = ["/bin/sh", "-c", _STAY_OUTSIDE, "sh", real_path(sys.executable), "-ISc", _GO_INSIDE, plan.cwd]
    argv += ["" if terminal is None else str(terminal), *command]
    reading, report = os.pipe2(os.O_CLOEXEC)
    if not (pid := os.fork()):
        _become_outsider(init_pid, plan, filters, argv, stdio, cgroup, report)
    os.close(report)
    with open(reading, "rb", buffering=0) as pipe:
        said = os.fsdecode(pipe.read(4096))
    if said.removeprefix("-").isdecimal():
        return Joined(pid, int(said) if filters.pause else None)
    os.waitpid(pid, 0)
    raise SandboxError(f"cannot enter the sandbox: {said or 'our helper was killed'}")


def _become_outsider(
    init_pid: int,
    plan: MountPlan,
    filters: Filters,
    argv: list[str],
    stdio: Sequence[int],
    cgroup: str | None,
    report: int,
) -> NoReturn:
    try:
        os.setsid()
        prepare_for_exec(stdio, keep=[report])
        if cgroup:
            with open(f"{cgroup}/cgroup.procs", "w") as members:
                members.write("0")
        _enter_all(init_pid)
        environment = {f"INSIDE_{n}": "=".join(pair) for n, pair in enumerate(plan.environment.items())}
        process.drop_bounding_set()
        process.set_no_new_privs()
        listener = notify.install(filters.numbers["seccomp"], filters.pause) if filters.pause else -1
        process.install_filter(filters.deny)
        os.write(report, b"%d" % listener)
        os.execve(argv[0], argv, environment)
    except OSError as error:
        os.write(report, os.fsencode(str(error.strerror)))
    finally:
        os._exit(REFUSED)


def _enter_all(init_pid: int) -> None:
    """The command's own user namespace may lie within the one that owns the others."""
    *namespaces, users = (
        os.open(f"/proc/{init_pid}/ns/{kind}", os.O_RDONLY) for kind in (*_NAMESPACES, "user")
    )
    enter_owner_of(init_pid, "mnt")
    is_nested = not os.path.samestat(os.fstat(users), os.stat("/proc/self/ns/user"))
    for namespace in namespaces:
        enter(namespace)
    if is_nested:
        enter(users)
