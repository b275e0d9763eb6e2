"""Forks the supervisor's workers. Each holds only its own descriptors, and takes the tree with it."""

import contextlib
import errno
import gc
import os
import select
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.channel import Channel, channel_pair
from sandbox.core.ipc.messages import Failed
from sandbox.core.linux.process import close_all_but, set_name


class Worker:
    """The supervisor's side of one worker. It notes how the worker fails, whoever is listening."""

    def __init__(
        self, name: str, work: Callable[[Channel], None], kept: Iterable[int], kill_tree: Callable[[], None]
    ) -> None:
        self.name = name
        self.failure: str | None = None
        self.killed = False
        self._gone = False
        self._channel, theirs = channel_pair()
        self._pid = os.fork()
        if not self._pid:
            _work(name, work, theirs, kept, kill_tree)
        theirs.close()

    def fileno(self) -> int:
        return self._channel.fileno()

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # its death is noticed on the receiving side
            self._channel.send(message)

    def receive(self) -> list[object]:
        """Without blocking. Raises EOFError once it is gone."""
        try:
            messages = self._channel.receive()
        except EOFError:
            self._reap()
            raise
        for message in messages:
            if isinstance(message, Failed):
                self.failure = message.message
        return messages

    def listen(self, patience: float | None) -> Iterator[object]:
        """Its messages, until it is gone or has been silent for `patience` seconds."""
        with contextlib.suppress(EOFError):
            while select.select([self], [], [], patience)[0]:
                yield from self.receive()

    def end(self, patience: float | None) -> list[object]:
        """Returns its last messages. It is killed if it stays silent for `patience` seconds."""
        messages = list(self.listen(patience))
        if not self._gone:
            os.kill(self._pid, signal.SIGKILL)
            self._reap()
        return messages

    def _reap(self) -> None:
        if not self._gone:
            self._gone = True
            if os.WIFSIGNALED(os.waitpid(self._pid, 0)[1]):
                self.killed, self.failure = True, f"the {self.name} was killed"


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
