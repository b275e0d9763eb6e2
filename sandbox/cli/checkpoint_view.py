"""The table that `checkpoints` prints."""

import time
from collections.abc import Iterator

from sandbox.changes.diff.listing import CheckpointChanges, in_brief
from sandbox.changes.timeline.timeline import Checkpoint
from sandbox.core.text import cells, padded, printable, shorten

_WIDEST_LABEL = 50


def table(rows: list[tuple[Checkpoint, CheckpointChanges]]) -> Iterator[str]:
    labels = [shorten(printable(" ".join(checkpoint.label.split())), _WIDEST_LABEL) for checkpoint, _ in rows]
    width, digits = max(len("LABEL"), *map(cells, labels)), len(str(len(rows) - 1))
    is_today = time.localtime(rows[0][0].time)[:3] == time.localtime()[:3]
    clock = "%H:%M:%S" if is_today else "%Y-%m-%d %H:%M:%S"
    yield f"{'#':>{digits}}  {'TIME':<{8 if is_today else 19}}  KIND     {'LABEL':<{width}}  CHANGED AFTER IT"
    for (checkpoint, changes), label in zip(rows, labels, strict=True):
        when = time.strftime(clock, time.localtime(checkpoint.time))
        start = f"{checkpoint.number:>{digits}}  {when}  {checkpoint.kind:<7}"
        yield f"{start}  {padded(label, width)}  {in_brief(changes)}".rstrip()
