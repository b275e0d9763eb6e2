"""What a caller asks a supervisor for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sandbox.core.ipc.events import About
from sandbox.core.ipc.requests import EVERY_KIND
from sandbox.core.policy.model import Options


class CallerInfo(NamedTuple):
    terminal_streams: tuple[int, ...] = ()  # the standard streams that get the pseudo-terminal
    size: tuple[int, ...] = (24, 80, 0, 0)  # rows, columns, and the width and height in pixels
    settings: list[Any] | None = None  # the terminal's, as `termios.tcgetattr` gives them
    outlives_caller: bool = False
    heard_kinds: tuple[About, ...] = ()  # a request of any other kind is refused at once
    pipes: tuple[int, ...] = ()  # that the command's arguments name, as a shell's `<(…)` does


DETACHED = CallerInfo(terminal_streams=(0, 1, 2), outlives_caller=True, heard_kinds=EVERY_KIND)


class LaunchRequest(NamedTuple):
    command: Sequence[str]
    options: Options
    cwd: str
    environ: Mapping[str, str]
    caller_info: CallerInfo
