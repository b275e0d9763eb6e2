"""Takes one prepared unit from its present state to the wanted one, or back if any of that fails.

A unit is a list of operations. How far each has come shows in the names of its work files alone, so a later
command can go on from wherever a kill left it. Every operation looks before it acts, and destroys nothing.

    to replace f:    link f as `old`, then rename `new` to f    (`old` says begun; no `new` says done)
"""

import errno
import os
from contextlib import suppress
from stat import S_IMODE
from typing import NamedTuple

from sandbox.changes.restore.ordering import StepGroup, stays_in_place
from sandbox.changes.restore.plan import CHANGED_SINCE
from sandbox.changes.restore.work_folders import WorkFileRole, WorkFolder, work_name
from sandbox.changes.versions.attributes import set_attributes_and_mode
from sandbox.changes.versions.state import FileState, is_file, is_folder, same_stamp, same_type
from sandbox.changes.versions.tree import WRITE, FileTree, depth, parents
from sandbox.core.linux.renaming import rename_to_free_name

_REASONS = {
    errno.EEXIST: CHANGED_SINCE,
    errno.ENOTEMPTY: "the folder holds files that stay",
    errno.ENOENT: "its folder is gone",
    errno.ENOTDIR: "its folder is gone",
}


class StepError(Exception):
    def __init__(self, path: str, reason: str, lacks_room: bool = False) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.reason, self.lacks_room = path, reason, lacks_room

    @classmethod
    def of(cls, path: str, error: OSError) -> "StepError":
        reason = _REASONS.get(error.errno or 0) or error.strerror or str(error)
        return cls(path, reason, error.errno in (errno.ENOSPC, errno.EDQUOT))


def is_still(now: FileState | None, state: FileState) -> bool:
    if now is None or not is_file(now):
        return now is not None and same_type(now, state) and now.target == state.target
    return same_stamp(now, state)


def set_metadata(dir_fd: int, name: str, state: FileState, also: int = 0) -> None:
    """The mode, with the bits `also`, and the attributes."""
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=dir_fd)
    try:
        set_attributes_and_mode(handle, state.attributes, state.mode | also)
    finally:
        os.close(handle)


def give_to_owner(dir_fd: int, name: str, state: FileState) -> None:
    """And to its group, where we may."""
    status = os.lstat(name, dir_fd=dir_fd)
    for uid in (state.uid, -1) if (status.st_uid, status.st_gid) != (state.uid, state.gid) else ():
        with suppress(OSError):
            os.chown(name, uid, state.gid, dir_fd=dir_fd, follow_symlinks=False)
            return


class _Site(NamedTuple):
    """A path in the project, with the folder that holds its work files."""

    project: FileTree
    work: WorkFolder
    path: str

    def name(self, role: WorkFileRole) -> str:
        return work_name(self.path, role)

    def has(self, role: WorkFileRole) -> bool:
        return self.work.has(self.name(role))

    def require(self, state: FileState) -> None:
        if not is_still(self.project.state(self.path), state):
            raise StepError(self.path, CHANGED_SINCE)

    def take(self, role: WorkFileRole) -> None:
        fd, name = self.project.place(self.path)
        os.rename(name, self.name(role), src_dir_fd=fd, dst_dir_fd=self.work.fd)

    def put(self, role: WorkFileRole) -> None:
        rename_to_free_name(self.work.fd, self.name(role), *self.project.place(self.path))

    def swap(self, out: WorkFileRole, into: WorkFileRole) -> None:
        """The path is never empty meanwhile, unless its file cannot be linked."""
        fd, name = self.project.place(self.path)
        with suppress(FileNotFoundError):
            os.unlink(self.name(out), dir_fd=self.work.fd)
        try:
            os.link(name, self.name(out), src_dir_fd=fd, dst_dir_fd=self.work.fd, follow_symlinks=False)
        except OSError:
            self.take(out)
        os.rename(self.name(into), name, src_dir_fd=self.work.fd, dst_dir_fd=fd)
        with suppress(FileNotFoundError):  # a rename leaves both names of one file
            os.unlink(self.name(into), dir_fd=self.work.fd)

    def set_metadata(self, state: FileState) -> None:
        set_metadata(*self.project.place(self.path), state, WRITE * is_folder(state))
        if is_folder(state):
            self.project.owed_modes[self.path] = S_IMODE(state.mode)


class Switch:
    """One operation. `current` and `wanted` are what the path holds before and after it."""

    def __init__(self, site: _Site, current: FileState | None, wanted: FileState | None) -> None:
        self.site, self.current, self.wanted = site, current, wanted

    def is_done(self) -> bool:
        return not self.site.has("new") if self.wanted else self.site.has("old")

    def is_begun(self) -> bool:
        return self.is_done() or bool(self.current and self.site.has("old"))

    def advance(self) -> None:
        site = self.site
        if self.wanted and (not self.current or not site.project.status(site.path)):
            site.put("new")
        elif self.current:
            site.require(self.current)
            site.swap("old", "new") if self.wanted else site.take("old")
        if self.wanted and is_folder(self.wanted) and ~self.wanted.mode & WRITE:
            site.project.owed_modes[site.path] = S_IMODE(self.wanted.mode)

    def retreat(self) -> None:
        site = self.site
        if self.wanted and (self.is_done() or self._is_on_its_way_back(self.wanted)):
            site.require(self.wanted)
            if self.current and site.has("old"):
                site.swap("new", "old")
                return
            if site.project.names(site.path):
                raise StepError(site.path, CHANGED_SINCE)
            site.take("new")
            site.project.removed(site.path)
        elif self.current and site.has("old"):
            if self.wanted and is_still(site.project.state(site.path), self.current):
                os.unlink(site.name("old"), dir_fd=site.work.fd)  # only a second name
            else:
                site.put("old")

    def _is_on_its_way_back(self, wanted: FileState) -> bool:
        """A roll-back was killed between the link and the rename of its swap."""
        now = self.site.project.state(self.site.path)
        return now is not None and now.inode == wanted.inode and self.site.has("old")


class MarkedSwitch(Switch):
    """One that is no rename: a change of mode or attributes, or the removal of an empty folder."""

    current: FileState

    def is_done(self) -> bool:
        return self.site.has("done")

    def is_begun(self) -> bool:
        return not self.site.has("todo")

    def advance(self) -> None:
        site = self.site
        if self.wanted or site.project.status(site.path):
            site.require(self.current)
        if site.has("todo"):
            site.work.rename(site.name("todo"), site.name("begun"))
        if self.wanted:
            site.set_metadata(self.wanted)
        elif site.project.status(site.path):
            fd, name = site.project.place(site.path)
            os.rmdir(name, dir_fd=fd)
            site.project.removed(site.path)
        site.work.rename(site.name("begun"), site.name("done"))

    def retreat(self) -> None:
        site = self.site
        if not self.wanted and not site.project.status(site.path):
            self._reopen()
            fd, name = site.project.place(site.path)
            os.mkdir(name, 0o700, dir_fd=fd)
            give_to_owner(fd, name, self.current)
        site.require(self.current)
        self._reopen()
        now, before = site.project.state(site.path), (self.current.mode, self.current.attributes)
        if now and (now.mode, site.project.attributes(site.path)) != before:
            site.set_metadata(self.current)
        site.work.rename(site.name("begun"), site.name("todo"))

    def _reopen(self) -> None:
        if self.is_done():
            self.site.work.rename(self.site.name("done"), self.site.name("begun"))


def switches(project: FileTree, unit: StepGroup, work: list[WorkFolder]) -> list[Switch]:
    """First what is in the way goes, then the new comes, and only then does the rest go.

    So a moved file always has a name in the project, and a repository's objects come before its refs.
    """
    clearing: list[Switch] = []
    putting: list[Switch] = []
    marking: list[Switch] = []
    removing: list[Switch] = []
    in_the_way = {
        s.path for s in unit if s.current and s.wanted and is_folder(s.current) != is_folder(s.wanted)
    }
    by_inode = {step.current.inode: step.current for step in unit if step.current and is_file(step.current)}
    for step, folder in zip(unit, work, strict=True):
        site, current, wanted = _Site(project, folder, step.path), step.current, step.wanted
        if stays_in_place(step):
            marking.append(MarkedSwitch(site, current, wanted))
            continue
        if current and (not wanted or step.path in in_the_way):
            is_early = in_the_way and not in_the_way.isdisjoint((step.path, *parents(step.path)))
            kind = MarkedSwitch if is_folder(current) else Switch
            (clearing if is_early else removing).append(kind(site, current, None))
            current = None
        if wanted:
            putting.append(Switch(site, current, wanted))
            moved = by_inode.get(wanted.inode)
            if moved and (moved.mode, moved.attributes) != (wanted.mode, wanted.attributes):
                # Its work files must not share their names with those of a folder that was in its way.
                marking.append(MarkedSwitch(_MovedSite(*site), moved, wanted))
    for group in (clearing, removing):
        group.sort(
            key=lambda switch: (is_folder(switch.current), _is_object(switch), -depth(switch.site.path))
        )
    putting.sort(key=lambda switch: (not is_folder(switch.wanted), not _is_object(switch), switch.site.path))
    return clearing + putting + marking + removing


class _MovedSite(_Site):
    def name(self, role: WorkFileRole) -> str:
        return work_name(f"{self.path}/", role)


def _is_object(switch: Switch) -> bool:
    return not is_folder(switch.wanted or switch.current) and "/objects/" in switch.site.path


class RollBackError(Exception):
    """The unit is neither whole nor untouched, and a later command must try again."""


def switch_over(unit: list[Switch]) -> StepError | None:
    """Goes on from wherever the unit stands. A failure rolls it back, except for paths edited since."""
    for switch in unit:
        try:
            if not switch.is_done():
                switch.advance()
        except (OSError, StepError) as error:
            _roll_back(unit)
            return error if isinstance(error, StepError) else StepError.of(switch.site.path, error)
    return None


def _roll_back(unit: list[Switch]) -> None:
    for switch in reversed(unit):
        try:
            if switch.is_begun():
                switch.retreat()
        except (StepError, FileExistsError, FileNotFoundError, NotADirectoryError):
            continue  # someone has changed that path since, and theirs stays
        except OSError as error:
            raise RollBackError(f"{switch.site.path}: {error.strerror}") from None
