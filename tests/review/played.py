"""A session without its sandbox: the test announces each call, as the observer would, in its own process."""

import contextlib
import os
import stat
import time

from sandbox.changes.diff import closing
from sandbox.changes.diff.closing_inputs import ClosingInputs
from sandbox.changes.restore.rewind import restoring
from sandbox.changes.timeline.timeline import CheckpointSpan
from sandbox.changes.timeline.tracker import Tracker
from sandbox.cli.undo_flow import UndoOptions, undo
from sandbox.core.folders import Folders
from sandbox.core.guards.saving import Saving
from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.events import Actor, Exec, FileEvent
from sandbox.core.ipc.notes import ACTS
from sandbox.core.linux import inotify
from sandbox.core.policy.model import HistorySettings
from sandbox.core.redact import Redactor, fingerprints
from sandbox.record import sessions
from sandbox.record.writer import Writer

MAKING = ("create", "node", "mkdir", "link")


class PlayedSession:
    def __init__(self, host, budget=1 << 30, most_watches=4096):
        self.project = os.fsencode(host.project)
        self.folder, self._lock = sessions.create(Folders.of(host.env))
        self.info = sessions.Info(self.folder.id, str(host.project), ["operations"], time.time())
        self.folder.save(self.info)
        self.writer, self.actor = Writer(self.folder.store, self.folder.id), Actor(0, 2, "operations")
        self.writer.add(Exec(self.info.command, self.info.project, None, actor=self.actor))
        self.writer.commit()
        self._linked = {path: _ctime(path) for path in self._files() if os.lstat(path).st_nlink > 1}
        self._root = os.open("/", os.O_PATH)
        self.watches = Watches(self._root, inotify.CHANGES | inotify.MOVE_SELF, most_watches, lambda _: None)
        self.tracker = Tracker(self.folder, self.info.project, budget)
        self.saving = Saving(
            self.tracker, self.watches, Redactor(fingerprints([])), self.writer.add, lambda: False
        )

    @contextlib.contextmanager
    def announce(self, act, path, target=None):
        """`update` is an open for reading and writing, and `exchange` a rename that swaps."""
        updates, exchange = act == "update", act == "exchange"
        act = "write" if updates else "rename" if exchange else act
        path, target = (each and self.project + b"/" + each for each in (path, target))
        exists, is_folder = os.path.lexists(path), os.path.isdir(path)
        if exists != (act in MAKING):
            if target:
                source, new = (path, target) if act == "rename" else (target, path)
                self.tracker.before_move(act, self._place(source), self._place(new), 0, exchange)
            else:
                for other in self._other_names(path) if act in ("write", "truncate", "attributes") else ():
                    self.tracker.before_other_name(act, self._place(other), 0)
                self.tracker.before(act, self._place(path), exists, 0, updates)
            if updates:
                self.watches.count_closes(path)
        yield
        event = FileEvent(ACTS[act][0], os.fsdecode(path), "project", actor=self.actor)
        event.target, event.folder, event.exchange = (
            target and os.fsdecode(target),
            is_folder or None,
            exchange or None,
        )
        self.writer.add(event)

    def checkpoint(self, label=""):
        return self.saving.checkpoint("manual", label)

    def end(self, sealed=True, reason="exited"):
        """With no ledger yet. If not `sealed`, the observer was killed. With no `reason`, all were."""
        if sealed:
            self.saving.seal(last=True)
        self.writer.close()
        self.folder.save(self.info._replace(ended=reason and time.time(), reason=reason))
        self.tracker.close()
        for fd in (self._lock, self._root, self.watches.fd):
            os.close(fd)
        return self.folder

    def close(self):
        """Ends it as the recorder would, and returns its changes."""
        # As the closing pass would: a file whose count of links has changed.
        strays = [path for path, ctime in self._linked.items() if _ctime(path) not in (ctime, None)]
        for path in strays:
            self.writer.add(FileEvent("attributes", os.fsdecode(path), "project", found="closing pass"))
        self.end()
        found = closing.close(
            self.folder, HistorySettings().originals_budget, bool(strays), ClosingInputs(b"", {})
        )
        return [change._asdict() for change in found]

    def _place(self, path):
        folder, _, name = path.rpartition(b"/")
        return self.watches.add(folder, True), folder, name

    def _other_names(self, path):
        status = os.lstat(path)
        if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
            return []
        return [other for other in self._files() if other != path and os.lstat(other).st_ino == status.st_ino]

    def _files(self):
        return (os.path.join(top, name) for top, _, names in os.walk(self.project) for name in names)


def _ctime(path):
    with contextlib.suppress(OSError):
        return os.lstat(path).st_ctime_ns


def run_undo(folder, redo=False, progress=lambda *_: None, to=0, force=False):
    with restoring(folder, CheckpointSpan(to), progress) as (review, _):
        return undo(review, UndoOptions(redo=redo, force=force, yes=True))
