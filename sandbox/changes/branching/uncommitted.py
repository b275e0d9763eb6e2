"""What `git add -A` would make of the files that a stage has written or deleted.

The user's own uncommitted files lie beneath the stage and not in it, so they stay out.
"""

import os
from contextlib import suppress
from functools import cached_property
from stat import S_IFLNK, S_ISCHR, S_ISLNK, S_IXUSR

from sandbox.changes.branching.objects import BranchObjects
from sandbox.changes.branching.settings import CommitSettings
from sandbox.changes.branching.view import StageView
from sandbox.changes.stage import overlay
from sandbox.changes.versions.state import FileState, is_file, is_folder
from sandbox.changes.versions.tree import TOP, join, parents, split
from sandbox.core.git import attributes, ignore, index, objects, packs
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.ignore import Ignores
from sandbox.core.git.tree_edits import EXECUTABLE, PLAIN, GitTrees, TreeEntry, is_safe_name, is_tree

IGNORED = "git ignores it"

_SKIP_WORKTREE = b"\x40\0"  # an entry's extended flags


class UncommittedWork:
    def __init__(
        self, view: StageView, store: BranchObjects, trees: GitTrees, settings: CommitSettings, root: str
    ) -> None:
        self._view, self._store, self._trees, self._settings = view, store, trees, settings

        def read_rules(path: str, limit: int) -> bytes | None:
            """In a linked worktree, git's own files are not in `.git`."""
            folder = view.git_dir if path == index.PATH else view.common_dir
            return view.read(folder + path.removeprefix(".git") if path.startswith(".git/") else path, limit)

        self._ignores = Ignores(read_rules, root, settings.excludes)
        in_repository = view.project.read(f"{view.common_dir}/info/attributes", ignore.SIZE_LIMIT)
        self._attributes = attributes.GitAttributes(view.read, settings.attributes, in_repository or b"")
        self._tree: str | None = None
        self._edits: dict[bytes, TreeEntry | None] = {}
        self.left_out: dict[str, str] = {}  # each path with the reason

    def on_top_of(self, tree: str | None, first_tree: str | None) -> str:
        """`tree` is that of the stage's last commit, and `first_tree` that of the commit it began on."""
        self._tree, upper = tree, self._view.upper
        pending = [TOP]
        while pending:
            for path, state in upper.children(pending.pop()):
                if path not in (".git", self._view.git_dir) and self._take(path, state):
                    pending.append(path)
        for key, _, added in self._trees.changed_leaves(first_tree, tree):
            if added and added.mode != objects.GITLINK and self._is_gone_without_trace(key):
                self._edits[key] = None
        return self._trees.edited(tree, self._edits)

    def _take(self, path: str, state: FileState) -> bool:
        """True for a folder that is to be entered."""
        key = os.fsencode(path)
        tracked = self._trees.entry(self._tree, key)
        if S_ISCHR(state.mode):  # a whiteout
            self._edits[key] = None
        elif not is_safe_name(os.fsencode(split(path)[1]), S_IFLNK * S_ISLNK(state.mode)):
            self.left_out[path] = "git does not take that name"
        elif is_folder(state):
            return self._take_folder(path, tracked)
        elif (not tracked or is_tree(tracked)) and self._ignores.covers(path, False):
            self._leave_ignored(path)
            if tracked:
                self._edits[key] = None
        elif S_ISLNK(state.mode):
            self._edits[key] = TreeEntry(S_IFLNK, self._store.add(b"blob", state.target))
        elif is_file(state):
            self._take_file(path, state, None if is_tree(tracked) else tracked)
        else:
            self.left_out[path] = "git does not hold special files"
        return False

    def _take_folder(self, path: str, tracked: TreeEntry | None) -> bool:
        view, key, dot_git = self._view, os.fsencode(path), join(path, ".git")
        inner = view.layer_of(dot_git).state(dot_git)
        is_submodule = tracked is not None and tracked.mode == objects.GITLINK
        if is_submodule or (not is_tree(tracked) and inner and not S_ISCHR(inner.mode)):
            if self._ignores.covers(path, True):
                self._leave_ignored(path)
            elif view.upper.names(path):
                self.left_out[f"{path}/"] = "it is a repository of its own"
            return False
        if not is_tree(tracked) or overlay.is_opaque(view.upper, path):
            self._edits[key] = None
        if not view.upper.names(path) and not is_folder(view.project.state(path)):
            self.left_out[f"{path}/"] = "git does not hold empty folders"
        return True

    def _take_file(self, path: str, state: FileState, tracked: TreeEntry | None) -> None:
        key, found = os.fsencode(path), self._attributes.of(path)
        mode = EXECUTABLE if state.mode & S_IXUSR else PLAIN
        if not self._settings.trusts_modes:
            mode = tracked.mode if tracked and tracked.mode == EXECUTABLE else PLAIN
        conversions = [
            name for name in attributes.CONVERSIONS if found.get(name, "") not in ("", attributes.UNSET)
        ]
        if conversions:
            # Stored as it is, it could be a secret that its filter was to encrypt.
            blob = self._as_git_added(path)
            self._edits[key] = TreeEntry(mode, blob) if blob else tracked
            if not blob:
                self.left_out[path] = f"it has the attribute `{conversions[0]}`, so only git can add it"
            return
        may_convert = self._settings.autocrlf or "text" in found or "eol" in found
        data = self._view.upper.read(path, packs.LARGEST_OBJECT) if may_convert else None
        if data and b"\r\n" in data:
            plain = attributes.with_line_feeds(data, found, self._settings.autocrlf, self._stored(tracked))
            self._edits[key] = TreeEntry(mode, self._store.add(b"blob", plain))
        else:
            self._edits[key] = TreeEntry(mode, self._store.add_file(path))

    def _stored(self, tracked: TreeEntry | None) -> bytes:
        with suppress(GitFormatError):  # too large to be a text
            return self._store.read(tracked.id)[1] if tracked else b""
        return b""

    def _as_git_added(self, path: str) -> str | None:
        """The blob in the index, if the file has not changed since git put it there."""
        status = self._view.upper.status(path)
        blob = self._stat_cache.blob_if_unchanged(os.fsencode(path), status) if status else None
        return blob.hex() if blob else None

    def _leave_ignored(self, path: str) -> None:
        folders = [folder for folder in parents(path) if self._ignores.covers(folder, True)]
        self.left_out[f"{folders[-1]}/" if folders else path] = IGNORED

    def _is_gone_without_trace(self, key: bytes) -> bool:
        """A file that was made, committed and deleted in the stage needs no whiteout."""
        view, path = self._view, os.fsdecode(key)
        if (
            key in self._edits
            or view.upper.state(path)
            or view.project.state(path)
            or view.baseline.file(path)
        ):
            return False
        return self._outside_checkout.isdisjoint((path, *(f"{folder}/" for folder in parents(path))))

    @property
    def _index(self) -> str:
        return f"{self._view.git_dir}/index"

    @cached_property
    def _stat_cache(self) -> index.StatCache:
        status = self._view.layer_of(self._index).status(self._index)
        cache = index.StatCache(status.st_mtime_ns if status else 0)
        cache.add(self._view.read(self._index, index.SIZE_LIMIT) or b"")
        return cache

    @cached_property
    def _outside_checkout(self) -> set[str]:
        """Of a sparse one."""
        data = self._view.read(self._index, index.SIZE_LIMIT) or b""
        flags_end = 4 + index.hash_size(data) + 2
        return {
            os.fsdecode(path) for path, staged in index.entries(data) if staged[flags_end:] == _SKIP_WORKTREE
        }
