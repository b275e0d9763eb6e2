"""The paths that the session has touched since the last seal, by watch and name."""

import re
from time import monotonic

from sandbox.changes.timeline.steps import RENAMING, OpenFolder, OpenStep, StepWriter
from sandbox.changes.versions.tree import FileTree
from sandbox.core.guards.saving import Place
from sandbox.core.ipc.notes import UNWATCHED, Act

# One command's version of a file is also saved before the next command's, for `undo --process`.
_LARGEST_BETWEEN_COMMANDS = 1 << 20
_MOST_BETWEEN_COMMANDS = 100  # of one path, between two checkpoints

_OF_REFS = re.compile(rb"/\.git(/(worktrees|modules)/[^/]+)?($|/(refs|logs|reftable)\b)")


class StepTable:
    def __init__(self, tree: FileTree, steps: StepWriter) -> None:
        self._tree, self._steps = tree, steps
        self.folders: dict[int | bytes, OpenFolder] = {}  # by watch, or by path where there is none
        self.new_folders: set[bytes] = set()
        self.of_refs: set[int | bytes] = set()  # the folders that hold git's refs and their logs
        self.count = 0
        self.has_looked = False  # at the project, so that there is something to flush

    def at(self, place: Place) -> OpenStep | None:
        folder = self.folders.get(place[0])
        return folder.steps.get(place[2]) if folder and folder.path == place[1] else None

    def folder(self, place: Place) -> OpenFolder:
        watch, path, _ = place
        folder = self.folders.get(key := watch if watch >= 0 else path)
        if folder is None or folder.path != path:
            if folder:  # someone else has moved it
                self.seal_folder(folder, set(), True)
            self.has_looked = True
            is_new = path in self.new_folders
            if _OF_REFS.search(path):
                self.of_refs.add(key)
            folder = self.folders[key] = OpenFolder(path, self._steps.inode_of(path), is_new, {})
        return folder

    def touch(
        self, place: Place, exists: bool, process: int | None, threat: Act | None, acts: bool = True
    ) -> OpenStep:
        folder, name = self.folders.get(place[0]), place[2]
        if folder is None or folder.path != place[1]:
            folder = self.folder(place)
        step, splits = folder.steps.get(name), 0
        if step and step.process != process and acts:
            if threat and self._is_worth_a_step(step, threat):
                splits = step.splits + 1
                self.seal(folder, name, set())
                step = folder.steps.get(name)
            if step:
                step.several, step.process = step.several or step.seen, process
        if step:
            step.time = monotonic()
            return step
        self.count += 1
        step = folder.steps[name] = OpenStep(
            place[1] + b"/" + name if name else place[1], process, monotonic()
        )
        step.splits, step.shared = splits, place[0] == UNWATCHED
        if exists or not folder.is_new:
            self.has_looked = True
            self._steps.begin(step, exists)
        return step

    def _is_worth_a_step(self, step: OpenStep, threat: Act) -> bool:
        if threat == "attributes" or (threat == "delete" and step.before is None):
            return False
        if step.writers or not step.seen or step.splits >= _MOST_BETWEEN_COMMANDS or b"/.git/" in step.path:
            return False
        self.has_looked = True
        try:
            status = self._tree.status(self._steps.relative(step.path))
        except PermissionError:
            return False
        return status is not None and status.st_size <= _LARGEST_BETWEEN_COMMANDS

    def remove(self, folder: OpenFolder, name: bytes, moved: bool = False) -> None:
        step = folder.steps[name]
        if step.logged or step.expects & RENAMING:
            self._steps.end_in_removal(step, moved)
        if not step.expects & RENAMING:
            del folder.steps[name]
            self.count -= 1

    def seal_folder(self, folder: OpenFolder, named: set[int], last: bool) -> None:
        folder.is_new = False
        is_replaced = bool(folder.steps) and self._steps.inode_of(folder.path) != folder.inode
        for name in list(folder.steps):
            self.seal(folder, name, named, is_replaced, last or is_replaced)

    def seal(
        self, folder: OpenFolder, name: bytes, named: set[int], outside: bool = False, last: bool = False
    ) -> None:
        self.has_looked, step = True, folder.steps[name]
        if self._steps.seal(step, named, outside, last):
            self._steps.log(step)
        else:
            del folder.steps[name]
            self.count -= 1
