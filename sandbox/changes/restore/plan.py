"""Works out how to take paths from one state to another, and which must be left. It changes nothing."""

import os
from collections.abc import Iterable
from stat import S_ISBLK, S_ISCHR
from typing import NamedTuple

from sandbox.changes.diff.review import ProgressCallback
from sandbox.changes.versions.contents import ContentFinder, open_unchanged
from sandbox.changes.versions.ledger import is_git_index
from sandbox.changes.versions.state import (
    ContentId,
    FileState,
    displaced_id,
    is_file,
    is_folder,
    same_stamp,
    same_type,
)
from sandbox.changes.versions.transactions import RestoreStep
from sandbox.changes.versions.tree import TOP, FileTree, join, split
from sandbox.core.git import index

CHANGED_SINCE = "it has changed since"


class RestoreRequest(NamedTuple):
    path: str
    expected: FileState | None
    wanted: FileState | None
    chosen: bool = True  # one that is not chosen only lends its file to hard links
    doubt: str | None = None  # a reason to refuse, which force overrides
    veto: str | None = None  # one that it does not
    unsaved: str | None = None
    partner: str | None = None  # the other end of a rename
    fresh: bool = False  # it gets the present time, so that build tools notice
    untouched: bool = False  # by the session, but for its hard links


class RestoreRefusal(NamedTuple):
    path: str
    reason: str
    forceable: bool = False


class RestorePlan(NamedTuple):
    steps: list[RestoreStep]  # in the order of their paths
    refusals: list[RestoreRefusal]


class RestorePlanner:
    def __init__(
        self, project: FileTree, contents: ContentFinder, force: bool, progress: ProgressCallback
    ) -> None:
        self._project, self._contents, self._force, self._progress = project, contents, force, progress
        self._requests: dict[str, RestoreRequest] = {}
        self._now: dict[str, FileState | None] = {}
        self._token = os.urandom(3).hex()
        self.steps: dict[str, RestoreStep] = {}
        self.refusals: dict[str, RestoreRefusal] = {}

    def consider(self, requests: Iterable[RestoreRequest]) -> None:
        self._requests = {
            request.path: request for request in sorted(requests, key=lambda request: request.path)
        }
        in_place: list[RestoreRequest] = []
        for done, request in enumerate(self._requests.values()):
            self._progress("comparing", done, len(self._requests))
            if not request.chosen and not _is_linked(request):
                continue
            try:
                now = self._now[request.path] = self._project.state(request.path)
            except PermissionError:
                if request.chosen and not request.untouched:
                    self.refuse(request.path, "its folder cannot be read")
                continue
            if self._holds(request.path, now, request.wanted, request.expected) or (
                self._is_refreshed(request.path, request.wanted)
                and not self._holds(request.path, now, request.expected, request.wanted)
            ):
                in_place += [request] if _is_linked(request) else []
            elif request.chosen and not request.untouched:
                self._decide(request, now)
        self._link_up(in_place)

    def refuse(self, path: str, reason: str, forceable: bool = False) -> None:
        self.steps.pop(path, None)
        self.refusals[path] = RestoreRefusal(path, reason, forceable)

    def finish(self) -> RestorePlan:
        while self._refuse_the_impossible():
            pass
        steps = [self.steps[path] for path in sorted(self.steps, key=lambda path: (path != TOP, path))]
        first: dict[ContentId, str] = {}
        for position, step in enumerate(steps):
            if step.wanted and is_file(step.wanted) and step.link_to in (None, step.path):
                leader = first.setdefault(step.wanted.content_id, step.path)
                if leader != step.path and step.link_to is None:
                    steps[position] = step._replace(link_to=leader)
        return RestorePlan(steps, sorted(self.refusals.values()))

    def _decide(self, request: RestoreRequest, now: FileState | None) -> None:
        path, wanted = request.path, request.wanted
        as_expected = self._holds(path, now, request.expected, wanted) or self._is_refreshed(
            path, request.expected
        )
        doubt = request.doubt or (None if as_expected else CHANGED_SINCE)
        if now and is_file(now):
            known = request.expected if as_expected and not is_git_index(path) else None
            now = self._named(now, known)
        only_mode = (
            now and wanted and is_file(now) and is_file(wanted) and now.content_id == wanted.content_id
        )
        if request.veto:
            self.refuse(path, request.veto)
        elif wanted and is_file(wanted) and not only_mode and not self._contents.has(wanted):
            reason = (
                f"not saved: {request.unsaved}" if request.unsaved else "its content is no longer to be had"
            )
            self.refuse(path, reason)
        elif any(state and (S_ISBLK(state.mode) or S_ISCHR(state.mode)) for state in (now, wanted)):
            self.refuse(path, "it is a device")
        elif doubt and not self._force:
            self.refuse(path, doubt, forceable=True)
        else:
            self.steps[path] = RestoreStep(path, now, wanted, path if only_mode else None, request.fresh)

    def _named(self, now: FileState, known: FileState | None) -> FileState:
        """With the name of the content that it is known to hold, or a new one."""
        return now.holding(known.content_id if known else displaced_id(self._token, now.inode))

    def _holds(
        self, path: str, now: FileState | None, state: FileState | None, other: FileState | None
    ) -> bool:
        """`other` is what else the path is likely to hold."""
        if now is None or state is None:
            return now is state
        if now.mode != state.mode:
            return False
        if not is_file(now):
            return now.target == state.target
        if now.size != state.size:
            return False
        kept = self._contents.open_kept(state)
        if kept is None and now.mtime == state.mtime:
            is_other = (
                other
                and other.content_id != state.content_id
                and now.mode == other.mode
                and same_stamp(now, other)
            )
            if now.inode == state.inode or not is_other:
                return True
        kept = kept or self._contents.open_in_place(state)
        if kept is None:
            return False
        with kept:
            found = open_unchanged(self._project, path, now)
            if found is None:
                return False
            with found:
                return found.equals(kept)

    def _is_refreshed(self, path: str, state: FileState | None) -> bool:
        if not is_git_index(path) or not state or not is_file(state) or state.size > index.SIZE_LIMIT:
            return False
        return index.lists_the_same(self._contents.read(state), self._project.read(path, index.SIZE_LIMIT))

    def _link_up(self, in_place: list[RestoreRequest]) -> None:
        """Names that were one file become one file again, and names that were not become separate."""
        homes: dict[ContentId, tuple[str, int]] = {}
        displaced = {
            s.current.content_id: s.current.inode
            for s in self.steps.values()
            if s.current and is_file(s.current)
        }
        wanted_back = (s.wanted.content_id for s in self.steps.values() if s.wanted and not s.link_to)
        on_the_move = {displaced[content] for content in wanted_back if content in displaced}
        taken: set[int] = set()
        staying = in_place + [self._requests[path] for path, step in self.steps.items() if step.link_to]

        def is_the_original(request: RestoreRequest) -> bool:
            now = self._now[request.path]
            return now is not None and request.wanted is not None and now.inode == request.wanted.inode

        for request in sorted(staying, key=is_the_original, reverse=True):
            now, wanted = self._now[request.path], request.wanted
            if not now or not wanted or not is_file(wanted):
                continue
            may_stay = is_the_original(request) or not (
                wanted.content_id in displaced or now.inode in on_the_move
            )
            if may_stay and wanted.content_id not in homes and now.inode not in taken:
                homes[wanted.content_id] = (request.path, now.inode)
                taken.add(now.inode)
            elif homes.get(wanted.content_id, ("", -1))[1] != now.inode and self._may_relink(request, wanted):
                known = request.expected if self._holds(request.path, now, request.expected, None) else None
                self.steps[request.path] = RestoreStep(request.path, self._named(now, known), wanted)
        for path, step in self.steps.items():
            if (
                step.wanted
                and step.link_to is None
                and is_file(step.wanted)
                and step.wanted.content_id in homes
            ):
                self.steps[path] = step._replace(link_to=homes[step.wanted.content_id][0])

    def _may_relink(self, request: RestoreRequest, wanted: FileState) -> bool:
        return request.chosen and not request.veto and not request.doubt and self._contents.has(wanted)

    def _refuse_the_impossible(self) -> bool:
        count = len(self.steps)
        for path in sorted(self.steps, reverse=True):
            step = self.steps[path]
            if is_folder(step.current) and not is_folder(step.wanted) and self._keeps_something(path):
                self.refuse(path, "the folder holds files that stay")
        for path in sorted(self.steps):
            step, parent, partner = self.steps[path], split(path)[0], self._requests[path].partner
            above = self.steps[parent].wanted if parent in self.steps else self._folder_state(parent)
            if step.wanted and not is_folder(above):
                self.refuse(path, "its folder is gone")
            elif partner in self.refusals and not step.wanted:
                forceable = self.refusals[partner].forceable
                self.refuse(path, "it is one end of a rename whose other end stays", forceable)
            elif step.link_to in self.refusals:
                self.steps[path] = step._replace(link_to=None)
        return len(self.steps) < count

    def _folder_state(self, path: str) -> FileState | None:
        if path not in self._now:
            self._now[path] = self._project.state(path)
        return self._now[path]

    def _keeps_something(self, folder: str) -> bool:
        if self._project.keeps_us_out(folder):
            return True
        steps = (self.steps.get(join(folder, name)) for name in self._project.names(folder))
        return any(step is None or step.wanted is not None for step in steps)


def replaces_in_one_go(step: RestoreStep) -> bool:
    """A rename can put anything but a folder in the place of anything but a folder."""
    return same_type(step.current, step.wanted) or not (
        step.wanted is None or is_folder(step.current) or is_folder(step.wanted)
    )


def _is_linked(request: RestoreRequest) -> bool:
    return is_file(request.wanted) and any(
        s and is_file(s) and s.links > 1 for s in (request.expected, request.wanted)
    )
