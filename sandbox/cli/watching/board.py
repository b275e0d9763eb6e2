"""Which page shows, and what each key does there. It does no I/O but through its sessions.

    sessions ──r──> request ──an answer──> sessions

A request's page never turns into another's, and an answer names the request by its number. It counts only
while the page is `armed`, and a yes only once all of the request has been on the screen.
"""

from collections.abc import Callable, Sequence

from sandbox.cli.watching.following import WatchedSession
from sandbox.cli.watching.overview import overview
from sandbox.cli.watching.question import RequestPage
from sandbox.core.ipc.events import Reply
from sandbox.core.ipc.requests import Scope
from sandbox.core.text import plural
from sandbox.terminal.drawing import BOLD, DIM, ScreenRow, body_height, filled, hints, page_rows
from sandbox.terminal.navigation import moved

_CHOICES = (
    " [y] once   [s] this session   [a] always for this project   [n] no   [q] back",
    " [y] once  [s] session  [a] always  [n] no",
    "y/s/a/n",
)
_CHOICES_FOR_ONCE = (" [y] once   [n] no   [q] back", "y/n")


class SessionBoard:
    def __init__(self, sessions: Sequence[WatchedSession], attach: Callable[[WatchedSession], None]) -> None:
        """`sessions` changes as they come and go."""
        self.is_over = False
        self.armed = False
        self.news = ""
        self.page: RequestPage | None = None
        self._sessions, self._attach = sessions, attach
        self._chosen: WatchedSession | None = None
        self._height = 1

    @property
    def waiting(self) -> set[tuple[str, int]]:
        return {(session.info.id, number) for session in self._sessions for number in session.requests}

    def press(self, key: str) -> None:
        if self.page:
            self.page.scroll(key)
            self.page = None if key in ("q", "escape", "interrupt") else self.page
            return
        self.news = ""
        if key in ("q", "interrupt"):
            self.is_over = True
        elif (chosen := self._choose()) and key == "enter":
            self._enter(chosen)
        elif chosen and key == "r":
            self._review(chosen)
        elif chosen:
            place = moved(self._sessions.index(chosen), key, self._height, len(self._sessions) - 1)
            self._chosen = self._sessions[place]

    def answer(self, reply: Reply, refuses: Scope) -> None:
        if (page := self.page) and self.armed and (reply == "no" or page.was_shown_whole):
            page.session.answer(page.request.number, reply, refuses)
            self.page = None

    def rows(self, height: int, width: int) -> list[ScreenRow]:
        if self.page and self.page.request.number not in self.page.session.requests:
            self.page = None
        self._height = room = body_height(height)
        if page := self.page:
            title = f"request {page.request.number} of {page.session.name}, in {page.session.info.project}"
            body, footer = page.rows(room, width), ScreenRow(self._choices(page, width), BOLD)
        else:
            title, body = self._summary(), self._overview(room, width)
            footer = ScreenRow(hints(self._keys(), width), DIM)
        return page_rows(f" sandbox: {title}", body, footer, height)

    def _choose(self) -> WatchedSession | None:
        if self._chosen not in self._sessions:
            self._chosen = next(iter(self._sessions), None)
        return self._chosen

    def _enter(self, session: WatchedSession) -> None:
        self.news = _why_no_attach(session)
        if not self.news:
            self._attach(session)

    def _review(self, chosen: WatchedSession) -> None:
        if session := next((each for each in (chosen, *self._sessions) if each.requests), None):
            self._chosen, self.armed = session, False
            self.page = RequestPage(session, session.requests[min(session.requests)])
        else:
            self.news = "no request is waiting"

    def _summary(self) -> str:
        running = f"{plural(sum(not session.ending for session in self._sessions), 'session')} running"
        return (
            f"{running}, {plural(len(waiting), 'request')} waiting" if (waiting := self.waiting) else running
        )

    def _overview(self, height: int, width: int) -> list[ScreenRow]:
        news = [ScreenRow(f" {self.news}", BOLD)] if self.news and height > 1 else []
        room = height - len(news)
        if chosen := self._choose():
            rows = overview(self._sessions, chosen, room, width)
        else:
            rows = [ScreenRow(" No session is running. One that starts will show here.")]
        return filled(rows, room) + news

    def _keys(self) -> list[str]:
        chosen = self._choose()
        applies = {
            "[r] review and answer": self.waiting,
            "[Enter] attach": chosen and not _why_no_attach(chosen),
            "[j/k] select": chosen,
            "[q] quit": True,
        }
        return [hint for hint in applies if applies[hint]]

    def _choices(self, page: RequestPage, width: int) -> str:
        if not page.was_shown_whole:
            return hints(["[Space] read on", *["[n] no"] * self.armed, "[q] back"], width)
        choices = _CHOICES if page.request.grant else _CHOICES_FOR_ONCE
        return next((each for each in choices if len(each) <= width), "") if self.armed else " ..."


def _why_no_attach(session: WatchedSession) -> str:
    if session.ending:
        return f"{session.name} has ended; see `sandbox report {session.info.id}`"
    if session.has_terminal is False:
        return f"{session.name} has no terminal; see `sandbox log --follow {session.info.id}`"
    return ""
