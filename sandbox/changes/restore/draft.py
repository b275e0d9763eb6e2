"""A restore's requests while the rules for repositories, databases and moves still shape them."""

import hashlib
import os
import time
from collections.abc import Iterable
from stat import S_IFREG
from typing import NamedTuple

from msgspec.structs import replace

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.comparing import StateComparer
from sandbox.changes.restore.plan import RestoreRequest, RestoreUnit, is_as_expected, is_in_place
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import Composition, FileState, composed_id, is_file, is_folder
from sandbox.changes.versions.tree import parents, split
from sandbox.core.errors import SandboxError
from sandbox.core.linux.process import memfd_create


class UndoneSpan(NamedTuple):
    """The stretch of a session that an undo takes back."""

    entries: list[LedgerEntry]  # with those that only others changed
    started: float
    ended: float | None  # from then on, the entries may lack what others changed; None if it was cut off


class UnsoundError(Exception):
    """Restoring the unit would damage it, even with force. The message says why, and how to go on."""


class RestoreDraft:
    def __init__(
        self,
        review: SessionReview,
        comparer: StateComparer,
        requests: Iterable[RestoreRequest],
        span: UndoneSpan,
        is_undo: bool,
    ) -> None:
        """Only an undo may take more paths than were chosen: for `apply`, some need a yes of their own."""
        self.review, self.project, self.comparer, self.is_undo = review, review.project, comparer, is_undo
        self.requests = {request.path: request for request in requests}
        self.span = span
        self._changed_by_others = {entry.path for entry in span.entries if entry.owner == "unknown"}
        self._leaders: dict[str, str] = {}  # a union-find forest, with one tree for each unit
        self._what: dict[str, str] = {}

    def now(self, path: str) -> FileState | None:
        """None for what is out of reach too. The planner refuses a request for such a path."""
        try:
            return self.comparer.now(path)
        except OSError:
            return None

    def states(self, path: str) -> list[FileState]:
        """What the path held, holds or is to hold."""
        request = self.requests.get(path)
        return list(filter(None, (self.now(path), *((request.expected, request.wanted) if request else ()))))

    def planned(self, path: str) -> FileState | None:
        request = self.requests.get(path)
        return request.wanted if request and request.chosen and not request.untouched else self.now(path)

    def read(self, path: str, state: FileState | None, limit: int) -> bytes | None:
        """One of the path's `states`. Empty if it is no file; None if its bytes are not to be had."""
        if state is None or is_folder(state):
            return b""
        if not is_file(state) or state.size > limit:
            return None
        data = self.review.contents.read(state) if state.content_id else None
        if data is None and self.now(path) and self.comparer.holds(path, state, None):
            return self.project.read(path, limit)
        return data

    def is_pending(self, path: str) -> bool:
        """Its request would change something, if it were chosen."""
        request = self.requests[path]
        return not request.untouched and not is_in_place(request, self.comparer)

    def is_foreign(self, path: str, since: float) -> bool:
        """Someone else has written or removed the file. Without a request, only its time tells."""
        request = self.requests.get(path)
        if request is None:
            now = self.now(path)
            return not is_folder(now) and (
                path in self._changed_by_others or bool(now and now.mtime >= since * 1e9)
            )
        if is_in_place(request, self.comparer) or all(map(is_folder, self.states(path))):
            return False
        return bool(request.doubt) or not is_as_expected(request, self.comparer)

    def veto(self, paths: Iterable[str], reason: str) -> None:
        for path in paths:
            if request := self.requests.get(path):
                self.requests[path] = request._replace(veto=request.veto or reason)

    def choose_all_or_none(self, paths: list[str], what: str) -> None:
        waiting = [path for path in paths if not self.requests[path].chosen and self.is_pending(path)]
        if waiting and any(self.requests[path].chosen for path in paths):
            if not self.is_undo:
                self.veto(paths, f"its {what} is whole only with {min(waiting)}; choose that too")
                return
            for path in waiting:
                self.choose(path)

    def choose(self, path: str) -> None:
        """With the folders that must be made to hold it."""
        self.requests[path] = self.requests[path]._replace(chosen=True)
        for parent in parents(path) if self.requests[path].wanted else ():
            if parent in self.requests and not is_folder(self.now(parent)):
                self.requests[parent] = self.requests[parent]._replace(chosen=True)

    def remove(self, path: str, doubt: str | None) -> None:
        if is_file(now := self.now(path)):
            self.requests[path] = RestoreRequest(path, now, None, doubt=doubt)

    def write(self, path: str, data: bytes, kind: Composition, doubt: str | None) -> list[str]:
        """Asks for bytes that no version holds. Returns the path, and the folders that it needs."""
        made, folder = [], split(path)[0]
        while not is_folder(above := self.now(folder)):
            made.append(folder)
            folder = split(folder)[0]
        assert above
        for folder in made:
            self.requests[folder] = RestoreRequest(folder, self.now(folder), replace(above, inode=0))
        now = self.now(path)
        model = (
            now if now and is_file(now) else replace(above, mode=S_IFREG | above.mode & 0o666, attributes=b"")
        )
        self.requests[path] = RestoreRequest(
            path, now, composed(self.review, path, data, model, kind), doubt=doubt
        )
        return [path, *made]

    def join(self, paths: Iterable[str], what: str) -> None:
        """Makes them one unit. `what` describes it, unless one of them is in a unit already."""
        leaders = {self._leader(path) for path in paths}
        if leaders:
            first = min(leaders)
            self._what[first] = next((self._what[p] for p in sorted(leaders) if p in self._what), what)
            self._leaders |= dict.fromkeys(leaders, first)

    def units(self) -> dict[str, RestoreUnit]:
        leaders = {path: self._leader(path) for path in list(self._leaders)}
        return {path: RestoreUnit(leader, self._what[leader]) for path, leader in leaders.items()}

    def _leader(self, path: str) -> str:
        while (above := self._leaders.get(path, path)) != path:
            self._leaders[path] = path = self._leaders[above]
        return path


def composed(review: SessionReview, path: str, data: bytes, model: FileState, kind: Composition) -> FileState:
    """Saves `data` as a new version, with the mode and owner of `model`."""
    # With the path in it, because files of one id are restored as hard links.
    name = composed_id(hashlib.sha256(os.fsencode(path) + b"\0" + data).hexdigest()[:32], kind)
    try:
        with open(memfd_create("composed"), "wb") as file:
            file.write(data)
            file.flush()
            review.contents.store.save(name, FileSlice(file.fileno(), len(data)), 1 << 62)
    except OSError as error:
        raise SandboxError(f"cannot prepare {path}: {error.strerror}; nothing was changed") from None
    return replace(model, size=len(data), mtime=time.time_ns(), inode=0, links=1, content_id=name)
