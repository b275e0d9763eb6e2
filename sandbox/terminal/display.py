"""Shares one terminal's screen between the program's output and our own prompts and notices."""

from sandbox.core.text import printable, shorten
from sandbox.terminal import screen
from sandbox.terminal.screen import Screen
from sandbox.terminal.terminal import Terminal

LONGEST_HELD = 4 << 20


class Display:
    def __init__(self, terminal: Terminal) -> None:
        self.screen = Screen()
        self.by_lines = True  # the program has left its terminal in canonical mode
        self._terminal = terminal
        self._held: bytearray | None = None  # output that waits while the screen is ours
        self._overflowed = False
        self._overlaid = False
        self._at_line_start = True
        self._unread: list[str] = []  # notices that only flashed over a full screen

    def show(self, data: bytes) -> None:
        if self._held is None:
            self.screen.feed(data)
            self._write(data)
            return
        self._held += data
        if len(self._held) > LONGEST_HELD:
            self.screen.feed(bytes(self._held))
            self._held.clear()
            self._overflowed = True

    def borrow(self, overlay: bool = False) -> None:
        """Holds the program's output back. An overlay leaves no trace on what it covers."""
        if self._held is None:
            self._held = bytearray()
            self._terminal.write(self.screen.leave())
        if overlay and not self._overlaid:
            self._overlaid = True
            self._terminal.write(screen.ENTER_ALTERNATE)

    def give_back(self) -> None:
        if self._held is None:
            return
        if self._overlaid:
            self._terminal.write(screen.LEAVE_ALTERNATE)
        self._terminal.write(self.screen.replay() if self._overflowed else self.screen.resume())
        held, self._held = bytes(self._held), None
        self._overlaid = self._overflowed = False
        self.show(held)

    def ask(self, text: bytes) -> None:
        self.borrow(overlay=self.screen.alternate or not self.by_lines)
        self._terminal.write(screen.CANCEL + screen.PLAIN_TEXT)
        self.start_line()
        self._terminal.write(text)

    def conclude(self, outcome: str) -> None:
        if not self._overlaid:
            self._write(f"\r\x1b[K  {printable(outcome)}\r\n".encode())
        self.give_back()

    def notify(self, text: str) -> None:
        """On a full screen, it covers the top row until the next `repaint`, and `close` repeats it."""
        text = f"sandbox: {printable(text)}"
        if self._held is not None:
            self._held += f"\r\n{text}\r\n".encode()
        elif self.screen.alternate:
            self._unread = [*self._unread[-9:], text]
            row = shorten(text, self._terminal.size()[1]).encode()
            self._terminal.write(b"\a\x1b7\x1b[H\x1b[0;7m%b\x1b[K\x1b8%b" % (row, self.screen.unfinished))
        else:
            self._write_line(text)

    def repaint(self) -> None:
        if self._held is None:
            self.borrow()
            self.give_back()

    def start_line(self) -> None:
        if not self._at_line_start and not self._overlaid:
            self._write(b"\r\n")

    def close(self) -> None:
        """Shows what was held, and returns the terminal to its ordinary state."""
        self.give_back()
        self._terminal.write(self.screen.leave())
        self.screen = Screen()
        while self._unread:
            self._write_line(self._unread.pop(0))

    def _write_line(self, text: str) -> None:
        self.start_line()
        self._write(f"{text}\r\n".encode() + self.screen.unfinished)

    def _write(self, data: bytes) -> None:
        self._terminal.write(data)
        if data and not self.screen.alternate:
            self._at_line_start = data.endswith(b"\n")
