"""Does all of a unit's work that takes time or room, without changing the project."""

import errno
import os
import time
from contextlib import suppress
from stat import S_IFMT, S_ISLNK

from msgspec.structs import replace

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.ordering import StepGroup, movable, stays_in_place
from sandbox.changes.restore.plan import CHANGED_SINCE
from sandbox.changes.restore.switching import (
    MarkedSwitch,
    StepError,
    give_to_owner,
    is_still,
    set_metadata,
    switches,
)
from sandbox.changes.restore.work_folders import DiskBarrier, WorkFolder, WorkFolders, work_name
from sandbox.changes.versions.file_slice import Content, FileSlice
from sandbox.changes.versions.state import FileState, is_file, is_folder, mtime_of, split_id
from sandbox.changes.versions.transactions import SHELF, RestoreStep
from sandbox.changes.versions.tree import WRITE
from sandbox.core.text import size

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_CHECKED_FROM = 1 << 16  # a smaller file is simply tried


class UnitPreparer:
    """`copies` is a folder in the state folder, for displaced files that no rename can take there."""

    def __init__(
        self, review: SessionReview, work: WorkFolders, copies: int, no_work: OSError | None
    ) -> None:
        self._project, self._contents, self._session = review.project, review.contents, review.folder.path
        self._work, self._copies = work, copies
        self._no_work = no_work or OSError(errno.EACCES, os.strerror(errno.EACCES))
        # A saved file is copied, and so stays saved, as long as that leaves half of the free space.
        self._spare = {folder.fd: _free(folder.fd) // 2 for folder in work.opened}
        self._made: list[tuple[int, str]] = []
        self.given: list[str] = []  # our own files, by their paths in the session, that go back by a link
        self.barrier = DiskBarrier()

    def prepare(self, unit: StepGroup) -> StepGroup:
        """The steps as they will have been taken. A StepError leaves nothing behind."""
        self._made.clear()
        try:
            return self._prepare(unit)
        except StepError:
            for fd, name in self._made:
                with suppress(OSError):
                    os.unlink(name, dir_fd=fd)
            raise

    def _prepare(self, unit: StepGroup) -> StepGroup:
        path = unit[0].path
        ready: dict[str, RestoreStep] = {}
        folders: dict[str, WorkFolder] = {}
        try:
            for step in unit:
                path = step.path
                if (folder := self._work.serving(self._project, path)) is None:
                    raise self._no_work
                folders[path], ready[path] = folder, step._replace(current=self._present(step))
            sources, planned = movable(unit), {step.path: step for step in unit}
            for step in sorted(unit, key=lambda step: step.link_to not in (None, step.path)):
                path = step.path
                if step.wanted:
                    other = planned.get(step.link_to or "")
                    other = other or (None if step.link_to else sources.pop(step.wanted.content_id, None))
                    wanted = self._make(step, step.wanted, other, ready, folders)
                    ready[path] = ready[path]._replace(wanted=wanted)
            steps = [step for step in ready.values() if step.current or step.wanted]
            for step in leaving(steps):
                path = step.path
                if step.current and not folders[path].is_in_state:
                    self._copy_away(path, step.current)
            for switch in switches(self._project, steps, [folders[step.path] for step in steps]):
                path = switch.site.path
                if isinstance(switch, MarkedSwitch):
                    os.close(self._create(switch.site.work.fd, switch.site.name("todo")))
        except OSError as error:
            raise StepError.of(path, error) from None
        return steps

    def _present(self, step: RestoreStep) -> FileState | None:
        now = self._project.state(step.path)
        if now is None and not stays_in_place(step):
            return None
        if step.current is None or not is_still(now, step.current):
            raise StepError(step.path, CHANGED_SINCE)
        return replace(step.current, attributes=self._project.attributes(step.path))

    def _make(
        self,
        step: RestoreStep,
        wanted: FileState,
        other: RestoreStep | None,
        ready: dict[str, RestoreStep],
        folders: dict[str, WorkFolder],
    ) -> FileState:
        """`other` is the step of the file's first name, or the one that takes it from its present path."""
        if stays_in_place(step):
            return _with_wanted_metadata(step, ready[step.path], wanted)
        fd, name = folders[step.path].fd, work_name(step.path, "new")
        self._made.append((fd, name))
        if other and other.path == step.link_to:
            first = ready[other.path].wanted
            place = (
                self._project.place(other.path)
                if stays_in_place(other)
                else (folders[other.path].fd, work_name(other.path, "new"))
            )
            if first and _link(*place, fd, name):
                return first
        elif step.link_to:
            first = self._project.state(step.link_to)
            is_alike = first and (first.mode, first.size) == (wanted.mode, wanted.size)
            if first and is_alike and _link(*self._project.place(step.link_to), fd, name):
                return replace(wanted, inode=first.inode, mtime=first.mtime)
        elif other and ready[other.path].current and _link(*self._project.place(other.path), fd, name):
            return _with_wanted_metadata(other, ready[other.path], wanted)
        self._make_anew(step, wanted, fd, name)
        status = os.lstat(name, dir_fd=fd)
        mode = wanted.mode if is_folder(wanted) else status.st_mode
        return replace(wanted, mode=mode, inode=self._project.inode(status), mtime=mtime_of(status))

    def _make_anew(self, step: RestoreStep, wanted: FileState, fd: int, name: str) -> None:
        if is_folder(wanted):
            os.mkdir(name, 0o700, dir_fd=fd)
        elif S_ISLNK(wanted.mode):
            os.symlink(wanted.target, name, dir_fd=fd)
        elif not is_file(wanted):
            os.mknod(name, S_IFMT(wanted.mode) | 0o600, dir_fd=fd)
        elif wanted.size <= self._spare[fd] or not self._link_saved_file(wanted, fd, name):
            self._write(step, wanted, fd, name)
            return
        give_to_owner(fd, name, wanted)
        set_metadata(fd, name, wanted, WRITE * is_folder(wanted))

    def _write(self, step: RestoreStep, wanted: FileState, fd: int, name: str) -> None:
        source = self._contents.open(wanted)
        if source is None:
            raise StepError(step.path, "its content is no longer to be had")
        with source:
            self._spare[fd] -= _require_room(step.path, source, fd, "its disk")
            with FileSlice(os.open(name, _NEW_FILE, 0o600, dir_fd=fd), 0) as new:
                if source.copy_to(new.fd) != wanted.size:
                    raise StepError(step.path, "the saved content was cut short")
                give_to_owner(fd, name, wanted)
                set_metadata(fd, name, wanted)
                if not step.fresh:
                    os.utime(new.fd, ns=(time.time_ns(), wanted.mtime))
                self.barrier.add(new.fd)

    def _link_saved_file(self, wanted: FileState, fd: int, name: str) -> bool:
        """Puts the saved file itself back, to save space. It keeps its mtime, so it is recognised there."""
        own_name, session = split_id(wanted.content_id)
        there = f"../{session}/" if session else ""
        for path in (
            f"{SHELF}/{wanted.content_id}",
            f"{there}{SHELF}/{own_name}",
            f"{there}originals/{own_name}",
        ):
            with suppress(FileNotFoundError):
                status = os.lstat(whole := f"{self._session}/{path}")
                if (status.st_nlink, status.st_size) == (1, wanted.size) and _link(None, whole, fd, name):
                    self.given.append(path)
                    return True
        return False

    def _copy_away(self, path: str, current: FileState) -> None:
        # A redo looks only in this session, and the other may be removed sooner.
        if not split_id(current.content_id)[1] and (kept := self._contents.open_kept(current)):
            kept.close()
        elif not os.access(current.content_id, os.F_OK, dir_fd=self._copies):
            with FileSlice.whole(self._project.open(path)) as source:
                _require_room(
                    path, source, self._copies, "the state folder's disk, to keep what it holds now"
                )
                with FileSlice(self._create(self._copies, current.content_id), 0) as copy:
                    source.copy_to(copy.fd)
                    self.barrier.add(copy.fd)

    def _create(self, fd: int, name: str) -> int:
        self._made.append((fd, name))
        return os.open(name, _NEW_FILE, 0o600, dir_fd=fd)


def leaving(steps: list[RestoreStep]) -> list[RestoreStep]:
    """Those that take a file out of the project, and not merely to another path."""
    staying = {(step.wanted.inode, step.wanted.content_id) for step in steps if step.wanted}
    files = ((step, step.current) for step in steps if step.current and is_file(step.current))
    return [step for step, file in files if (file.inode, file.content_id) not in staying]


def _with_wanted_metadata(planned: RestoreStep, found: RestoreStep, wanted: FileState) -> FileState:
    """The present file with the wanted mode. It keeps its attributes unless the plan knows them to differ."""
    assert planned.current and found.current
    differ = planned.current.attributes != wanted.attributes
    attributes = wanted.attributes if differ else found.current.attributes
    return replace(wanted, inode=found.current.inode, mtime=found.current.mtime, attributes=attributes)


def _link(source_dir: int | None, source: str, fd: int, name: str) -> bool:
    """False where there can be no such link, and a copy must do."""
    try:
        os.link(source, name, src_dir_fd=source_dir, dst_dir_fd=fd, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
            raise
        return False
    return True


def _free(fd: int) -> int:
    disk = os.fstatvfs(fd)
    if not disk.f_blocks:
        return 1 << 62  # the file system reports no size
    return (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize


def _require_room(path: str, source: Content, fd: int, where: str) -> int:
    """Returns the bytes that a copy takes. To fill the disk in vain would harm other programs."""
    needed = source.size if source.size < _CHECKED_FROM else source.data_size
    if needed >= _CHECKED_FROM and needed > (free := _free(fd)):
        raise StepError(
            path, f"no space: it needs {size(needed)} on {where}, and {size(free)} are free", True
        )
    return needed
