"""Covers hidden paths with empty, read-only masks."""

import errno
import itertools
import os
from collections.abc import Mapping

from sandbox.core.errors import SandboxError
from sandbox.core.git import index as gitindex
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.repository import find_repository, read_indexes
from sandbox.core.globs import absolute, lineage, within
from sandbox.core.linux import lookup
from sandbox.core.linux.barriers import barrier_behind, is_closed_for_good, remedy
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import follow_partly, real_path
from sandbox.core.policy.model import Rule
from sandbox.core.policy.project import find_project
from sandbox.core.policy.reasons import FLOOR_FILE, ROOTS_SECRETS, UNTRACKED_ENV_FILES, Reason
from sandbox.core.walls import search, system
from sandbox.core.walls.mounts import Mount, View
from sandbox.core.walls.plan_inputs import PlanInputs

_PADDING_LIMIT = 1 << 20
_MOST_STAND_INS = 200
_NO_INDEX = (OSError, GitFormatError, SandboxError)  # the index shapes a mask, but never lifts one


def add_masks(
    view: View, inputs: PlanInputs, hidden: Mapping[Rule, search.SearchResult], env_files: search.SearchResult
) -> list[str]:
    """Hides our own folders, what the rules match, `.env` files and root's secrets. Returns notes."""
    folders, project, rules = inputs.folders, inputs.project, inputs.policy.filesystem
    masks = _Masks(view, project)
    for ours in (folders.state, folders.config):
        if view.shows(ours):
            os.makedirs(ours, 0o700, exist_ok=True)
            masks.hide(ours, Reason("hidden", "the sandbox's own folders"))
    for rule, found in hidden.items():
        for path in found.paths:
            masks.hide(path, Reason("hidden", rule.text, rule.source))
    unsearched = [error for found in hidden.values() for error in found.errors]
    if rules.hide_env_files:
        granted = {absolute(rule.text, project, folders.home) for rule in (*rules.read, *rules.write)}
        reason = _env_files_reason(inputs)
        unsearched += env_files.errors
        if env_files.is_partial:
            masks.notes += search.note_on_quick_look(folders, project)
        for path in env_files.paths:
            if (reason.is_floor or path not in granted) and not masks.is_in_git(path):
                masks.hide(path, reason)
    for error in unsearched:
        masks.cover_unsearched(error)
    if os.geteuid() == 0:
        for path in system.root_secrets():
            masks.hide(path, ROOTS_SECRETS)
    if rules.hide_env_files:
        for top in inputs.searched_grants:
            masks.notes += _hide_env_files_in(view, inputs, top)
    return masks.notes


def _hide_env_files_in(view: View, inputs: PlanInputs, top: str) -> list[str]:
    masks, found = _Masks(view, top), search.every_env_file(inputs.folders, top)
    for path in found.paths:
        if not (view.at(path).area == "project" or masks.is_in_git(path)):
            masks.hide(path, _env_files_reason(inputs))
    for error in found.errors:
        masks.cover_unsearched(error)
    return masks.notes


def _env_files_reason(inputs: PlanInputs) -> Reason:
    is_floors = (floor := inputs.policy.floor) and floor.value("filesystem", "hide_env_files")
    return UNTRACKED_ENV_FILES._replace(source=FLOOR_FILE if is_floors else "")


class _Masks:
    def __init__(self, view: View, project: str) -> None:
        self._view, self._project = view, project
        self._indexes: dict[str, list[bytes]] = {}
        self.notes: list[str] = []

    def hide(self, path: str, reason: Reason) -> None:
        (real, _), error = follow_partly(path)
        if error:
            self.cover_unsearched(error)
        elif lookup.exists(real):
            closed = self._closed_to_bubblewrap(real)
            self._mask(closed or real, reason, closed is not None)

    def cover_unsearched(self, error: OSError) -> None:
        """Hides the whole of a folder that could not be searched, since a sandbox could unlock it."""
        barrier = barrier_behind(error)
        if is_closed_for_good(error) or not self._view.shows(barrier):
            return
        if error.errno != errno.EACCES or within(self._project, barrier):
            raise error
        self._mask(barrier, Reason("hidden", "a folder that cannot be searched"), closed=True)
        self.notes.append(f"{barrier} is hidden, because it cannot be searched for secrets; {remedy(error)}")

    def _closed_to_bubblewrap(self, path: str) -> str | None:
        """It can mount nothing in another user's folder that it may not list, even when root starts it."""
        for folder in reversed(list(lineage(os.path.dirname(path)))):
            is_candidate = self._view.shows(folder) and not within(self._project, folder)
            if is_candidate and _keeps_out_our_ids(folder):
                return folder
        return None

    def _mask(self, real: str, reason: Reason, closed: bool = False) -> None:
        view = self._view
        for mount in list(view.mounts.values()):
            # A hidden path wins over a grant beneath it. The project and the private folders stay.
            beneath = within(mount.path, real) and mount.path != real and mount.path != self._project
            if beneath and (view.shows(real) or mount.is_host) and not within(self._project, real):
                del view.mounts[mount.path]
        if not view.shows(real) or real == self._project:
            return
        if not lookup.is_folder(real):
            view.add(_file_mask(real, reason, tracked=self._blob(real) is not None))
            return
        # Git takes the files of an empty folder for deleted, and those of a closed folder for unchanged.
        files = None if closed else self._stand_ins(real, reason)
        view.add(Mount(real, "empty", reason, mode=0 if files is None else 0o555, files=files or ()))

    def _stand_ins(self, folder: str, reason: Reason) -> tuple[Mount, ...] | None:
        """Masks for the tracked files in it. None if there are too many, or if not all can be made."""
        try:
            indexes, name = self._indexes_for(folder)
            listed = (path for index in indexes for path in gitindex.paths_in(index, name))
            paths = dict.fromkeys(itertools.islice(listed, _MOST_STAND_INS + 1))
            tracked = [folder + os.fsdecode(path[len(name) :]) for path in paths]
            are_plain = (os.path.isfile(file) and real_path(file) == file for file in tracked)
            if len(tracked) <= _MOST_STAND_INS and all(are_plain):
                return tuple(_file_mask(file, reason, tracked=True) for file in tracked)
        except _NO_INDEX:
            pass
        return None

    def is_in_git(self, path: str) -> bool:
        """By content, because the sandbox can add any name to the index. In doubt, it is not."""
        try:
            blob = self._blob(path)
            return blob is not None and gitindex.is_blob(read_file(path, _PADDING_LIMIT), blob)
        except OSError:
            return False

    def _blob(self, path: str) -> bytes | None:
        try:
            indexes, name = self._indexes_for(path)
            return next(filter(None, (gitindex.blob_of(index, name) for index in indexes)), None)
        except _NO_INDEX:
            return None

    def _indexes_for(self, path: str) -> tuple[list[bytes], bytes]:
        """Those of its repository, and its name there."""
        if not within(path, self._project):
            return [], b""
        work_tree = find_project(os.path.dirname(path))
        if work_tree not in self._indexes:
            found = find_repository(work_tree)
            self._indexes[work_tree] = read_indexes(found.git_dir) if found else []
        return self._indexes[work_tree], os.fsencode(os.path.relpath(path, work_tree))


def _keeps_out_our_ids(folder: str) -> bool:
    status = os.stat(folder)
    if status.st_uid == os.geteuid():
        return False
    if os.geteuid():
        return not os.access(folder, os.R_OK | os.X_OK)
    needed = 0o050 if status.st_gid in (os.getegid(), *os.getgroups()) else 0o005
    return status.st_mode & needed != needed


def _file_mask(path: str, reason: Reason, tracked: bool) -> Mount:
    """Git takes another size for a change without looking, so a tracked file's mask is padded."""
    status = os.stat(path)
    padding = b"\n" * status.st_size if tracked and status.st_size <= _PADDING_LIMIT else b""
    return Mount(path, "data", reason, data=padding, mode=status.st_mode & 0o777 | 0o400)
