"""Keeps a change to a file from reaching its hard links outside. This is a guard.

A mount limits names, and a file can have several. pnpm and uv link a project's packages to a store that other
projects share, so appending to `node_modules/x/index.js` would change them all.

The invariant: when a paused call changes a file, every name of that file is one that the sandbox may write.
If some name is not, the writable ones first get a copy of their own, and stay one file with each other.
A name that cannot be found counts as outside, which at worst costs a copy.

A descriptor still leads to the old file after that, so a call on one is carried out by us, on the copy.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection, Mapping

from sandbox.core.guards import attribute_calls
from sandbox.core.guards.context import CallContext
from sandbox.core.guards.file_guard import FileGuard, FileRefusal
from sandbox.core.guards.inode_index import InodeIndex
from sandbox.core.guards.saving import Place, Saving, failing_to_save
from sandbox.core.guards.tasks import Task
from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.events import FileEvent, Gap
from sandbox.core.ipc.notes import ACTS, Act
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.linux.leases import has_writers
from sandbox.core.linux.separating import opened_again, separate
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Area

_MOST_REMEMBERED = 10_000

# None lets the call go on. A function is to be run in its place.
LinkVerdict = FileRefusal | Callable[[], None] | None


class HardLinks:
    def __init__(
        self,
        context: CallContext,
        guard: FileGuard,
        watches: Watches,
        saving: Saving,
        saved_areas: Collection[Area],
        numbers: Mapping[str, int],
    ) -> None:
        self.index = InodeIndex(context.plan.view)
        self._context, self._view, self._guard = context, context.plan.view, guard
        self._watches, self._saving, self._saved_areas = watches, saving, saved_areas
        self._call_names = {number: name for name, number in numbers.items()}
        self._copies: dict[tuple[int, int], int] = {}  # the inode of each copy, by its original's

    def before_change(
        self, task: Task, act: Act, path: str, file: os.stat_result, by_descriptor: bool
    ) -> LinkVerdict:
        """`file` has several names, or is what a descriptor holds after `path` got its copy."""
        # An overlay copies by itself. What gets here from a read-only mount is our own write to git's config.
        mount = self._view.at(path)
        if not stat.S_ISREG(file.st_mode) or not mount.is_host or mount.kind == "overlay":
            return None
        if by_descriptor and (copy := self._copy_at(path, file)):
            return self.before_change(task, act, path, copy, True) or self._in_its_place(path, copy)
        if by_descriptor and not ((found := self._status(path)) and os.path.samestat(found, file)):
            return _refusal("changed through a descriptor whose name is gone")
        if act != "attributes" and not file.st_mode & _writing_bits(file):
            return None  # it will fail by itself: nobody inside may override a mode
        call = self._context.listener.in_hand
        if attribute_calls.wanted_mode(self._call_names[call[2]], call) == stat.S_IMODE(file.st_mode):
            return None  # as package managers do to every program that they link
        others = sorted(filter(self._may_change, self.index.names_of(path, file) - {path}))
        verdict = None
        if 1 + len(others) < file.st_nlink:
            verdict = self._unshare(task, act, [path, *others], file, by_descriptor)
        if not isinstance(verdict, FileRefusal):
            self._save_other_names(task, act, others)
        return verdict

    def has_copied(self, file: os.stat_result) -> bool:
        return file.st_nlink > 0 and (file.st_dev, file.st_ino) in self._copies

    def _may_change(self, path: str) -> bool:
        return self._view.lets_write(path) and not self._guard.judge("write", path, True, True, None)

    def _unshare(
        self, task: Task, act: Act, names: list[str], file: os.stat_result, by_descriptor: bool
    ) -> LinkVerdict:
        if self._is_being_written(names[0], file):
            self._note_gap("a file was open for writing when it got a hard link outside, which changed too")
            return None
        if not self._view.mounts.keys().isdisjoint(names):
            return _refusal("mounted by itself, so no copy can take its place")
        if file.st_uid != os.getuid():
            return _refusal("another user's, so no copy can take its place")
        if by_descriptor and act != "attributes":
            return _refusal("opened through a descriptor, which would not lead to its copy")
        try:
            copy = self._separate(task, names, file)
        except OSError as error:
            return _refusal(f"no copy could be made ({error.strerror})", error.errno or errno.EIO)
        for name in names[1:]:  # else the closing pass would take them for new files
            area = self._context.plan.area_of(name)
            self._context.batch.append(
                FileEvent(ACTS[act][0], name, area, outcome="unconfirmed", actor=task.process.actor)
            )
        if self.index.is_partial:
            self._note_gap(
                "the search for a file's other hard links reached its limit, so some may be parted"
            )
        return self._in_its_place(names[0], copy) if by_descriptor else None

    def _separate(self, task: Task, names: list[str], file: os.stat_result) -> os.stat_result:
        places = [self._place(name) for name in filter(self._is_saved, names)]
        with self._saving.replacing(places, _number_of(task)) as passing_names:
            copy = separate(names, file, passing_names)
        if len(self._copies) >= _MOST_REMEMBERED:
            del self._copies[next(iter(self._copies))]
        self._copies[file.st_dev, file.st_ino] = copy.st_ino
        if len(names) > 1:
            self.index.notice(*names)
        return copy

    def _save_other_names(self, task: Task, act: Act, names: list[str]) -> None:
        for name in filter(self._is_saved, names):
            with failing_to_save(f"the original of {name}"):
                self._saving.saver.before_other_name(act, self._place(name), _number_of(task))

    def _is_saved(self, path: str) -> bool:
        return self._context.plan.area_of(path) in self._saved_areas

    def _place(self, path: str) -> Place:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        in_project = self._context.plan.area_of(path) == "project"
        return self._watches.by_path.get(folder) or self._watches.add(folder, in_project), folder, name

    def _status(self, path: str) -> os.stat_result | None:
        return self._context.paths.status(os.fsencode(path))

    def _copy_at(self, path: str, file: os.stat_result) -> os.stat_result | None:
        found = self._status(path)
        return found if found and found.st_ino == self._copies.get((file.st_dev, file.st_ino)) else None

    def _in_its_place(self, path: str, copy: os.stat_result) -> Callable[[], None]:
        def carry_out() -> None:
            call = self._context.listener.in_hand
            with opened_again(path, copy) as fd:
                if not attribute_calls.carry_out(self._call_names[call[2]], call, self._context.memory, fd):
                    raise OSError(errno.EOPNOTSUPP, "not on a descriptor of a hard-linked file")

        return carry_out

    def _is_being_written(self, path: str, file: os.stat_result) -> bool:
        """By a process of the sandbox, which would go on writing to a file that no longer has this name."""
        with contextlib.suppress(OSError), opened_again(path, file) as fd:
            if has_writers(fd) is False:
                return False
        proc = open_beneath(self._context.paths.root, "proc", os.O_RDONLY | os.O_DIRECTORY)
        try:
            return any(
                _writes(f"/proc/self/fd/{proc}/{pid}", file) for pid in os.listdir(proc) if pid.isdigit()
            )
        finally:
            os.close(proc)

    def _note_gap(self, missed: str) -> None:
        self._context.of_call.append(Gap(missed, 1))


def _refusal(why: str, answer: int = errno.EROFS) -> FileRefusal:
    return FileRefusal(Reason("hard link", why), answer)


def _writing_bits(file: os.stat_result) -> int:
    return stat.S_IWUSR if file.st_uid == os.getuid() else stat.S_IWGRP | stat.S_IWOTH


def _number_of(task: Task) -> int | None:
    return task.process.actor[0] if task.process.actor else None


def _writes(process: str, file: os.stat_result) -> bool:
    with contextlib.suppress(OSError), os.scandir(f"{process}/fd") as links:
        for link in links:
            with contextlib.suppress(OSError):
                is_for_writing = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if is_for_writing and os.path.samestat(link.stat(), file):
                    return True
    return False
