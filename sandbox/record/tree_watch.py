"""inotify on every folder of the project, for the levels that pause no file calls."""

import contextlib
import os
from collections.abc import Collection, Iterator

from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.events import Event, FileAction, FileEvent, Gap
from sandbox.core.ipc.notes import UNWATCHED, Batch, Note
from sandbox.core.linux import inotify
from sandbox.core.linux.beneath import open_beneath
from sandbox.record.correlate import Correlator

_MOST_WATCHES = 50_000


class TreeWatch:
    def __init__(self, project: str, root: int, private: Collection[str] = ()) -> None:
        self._root, self._private = root, private
        self._notes: list[Note] = []
        self._watches = Watches(root, inotify.CHANGES, _MOST_WATCHES, self._notes.append)
        self._correlator = Correlator()
        for _ in self._watch_all(project):
            pass

    def fileno(self) -> int:
        return self._watches.fd

    def events(self, now: int) -> Iterator[Event]:
        batch = Batch(list(self._notes), inotify.drain(self._watches.fd))
        self._notes.clear()
        for found in list(self._correlator.feed(batch, now)):
            yield found
            if isinstance(found, FileEvent) and found.action == "mkdir":
                # What was made in it before its watch was in place has caused no event.
                for action, path in self._watch_all(found.path):
                    yield FileEvent(action, path, "project")
        self._watches.by_path.clear()

    def finish(self, now: int) -> Iterator[Event]:
        yield from self.events(now)
        yield from self._correlator.finish(now)
        if self._watches.missed:
            yield Gap("folders had no watch, so deletions in them went unseen", self._watches.missed)

    def _watch_all(self, top: str) -> Iterator[tuple[FileAction, str]]:
        pending = [top]
        while pending:
            if (folder := pending.pop()) in self._private:
                continue
            if self._watches.add(os.fsencode(folder), True, recycle=False) == UNWATCHED:
                continue
            with contextlib.suppress(OSError), contextlib.ExitStack() as descriptors:
                descriptors.callback(os.close, fd := open_beneath(self._root, folder[1:], os.O_DIRECTORY))
                for entry in list(os.scandir(fd)):
                    if is_folder := entry.is_dir(follow_symlinks=False):
                        pending.append(f"{folder}/{entry.name}")
                    yield "mkdir" if is_folder else "create", f"{folder}/{entry.name}"
