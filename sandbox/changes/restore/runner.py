"""One `undo` or `apply`, carried out so that it can be finished after a kill, and reversed.

First every file that will be displaced is held in the session's folder, then the plan is stored, and only
then does the project change. Each step looks before it acts, so a second run does only what is left.
"""

import errno
import os
import time
from contextlib import suppress
from stat import S_IMODE, S_ISLNK

from sandbox.changes.diff.review import ProgressCallback, SessionReview
from sandbox.changes.restore.plan import CHANGED_SINCE, RestorePlan, RestoreRefusal, replaces_in_one_go
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.state import ContentId, FileState, is_file, is_folder, same_stamp, same_type
from sandbox.changes.versions.transactions import RestoreStep, Transaction, TransactionKind, latest
from sandbox.changes.versions.tree import TOP, WRITE, FileTree, parents, split
from sandbox.core.errors import SandboxError
from sandbox.core.linux.beneath import remove_tree
from sandbox.record.sessions import SessionFolder


def carry_out(
    review: SessionReview,
    kind: TransactionKind,
    plan: RestorePlan,
    reverses: str | None = None,
    checkpoint: int | None = None,
    to: int | None = None,
) -> list[RestoreRefusal]:
    begun = _begin(review.folder, review.project, kind, plan.steps, review.progress)
    transaction = begun._replace(reverses=reverses, checkpoint=checkpoint, time=time.time(), to=to)
    transaction.save()
    return finish(review, transaction)


def finish(review: SessionReview, transaction: Transaction) -> list[RestoreRefusal]:
    review.rest()
    review.contents.add_shelf(f"edits/{transaction.number}/held")
    return _run(transaction, review.info.project, review.contents, review.progress)


def _begin(
    folder: SessionFolder,
    project: FileTree,
    kind: TransactionKind,
    steps: list[RestoreStep],
    progress: ProgressCallback,
) -> Transaction:
    earlier = latest(folder)
    path = f"{folder.path}/edits/{int(earlier.number) + 1 if earlier else 1}"
    remove_tree(path)  # from an attempt that was killed before it changed anything
    os.makedirs(f"{path}/held", 0o700)
    with FileTree(path) as record:
        held = record.folder("held")
        for done, step in enumerate(steps):
            progress("saving", done, len(steps))
            if step.current and is_file(step.current) and step.link_to != step.path:
                _hold(project, step.path, step.current.content_id, held)
    folders = {TOP} | {p for d in {split(step.path)[0] for step in steps} for p in (d, *parents(d))}
    states = {path: project.state(path) for path in sorted(folders)}
    modes = {p: S_IMODE(s.mode) for p, s in states.items() if s and is_folder(s) and ~s.mode & WRITE}
    return Transaction(path, kind, steps, modes)


def _run(
    transaction: Transaction, root: str, contents: ContentFinder, progress: ProgressCallback
) -> list[RestoreRefusal]:
    """Returns the steps that it had to leave."""
    with FileTree(root, WRITE) as project, FileTree(transaction.path) as record:
        work = _TransactionRunner(transaction, project, record, contents)
        project.owed_modes.update(transaction.modes)
        for done, step in enumerate(reversed(transaction.steps)):
            progress("removing", done, len(transaction.steps))
            work.attempt(step, removing=True)
        # Changes of mode and first names go before the hard links to them.
        for done, step in enumerate(sorted(transaction.steps, key=lambda s: s.link_to not in (None, s.path))):
            progress("writing", done, len(transaction.steps))
            work.attempt(step, removing=False)
        work.let_go()
        steps = [work.as_done(step) for step in transaction.steps if step.path not in work.left]
    transaction._replace(steps=steps, finished=True).save()
    return sorted(work.left.values())


class _TransactionRunner:
    def __init__(
        self, transaction: Transaction, project: FileTree, record: FileTree, contents: ContentFinder
    ) -> None:
        self._transaction, self._project, self._record, self._contents = (
            transaction,
            project,
            record,
            contents,
        )
        self._temporary = (
            f".sandbox-{os.path.basename(os.path.dirname(os.path.dirname(transaction.path)))}.tmp"
        )
        self.left: dict[str, RestoreRefusal] = {}

    def attempt(self, step: RestoreStep, removing: bool) -> None:
        try:
            if removing and step.current and not replaces_in_one_go(step):
                self._remove(step, step.current)
            elif not removing and step.wanted and step.path not in self.left:
                self._put(step, step.wanted)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise SandboxError(f"{step.path}: {error.strerror}; run this again to finish") from None
            self.left[step.path] = RestoreRefusal(step.path, error.strerror or str(error))

    def let_go(self) -> None:
        """No file of the project may stay a link to one of ours."""
        put_back = {
            s.wanted.content_id for s in self._transaction.steps if s.wanted and s.path not in self.left
        }
        for name in self._record.names("held"):
            status = self._record.status(f"held/{name}")
            if status and status.st_nlink > 1:
                if name in put_back:
                    os.unlink(name, dir_fd=self._record.folder("held"))
                else:
                    with FileSlice.whole(self._record.open(f"held/{name}")) as source:
                        source.save_as(name, self._record.folder("held"))

    def as_done(self, step: RestoreStep) -> RestoreStep:
        """With the file's new inode and time, by which it can be known again."""
        if step.wanted and is_file(step.wanted) and (now := self._project.state(step.path)):
            return step._replace(wanted=now.holding(step.wanted.content_id))
        return step

    def _remove(self, step: RestoreStep, current: FileState) -> None:
        now = self._project.state(step.path)
        if now is None or same_type(now, step.wanted):
            return
        if not _is_still(now, current):
            self.left[step.path] = RestoreRefusal(step.path, CHANGED_SINCE, True)
            return
        fd, name = self._project.place(step.path)
        if is_folder(now):
            os.rmdir(name, dir_fd=fd)
            self._project.removed(step.path)
        else:
            os.unlink(name, dir_fd=fd)

    def _put(self, step: RestoreStep, wanted: FileState) -> None:
        now = self._project.state(step.path)
        fd, name = self._project.place(step.path)
        if is_folder(wanted):
            if not is_folder(now):
                os.mkdir(name, 0o700, dir_fd=fd)
                _give_back(wanted, name, fd)
            self._project.owed_modes[step.path] = S_IMODE(wanted.mode)
        elif now and step.link_to == step.path and now.inode == (step.current or now).inode:
            with FileSlice(self._project.open(step.path), 0) as file:
                os.chmod(file.fd, S_IMODE(wanted.mode))
        elif now is None or (step.current and _is_still(now, step.current)):
            fd = os.dup(fd)
            try:
                self._replace(step, wanted, fd, name)
            finally:
                os.close(fd)
        elif (now.mode, now.size) != (wanted.mode, wanted.size):  # else an earlier attempt has put it there
            self.left[step.path] = RestoreRefusal(step.path, CHANGED_SINCE, True)

    def _replace(self, step: RestoreStep, wanted: FileState, fd: int, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._temporary, dir_fd=fd)
        try:
            if S_ISLNK(wanted.mode):
                os.symlink(wanted.target, self._temporary, dir_fd=fd)
                _give_back(wanted, self._temporary, fd)
            elif not is_file(wanted):
                os.mknod(self._temporary, wanted.mode, dir_fd=fd)
                _set_mode(self._temporary, fd, wanted)
            elif self._link(step, wanted, fd):
                _set_mode(self._temporary, fd, wanted)
            else:
                self._write(step, wanted, fd)
            os.rename(self._temporary, name, src_dir_fd=fd, dst_dir_fd=fd)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(self._temporary, dir_fd=fd)

    def _link(self, step: RestoreStep, wanted: FileState, fd: int) -> bool:
        """A file that only moved is put back as the very same file, at no cost."""
        sources = [(self._record, f"held/{wanted.content_id}")]
        if step.link_to and step.link_to not in self.left:
            sources.insert(0, (self._project, step.link_to))
        for tree, path in sources:
            found = tree.status(path)
            if found and found.st_size == wanted.size:
                with suppress(OSError):
                    source, name = tree.place(path)
                    os.link(name, self._temporary, src_dir_fd=source, dst_dir_fd=fd, follow_symlinks=False)
                    return True
        return False

    def _write(self, step: RestoreStep, wanted: FileState, fd: int) -> None:
        source = self._contents.open(wanted)
        if source is None:
            raise OSError(errno.ENOENT, "its content is no longer to be had")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with source, open(os.open(self._temporary, flags, 0o600, dir_fd=fd), "wb") as new:
            if source.copy_to(new.fileno()) != wanted.size:
                raise OSError(errno.ENODATA, "the saved content was cut short")
            _give_back(wanted, self._temporary, fd)
            os.chmod(new.fileno(), S_IMODE(wanted.mode))
            if not step.fresh:
                os.utime(new.fileno(), ns=(time.time_ns(), wanted.mtime))


def _is_still(now: FileState, state: FileState) -> bool:
    if not is_file(now):
        return same_type(now, state) and now.target == state.target
    return same_stamp(now, state)


def _set_mode(name: str, dir_fd: int, state: FileState) -> None:
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=dir_fd)
    try:
        if os.fstat(handle).st_mode != state.mode:
            os.chmod(f"/proc/self/fd/{handle}", S_IMODE(state.mode))
    finally:
        os.close(handle)


def _give_back(state: FileState, name: str, dir_fd: int) -> None:
    """To its owner and group, where we may."""
    if (state.uid, state.gid) != (os.geteuid(), os.getegid()):
        with suppress(OSError):
            os.chown(name, state.uid, state.gid, dir_fd=dir_fd, follow_symlinks=False)


def _hold(project: FileTree, path: str, content: ContentId, held: int) -> None:
    fd, name = project.place(path)
    try:
        os.link(name, content, src_dir_fd=fd, dst_dir_fd=held, follow_symlinks=False)
    except FileExistsError:
        pass
    except OSError:
        with FileSlice.whole(project.open(path)) as source:
            source.save_as(content, held)
