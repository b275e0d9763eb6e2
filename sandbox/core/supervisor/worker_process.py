"""The spawner's side. Each worker holds only its own descriptors, and takes the tree with it."""

import contextlib
import errno
import gc
import os
import signal
from collections.abc import Callable, Mapping
from typing import NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.channel import LONGEST_MESSAGE, Channel
from sandbox.core.ipc.codec import encode, prepare_checks
from sandbox.core.ipc.messages import Exiting, Failed, Fork, Forked, Preload, Role, ToObserver, ToRecorder
from sandbox.core.linux.descriptors import point_at_nothing
from sandbox.core.linux.process import close_all_but, kill_tree, set_name
from sandbox.core.policy.command_pattern import parse_command_rule
from sandbox.core.walls.confinement import kill_init

# Imports a worker's code, and returns the function that is given its channel to the supervisor.
WorkerLoader = Callable[[], Callable[[int], None]]


def serve_forks(loaders: Mapping[Role, WorkerLoader]) -> NoReturn:
    """Returns nothing to the supervisor but pids. The workers become its children when this process ends."""
    set_name("sandbox-spawner")
    gc.freeze()  # no inherited object may close a descriptor's number that is ours by then
    gc.set_threshold(20_000)  # a batch is many small objects, and none of them is in a cycle
    close_all_but([])
    # A signal to the whole group is for the supervisor, which ends the session in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    supervisor: Channel[Preload | Fork] = Channel(os.dup(0), Preload | Fork)
    loaders["observer"]()
    prepare_checks(ToObserver | ToRecorder)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            if isinstance(request := supervisor.wait(), Preload):
                loaders[request.role]()
                for rule in request.command_rules:
                    parse_command_rule(rule)
                continue
            descriptors = [supervisor.descriptors.popleft() for _ in range(3)]
            if not (pid := os.fork()):
                _work(request, loaders[request.role], *descriptors)
            for fd in descriptors:
                os.close(fd)
            with contextlib.suppress(ConnectionError):  # the other workers are needed to end the tree
                supervisor.send(Forked(pid))
    os._exit(0)


def _work(request: Fork, load: WorkerLoader, channel: int, lock: int, bubblewrap: int) -> NoReturn:
    try:
        gc.freeze()
        close_all_but([channel, lock, bubblewrap])
        point_at_nothing(0, 1, 2)
        set_name(f"sandbox-{request.role}")
        load()(os.dup(channel))
    except (EOFError, ConnectionError):
        pass  # another of our processes died, and it is not ours to report
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.write(channel, encode(Failed(describe_failure(request.role, error)), LONGEST_MESSAGE))
    finally:
        with contextlib.suppress(BaseException):
            kill_init()
            kill_tree(request.bubblewrap_pid, bubblewrap)
            os.close(lock)
            os.write(channel, encode(Exiting(), LONGEST_MESSAGE))
        os._exit(0)


def describe_failure(name: str, error: BaseException) -> str:
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if is_full or getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR_SHM")):
        return "the disk that holds the record is full. Free some space; `sandbox gc` removes old sessions"
    if isinstance(error, SandboxError):
        return str(error)
    if hasattr(error, "sqlite_errorname"):
        return f"the store cannot be written: {error}"
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    where = f" at {os.path.basename(frame.tb_frame.f_code.co_filename)}:{frame.tb_lineno}" if frame else ""
    return f"the {name} failed{where}: {type(error).__name__}: {error}"
