"""Decides how one git repository goes back: exactly, or ref by ref.

If nobody else has worked in it, every file goes back. Otherwise its files no longer tell: `git gc` moves a
branch from one file to another, and the user's new branch may rest on the session's objects. Then each ref
that the session moved is set back by value, its reflog loses the session's lines, and no object is removed.
In both cases, nothing is set to an object that is gone.
"""

from collections.abc import Iterator
from contextlib import suppress

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.restore.git.loose_refs import LooseRefs
from sandbox.changes.restore.git.object_finder import ObjectFinder
from sandbox.changes.restore.git.ref_changes import UNKNOWN, RefBackend, judge
from sandbox.changes.restore.git.staged import restored_blobs, shape_index
from sandbox.changes.restore.git.table_refs import TableRefs
from sandbox.changes.restore.git.turns import OwnTurns
from sandbox.changes.restore.lock_files import is_lock, refuse_live_locks
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import TOP, join, split
from sandbox.core.git import layout
from sandbox.core.git.errors import GitFormatError

_WATCHED = ("refs", "logs", "reftable", "worktrees", "objects/pack", "objects/info")
_OBJECTS = ("objects/", "lfs/", "sharedindex.", "shallow")  # what a ref or an index may rest on
# Lists of packs and commits. An old one beside newer packs would name some that are gone.
_OBJECT_LISTS = ("objects/info/packs", "objects/info/commit-graph", "objects/pack/multi-pack-index")
_SCRATCH = ("ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "info/refs", "gc.log")


class GitRestore:
    def __init__(self, draft: RestoreDraft, common: str, folders: dict[str, list[str]]) -> None:
        """`folders` has the requested paths of `common` and of its worktrees."""
        self._draft, self._common, self._folders = draft, common, folders
        self._paths = [path for paths in folders.values() for path in paths]
        self._turns = OwnTurns(draft, common)
        # The record has others' changes only for the project.
        self._is_shared = common.startswith("../") and draft.is_undo
        self._quiet_since = draft.span.started if self._is_shared else draft.span.ended or draft.span.started

    def shape(self, added: list[str]) -> None:
        """`added` gathers the paths of new requests, so that the caller can drop them after an error."""
        draft = self._draft
        refuse_live_locks(draft, [path for path in self._files() if self._locks_us_out(path)])
        for folder in self._folders:
            shape_index(draft, folder, self._common)
        ours = [path for path in self._paths if not self._is_object(path)]
        foreign = {
            p for p in {*self._files(), *ours} if not is_lock(p) and draft.is_foreign(p, self._quiet_since)
        }
        unchosen = [p for p in self._paths if not draft.requests[p].chosen and self._is_needed(p)]
        lasting = [
            folder for folder in sorted(self._folders) if self._exists_throughout(folder, foreign, unchosen)
        ]
        if self._common in self._folders and self._common not in lasting:
            return
        if foreign or unchosen or self._is_shared or any(map(self._goes_back_to_others_work, ours)):
            self._keep_objects(bool(unchosen))
        objects = ObjectFinder(draft, self._common, self._paths, foreign)
        for folder in lasting:
            if foreign or unchosen:
                added += self._restore_by_refs(folder, objects, foreign)
            elif self._may_be_pruned():
                self._check_exact(folder, objects)

    def _files(self) -> Iterator[str]:
        """Those that any git command writes, but for loose objects."""
        project, common = self._draft.project, self._common
        found = [*project.children(common), *project.children(join(common, "objects"))]
        for part in _WATCHED:
            found += project.walk(join(common, part))
        return (path for path, state in found if not is_folder(state))

    def _locks_us_out(self, path: str) -> bool:
        """Not the locks of a worktree in which nothing is to change."""
        worktrees = join(self._common, "worktrees/")
        is_elsewhere = (
            path.startswith(worktrees)
            and worktrees + path[len(worktrees) :].split("/")[0] not in self._folders
        )
        return path.endswith(".lock") and not is_elsewhere

    def _is_object(self, path: str) -> bool:
        is_shared_index = split(path)[1].startswith("sharedindex.")  # a worktree's too
        return is_shared_index or f"{_inside(self._common, path)}/".startswith(_OBJECTS)

    def _goes_back_to_others_work(self, path: str) -> bool:
        """To a version that they wrote within the span, and that may rest on the session's objects."""
        wanted = self._draft.requests[path].wanted
        is_recent = wanted and not is_folder(wanted) and wanted.mtime >= self._draft.span.started * 1e9
        return self._draft.is_undo and bool(is_recent)

    def _is_needed(self, path: str) -> bool:
        """Settings and hooks stand alone: `apply` takes them only with a yes of their own."""
        is_setting = layout.role_of(_inside(self._common, path).lower()) is not None
        is_only_folder = all(map(is_folder, self._draft.states(path)))
        return not is_setting and not is_only_folder and self._draft.is_pending(path)

    def _exists_throughout(self, folder: str, foreign: set[str], unchosen: list[str]) -> bool:
        """False for a git folder that the restore makes or removes, which is done exactly or not at all."""
        draft, head = self._draft, join(folder, "HEAD")
        if draft.now(head) and (head not in draft.requests or draft.requests[head].wanted):
            return True
        prefix = join(folder, "")
        if head not in draft.requests or (draft.requests[head].expected and draft.requests[head].wanted):
            if any(draft.states(head)) or not draft.now(folder):
                raise UnsoundError("its repository is gone")
            return False  # it is only named like a git folder
        if any(path.startswith(prefix) for path in unchosen):
            raise UnsoundError(f"only part of its repository was chosen; choose all of {folder}")
        if draft.now(head) and any(path.startswith(prefix) for path in foreign - draft.requests.keys()):
            raise UnsoundError(
                f"{folder} is new, but has been worked in since; remove it yourself if you mean to"
            )
        return False

    def _keep_objects(self, is_part: bool) -> None:
        draft = self._draft
        has_refs = any(draft.requests[p].chosen and not self._is_object(p) for p in self._paths)
        for path in self._paths:
            request, inside = draft.requests[path], _inside(self._common, path)
            if not self._is_object(path):
                is_minor = all(map(is_folder, draft.states(path))) or inside.endswith(_SCRATCH)
                draft.requests[path] = request._replace(optional=is_minor and path not in self._folders)
            elif is_part and not has_refs and not request.wanted:
                draft.veto([path], f"refs may rest on it; choose all of {self._common}")
            elif inside.startswith(_OBJECT_LISTS) or (draft.now(path) and not self._is_damaged(path)):
                draft.requests[path] = request._replace(untouched=True)
            elif request.wanted and has_refs and draft.is_undo:
                draft.choose(path)

    def _is_damaged(self, path: str) -> bool:
        """Git never rewrites an object, but the session may have."""
        request = self._draft.requests[path]
        is_rewritten = request.wanted and request.expected and path != join(self._common, "shallow")
        return bool(is_rewritten) and not self._draft.is_foreign(path, self._quiet_since)

    def _backend(self, folder: str) -> RefBackend:
        has_tables = self._draft.states(join(folder, "reftable/tables.list"))
        return (TableRefs if has_tables else LooseRefs)(
            self._draft, folder, self._folders[folder], self._turns
        )

    def _restore_by_refs(self, folder: str, objects: ObjectFinder, foreign: set[str]) -> list[str]:
        backend = self._backend(folder)
        changes = backend.changes()
        is_unknown = any(change.wanted == UNKNOWN for change in changes)
        if is_unknown and (first := self._turns.first_values(folder)) is not None:
            changes = [c._replace(wanted=first.get(c.name)) if c.wanted == UNKNOWN else c for c in changes]
            changes = [change for change in changes if change.wanted != change.expected]
        values, doubt = judge(changes, backend, objects)
        objects.require(restored_blobs(self._draft, folder), "a file that was staged")
        if folder == self._common:
            self._refuse_to_orphan({name for name, value in values.items() if value is None}, foreign)
        return backend.write(values, doubt, objects)

    def _refuse_to_orphan(self, deleted: set[str], foreign: set[str]) -> None:
        """A branch stays while someone else has it checked out."""
        draft, worktrees = self._draft, join(self._common, "worktrees")
        others = [join(worktrees, name) for name in draft.project.names(worktrees)]
        for folder in [self._common, *others] if deleted else ():
            if not draft.planned(join(folder, "HEAD")):
                continue
            tables = join(folder, "reftable/tables.list")
            backend = (TableRefs if draft.now(tables) else LooseRefs)(
                draft, folder, self._folders.get(folder, []), self._turns
            )
            name = (backend.value("HEAD") or "").removeprefix("ref: ")
            is_theirs = not foreign.isdisjoint((tables, join(folder, "HEAD"))) or folder != self._common
            if name in deleted and is_theirs and all(change.name != "HEAD" for change in backend.changes()):
                raise UnsoundError(f"{name} has been checked out since; switch to another branch first")

    def _may_be_pruned(self) -> bool:
        objects = join(self._common, "objects")
        states = [self._draft.now(objects), *(state for _, state in self._draft.project.children(objects))]
        return any(state and state.mtime >= self._quiet_since * 1e9 for state in states)

    def _check_exact(self, folder: str, objects: ObjectFinder) -> None:
        changes = []
        with suppress(UnsoundError, GitFormatError):  # the files go back as they were, whatever they mean
            changes = self._backend(folder).changes()
        for change in changes:
            objects.require([change.wanted], change.name)
        objects.require(restored_blobs(self._draft, folder), "a file that was staged")


def _inside(folder: str, path: str) -> str:
    return path if folder == TOP else path[len(folder) + 1 :]
