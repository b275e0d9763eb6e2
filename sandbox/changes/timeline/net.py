"""Folds a path's steps into its net change, and says whether anyone else had a part in it. It does no I/O.

The steps of a path form a chain: each begins where the last one ended. Where one does not, someone else
changed the path in between. From then on the path is `mixed`, and so is each version that it holds, until a
restore puts back one from before.

    session: A -> B    (the user: B -> C)    session: C -> D        net A -> D, mixed; `theirs` is C
    session: A -> B    restore: B -> A       (the user: A -> C)    session: C -> D        net C -> D
"""

from typing import Protocol, Self

from msgspec import Struct

from sandbox.changes.timeline.journal import Step
from sandbox.changes.versions.state import ContentId, FileState, is_file, is_merge, same_essence, same_stamp


class VersionComparer(Protocol):
    def are_equal(self, one: FileState, other: FileState) -> bool: ...
    def keeps_edit(self, base: FileState | None, edited: FileState, later: FileState | None) -> bool: ...


class NetChange(Struct, array_like=True, gc=False):
    before: FileState | None
    after: FileState | None
    process: int | None = None
    mixed: bool = False
    restored: bool = False  # by its last step
    last_seen: FileState | None = None  # since that restore: what the observer takes the path to hold
    moved: bool = False  # its last step took it to another path
    final: bool = False  # as its last step is
    edited: bool = False  # `after` is someone else's
    base: FileState | None = None  # the last version that is known from before their edit
    theirs: FileState | None = None  # their last version that the session went on to change
    overwrote: bool = False  # an earlier edit of theirs
    mixed_versions: list[ContentId] = []
    writers: dict[ContentId, int] | None = None  # of earlier versions, which a restore may bring back

    @classmethod
    def begun_by(cls, step: Step, comparer: VersionComparer) -> Self:
        if step.author == "session":  # most paths have no other step
            return cls(step.before, step.after, step.process, moved=step.moved, final=step.final)
        change = cls(step.before, step.before)
        change.add(step, comparer)
        return change

    def add(self, step: Step, comparer: VersionComparer) -> None:
        if self.restored and step.author != "restore" and self._only_shows_the_restore(step):
            self.last_seen = step.after
            return
        if not same_essence(self.after, step.before) and not follows(self.after, step.before, comparer):
            self.add_outside_edit(step.before, comparer)
        self.restored, self.moved, self.final = step.author == "restore", step.moved, step.final
        if step.author == "restore":
            self.last_seen = step.before
            is_theirs = bool(step.after) and _name(step.after) in self.mixed_versions
            self.mixed = is_theirs or (self.mixed and is_merge(step.after))
            self.edited, self.theirs, self.overwrote = self.mixed, None, False
        elif step.author != "session":
            self.mixed = True
            self.add_outside_edit(step.after, comparer)
        elif self.edited and not same_essence(step.before, step.after):
            self.edited, self.theirs = False, step.before if is_file(step.before) else None
        if self.process is not None and step.before and not same_essence(step.before, step.after):
            self.writers = self.writers or {}
            self.writers[_name(step.before)] = self.process
        if step.author == "restore":
            self.process = (
                (self.writers or {}).get(_name(step.after), self.process) if step.after else self.process
            )
        elif self.process is None or not same_essence(step.before, step.after):
            self.process = step.process
        self._arrive(step.after)

    def _only_shows_the_restore(self, step: Step) -> bool:
        """The observer sees it as a stranger's work, on a path that the session had open."""
        is_behind = _is_same_file(step.before, self.last_seen) and not _is_same_file(step.before, self.after)
        return step.before == step.after or (step.author == "outside" and is_behind)

    def add_outside_edit(self, state: FileState | None, comparer: VersionComparer) -> None:
        if not self.mixed and same_essence(self.before, self.after):
            self.before = state  # the session has left no mark on it
        else:
            self.overwrote = self.has_overwritten(comparer)
            self.base = self.base if self.edited else self.after
            self.mixed, self.edited, self.theirs = True, True, None
        self._arrive(state)

    def has_overwritten(self, comparer: VersionComparer) -> bool:
        if self.overwrote or not self.theirs or self.moved:
            return self.overwrote
        return not comparer.keeps_edit(self.base, self.theirs, self.after)

    def _arrive(self, state: FileState | None) -> None:
        self.after = state
        is_mixed = self.mixed and not same_essence(state, self.before)
        if state and is_mixed and _name(state) not in self.mixed_versions[-1:]:
            self.mixed_versions.append(_name(state))


def _is_same_file(one: FileState | None, other: FileState | None) -> bool:
    if one is None or other is None:
        return one is other
    is_alike = (one.mode, one.attributes) == (other.mode, other.attributes)
    return is_alike and (same_stamp(one, other) if is_file(one) else one.inode == other.inode)


def _name(state: FileState | None) -> ContentId:
    assert state
    return state.content_id or ContentId(f"{state.mode:o} {state.target.hex()}")


def follows(last: FileState | None, first: FileState | None, comparer: VersionComparer) -> bool:
    """A version gets a new name when a restore or an editor makes its file anew."""
    if not (last and first and is_file(last)):
        return False
    alike = (last.mode, last.size, last.attributes) == (first.mode, first.size, first.attributes)
    return alike and comparer.are_equal(last, first)
