"""Works out how to take paths from one state to another, and which must be left. It changes nothing.

A request says what a path should hold now, and what it is to hold. It becomes a step if the first is true and
the second is to be had, and a refusal otherwise. A refusal spreads until the steps that remain can all be
taken: to the rest of its unit, to a folder that would not be empty, and to a file whose folder is not made.

    undo of `mkdir d; touch d/a d/b`, with d/b edited since:    d/a goes; d/b and d are refused
"""

import os
from collections.abc import Iterable, Mapping
from stat import S_ISBLK, S_ISCHR
from typing import NamedTuple

from sandbox.changes.diff.review import ProgressCallback
from sandbox.changes.restore.comparing import StateComparer
from sandbox.changes.versions.state import (
    ContentId,
    FileState,
    displaced_id,
    is_file,
    is_folder,
)
from sandbox.changes.versions.transactions import RestoreStep
from sandbox.changes.versions.tree import TOP, join, split

CHANGED_SINCE = "it has changed since"


class RestoreRequest(NamedTuple):
    path: str
    expected: FileState | None
    wanted: FileState | None
    chosen: bool = True  # if not, it is left as it is, but others may be hard-linked to it
    doubt: str | None = None  # a reason to refuse, which force overrides
    veto: str | None = None  # one that it does not
    unsaved: str | None = None  # why the wanted version was not saved
    partner: str | None = None  # the other end of a rename
    fresh: bool = False  # it gets the present time, so that build tools notice
    untouched: bool = False  # it is to stay as it is, apart from its hard links
    optional: bool = False  # if it would be refused, it is skipped silently, and its unit goes ahead
    is_index: bool = False  # git's, which `git status` rewrites with nothing new


class RestoreUnit(NamedTuple):
    """Paths that are restored all or not at all."""

    name: str
    what: str  # for a refusal, as in "part of its repository"


class RestoreRefusal(NamedTuple):
    path: str
    reason: str
    forceable: bool = False


class RestorePlan(NamedTuple):
    steps: list[RestoreStep]  # in the order of their paths
    refusals: list[RestoreRefusal]
    takes_all: bool = False  # it is an `undo --since` that leaves nothing out


def plan_restore(
    requests: Iterable[RestoreRequest],
    units: Mapping[str, RestoreUnit],
    comparer: StateComparer,
    force: bool,
    progress: ProgressCallback,
) -> RestorePlan:
    """`units` gives that of each path that has one."""
    planner = _RestorePlanner(requests, comparer, force)
    planner.consider(progress)
    return planner.finish(units)


class _RestorePlanner:
    def __init__(self, requests: Iterable[RestoreRequest], comparer: StateComparer, force: bool) -> None:
        self._project, self._contents = comparer.project, comparer.contents
        self._comparer, self._force = comparer, force
        self._requests = {each.path: each for each in sorted(requests, key=lambda each: each.path)}
        self._token = os.urandom(3).hex()
        self.steps: dict[str, RestoreStep] = {}
        self.refusals: dict[str, RestoreRefusal] = {}

    def consider(self, progress: ProgressCallback) -> None:
        in_place: list[RestoreRequest] = []
        for done, request in enumerate(self._requests.values()):
            progress("comparing", done, len(self._requests))
            if not request.chosen and not _is_linked(request):
                continue
            try:
                now = self._comparer.now(request.path)
            except PermissionError:
                if request.chosen and not request.untouched:
                    self.refuse(request.path, "its folder cannot be read")
                continue
            if is_in_place(request, self._comparer):
                in_place += [request] if _is_linked(request) else []
            elif request.chosen and not request.untouched:
                self._decide(request, now)
        self._link_up(in_place)

    def refuse(self, path: str, reason: str, forceable: bool = False) -> None:
        self.steps.pop(path, None)
        if not self._requests[path].optional:
            self.refusals[path] = RestoreRefusal(path, reason, forceable)

    def finish(self, units: Mapping[str, RestoreUnit]) -> RestorePlan:
        self._refuse_whole(units)
        while self._refuse_the_impossible():
            self._refuse_whole(units)
        for path in self.steps.keys() & units.keys():
            self.steps[path] = self.steps[path]._replace(unit=units[path].name)
        steps = [self.steps[path] for path in sorted(self.steps, key=lambda path: (path != TOP, path))]
        return RestorePlan(_link_copies(steps), sorted(self.refusals.values()))

    def _decide(self, request: RestoreRequest, now: FileState | None) -> None:
        path, wanted = request.path, request.wanted
        as_expected = is_as_expected(request, self._comparer)
        doubt = request.doubt or (None if as_expected else CHANGED_SINCE)
        if now and is_file(now):
            known = request.expected if as_expected and not request.is_index else None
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
        elif doubt and (request.optional or not self._force):
            self.refuse(path, doubt, forceable=True)
        else:
            self.steps[path] = RestoreStep(path, now, wanted, path if only_mode else None, request.fresh)

    def _named(self, now: FileState, known: FileState | None) -> FileState:
        """With the name of the content that it is known to hold, or a new one."""
        return now.holding((known and known.content_id) or displaced_id(self._token, now.inode))

    def _link_up(self, in_place: list[RestoreRequest]) -> None:
        """Names that were one file become one file again, and names that were not become separate."""
        kept_at: dict[ContentId, tuple[str, int]] = {}  # the path and inode of each file that stays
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
            now = self._comparer.now(request.path)
            return now is not None and request.wanted is not None and now.inode == request.wanted.inode

        for request in sorted(staying, key=is_the_original, reverse=True):
            now, wanted = self._comparer.now(request.path), request.wanted
            if not now or not wanted or not is_file(wanted):
                continue
            may_stay = is_the_original(request) or not (
                wanted.content_id in displaced or now.inode in on_the_move
            )
            if may_stay and wanted.content_id not in kept_at and now.inode not in taken:
                kept_at[wanted.content_id] = (request.path, now.inode)
                taken.add(now.inode)
            elif kept_at.get(wanted.content_id, ("", -1))[1] != now.inode and self._may_relink(
                request, wanted
            ):
                known = (
                    request.expected if self._comparer.holds(request.path, request.expected, None) else None
                )
                self.steps[request.path] = RestoreStep(request.path, self._named(now, known), wanted)
        for path, step in self.steps.items():
            if (
                step.wanted
                and step.link_to is None
                and is_file(step.wanted)
                and step.wanted.content_id in kept_at
            ):
                self.steps[path] = step._replace(link_to=kept_at[step.wanted.content_id][0])

    def _may_relink(self, request: RestoreRequest, wanted: FileState) -> bool:
        return request.chosen and not request.veto and not request.doubt and self._contents.has(wanted)

    def _refuse_whole(self, units: Mapping[str, RestoreUnit]) -> None:
        causes: dict[RestoreUnit, RestoreRefusal] = {}
        for refusal in sorted(self.refusals.values(), key=lambda refusal: (refusal.forceable, refusal.path)):
            if refusal.path in units:
                causes.setdefault(units[refusal.path], refusal)
        for path, refusal in self.refusals.items():
            if refusal.forceable and path in units and not causes[units[path]].forceable:
                self.refusals[path] = refusal._replace(forceable=False)
        for path in self.steps.keys() & units.keys() if causes else ():
            if cause := causes.get(units[path]):
                reason = f"part of its {units[path].what} stays as it is, so the rest must too"
                self.refuse(path, reason, cause.forceable)

    def _refuse_the_impossible(self) -> bool:
        count = len(self.steps)
        for path in sorted(self.steps, reverse=True):
            step = self.steps[path]
            if is_folder(step.current) and not is_folder(step.wanted) and self._keeps_something(path):
                self.refuse(path, "the folder holds files that stay")
        for path in sorted(self.steps):
            step, parent = self.steps[path], split(path)[0]
            above = self.steps[parent].wanted if parent in self.steps else self._comparer.now(parent)
            if step.wanted and not is_folder(above):
                self.refuse(path, "its folder is gone")
            elif step.link_to in self.refusals:
                self.steps[path] = step._replace(link_to=None)
        return len(self.steps) < count

    def _keeps_something(self, folder: str) -> bool:
        if self._project.keeps_us_out(folder):
            return True
        steps = (self.steps.get(join(folder, name)) for name in self._project.names(folder))
        return any(step is None or step.wanted is not None for step in steps)


def is_as_expected(request: RestoreRequest, comparer: StateComparer) -> bool:
    return comparer.holds(request.path, request.expected, request.wanted) or (
        request.is_index and comparer.is_refreshed(request.path, request.expected)
    )


def _link_copies(steps: list[RestoreStep]) -> list[RestoreStep]:
    """Of the steps that want one version of a file, the first makes it and the others link to that."""
    first: dict[tuple[ContentId, int, bytes], str] = {}
    linked = []
    for step in steps:
        if (wanted := step.wanted) and is_file(wanted) and step.link_to in (None, step.path):
            leader = first.setdefault((wanted.content_id, wanted.mode, wanted.attributes), step.path)
            if leader != step.path and step.link_to is None:
                step = step._replace(link_to=leader)
        linked.append(step)
    return linked


def is_in_place(request: RestoreRequest, comparer: StateComparer) -> bool:
    path, expected, wanted = request.path, request.expected, request.wanted
    return comparer.holds(path, wanted, expected) or (
        request.is_index
        and comparer.is_refreshed(path, wanted)
        and not comparer.holds(path, expected, wanted)
    )


def _is_linked(request: RestoreRequest) -> bool:
    return is_file(request.wanted) and any(
        s and is_file(s) and s.links > 1 for s in (request.expected, request.wanted)
    )
