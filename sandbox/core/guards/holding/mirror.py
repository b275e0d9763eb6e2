"""Keeps one held path and its copy in step.

For each file, `base` is what both sides last agreed on. Then:

    the host differs from it    the copy follows the host, so that the user's edits show inside
    the copy differs from it    the host follows if that content is known, and else the change is held
    both differ                 the change is held: nothing of the user's is overwritten

Invariant: the host gets no bytes but those that were read once, judged, and written from memory.
"""

import contextlib
from collections.abc import Callable

from sandbox.core.guards.holding.host_side import HostSide
from sandbox.core.guards.holding.trees import FileContent, HeldTree, TreeListing, mode_for
from sandbox.core.guards.holding.waiting import HeldChange, HeldFile


class Mirror:
    def __init__(
        self, side: HostSide, root: str, is_folder: bool, lasts: bool, is_skipped: Callable[[str], bool]
    ) -> None:
        self.root, self.is_folder, self.lasts = root, is_folder, lasts
        self.copy_path = side.plan.copy_of(root, is_folder)
        self.host, self.copy = (HeldTree(side.root, top, is_skipped) for top in (root, self.copy_path))
        self.is_removed = not is_folder  # inside. The copy itself stays, because it may be mounted
        self.is_touched = False  # ever, by the sandbox
        self.may_go = False  # a folder may be removed on the host once it is empty
        self.before_removal: Callable[[], object] = lambda: None
        self._side = side
        self._base: dict[str, HeldFile] = {}
        self._names: set[str] = set()  # of both sides' files, at the last look
        self._folders: set[str] = set()  # the host's, at the last look
        self._shown: set[tuple[str, HeldFile]] = set()  # all that the host has had in this session
        self._inherited: dict[str, HeldFile | None] = {}

    def inherit(self, change: HeldChange, content: FileContent | None) -> None:
        """Puts an earlier session's change in force, unless the host's file has changed since."""
        name = change.path[len(self.root) :]
        if self._base.get(name) == change.before:
            self._write_copy(name, content)
            self._inherited[name], self.is_touched = change.after, True

    def reconcile(self, is_final: bool = False) -> None:
        """Raises OSError if a side cannot be listed."""
        host = self._list_host()
        if not (self.is_touched or is_final) and (host.files, host.folders) == (self._base, self._folders):
            return
        copy = (
            TreeListing({}, set(), set()) if self.is_removed else self.copy.scan(notes_writers=not is_final)
        )
        self._shown.update(host.files.items())
        for name in sorted(host.folders - self._folders):
            with contextlib.suppress(OSError):
                self.copy.make_folder(name)
                copy.folders.add(name)
                self.is_removed = False
        names = {*host.files, *copy.files, *self._base, *self._inherited} - copy.busy
        # Removals come first, since a file may take the place of a folder. Each name is settled once,
        # because that outdates both listings.
        removed = {
            name
            for name in names & self._base.keys()
            if {host.files.get(name), copy.files.get(name)} == {self._base[name], None}
        }
        for name in sorted(removed):
            self._settle(name, host.files.get(name), copy.files.get(name))
        self._prune(host.folders, copy.folders)
        for name in sorted(names - removed):
            self._settle(name, host.files.get(name), copy.files.get(name))
        present = names | copy.busy
        for name in self._names - present:
            self._side.held.pop(self.root + name, None)
        self._names = present

    def make_on_host(self, name: str) -> None:
        """A folder, with those above it."""
        if name:
            self.make_on_host(name.rpartition("/")[0])
        if self.root + name in self._side.placeholders or not self.host.status(name):
            with self._side.changing(self.root + name, "mkdir"):
                self.host.make_folder(name)
        self._folders.add(name)

    def _list_host(self) -> TreeListing:
        host = self.host.scan()
        if ("" in host.files and self.is_folder) or (host.folders and not self.is_folder):
            raise NotADirectoryError(0, "the host has given it another type")
        if host.files.get("") and self.root in self._side.placeholders and not self.host.read("").data:
            host.files.clear()
        return host

    def _settle(self, name: str, host: HeldFile | None, copy: HeldFile | None) -> None:
        path, base = self.root + name, self._base.get(name)
        if name in self._inherited and copy == self._inherited[name] != host:
            self._side.held.pop(path, None)
        elif copy in (host, base):
            with contextlib.suppress(OSError):  # the next look tries again
                if copy != host:
                    content = self.host.read(name) if host else None
                    self._write_copy(name, content)
                    host = content and content.summary
                self._agree(name, host)
        elif not self._side.is_held(path, copy):
            content = self.copy.read(name) if copy else None
            if not (host == base and self._publish(name, content)):
                self._side.hold(HeldChange(path, base, content and content.summary, "", self.lasts), content)

    def _agree(self, name: str, file: HeldFile | None) -> None:
        path = self.root + name
        if file:
            self._base[name] = file
        else:
            self._base.pop(name, None)
        if self._inherited.get(name, file) != file:  # it takes back an earlier session's change
            if not self._side.is_held(path, file):
                self._side.hold(HeldChange(path, file, file, "", self.lasts), None)
        else:
            self._side.held.pop(path, None)

    def _publish(self, name: str, content: FileContent | None) -> bool:
        """False if it is not known, or if the host's file cannot take it."""
        side, path = self._side, self.root + name
        try:
            if content is None:
                if not self._is_dispensable(name):
                    return False
                if not name:
                    self.before_removal()
                with side.changing(path, "delete"):
                    self.host.remove(name)
            else:
                there = self.host.status(name)
                if not ((name, content.summary) in self._shown or side.may_publish(path, content)):
                    return False
                if not name and not (there and there.st_nlink == 1):
                    return False
                if name:
                    self.make_on_host(name.rpartition("/")[0])
                if name in self._base:
                    side.note_as_users(path, self.host.read(name))
                with side.changing(path, "write" if name in self._base else "create"):
                    self.host.write(
                        name, FileContent(mode_for(content.mode, there and there.st_mode), content.data)
                    )
        except OSError:
            return False
        self._agree(name, content and content.summary)
        return True

    def _is_dispensable(self, name: str) -> bool:
        """An absence is known only for a tracked, unmodified file. A repository's hooks go with it."""
        path, protection = self.root + name, self._side.plan.protection
        if not protection.reason_for(path) or (self.may_go and protection.git_role(path)):
            return True
        is_tracked = not protection.is_fixed(path) and self._side.is_tracked(path, self.host.read(name))
        self.may_go |= is_tracked and not protection.git_role(self.root)
        return is_tracked

    def _prune(self, on_host: set[str], in_copy: set[str]) -> None:
        """An empty folder that one side has removed goes on the other too."""
        gone, self._folders = self._folders - on_host, on_host
        for name in sorted(gone & in_copy, reverse=True):
            with contextlib.suppress(OSError):
                if name:
                    self.copy.remove(name, is_folder=True)
                else:
                    self.is_removed = self.copy.is_empty()
        for name in sorted(on_host - in_copy, reverse=True):
            with contextlib.suppress(OSError):
                if (name or self.may_go) and self.host.is_empty(name):
                    self._remove_host_folder(name)

    def _remove_host_folder(self, name: str) -> None:
        if not name:
            self.before_removal()
        if self.root + name in self._side.placeholders:
            self.remove_placeholder()
        else:
            with self._side.changing(self.root + name, "delete"):
                self.host.remove(name, is_folder=True)
        self._folders.discard(name)

    def remove_placeholder(self) -> None:
        with self._side.saving.unseen(self.root):
            self._side.placeholders.release(self.root)

    def _write_copy(self, name: str, content: FileContent | None) -> None:
        if content:
            if self.is_folder:
                self.copy.make_folder(name.rpartition("/")[0])
            self.copy.write(name, content)
            self.is_removed = False
        elif name:
            self.copy.remove(name)
        else:
            self.is_removed = True
