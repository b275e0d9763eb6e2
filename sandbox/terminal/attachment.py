"""A terminal attached to a session: keys go in, output comes out, and requests are asked."""

import os
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.ipc.requests import REASONS, REFUSALS, Request
from sandbox.terminal import prompt, tty_settings
from sandbox.terminal.client import Client, pause
from sandbox.terminal.display import Display
from sandbox.terminal.keys import KeyReader, control_key_pattern, is_alone
from sandbox.terminal.terminal import Terminal

if TYPE_CHECKING:
    from sandbox.terminal.rewinding.overlay import RewindOverlay
    from sandbox.terminal.rewinding.source import CheckpointSource

# A shell's `fg` sends no signal to a job that is running, so we have to poll.
POLL_SECONDS = 0.2
NOTICE_SECONDS = 5
_NOTIFICATION = b"\x1b]9;sandbox: a request waits for an answer\x1b\\"


class OwnKeys(NamedTuple):
    """The keys that never reach the program, as a profile spells them."""

    detach: str
    rewind: str


class Attachment(Client):
    def __init__(
        self,
        connection: ControlConnection,
        terminal: Terminal,
        keys: OwnKeys,
        checkpoints: Callable[[], "CheckpointSource"],
        launched: bool,
        read_only: bool = False,
    ) -> None:
        """A client that `launched` the session stands in for its command, and passes signals on to it."""
        super().__init__(connection)
        self._terminal = terminal
        self._display = Display(terminal)
        self._detach_key = control_key_pattern(keys.detach) if terminal.interactive and keys.detach else None
        may_rewind = terminal.interactive and not read_only and keys.rewind.lower() != "none"
        self._rewind_key = control_key_pattern(keys.rewind) if may_rewind else None
        self._checkpoints = checkpoints
        self._reader = KeyReader()
        self._overlay: RewindOverlay | None = None
        self._launched = launched
        self._read_only = read_only
        self._wants_keys = terminal.interactive
        self._line_waited = False
        self._requests: dict[int, Request] = {}
        self._asked: Request | None = None
        self._asked_at = 0.0
        self._armed = False

    def begin(self) -> None:
        self.connection.send(messages.Attach(self._read_only))
        self._send_size()
        self._poll_keyboard()
        self.connection.send(self._first_message())

    def _first_message(self) -> messages.ControlMessage:
        return messages.Release() if self._launched else messages.Redraw()

    def close(self) -> None:
        was_browsing = self._overlay is not None
        self._close_overlay()
        self._conclude("not answered")
        self._display.close()
        if was_browsing and self.left is None:
            self._display.notify("the session has ended; `sandbox checkpoints` and `undo --to` still work")
        if self.ending is None or self.ending.summary:
            self._display.start_line()
        self._release_keyboard()

    def on_message(self, message: messages.ControlMessage) -> None:
        match message:
            case messages.Output(data):
                self._display.show(data)
            case messages.TerminalMode(lines, wants_keys):
                self._display.by_lines = lines
                self._wants_keys |= wants_keys
                self._settle_keyboard()
            case messages.OutputSkipped():
                self._display.close()
                self._display.notify("this terminal fell behind, and some output was skipped")
                if self._overlay:
                    self._overlay.draw()
            case messages.RequestWaits() if not self._read_only:
                self._add(message.request)
            case messages.RequestSettled(number, reason):
                self._remove(number, reason)
            case messages.CommandStopped():
                self.suspend()
            case messages.Notice(text, problem, is_offer) if problem or is_offer or self._display.by_lines:
                self._display.notify(text)
                if self._display.screen.alternate:
                    self.loop.later(NOTICE_SECONDS, self._repaint)
            case messages.ErrorReply(text):
                self._display.notify(text)
            case messages.SessionEnded():
                super().on_message(message)

    def on_signal(self, number: int) -> None:
        if number == signal.SIGWINCH:
            self._send_size()
        elif number == signal.SIGCONT:
            self._settle_keyboard()
        elif not self._launched or (number == signal.SIGHUP and self._terminal.interactive):
            if number == signal.SIGTSTP:
                self.suspend()
            else:
                self.left = 128 + number
        else:
            self.connection.send(messages.SendSignal(number))

    def suspend(self) -> None:
        self._close_overlay()
        self._conclude("not answered yet")
        self._display.borrow()
        # While the terminal is raw, Ctrl-Z has not reached the rest of our job, such as a wrapper script.
        whole_job = self._terminal.saved is not None
        self._release_keyboard()
        pause(0 if whole_job else os.getpid())
        self._display.give_back()
        self._send_size()
        self._settle_keyboard()
        if not self._read_only:
            self.connection.send(messages.SendSignal(signal.SIGCONT))

    def _send_size(self) -> None:
        if self._overlay:
            self._overlay.draw()  # the program hears later: the output that is held back fits the old size
            return
        self.connection.send(messages.Resize(*self._terminal.window()))

    def _repaint(self) -> None:
        self._display.repaint()
        self.connection.send(messages.Redraw())

    def _poll_keyboard(self) -> None:
        if not self._wants_keys and 0 in self._terminal.streams and self._terminal.in_foreground():
            # The supervisor cannot see a program poll for input. So it gets a line that stays unread.
            waiting = self._terminal.has_unclaimed_line()
            self._wants_keys, self._line_waited = waiting and self._line_waited, waiting
        self._settle_keyboard()

    def _settle_keyboard(self) -> None:
        """Holds the keyboard just while it is needed and we are in the foreground. Asks the next request."""
        wanted = (self._wants_keys or self._requests) and self._terminal.in_foreground()
        if not wanted:
            self._release_keyboard()
        elif self._terminal.saved is None:
            typed = self._terminal.take()
            if saved := self._terminal.saved:
                self.connection.send(
                    messages.Keyboard(self._terminal.fd, tuple(tty_settings.to_numbers(saved)))
                )
                self.loop.watch(self._terminal.fd, self._read_keys)
                self._send_size()
                self._type(typed)
        if self._terminal.saved is None:
            self.loop.later(POLL_SECONDS, self._poll_keyboard)
        elif self._overlay:
            self._overlay.announce(len(self._requests))
        elif self._requests and not self._asked:
            self._ask(next(iter(self._requests.values())))

    def _release_keyboard(self) -> None:
        self._close_overlay()
        if self._terminal.saved is not None:
            self.loop.watch(self._terminal.fd)
            self._terminal.give_back()
            self.connection.send(messages.Keyboard(None))

    def _read_keys(self) -> None:
        if not self._terminal.in_foreground():
            self._settle_keyboard()
        elif not (keys := self._terminal.read()):
            self.loop.watch(self._terminal.fd)
            self.on_signal(signal.SIGHUP)
        elif self._detach_key and (found := self._detach_key.search(keys)):
            self._type(b"" if self._asked or self._overlay else keys[: found.start()])
            self.left = 0
        elif self._read_only and b"\x03" in keys:
            self.left = 0
        else:
            self._route(keys)

    def _route(self, keys: bytes) -> None:
        if self._overlay:
            self._overlay.read(keys)
            return
        strokes = self._reader.feed(keys, time.monotonic()) if self._rewind_key else []
        if self._asked:
            self._answer(self._asked, keys)
        elif self._rewind_key and is_alone(self._rewind_key, strokes):
            self._type(self._rewind_key.sub(b"", keys))
            self._open_overlay()
        else:
            self._type(keys)

    def _open_overlay(self) -> None:
        from sandbox.terminal.rewinding.overlay import OverlayHost, RewindOverlay

        assert self._rewind_key
        host = OverlayHost(self.loop, self._terminal, self._display, self._type, self._leave_overlay)
        self._overlay = RewindOverlay(host, self._reader, self._rewind_key, self._checkpoints)
        self._overlay.open()

    def _leave_overlay(self) -> None:
        self._close_overlay()
        self._settle_keyboard()

    def _close_overlay(self) -> None:
        if overlay := self._overlay:
            self._overlay = None
            overlay.close()
            self._send_size()
            self.connection.send(messages.Redraw())

    def _type(self, keys: bytes) -> None:
        if keys and not self._read_only:
            self.connection.send(messages.Input(keys))

    def _add(self, request: Request) -> None:
        if request.number not in self._requests and not self._terminal.in_foreground():
            self._display.notify(
                f"waiting for an answer about {request.brief}: use `fg` or `sandbox approve`"
            )
        self._requests[request.number] = request
        self._settle_keyboard()

    def _remove(self, number: int, outcome: str) -> None:
        self._requests.pop(number, None)
        if self._asked and self._asked.number == number:
            self._conclude(outcome)
        self._settle_keyboard()

    def _ask(self, request: Request) -> None:
        self._display.ask(prompt.question(request, *self._terminal.size()))
        # The desktop is at the other end, so only the terminal can notify it.
        if "SSH_CONNECTION" in os.environ:
            self._terminal.write(_NOTIFICATION)
        self._asked, self._asked_at, self._armed = request, time.monotonic(), False
        self.loop.later(prompt.QUIET_SECONDS, self._arm)

    def _arm(self) -> None:
        self._armed = True
        if self._asked:
            self._terminal.write(prompt.choices(self._asked))

    def _answer(self, request: Request, keys: bytes) -> None:
        if self._armed and (answer := prompt.answer_for(keys)):
            reply, scope = answer
            self.connection.send(messages.AnswerRequest(request.number, reply, "prompt", refuses=scope))
            outcome = REFUSALS[scope] if reply == "no" else REASONS[request.effect_of(reply)]
            self._remove(request.number, outcome)
            return
        typed_before = time.monotonic() - self._asked_at < prompt.REACTION_SECONDS
        self._type(keys if typed_before else prompt.reports_in(keys))
        if self._armed:
            self._armed = False
            self._terminal.write(prompt.NO_CHOICES)
        self.loop.later(prompt.QUIET_SECONDS, self._arm)

    def _conclude(self, outcome: str) -> None:
        if self._asked:
            self._asked = None
            self.loop.cancel(self._arm)
            self._display.conclude(outcome)
            self.connection.send(messages.Redraw())
