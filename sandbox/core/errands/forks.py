"""The start of a fork of the supervisor that is to run host programs."""

import os
import signal
from collections.abc import Iterable

from sandbox.core.linux import process


def detach(name: str, kept: Iterable[int]) -> None:
    """Leaves the supervisor's process group, its signal handlers, and every descriptor but `kept`."""
    os.setsid()
    process.set_name(name)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    process.close_all_but(kept)
