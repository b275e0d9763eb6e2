"""Moves out of the project what the sandbox planted and no paused call could refuse.

A file can be harmless when it is written and become dangerous later. `x/hooks/update` is an ordinary file
until `x` gets a HEAD, and then a push to `x` runs it. So every change that could be part of a repository
makes a suspect, which is checked while the session runs, and once more when nothing can change it.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence

from sandbox.core.git import config as gitconfig
from sandbox.core.git import layout, pointers
from sandbox.core.git.errors import GitFormatError
from sandbox.core.globs import fold, lineage
from sandbox.core.guards.suspects import Suspects
from sandbox.core.ipc.events import Actor, Event, FileEvent, Gap
from sandbox.core.linux import lookup
from sandbox.core.linux.barriers import entries_of, is_closed_for_good
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.detours import way_to
from sandbox.core.linux.links import follow
from sandbox.core.linux.moving import folder_opened_up, move_out
from sandbox.core.linux.statx import birth_time_ns
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.plan import MountPlan

_BESIDE_HEAD = ("commondir", *layout.CONFIGS)
_GIT_NAMES = tuple(f"/{name}" for name in (".git", "head", "hooks", *_BESIDE_HEAD))
_AT_FDCWD = -100


class Quarantine:
    """A suspect that ends in a slash is a folder that was moved, with whatever it brought along."""

    def __init__(self, plan: MountPlan, folder: str, guarded: bool, since_ns: int) -> None:
        """Unless `guarded`, no call tells who made a file, so a new protected one counts as the sandbox's."""
        self._plan, self._folder, self._guarded = plan, folder, guarded
        self._suspects = Suspects(f"{folder}.suspects")
        self._moved, self._since_ns = 0, since_ns
        self._missing: set[str] = set()  # the suspects that were not there at the last look
        self._there_before = {path for path in plan.protect if os.path.lexists(path)}

    def protect_too(self, paths: Sequence[str]) -> None:
        self._there_before.update(filter(os.path.lexists, paths))

    def consider(self, change: FileEvent) -> None:
        path = change.target if change.action == "rename" and change.target else change.path
        protection, is_gits = self._plan.protection, _may_be_gits(path)
        if self._guarded and change.actor:
            if is_gits and change.action != "delete":
                self._suspect(path, change.actor)
            if change.action == "rename" and (change.folder or change.exchange):
                self._suspect_moved_folder(change.path, path, change.actor)
                if change.exchange:
                    self._suspect_moved_folder(path, change.path, change.actor)
        elif not self._guarded and change.action in ("create", "mkdir", "rename"):
            if not (is_gits or protection.concerns(os.path.dirname(path))):
                return
            self._suspect(path, change.actor)
            is_sensitive = protection.leads_to_protected(path) or protection.git_role(path)
            if is_sensitive and (change.action == "rename" or change.found):
                self._suspects.add(path + "/", None)

    def _suspect_moved_folder(self, source: str, target: str, actor: Actor) -> None:
        if self._suspects.may_be_in(source) or fold(target).endswith("/hooks"):
            self._suspects.add(target + "/", actor)

    def _suspect(self, path: str, actor: Actor | None) -> None:
        folder, name = os.path.split(path)
        is_head = fold(name) == "head" and self._plan.protection.git_role(f"{folder}/config") is None
        for each in (f"{folder}/{other}" for other in _BESIDE_HEAD) if is_head else [path]:
            self._suspects.add(each, actor)
            self._missing.discard(each)

    def act(self, final: bool) -> Iterator[Event]:
        """A suspect stays one until the end, since it may change again. Only then is an error a gap."""
        if not final:
            self._forget_the_gone()
        for path, actor in self._suspects.drain() if final else self._suspects.recent():
            if not self._plan.view.lets_write(path.rstrip("/")):
                continue
            try:
                # A running sandbox would notice borrowed modes.
                with self._way_opened(path) if final else contextlib.nullcontext():
                    found = self._examine(path, actor, final)
            except OSError as error:
                is_gone = lookup.is_absence(error) or error.errno == errno.ELOOP
                unchecked = Gap(f"{path} may be unsafe, and could not be checked: {error.strerror}", 1)
                found = unchecked if final and not is_gone and not is_closed_for_good(error) else None
            if found:
                yield found
        if final and self._suspects.lost:
            yield Gap(
                "files that may be unsafe were not checked: their list could not be kept", self._suspects.lost
            )

    def _forget_the_gone(self) -> None:
        """At the second look only: if its folder was moved, that rename has been heard of by then."""
        missing = set()
        for path, _ in self._suspects.recent():
            with contextlib.suppress(OSError):  # what cannot be looked at stays a suspect
                if not lookup.exists(path):
                    missing.add(path)
        for path in missing & self._missing:
            self._suspects.discard(path)
        self._missing = missing - self._missing

    def _way_opened(self, path: str) -> contextlib.AbstractContextManager[int]:
        return folder_opened_up(os.path.dirname(path), self._plan.view.lets_write)

    def _examine(self, path: str, actor: Actor | None, final: bool) -> Event | None:
        if path.endswith("/"):
            # With the guard, it may move on at any time, and the rename is heard of only later.
            if final or not self._guarded:
                self._suspect_contents(path[:-1], actor)
                self._suspects.discard(path)
            return None
        if not (lookup.exists(path) and (reason := self._offence(path, final))):
            return None
        try:
            moved_to = self._move(path)
        except OSError as error:
            self._suspects.postpone(path)
            return Gap(f"{path} is unsafe and could not be moved: {error}", 1) if final else None
        area = self._plan.area_of(path)
        return FileEvent("create", path, area, reason, moved_to=moved_to, outcome="blocked", actor=actor)

    def _suspect_contents(self, folder: str, actor: Actor | None) -> None:
        if not stat.S_ISDIR(lookup.mode_of(folder)):
            return
        for entry in entries_of(way_to(folder)):
            path = f"{folder}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                self._suspects.add(path + "/", actor)
            if not self._guarded:
                if self._plan.protection.reason_for(path):
                    self._suspects.add(path, actor)
            elif _may_be_gits(path) and os.lstat(entry).st_ctime_ns >= self._since_ns:
                self._suspect(path, actor)

    def _offence(self, path: str, final: bool) -> Reason | None:
        plan, folder, name = self._plan, os.path.dirname(path), fold(os.path.basename(path))
        if not self._there_before.isdisjoint(lineage(path)) or plan.protection.is_unprotected(path):
            return None
        role, is_link = plan.protection.git_role(path), lookup.is_link(path)
        if not role and final and not _is_a_ref(path):
            role = _role_by_structure(path)
        if not self._guarded and (pattern := plan.protection.pattern_for(path)):
            return Reason("protected", pattern)
        if not self._guarded and is_link and plan.protection.leads_to_protected(path):
            return Reason("protected", path)
        if role is None or (not is_link and lookup.is_folder(path)) or name == "gitdir":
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
            spelled = pointers.parse(read_file(way_to(path), pointers.SIZE_LIMIT), path)
            if spelled is None:
                return not final or os.lstat(path).st_size == 0
            target, links = follow(spelled)
        except (OSError, GitFormatError):
            return not final
        if fold(path).endswith("/commondir") and target != os.path.dirname(os.path.dirname(folder)):
            return False
        return (
            plan.view.lets_write(target)
            and plan.protection.git_role(f"{target}/config") == "config"
            and not links
        )

    def _move(self, path: str) -> str:
        self._moved += 1
        os.makedirs(destination := f"{self._folder}/{self._moved}", 0o700)
        with self._way_opened(path) as parent:
            move_out(parent, os.path.basename(path), destination)
        return f"{destination}/{os.path.basename(path)}"


def _may_be_gits(path: str) -> bool:
    path = fold(path)
    return path.endswith(_GIT_NAMES) or (
        path.rpartition("/")[0].endswith("/hooks") and not path.endswith(".sample")
    )


def _is_a_ref(path: str) -> bool:
    """`refs/remotes/origin` has a HEAD too, and a branch there may be named `config` or `hooks/x`."""
    above, found, _ = path.partition("/refs/remotes/")
    is_remotes = bool(found) and lookup.exists(f"{above.removesuffix('/logs')}/HEAD")
    tops = (folder := os.path.dirname(path), os.path.dirname(folder))
    return is_remotes and not any(
        lookup.exists(f"{top}/{name}") for top in tops for name in ("objects", "commondir")
    )


def _role_by_structure(path: str) -> layout.GitRole | None:
    """Git takes any folder with a HEAD for a repository, and a push to it runs its hooks."""
    folder, name = os.path.split(path)
    if fold(os.path.basename(folder)) == "hooks" and lookup.exists(f"{os.path.dirname(folder)}/HEAD"):
        return layout.role_of(f"hooks/{fold(name)}")
    return layout.role_of(fold(name)) if lookup.exists(f"{folder}/HEAD") else None


def _objection(config: str) -> str | None:
    try:
        content = read_file(way_to(config), gitconfig.SIZE_LIMIT)
    except OSError as error:
        return None if error.errno in (errno.ENOENT, errno.EINVAL) else f"unreadable ({error.strerror})"
    return gitconfig.objection(b"", content, lambda _: "/modules/" in config)
