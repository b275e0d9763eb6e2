"""When an interrupted session can last have changed a file. What changed later is someone else's."""

import json
import os
from contextlib import suppress
from datetime import datetime

from sandbox.changes.timeline import journal
from sandbox.changes.timeline.resting import resting_since
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store

_LAST_WORDS = 2.0  # seconds for which it may have acted after its last stored event


def end_of_activity(folder: SessionFolder) -> float:
    if rested := resting_since(folder):
        return rested
    signs = [folder.info().started]
    with suppress(OSError):
        signs.append(os.stat(f"{folder.path}/{journal.STEPS}").st_mtime)
    with suppress(DamagedError, ValueError, KeyError), Store(folder) as store:
        for (line,) in store.query("SELECT line FROM events ORDER BY seq DESC LIMIT 1"):
            signs.append(datetime.fromisoformat(json.loads(line)["time"]).timestamp())
    return max(signs) + _LAST_WORDS
