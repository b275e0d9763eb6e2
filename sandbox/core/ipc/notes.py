"""What the observer tells the recorder: who tried what, and then what inotify saw happen."""

from typing import Literal

from msgspec import Struct

from sandbox.core.ipc.events import Actor, Event, FileAction, FileEvent
from sandbox.core.linux import inotify
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Area

# What a paused call tries. `create` and `write` are opens, and `node` makes a FIFO or a socket.
Act = Literal[FileAction, "node", "truncate"]
UNWATCHED = -1  # in place of a watch

# For each act, the action that is recorded and the inotify event that confirms it.
ACTS: dict[Act, tuple[FileAction, int]] = {
    "create": ("create", inotify.CREATE),
    "node": ("create", inotify.CREATE),
    "link": ("link", inotify.CREATE),
    "mkdir": ("mkdir", inotify.CREATE | inotify.IS_FOLDER),
    "delete": ("delete", inotify.DELETE),
    "rename": ("rename", inotify.MOVED_FROM),
    "attributes": ("attributes", inotify.ATTRIB),
    "truncate": ("write", inotify.MODIFY),
    "write": ("write", inotify.MODIFY),
    "read": ("read", inotify.OPEN),
}


class Target(Struct, array_like=True, gc=False):
    """The second path of a rename or a link."""

    path: str
    symbolic: bool | None = None  # None for a rename
    exchange: bool = False
    folder: bool = False  # what is renamed is one
    replaced: bool = False  # the new name was taken

    def added_to(self, event: FileEvent) -> FileEvent:
        event.target, event.symbolic = self.path, self.symbolic
        event.exchange, event.folder = self.exchange or None, self.folder or None
        event.replaced = self.replaced or None
        return event


class Attempt(Struct, tag=True, omit_defaults=True, gc=False):
    """A file call that was let through."""

    time_ns: int
    thread: int
    actor: Actor | None
    act: Act
    watch: int  # on its folder or, if `watches_itself`, on the path
    path: str
    area: Area
    likely: bool  # false for a call that will fail by itself
    target: Target | None = None
    watches_itself: bool = False


class CallOver(Struct, tag=True, gc=False):
    """This thread's last call has had all its effects."""

    thread: int


class Watching(Struct, tag=True, gc=False):
    """Which of the project's folders a watch is on."""

    watch: int
    folder: str


class MaskOpened(Struct, tag=True, gc=False):
    """By a process that was running at that time."""

    time_ns: int
    path: str
    rule: Reason
    is_padded: bool  # as the mask of a tracked file is


Note = Attempt | CallOver | Watching | MaskOpened | Event


class Batch(Struct, tag=True):
    notes: list[Note]
    effects: bytes = b""  # inotify's events, read after the notes were taken
