"""Moves out of the project what the sandbox planted and no paused call could refuse."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from sandbox.core.git import config as gitconfig
from sandbox.core.git import pointers
from sandbox.core.git.errors import GitFormatError
from sandbox.core.globs import lineage
from sandbox.core.guards.file_guard import everything_in
from sandbox.core.ipc.events import Actor, Event, FileEvent, Gap
from sandbox.core.linux.beneath import folder_on_host, read_file, remove_tree
from sandbox.core.linux.links import follow
from sandbox.core.linux.statx import birth_time_ns
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.plan import MountPlan

_GIT_NAMES = ("/.git", "/commondir", "/config", "/config.worktree", "/head")
_AT_FDCWD = -100
_MOST_SUSPECTS = 10_000


class Quarantine:
    def __init__(self, plan: MountPlan, folder: str, guarded: bool, since_ns: int) -> None:
        """Unless `guarded`, no call tells who made a file, so a new protected one counts as the sandbox's."""
        self._plan, self._folder, self._guarded = plan, folder, guarded
        self._suspects: dict[str, Actor | None] = {}
        self._moved, self._since_ns = 0, since_ns
        self._there_before = {path for path in plan.protect if os.path.lexists(path)}

    def consider(self, change: FileEvent) -> None:
        path = change.target if change.action == "rename" and change.target else change.path
        if self._guarded:
            suspect = change.actor and path.lower().endswith(_GIT_NAMES)
        else:
            suspect = change.action in ("create", "mkdir", "rename") and (
                self._plan.protection.concerns(os.path.dirname(path)) or path.lower().endswith(_GIT_NAMES)
            )
        if suspect and change.action != "delete" and len(self._suspects) < _MOST_SUSPECTS:
            if not self._guarded and (change.action == "rename" or change.found):
                self._suspects |= {path + beneath: None for beneath in self._moved_along(path)}
            is_head = path.endswith("/HEAD") and "/.git/" not in path
            self._suspects[path[: -len("HEAD")] + "config" if is_head else path] = change.actor

    def _moved_along(self, folder: str) -> Iterator[str]:
        protection = self._plan.protection
        if not os.path.islink(folder) and (
            protection.leads_to_protected(folder) or protection.git_role(folder)
        ):
            yield from (
                beneath for beneath in everything_in(folder) if protection.reason_for(folder + beneath)
            )

    def act(self, final: bool) -> Iterator[Event]:
        """A suspect stays one until the end, since it may change again."""
        for path, actor in list(self._suspects.items()):
            if not os.path.lexists(path):
                del self._suspects[path]
            elif self._plan.view.lets_write(path) and (reason := self._offence(path, final)):
                del self._suspects[path]
                area = self._plan.area_of(path)
                try:
                    yield FileEvent(
                        "create",
                        path,
                        area,
                        reason,
                        moved_to=self._move(path),
                        outcome="blocked",
                        actor=actor,
                    )
                except OSError as error:
                    yield Gap(f"{path} is unsafe and could not be moved: {error}", 1)

    def _offence(self, path: str, final: bool) -> Reason | None:
        plan, (folder, name) = self._plan, os.path.split(path)
        if not self._there_before.isdisjoint(lineage(path)) or plan.protection.is_unprotected(path):
            return None
        role, is_link = plan.protection.git_role(path), os.path.islink(path)
        if name == "config" and not role and os.path.lexists(f"{folder}/HEAD") and final:
            role = "config"  # git takes any such folder for a repository
        if not self._guarded and (pattern := plan.protection.pattern_for(path)):
            return Reason("protected", pattern)
        if not self._guarded and is_link and plan.protection.leads_to_protected(path):
            return Reason("protected", path)
        if role is None or (os.path.isdir(path) and not is_link) or name == "gitdir":
            return None
        if role == "hooks" or is_link:
            return Reason("git file", role)
        if role == "config":
            # A repository from before the session keeps its config: the user's own git may have written it.
            is_old = (birth_time_ns(_AT_FDCWD, folder) or 0) < self._since_ns and "/.git/" in path
            was_mediated = is_old or (self._guarded and plan.protection.git_role(path))
            key = None if was_mediated else _objection(path)
            return Reason("git config", key) if key else None
        return None if self._is_sound_pointer(path, final) else Reason("git file", "pointer")

    def _is_sound_pointer(self, path: str, final: bool) -> bool:
        """It may lead only to a git folder that is guarded in turn."""
        plan, folder = self._plan, os.path.dirname(path)
        try:
            spelled = pointers.parse(read_file(path, pointers.SIZE_LIMIT), path)
            if spelled is None:
                return not final or os.lstat(path).st_size == 0
            target, links = follow(spelled)
        except (OSError, GitFormatError):
            return not final
        if path.endswith("/commondir") and target != os.path.dirname(os.path.dirname(folder)):
            return False
        return (
            plan.view.lets_write(target)
            and plan.protection.git_role(f"{target}/config") == "config"
            and not links
        )

    def _move(self, path: str) -> str:
        self._moved += 1
        name = os.path.basename(path)
        os.makedirs(f"{self._folder}/{self._moved}", 0o700)
        destination = f"{self._folder}/{self._moved}/{name}"
        with folder_on_host(os.path.dirname(path)) as parent:
            try:
                os.rename(name, destination, src_dir_fd=parent)
            except OSError:  # another file system
                _copy(f"/proc/self/fd/{parent}/{name}", destination)
                remove_tree(name, parent)
        return destination


def _objection(config: str) -> str | None:
    try:
        content = read_file(config, gitconfig.SIZE_LIMIT)
    except OSError as error:
        return None if error.errno in (errno.ENOENT, errno.EINVAL) else f"unreadable ({error.strerror})"
    return gitconfig.objection(b"", content, lambda _: "/modules/" in config)


def _copy(source: str, destination: str) -> None:
    import shutil

    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        with contextlib.suppress(shutil.Error):  # FIFOs and sockets hold nothing to keep
            shutil.copytree(source, destination, symlinks=True)
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        shutil.copy2(source, destination, follow_symlinks=False)
