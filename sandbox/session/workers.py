"""Forks the supervisor's workers. Each holds only its own descriptors, and takes the tree with it."""

import contextlib
import errno
import gc
import os
import signal
from collections.abc import Callable, Iterable
from typing import NoReturn

from sandbox.errors import SandboxError
from sandbox.linux.channel import Channel, channel_pair
from sandbox.linux.process import close_all_but, set_name
from sandbox.observe.messages import Failed


def start_worker(
    name: str, work: Callable[[Channel], None], kept: Iterable[int], kill_tree: Callable[[], None]
) -> tuple[int, Channel]:
    ours, theirs = channel_pair()
    if not (pid := os.fork()):
        _work(name, work, theirs, kept, kill_tree)
    theirs.close()
    return pid, ours


def _work(
    name: str,
    work: Callable[[Channel], None],
    supervisor: Channel,
    kept: Iterable[int],
    kill_tree: Callable[[], None],
) -> NoReturn:
    try:
        gc.freeze()  # no inherited object may close a descriptor's number that is ours by then
        gc.set_threshold(20_000)  # a batch is many small objects, and none of them is in a cycle
        close_all_but([supervisor.fileno(), *kept])
        set_name(f"sandbox-{name}")
        # A signal to the whole group is for the supervisor, which ends the session in order.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        work(supervisor)
    except (EOFError, ConnectionError):
        pass  # another of our processes died, and it is not ours to report
    except BaseException as error:
        with contextlib.suppress(OSError):
            supervisor.send(Failed(describe(name, error)))
    finally:
        with contextlib.suppress(BaseException):
            kill_tree()
        os._exit(0)


def describe(name: str, error: BaseException) -> str:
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
