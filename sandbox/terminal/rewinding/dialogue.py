"""Which page shows, and what each key does there. It does no I/O but through its source.

    list ──Enter──> diff
      └────r────────┴──> question ──y──> outcome

Only `y` on a question changes anything, and only while the question is `armed`.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from sandbox.core.text import plural
from sandbox.terminal.drawing import BOLD, DIM, ScreenRow, body_height, fitted, hints, page_rows
from sandbox.terminal.rewinding.pages import CheckpointList, TextPage, diff_page
from sandbox.terminal.rewinding.source import CheckpointSource, RewindOrder, RewindPreview

_DialogueStage = Literal["list", "diff", "question", "refusal", "outcome"]
_BACK_KEYS = ("q", "escape")
_CLOSING_KEYS = {"list": _BACK_KEYS, "outcome": (*_BACK_KEYS, "enter")}
_NO_PREVIEW = RewindPreview([], paths=0, can_force=False)


class RewindDialogue:
    def __init__(self, source: Callable[[], CheckpointSource], busy: Callable[[str], None]) -> None:
        """`busy` is told before work that may take a while."""
        self.stage: _DialogueStage = "outcome"
        self.is_over = False
        self.armed = False
        self.requests = 0  # that wait behind this screen
        self._open_source, self._busy = source, busy
        self._list: CheckpointList | None = None
        self._title, self._text = "checkpoints", TextPage([])
        self._to_now = False
        self._order, self._preview = RewindOrder(None), _NO_PREVIEW

    def start(self) -> None:
        self._busy("reading the checkpoints")
        self._source = self._open_source()
        self._load()

    def fail(self, why: str) -> None:
        self._show("refusal" if self._list else "outcome", "that did not work", why.splitlines())

    def press(self, key: str) -> None:
        if key == "interrupt" or key in _CLOSING_KEYS.get(self.stage, ()):
            self.is_over = True
        elif self.stage == "list" and self._list:
            self._press_in_list(self._list, key)
        elif key in _BACK_KEYS or (key == "n" and self.stage == "question"):
            self.stage = "list"
        elif self.stage == "diff" and self._list and key in ("r", "tab"):
            if key == "r":
                self._ask(RewindOrder(self._list.chosen.number))
            else:
                self._show_diff(self._list, to_now=not self._to_now)
        elif self.stage == "question" and key == "y" and self.armed:
            self._rewind()
        elif key == "f" and self._can_force():
            self._ask(self._order._replace(force=True))
        else:
            self._text.move(key)

    def rows(self, height: int, width: int) -> list[ScreenRow]:
        listing = self._list if self.stage == "list" else None
        page = listing or self._text
        body = page.rows(body_height(height), width)
        corner = f" {page.position} "
        if self.requests:
            corner = f" {plural(self.requests, 'request')} waiting {corner}"
        title = "checkpoints, and what changed after each" if listing else self._title
        heading = fitted(f" sandbox: {title}", width - len(corner)) + corner
        footer = ScreenRow(hints(self._choices(), width), BOLD if self.stage == "question" else DIM)
        return page_rows(heading, body, footer, height)

    def _choices(self) -> list[str]:
        force = ["[f] overwrite those too"] * self._can_force()
        match self.stage:
            case "list":
                commands = "show" if self._list and self._list.hides_commands else "hide"
                return [
                    "[r] rewind",
                    "[Enter] diff",
                    f"[Tab] {commands} commands",
                    "[u] undo a rewind",
                    "[q] close",
                ]
            case "diff":
                return [
                    "[r] rewind",
                    f"[Tab] {'this step only' if self._to_now else 'all changes since'}",
                    "[q] back",
                ]
            case "question":
                yes = f"[y] change {plural(self._preview.paths, 'path')}"
                return [yes, *force, "[n] no"] if self.armed else ["..."]
            case "refusal":
                return [*force, "[q] back"]
            case "outcome":
                return ["[Enter] return to the session"]

    def _can_force(self) -> bool:
        return self.stage in ("question", "refusal") and self._preview.can_force and not self._order.force

    def _load(self) -> None:
        if checkpoints := self._source.checkpoints():
            self._list, self.stage = CheckpointList(checkpoints, self._source.summary), "list"
        else:
            self._show("outcome", "checkpoints", ["This session has no checkpoints."])

    def _press_in_list(self, listing: CheckpointList, key: str) -> None:
        self._preview = _NO_PREVIEW
        if key in ("enter", "d"):
            self._show_diff(listing, to_now=False)
        elif key in ("r", "u"):
            self._ask(RewindOrder(listing.chosen.number if key == "r" else None))
        elif key == "tab":
            listing.toggle_commands()
        else:
            listing.move(key)

    def _show_diff(self, listing: CheckpointList, to_now: bool) -> None:
        self._busy("comparing")
        chosen = listing.chosen
        end = None if to_now else listing.end_of(chosen)
        self._text = diff_page(self._source.diff(chosen.number, end))
        self.stage, self._to_now = "diff", to_now
        self._title = f"from {chosen.number} to {'now' if end is None else end}{self._label()}"

    def _ask(self, order: RewindOrder) -> None:
        self._busy("planning")
        self._order, self._preview = order, self._source.preview(order)
        action = "undo the last rewind?" if order.to is None else f"rewind to {order.to}?{self._label()}"
        self._show("question" if self._preview.paths else "refusal", action, self._preview.lines)

    def _rewind(self) -> None:
        self._busy("rewinding; the session is paused")
        self._preview = self._preview._replace(can_force=False)
        lines, is_whole = self._source.rewind(self._order)
        done = "the rewind is undone" if self._order.to is None else f"rewound to {self._order.to}"
        self._show("outcome", done if is_whole else f"{done}, but not all of it", lines)

    def _label(self) -> str:
        label = " ".join(self._list.chosen.label.split()) if self._list else ""
        return f"  ({label})" if label else ""

    def _show(self, stage: _DialogueStage, title: str, lines: Sequence[str]) -> None:
        self.stage, self._title, self.armed = stage, title, False
        self._text = TextPage([ScreenRow(line) for line in lines], wraps=True)
