"""One sign-in for each agent, shared by every project.

Each private home has a real file, because agents save it by rename. The supervisor merges that file with
the shared copy entry by entry, so two sessions that refresh different tokens at once both keep theirs.
"""

import copy
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sandbox.agents import documents
from sandbox.agents.documents import SettingsDocument
from sandbox.agents.private_home import PrivateHome
from sandbox.agents.subscriptions import move_tokens
from sandbox.core import versioned
from sandbox.core.folders import Folders, is_present
from sandbox.core.linux import locks

_VERSION = 1
LARGEST_SIGN_IN = 64 << 10


class _SharedSignIn(NamedTuple):
    entries: SettingsDocument


class _LastMerge(NamedTuple):
    digests: dict[str, str]


def _shared_path(agent: Mapping[str, Any], folders: Folders) -> str:
    return f"{folders.state}/sign-ins/{agent['name']}.json"


def shared_entries(agent: Mapping[str, Any], folders: Folders) -> SettingsDocument:
    return _entries_in(_shared_path(agent, folders))


def _entries_in(path: str) -> SettingsDocument:
    shared = versioned.load_if_any(path, _VERSION, _SharedSignIn)
    return shared.entries if shared else {}


class SignInMerger:
    def __init__(self, agent: Mapping[str, Any], folders: Folders, home: PrivateHome, record: str) -> None:
        self._agent, self._folders, self._table = agent, folders, agent["sign_in"]
        self._file: str = self._table["file"]
        self._shared = _shared_path(agent, folders)
        self._home = home
        self._record = record  # digests of the entries as of the last merge
        self._seen: tuple[int, int] | None = None
        folders.made("sign-ins")

    def merge(self, starting: bool = False) -> None:
        """Two `stat` calls when nothing has changed."""
        if (times := self._change_times()) == self._seen:
            return
        with open(locks.hold(f"{self._shared}.lock")):
            self._merge(starting)
        self._seen = times

    def _change_times(self) -> tuple[int, int]:
        private = self._home.status(self._file)
        shared = os.stat(self._shared) if is_present(self._shared) else None
        return private.st_ctime_ns if private else 0, shared.st_ctime_ns if shared else 0

    def _merge(self, starting: bool) -> None:
        private_time, shared_time = self._change_times()
        status = self._home.status(self._file)
        found = None if status and status.st_size > LARGEST_SIGN_IN else self._home.document(self._file)
        if not starting and (found is None or (status and not status.st_size)):
            return  # caught in the middle of a save
        private = found or {}
        shared = _entries_in(self._shared)
        # A file that is gone when a session ends was signed out. One that is gone at the start was lost.
        is_lost = starting and not private
        last = None if is_lost else versioned.load_if_any(self._record, _VERSION, _LastMerge)
        base = last.digests if last else {}

        merged = self._three_way(base, private, shared, private_time > shared_time)
        if starting:
            merged = copy.deepcopy(merged)
            move_tokens(self._agent, self._folders, merged)
        if merged != shared:
            versioned.save(self._shared, _VERSION, {"entries": merged})
        kept = {name: value for name, value in private.items() if not self._may_share(name, value)}
        wanted = merged | kept
        if found is None or wanted != {name: value for name, value in private.items() if value is not None}:
            if wanted:
                self._home.write(self._file, documents.dump(self._file, wanted))
            else:
                self._home.remove(self._file)
        digests = {name: documents.digest(value) for name, value in merged.items()}
        if digests != base:
            versioned.save(self._record, _VERSION, {"digests": digests})

    def _three_way(
        self,
        base: dict[str, str],
        private: SettingsDocument,
        shared: SettingsDocument,
        is_private_newer: bool,
    ) -> SettingsDocument:
        """The side that changed an entry wins or, if both did, the newer file."""
        merged = {}
        for name in dict.fromkeys([*shared, *private]):
            mine, theirs = private.get(name), shared.get(name)
            before = base.get(name, documents.digest(None))
            i_changed = documents.digest(mine) != before and self._may_share(name, mine)
            they_changed = documents.digest(theirs) != before
            value = mine if i_changed and (not they_changed or is_private_newer) else theirs
            if value is not None:
                merged[name] = value
        return merged

    def _may_share(self, name: str, value: Any) -> bool:
        """Some agents let an entry name a command or remote settings, which must stay in its project."""
        if "only" in self._table and name not in self._table["only"]:
            return False
        refused = self._table.get("refuse", ())
        return not any(re.search(pattern, text) for pattern in refused for text in documents.strings(value))
