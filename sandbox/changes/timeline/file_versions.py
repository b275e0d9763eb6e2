"""Names each version of a file that the observer meets, and saves one that a call is about to destroy.

A version is known by its inode, so it keeps its name when it is moved or linked, and needs no copy then.
"""

import os
from contextlib import suppress
from stat import S_ISREG
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sandbox.changes.timeline.journal import JournalWriter, Saved
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.spill import SpillMap
from sandbox.changes.versions.state import NO_CONTENT, ContentId, FileState, original_id
from sandbox.changes.versions.store import ContentStore
from sandbox.changes.versions.tree import FileTree
from sandbox.core.linux.leases import has_writers
from sandbox.record.sessions import SessionFolder

OVER_BUDGET = "over the budget"

_RESERVED = 8  # this part of the budget is only for versions that the session did not write itself
LARGEST_COMPARED = 16 << 20
_LARGEST_SMALL = 256 << 10

# What the evidence says of a file since its first touch. A mapping can be written with no trace.
Writes = Literal["none", "unseen", "seen", "unknown"]


class _Version(Struct, array_like=True, gc=False):
    content_id: ContentId
    size: int
    mtime: int
    ctime: int
    links: int
    by_session: bool
    earlier: ContentId  # the last one of this inode that was copied
    kept: Literal["no", "linked", "copied", "failed"] = "no"
    opened: bool = False  # for writing, since it was named
    retimed: bool = False


class FileVersions:
    def __init__(self, folder: SessionFolder, tree: FileTree, journal: JournalWriter, budget: int) -> None:
        self._tree, self._journal, self._store = tree, journal, ContentStore(folder)
        self._budget, self._reserve, self._may_link = budget, budget // _RESERVED, budget > 0
        self._links = f"{folder.path}/originals"
        self._links_fd = -1
        self._by_inode: SpillMap[int, _Version] = SpillMap(folder.path, _Version)
        self._serial = 0

    def before(self, path: str) -> FileState | None:
        """At a path's first touch since it was last sealed."""
        state, ctime = self._tree.full_state(path)
        if state is None or not S_ISREG(state.mode):
            return state
        version = self._by_inode.get(state.inode)
        if version is None or not self._is_recognised(version, state, ctime):
            version = self._name(state, ctime, False, version)
        return state.holding(version.content_id)

    def after(self, path: str, held: int, writes: Writes, named: set[int]) -> tuple[FileState | None, bool]:
        """The state, and whether its bytes are new.

        `held` is the inode of the version that the path held or was given. `named` gathers the inodes that
        got a new name in this pass, which their other hard links then share.
        """
        state, ctime = self._tree.full_state(path)
        if state is None or not S_ISREG(state.mode):
            return state, False
        version = self._by_inode.get(state.inode)
        if version and (state.inode in named or (not held and self._is_just_named(version, state))):
            return state.holding(version.content_id), True
        if version and state.inode == held and self._is_intact(path, version, state, ctime, writes):
            self._by_inode.put(
                held, replace(version, mtime=state.mtime, ctime=ctime, opened=False, retimed=False)
            )
            return state.holding(version.content_id), False
        if state.links > 1:
            named.add(state.inode)
        return state.holding(self._name(state, ctime, writes != "unknown", version).content_id), True

    def pass_on(self, inode: int, path: str) -> None:
        """`path` now holds a copy of that inode, which is the same version."""
        state, ctime = self._tree.full_state(path)
        if state and (version := self._by_inode.get(inode)):
            self._by_inode.put(state.inode, replace(version, ctime=ctime, links=state.links))

    def expect_new_time(self, inode: int) -> None:
        if version := self._by_inode.get(inode):
            self._by_inode.put(inode, replace(version, retimed=True))

    def save_before_write(self, path: str, inode: int) -> None:
        version = self._by_inode.get(inode)
        if version and not version.opened:
            if version.kept in ("no", "linked"):
                self._copy(path, version)
            if version.links > 1 and (status := self._tree.status(path)):
                version.ctime = status.st_ctime_ns
            version.opened = True
            self._by_inode.put(inode, version)

    def save_if_small(self, path: str) -> None:
        """Its version, if it has one. Nothing threatens it yet, so one that does not fit is no failure."""
        with suppress(OSError), FileSlice.whole(self._tree.open(path)) as source:
            status = os.fstat(source.fd)
            version = self._by_inode.get(inode := self._tree.inode(status))
            if not version or version.kept != "no" or version.opened or version.size > _LARGEST_SMALL:
                return
            if (version.size, version.ctime) == (status.st_size, status.st_ctime_ns):
                room, earlier = self._room_for(version), version.earlier or None
                if (
                    room
                    and (taken := self._store.save(version.content_id, source, room, earlier)) is not None
                ):
                    self._by_inode.put(inode, replace(version, kept="copied"))
                    self._spend(version, taken)

    def save_before_removal(self, path: str, inode: int) -> bool:
        """True if it was saved by a hard link, which must go again if the removal fails."""
        version = self._by_inode.get(inode)
        if version is None or version.kept != "no":
            return False
        if not (is_linked := self._link(path, version)):
            self._copy(path, version)
        self._by_inode.put(inode, version)
        return is_linked

    def unlink_saved(self, inode: int) -> None:
        if (version := self._by_inode.get(inode)) and version.kept == "linked":
            self._unlink(version)
            self._by_inode.put(inode, replace(version, kept="no"))

    def is_open_for_writing(self, path: str) -> bool | None:
        """By any process. None where the kernel cannot tell."""
        try:
            fd = self._tree.open(path)
        except OSError:
            return None
        try:
            return has_writers(fd)
        finally:
            os.close(fd)

    def close(self) -> None:
        self._store.close()
        if self._links_fd >= 0:
            os.close(self._links_fd)

    def _name(self, state: FileState, ctime: int, by_session: bool, last: _Version | None) -> _Version:
        self._serial += 1
        earlier = (last.content_id if last.kept == "copied" else last.earlier) if last else NO_CONTENT
        version = _Version(
            original_id(self._serial), state.size, state.mtime, ctime, state.links, by_session, earlier
        )
        self._by_inode.put(state.inode, version)
        return version

    def _is_recognised(self, version: _Version, state: FileState, ctime: int) -> bool:
        """An edit can keep size and time. So with another ctime, saved bytes do not stand for the file's."""
        if (version.size, version.mtime) != (state.size, state.mtime):
            return False
        if version.opened:
            return state.links > 1 and version.ctime == ctime  # its other names, for one and the same call
        if version.ctime == ctime or max(version.links, state.links) > 1:
            return True
        return version.kept == "no" and not self._store.has(version.content_id)

    @staticmethod
    def _is_just_named(version: _Version, state: FileState) -> bool:
        """Under another of its names, and nothing has written to it since."""
        is_alike = (version.size, version.mtime) == (state.size, state.mtime)
        return is_alike and not version.opened and version.links > 1 and state.links > 1

    def _is_intact(self, path: str, version: _Version, state: FileState, ctime: int, writes: Writes) -> bool:
        if writes == "unknown":
            return self._is_recognised(version, state, ctime)
        if not version.opened:
            return version.size == state.size and (version.retimed or version.mtime == state.mtime)
        if writes == "seen" or (version.size, version.mtime) != (state.size, state.mtime):
            return False
        if writes == "none" and not version.retimed:
            return True
        if state.size > LARGEST_COMPARED:
            return version.ctime == ctime
        with suppress(OSError), FileSlice(self._tree.open(path), state.size) as found:
            if saved := self._store.open(version.content_id):
                with saved:
                    return saved.equals(found)
        return False

    def _room_for(self, version: _Version) -> int:
        return max(self._budget - self._reserve * version.by_session, 0)

    def _link(self, path: str, version: _Version) -> bool:
        """A link takes no more of the disk than the project did, unless the session wrote the file."""
        taken = version.size * version.by_session
        if not self._may_link or taken > self._room_for(version):
            return False
        if self._links_fd < 0:
            os.makedirs(self._links, 0o700, exist_ok=True)
            self._links_fd = os.open(self._links, os.O_PATH | os.O_DIRECTORY)
        if version.by_session and self._store.has(version.content_id):
            version.kept = "copied"  # by the recorder, at a checkpoint
            self._spend(version, taken)
            return True
        try:
            fd, name = self._tree.place(path)
            # Our link would show in the count of a file that lives on. Only a package store's is worth it.
            if (version.by_session or version.links == 1) and os.lstat(name, dir_fd=fd).st_nlink > 1:
                return False
            os.link(name, version.content_id, src_dir_fd=fd, dst_dir_fd=self._links_fd, follow_symlinks=False)
        except OSError:
            return False
        version.kept = "linked"
        self._spend(version, taken)
        return True

    def _copy(self, path: str, version: _Version) -> None:
        taken: int | None = version.size  # if the recorder has kept it
        failure = OVER_BUDGET
        if not self._store.has(version.content_id):
            try:
                fd = self._tree.open(path)
            except OSError as error:
                taken, failure = None, f"it could not be read ({error.strerror})"
            else:
                with FileSlice(fd, version.size) as source:
                    room, earlier = self._room_for(version), version.earlier or None
                    taken = self._store.save(version.content_id, source, room, earlier)
        if version.kept == "linked":
            self._unlink(version)  # the coming write would reach it
        if taken is None:
            version.kept = "failed"
            self._journal.add(Saved(version.content_id, 0, failure))
        else:
            version.kept = "copied"
            self._spend(version, taken)

    def _spend(self, version: _Version, taken: int) -> None:
        if taken:
            self._budget -= taken
            self._journal.add(Saved(version.content_id, taken))

    def _unlink(self, version: _Version) -> None:
        with suppress(FileNotFoundError):
            os.unlink(version.content_id, dir_fd=self._links_fd)
