"""Covers hidden paths with empty, read-only masks."""

import itertools
import os
from collections.abc import Iterator

from sandbox.core.git import index as gitindex
from sandbox.core.git.repository import find_repository, read_small
from sandbox.core.globs import within
from sandbox.core.linux.links import follow
from sandbox.core.policy.project import find_project
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount, View

_INDEX_LIMIT = 1 << 29
_PADDING_LIMIT = 1 << 20
_MOST_STAND_INS = 200


class Masks:
    def __init__(self, view: View, project: str, home: str) -> None:
        self._view, self._project, self._home = view, project, home
        self._indexes: dict[str, tuple[bytes, int]] = {}

    def hide(self, path: str, reason: Reason) -> None:
        real, view = follow(path).real, self._view
        if not os.path.exists(real):
            return
        for mount in list(view.mounts.values()):
            # A hidden path wins over a grant beneath it. The project and the private folders stay.
            beneath = within(mount.path, real) and mount.path != real and mount.path != self._project
            if beneath and (view.shows(real) or mount.is_host) and not within(self._project, real):
                del view.mounts[mount.path]
        if not view.shows(real) or real == self._project:
            return
        if not os.path.isdir(real):
            view.add(_file_mask(real, reason, tracked=self._blob(real) is not None))
            return
        # Git takes the files of an empty folder for deleted, so the tracked ones get masks in it.
        tracked = list(itertools.islice(self._tracked_in(real), _MOST_STAND_INS + 1))
        are_plain_files = all(os.path.isfile(file) and not follow(file).links for file in tracked)
        if are_plain_files and len(tracked) <= _MOST_STAND_INS:
            files = tuple(_file_mask(file, reason, tracked=True) for file in tracked)
            view.add(Mount(real, "empty", reason, mode=0o555, files=files))
        else:
            view.add(Mount(real, "empty", reason, mode=0))  # it takes those of a closed folder for unchanged

    def is_in_git(self, path: str) -> bool:
        """By content, because the sandbox can add any name to the index."""
        blob = self._blob(path)
        return blob is not None and gitindex.is_blob(read_small(path), blob)

    def _blob(self, path: str) -> bytes | None:
        index, hash_size, name = self._index_for(path)
        return gitindex.blob_of(index, name, hash_size)

    def _tracked_in(self, folder: str) -> Iterator[str]:
        index, hash_size, name = self._index_for(folder)
        is_compressed = index[7:8] == b"\4"  # version 4 spells no path whole
        if not is_compressed and name + b"/" not in index:
            return
        for path, _ in gitindex.entries(index, hash_size):
            if path.startswith(name + b"/") and b"/../" not in path:
                yield folder + os.fsdecode(path[len(name) :])

    def _index_for(self, path: str) -> tuple[bytes, int, bytes]:
        if not within(path, self._project):
            return b"", 20, b""
        work_tree = find_project(os.path.dirname(path))
        if work_tree not in self._indexes:
            self._indexes[work_tree] = (b"", 20)
            if repository := find_repository(work_tree):
                hashed_with = repository.settings(self._home).values.get("extensions.objectformat")
                index = read_small(f"{repository.git_dir}/index", _INDEX_LIMIT)
                self._indexes[work_tree] = (index, 32 if hashed_with == "sha256" else 20)
        return *self._indexes[work_tree], os.fsencode(os.path.relpath(path, work_tree))


def _file_mask(path: str, reason: Reason, tracked: bool) -> Mount:
    """Git takes another size for a change without looking, so a tracked file's mask is padded."""
    status = os.stat(path)
    padding = b"\n" * status.st_size if tracked and status.st_size <= _PADDING_LIMIT else b""
    return Mount(path, "data", reason, data=padding, mode=status.st_mode & 0o777 | 0o400)
