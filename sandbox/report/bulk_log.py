"""`log_line` for a batch of stored lines at once, several times as fast.

Nearly all of a long record is plain file events, execs and exits. Those are put into words here, straight
from a few decoded fields. Everything else goes through `log_line`, which defines the wording.
"""

from collections.abc import Sequence

import msgspec

from sandbox.core.text import command_line
from sandbox.record.store import parse_lines
from sandbox.report import wording
from sandbox.report.log import TIME, WIDTH, local_time, log_line


class _CommonFields(msgspec.Struct, gc=False):
    seq: int
    time: str
    kind: str
    action: str
    outcome: str
    process: int | None = None
    program: str | None = None
    path: str | None = None
    target: str | None = None
    status: int | None = None
    argv: tuple[str, ...] = ()
    parent: int | None = None


_decode_lines = msgspec.json.Decoder(_CommonFields).decode_lines
_FEW_LINES = 8


def log_lines(lines: Sequence[bytes], project: str, clock: str = TIME) -> list[str]:
    try:
        events = _decode_lines(b"\n".join(lines))
    except ValueError:  # such as a name that is not UTF-8, which must not slow its neighbours down
        if len(lines) <= _FEW_LINES:
            return [log_line(record, project, clock) for record in parse_lines(lines)]
        half = len(lines) // 2
        return log_lines(lines[:half], project, clock) + log_lines(lines[half:], project, clock)
    texts = []
    inside = project.rstrip("/") + "/"
    millisecond = when = actor = "?"
    process = program = None
    for event, line in zip(events, lines, strict=True):
        if not event.time.startswith(millisecond):
            millisecond = event.time[:23]
            when = local_time(millisecond[:19], clock) + millisecond[19:]
        if event.process != process or event.program != program:
            process, program = event.process, event.program
            actor = f"({wording.base_name(program)} #{process})"
        path, action = event.path, event.action
        if event.outcome != "done" or not process:
            text = None
        elif path and event.kind == "file" and path != project:
            text = path.removeprefix(inside)
            if event.target:
                text += f" -> {wording.in_project(event.target, project)}"
            text = text if len(text) <= WIDTH and text.isprintable() else None
        elif action == "exit" and event.status is not None:
            text = f"status {event.status}"
        elif action == "exec":
            origin = f" (from #{event.parent})" if event.parent else ""
            texts.append(f"{event.seq:>6} {when} exec       {command_line(event.argv, WIDTH)}{origin}")
            continue
        else:
            text = None
        if text is None:
            texts.append(log_line(parse_lines([line])[0], project, clock))
        else:
            texts.append(f"{str(event.seq).rjust(6)} {when} {action.ljust(10)} {text} {actor}")
    return texts
