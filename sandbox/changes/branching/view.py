"""The project and its refs as the stage's last run left them."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.stage import overlay, stages
from sandbox.changes.stage.baseline import Baseline, ref_files
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.tree import FileTree, is_outside
from sandbox.core.git import ref_values
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.repository import Repository

_REF_FILES = ("HEAD", "packed-refs")
_REF_FOLDERS = ("refs/", "reftable/")


class StageView(ExitStack):
    def __init__(self, review: SessionReview, stage: stages.Stage, repository: Repository) -> None:
        super().__init__()
        self._review, self._repository, self.project = review, repository, review.project
        self.git_dir, self.common_dir = (os.path.relpath(each, review.info.project) for each in repository)
        self.baseline = Baseline(review.folder.sibling(stage.history().sessions[0]))
        self.upper = self.enter_context(FileTree(stage.upper))

    def layer_of(self, path: str) -> FileTree:
        """The one that decides what lies there. A linked worktree's repository is not staged."""
        return self.upper if not is_outside(path) and overlay.covers(self.upper, path) else self.project

    def read(self, path: str, limit: int) -> bytes | None:
        return self.layer_of(path).read(path, limit)

    def present_refs(self) -> dict[str, str]:
        """The project's own."""
        return self._values(self._present_files())

    @cached_property
    def first_refs(self) -> dict[str, str]:
        return self._values(self.baseline.ref_files or self._present_files())

    @cached_property
    def last_refs(self) -> dict[str, str]:
        """What others did to the project's refs meanwhile does not count."""
        present = self._present_files()
        # The stage's list may name a table that came into the project while it ran.
        tables = {path: data for path, data in present.items() if "/reftable/" in path}
        if is_outside(self.common_dir):
            return self._values(tables | self._written_directly(present))
        files = (tables | (self.baseline.ref_files or present)).items()
        below = {path: data for path, data in files if not overlay.covers(self.upper, path)}
        return self._values(below | ref_files(self.upper, self._review.info.project, self._repository))

    def _written_directly(self, present: dict[str, bytes]) -> dict[str, bytes]:
        review = self._review
        files = dict(Baseline(review.folder).ref_files or present)
        for entry in review.entries:
            if entry.changed and self._holds_refs(entry.path):
                files.pop(entry.path, None)
                if is_file(entry.after):
                    if (data := review.contents.read(entry.after) or present.get(entry.path)) is None:
                        raise GitFormatError(f"{entry.path} was not saved")
                    files[entry.path] = data
        return files

    def _holds_refs(self, path: str) -> bool:
        insides = (path.removeprefix(f"{folder}/") for folder in (self.git_dir, self.common_dir))
        return is_outside(path) and any(
            each in _REF_FILES or each.startswith(_REF_FOLDERS) for each in insides
        )

    def _present_files(self) -> dict[str, bytes]:
        return ref_files(self.project, self._review.info.project, self._repository)

    def _values(self, files: Mapping[str, bytes]) -> dict[str, str]:
        shared, own = (
            ref_values.values_in(
                {p[len(top) + 1 :]: data for p, data in files.items() if p.startswith(f"{top}/")}
            )
            for top in (self.common_dir, self.git_dir)
        )
        if "HEAD" not in own:
            raise GitFormatError("it has no HEAD")
        return shared | {"HEAD": own["HEAD"]}
