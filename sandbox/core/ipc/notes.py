"""What the observer tells the recorder about paused calls."""

from typing import Any, NamedTuple

from sandbox.core.linux import inotify

# What the observer calls an act, and the action that is recorded. `create` and `write` are opens.
ACTIONS = {act: act for act in ("create", "write", "delete", "rename", "mkdir", "link", "attributes", "read")}
ACTIONS |= {"node": "create", "truncate": "write"}

EFFECTS = {
    "create": inotify.CREATE,
    "node": inotify.CREATE,
    "link": inotify.CREATE,
    "mkdir": inotify.CREATE | inotify.IS_FOLDER,
    "delete": inotify.DELETE,
    "rename": inotify.MOVED_FROM,
    "attributes": inotify.ATTRIB,
    "truncate": inotify.MODIFY,
    "write": inotify.MODIFY,
    "read": inotify.OPEN,
}

UNWATCHED = -1


class Watching(NamedTuple):
    """Tells the recorder which of the project's folders a watch is on."""

    watch: int
    folder: bytes


class Batch(NamedTuple):
    """Notes are attempts (plain tuples), events, `Watching`s, and the ids of threads whose call is over."""

    notes: list[Any]
    effects: bytes
