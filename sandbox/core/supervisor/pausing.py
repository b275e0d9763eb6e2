"""A pause of the whole sandbox, which lasts no longer than the connection that asked for it."""

import contextlib
import os
import signal
from collections.abc import Callable
from typing import NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import Done
from sandbox.core.linux import process
from sandbox.core.linux.polling import is_readable
from sandbox.core.supervisor.freezer import Freezer
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.peer import ControlPeer
from sandbox.core.supervisor.repair import Repairs
from sandbox.core.supervisor.run import Run
from sandbox.core.text import printable

_FREEZE_SECONDS = 5.0
_STILL = b"\n"  # from the helper; anything else says why not


class SandboxPause:
    """Answers `holder` once all is still, or says why not. `on_end` is called when the sandbox runs again."""

    def __init__(
        self, loop: Loop, run: Run, repairs: Repairs, holder: ControlPeer, on_end: Callable[[], None]
    ) -> None:
        self.holder = holder
        self._loop, self._repairs, self._on_end = loop, repairs, on_end
        self._is_still = False
        self._reports, theirs = os.pipe()
        try:
            supervisor, self._helper = os.getpid(), os.fork()
        except OSError as error:
            os.close(self._reports)
            os.close(theirs)
            raise SandboxError(f"cannot pause the session: {error.strerror}") from None
        if self._helper == 0:
            _hold_still(run, supervisor, theirs)
        os.close(theirs)
        loop.watch(self._reports, self._hear)
        loop.later(2 * _FREEZE_SECONDS, self._give_up)

    def end(self) -> None:
        """The walls come first. If one cannot be put back, this raises, and nothing runs again."""
        if self._is_still:
            self._repairs.catch_up()
        self.abandon()

    def catch_up(self) -> None:
        """Hears of the helper's death now. Its pipe closes before the kernel lets anything run again."""
        if is_readable(self._reports):
            self._hear()

    def abandon(self) -> None:
        self._loop.cancel(self._give_up)
        self._loop.watch(self._reports)
        os.close(self._reports)
        os.kill(self._helper, signal.SIGKILL)
        os.waitpid(self._helper, 0)
        self._on_end()

    def _hear(self) -> None:
        report = os.read(self._reports, 4096)
        if report == _STILL:
            self._loop.cancel(self._give_up)
            self._is_still = True
            self._repairs.hold()
            self.holder.send(Done())
        elif self._is_still:
            self._repairs.catch_up(was_exposed=True)
            self.abandon()
        else:
            self._refuse(printable(os.fsdecode(report)) or "it has ended")

    def _give_up(self) -> None:
        self._refuse("a process would not stop; try again")

    def _refuse(self, why: str) -> None:
        self.abandon()
        self.holder.refuse(SandboxError(f"cannot pause the session: {why}"))


def _hold_still(run: Run, supervisor: int, reports: int) -> NoReturn:
    try:
        process.die_with_parent()
        process.set_name("sandbox-pause")
        signal.set_wakeup_fd(-1)
        process.close_all_but([reports])
        if os.getppid() == supervisor:
            freezer = Freezer(run.tree.init_pid, run.paused_calls())
            freezer.freeze(_FREEZE_SECONDS)
            os.write(reports, _STILL)
            freezer.hold()
    except Exception as error:
        with contextlib.suppress(OSError):
            os.write(reports, os.fsencode(str(error))[:4096])
    finally:
        os._exit(0)
