"""The session's pseudo-terminal, shared among the terminals that are attached to it."""

import contextlib
import math
import os
import termios
import time

from sandbox.core.errors import SandboxError
from sandbox.core.ipc import control_messages as messages
from sandbox.core.linux.descriptors import set_window
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.peer import ControlPeer
from sandbox.terminal import tty_settings
from sandbox.terminal.keys import control_key_pattern
from sandbox.terminal.screen import CANCEL, Screen
from sandbox.terminal.tty_settings import BorrowedTerminal, TermiosSettings

CHUNK = 1 << 15
# The program is paced by its fastest terminal, unless that one has taken nothing for PATIENCE seconds.
PACING_BACKLOG = 1 << 16
PATIENCE = 2.0
# A terminal this far behind misses output, and is redrawn when it has caught up.
SKIPPING_BACKLOG = 4 << 20
LONGEST_INPUT = 16 << 20
_LONGEST_KEY = 32


class Viewer:
    """One attached terminal."""

    def __init__(self, read_only: bool) -> None:
        self.read_only = read_only
        self.size: tuple[int, ...] = (0, 0, 0, 0)
        self.behind = False
        self.borrowed: BorrowedTerminal | None = None  # while its client holds the keyboard

    def hold_keyboard(self, pid: int, fd: int | None, settings: list[int]) -> None:
        if self.borrowed:
            self.borrowed.forget()
        self.borrowed = None if fd is None else BorrowedTerminal(pid, int(fd), settings)


class Console:
    def __init__(self, loop: Loop, size: tuple[int, ...], settings: TermiosSettings | None) -> None:
        self.viewers: dict[ControlPeer, Viewer] = {}
        self.master, self.slave = os.openpty()
        self._loop = loop
        self._screen = Screen()
        self._input = bytearray()
        self._size, self.pasted_at = size, -math.inf
        self._mode = (True, False)  # the fields of `TerminalMode`, as last sent
        self._probe = os.open(f"/proc/self/fd/{self.slave}", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        os.set_blocking(self.master, False)
        set_window(self.master, size)
        termios.tcsetattr(self.slave, termios.TCSANOW, settings or tty_settings.for_utf8(self.slave))
        self._pace()

    def handle(self, peer: ControlPeer, message: messages.FromTerminal) -> None:
        viewer = self.viewers.get(peer)
        match message:
            case messages.Attach(read_only) if not viewer:
                self._attach(peer, read_only)
            case messages.Input(data) if viewer:
                self._type(viewer, data)
            case messages.Resize(rows, columns, width, height) if viewer:
                self._resize(viewer, rows, columns, width, height)
            case messages.Redraw() if viewer:
                self._redraw()
            case messages.Keyboard(fd, settings) if viewer:
                viewer.hold_keyboard(peer.pid, fd, list(settings))
            case _:
                raise SandboxError("a terminal attaches once, before its other messages")

    def _attach(self, peer: ControlPeer, read_only: bool) -> None:
        self.viewers[peer] = Viewer(read_only)
        peer.on_progress = self._pace
        self._send_mode(peer)
        self._send(peer, self._screen.replay())
        self._pace()

    def detach(self, peer: ControlPeer) -> bool:
        viewer = self.viewers.pop(peer, None)
        if viewer and viewer.borrowed:
            viewer.borrowed.give_back(self._screen.leave())
        for other in self.viewers.values():
            self._follow_size(other)
        self._pace()
        return bool(viewer) and not self.viewers

    def is_attached(self) -> bool:
        return bool(self.viewers)

    def announce_stop(self) -> None:
        self._relay()
        for peer, viewer in self.viewers.items():
            if not viewer.read_only:
                peer.send(messages.CommandStopped())

    def has_keyboard(self) -> bool:
        return any(viewer.borrowed and not viewer.read_only for viewer in self.viewers.values())

    def _type(self, viewer: Viewer, data: bytes) -> None:
        if not viewer.read_only and len(self._input) < LONGEST_INPUT:
            self._follow_size(viewer)
            if len(data) < _LONGEST_KEY and _is_paste_key(data):
                self.pasted_at = time.monotonic()
            self._input += data
            self._write()

    def _resize(self, viewer: Viewer, *window: int) -> None:
        viewer.size = tuple(number & 0xFFFF for number in window)
        self._follow_size(viewer)

    def _redraw(self) -> None:
        """Many programs ignore a SIGWINCH that changes nothing, so the size changes for a moment."""
        rows, columns, *pixels = self._size
        if self._screen.alternate and columns > 1:
            set_window(self.master, (rows, columns - 1, *pixels))
            self._loop.later(0.1, self._apply_size)

    def check_mode(self) -> None:
        """Tells the clients whether the program works by lines, and whether it waits for keys."""
        flags = termios.tcgetattr(self.master)[tty_settings.LOCAL]
        lines = bool(flags & termios.ICANON)
        mode = (lines, not lines or not flags & termios.ECHO or self._is_being_read())
        if mode != self._mode:
            self._mode = mode
            for peer in self.viewers:
                self._send_mode(peer)

    def drain(self) -> None:
        """Sends the last output, once the tree has ended."""
        while self._read():
            pass
        for peer, viewer in self.viewers.items():
            if viewer.behind:
                self._catch_up(peer, viewer)
            peer.on_progress = None
            if viewer.borrowed:  # its client restores the terminal, and the session may outlast an `exec`
                viewer.borrowed.forget()
        self.viewers.clear()

    def close(self) -> None:
        self._loop.watch(self.master)
        for timer in (self._pace, self._apply_size):
            self._loop.cancel(timer)
        for fd in (self.master, self.slave, self._probe):
            os.close(fd)

    def _is_being_read(self) -> bool:
        # A blocked reader holds the line discipline's lock, so even a read of no bytes would have to wait.
        try:
            os.read(self._probe, 0)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _send_mode(self, peer: ControlPeer) -> None:
        peer.send(messages.TerminalMode(*self._mode))

    def _follow_size(self, viewer: Viewer) -> None:
        if not viewer.read_only and all(viewer.size[:2]) and viewer.size != self._size:
            self._size = viewer.size
            self._apply_size()

    def _apply_size(self) -> None:
        set_window(self.master, self._size)

    def _read(self) -> bool:
        data = b""
        with contextlib.suppress(BlockingIOError):
            while len(data) < CHUNK and (more := os.read(self.master, CHUNK)):
                data += more
        if not data:
            return False
        self.check_mode()
        self._screen.feed(data)
        for peer, viewer in self.viewers.items():
            viewer.behind |= len(peer.backlog) > SKIPPING_BACKLOG
            if not viewer.behind:
                self._send(peer, data)
        return True

    def _relay(self) -> None:
        self._read()
        self._pace()

    def _write(self) -> None:
        with contextlib.suppress(BlockingIOError):
            del self._input[: os.write(self.master, self._input[:CHUNK])]
        self._pace()

    def _send(self, peer: ControlPeer, data: bytes) -> None:
        for start in range(0, len(data), 2 * CHUNK):
            peer.send(messages.Output(data[start : start + 2 * CHUNK]))

    def _catch_up(self, peer: ControlPeer, viewer: Viewer) -> None:
        viewer.behind = False
        peer.send(messages.OutputSkipped())
        self._send(peer, CANCEL + self._screen.replay())
        self._redraw()

    def _pace(self) -> None:
        for peer, viewer in self.viewers.items():
            if viewer.behind and not peer.backlog:
                self._catch_up(peer, viewer)
        wait = 0.0
        if self.viewers and all(len(peer.backlog) > PACING_BACKLOG for peer in self.viewers):
            wait = max(peer.last_progress for peer in self.viewers) + PATIENCE - time.monotonic()
        if wait > 0:
            self._loop.later(wait, self._pace)
        self._loop.watch(self.master, None if wait > 0 else self._relay, self._write if self._input else None)


def _is_paste_key(data: bytes) -> bool:
    """On its own: not within pasted text, nor in a report that the program has coaxed from the terminal."""
    return bool(control_key_pattern("ctrl-v").fullmatch(data))
