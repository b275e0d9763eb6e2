"""The main page: the sessions, what waits for an answer, and more about the chosen session. No I/O."""

import os
from collections.abc import Sequence
from itertools import islice

from sandbox.cli.watching.following import WatchedSession
from sandbox.core.text import cells, command_line, printable
from sandbox.terminal.drawing import BOLD, DIM, PLAIN, REVERSE, ScreenRow, fitted

_WIDEST_CELL = 24
_NARROWEST_DOING = 20
_DISPENSABLE = ("COMMAND", "PROJECT", "CHANGED")  # in a narrow window, in this order


def overview(
    sessions: Sequence[WatchedSession], chosen: WatchedSession, height: int, width: int
) -> list[ScreenRow]:
    """What does not fit goes from the bottom up, but the chosen session always shows."""
    titles, *rows = _table(sessions, chosen, width)
    room = max(height - 1, 1)
    top = max(sessions.index(chosen) - room + 1, 0)
    page = [titles, *rows[top : top + room]][-height:]
    for section in (_waiting(sessions), _details(chosen, height)):
        if section and len(page) + 1 < height:
            page += [ScreenRow(""), *section]
    return page[:height]


def _table(sessions: Sequence[WatchedSession], chosen: WatchedSession, width: int) -> list[ScreenRow]:
    rows = [_cells(session) for session in sessions]
    widths = {
        title: min(max(len(title), *(cells(row[title]) for row in rows)), _WIDEST_CELL) for title in rows[0]
    }
    if len({session.info.project for session in sessions}) == 1:
        del widths["PROJECT"]
    for title in _DISPENSABLE:
        if sum(widths.values()) + 2 * len(widths) + _NARROWEST_DOING > width:
            widths.pop(title, None)

    def line(mark: str, row: dict[str, str], doing: str) -> str:
        return f"{mark} {''.join(fitted(row[title], room) + '  ' for title, room in widths.items())}{doing}"

    table = [ScreenRow(line(" ", {title: title for title in widths}, "DOING"), DIM)]
    for session, row in zip(sessions, rows, strict=True):
        style = (
            REVERSE if session is chosen else DIM if session.ending else BOLD if session.requests else PLAIN
        )
        doing = "" if session.ending else session.activity.doing
        table.append(ScreenRow(line(">" if session is chosen else " ", row, doing), style))
    return table


def _cells(session: WatchedSession) -> dict[str, str]:
    info = session.info
    state = session.ending or (f"{len(session.requests)} waiting" if session.requests else "running")
    row = {
        "SESSION": session.name,
        "STATE": f"{state}, staged" if info.stage else state,
        "PROJECT": os.path.basename(info.project),
        "COMMAND": os.path.basename(info.command[0]),
        "CHANGED": "..." if session.is_behind else session.activity.changed or "-",
    }
    return {title: printable(text) for title, text in row.items()}


def _waiting(sessions: Sequence[WatchedSession]) -> list[ScreenRow]:
    rows = [
        ScreenRow(f"  {session.name}  request {number}  {request.kind}  {request.subject[:1000]}")
        for session in sessions
        for number, request in session.requests.items()
    ]
    return [ScreenRow(" Waiting for an answer", BOLD), *rows] if rows else []


def _details(session: WatchedSession, most_paths: int) -> list[ScreenRow]:
    info, activity = session.info, session.activity
    facts = {
        "problem": session.problem,
        "project": info.project,
        "prompt": activity.prompt,
        "command": activity.command,
    }
    rows = [ScreenRow(f" {info.id}  {command_line(info.command, 500)}", BOLD)]
    rows += [ScreenRow(f"  {name:<9}{text}") for name, text in facts.items() if text]
    for place, (path, touch) in enumerate(islice(reversed(activity.paths.items()), most_paths)):
        rows.append(ScreenRow(f"  {'' if place else 'changed':<9}{touch.mark} {path}"))
    return rows
