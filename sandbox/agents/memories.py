"""Copies in the agent's memory of this project from outside and, on request, its conversations.

Unlike settings, these go on growing inside. So a file is copied again only while its copy is untouched.
"""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sandbox.agents.private_home import PrivateHome
from sandbox.agents.scrub import Scrubber
from sandbox.agents.user_settings import UserSettings, read_resolved
from sandbox.core import versioned

_VERSION = 1
_MOST_FILES = 200  # the newest, for each pattern


class Memories:
    def __init__(self, table: Mapping[str, Any], settings: UserSettings, project: str, cwd: str) -> None:
        self._table, self._settings = table, settings
        separators = table.get("separators", "/")
        self._words = {"{project}": re.sub(separators, "-", project), "{cwd}": re.sub(separators, "-", cwd)}

    def copy_in(
        self, home: PrivateHome, scrubber: Scrubber, record: str, with_conversations: bool
    ) -> list[str]:
        """Returns notes. `record` keeps the times of each source and its copy."""
        paths = self._matching("memory") + (self._matching("conversations") if with_conversations else [])
        if not paths:
            return []
        copied = versioned.load_if_any(record, _VERSION, lambda copied: dict(copied)) or {}
        behind = []
        for path in paths:
            try:
                source = os.stat(real := self._settings.resolve(self._settings.location(path)))
                source_time, copy_time = copied.get(path, (None, None))
                if source.st_mtime_ns == source_time:
                    continue
                if (inside := home.status(path)) and inside.st_mtime_ns != copy_time:
                    behind.append(os.path.basename(path))
                else:
                    home.write(path, scrubber.file(read_resolved(real)), mtime_ns=source.st_mtime_ns)
                    copy_time = source.st_mtime_ns
                copied[path] = source.st_mtime_ns, copy_time
            except OSError as error:
                behind.append(f"{os.path.basename(path)} ({error.strerror})")
        versioned.save(record, _VERSION, {"copied": copied})
        if behind:
            return [f"changed outside, but the private home keeps its own: {', '.join(behind[:4])}"]
        return []

    def notes(self, name: str, command: Sequence[str], with_conversations: bool) -> list[str]:
        """For a launch that asks the agent to resume."""
        is_resuming = any(word.partition("=")[0] in self._table.get("resume", ()) for word in command[1:])
        if "conversations" not in self._table:
            why = f"{name} keeps those of all projects together"
            is_wanted = with_conversations or is_resuming
            return [f"only conversations begun inside can be resumed: {why}"] if is_wanted else []
        if is_resuming and not with_conversations and self._matching("conversations"):
            return ["conversations begun outside are not there inside. To bring them along: --conversations"]
        return []

    def _matching(self, key: str) -> list[str]:
        found = []
        for pattern in self._table.get(key, ()):
            times, filled = {}, re.sub(r"\{(project|cwd)\}", lambda match: self._words[match[0]], pattern)
            for path in self._settings.matching(filled):
                with contextlib.suppress(OSError):
                    self._settings.require_shown(location := self._settings.location(path))
                    times[path] = os.stat(location).st_mtime_ns
            found += sorted(times, key=times.__getitem__)[-_MOST_FILES:]
        return found
