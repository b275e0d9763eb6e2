"""Reads the user's own settings for an agent, in the real home.

They are often links into a dotfiles repository, and the user's links are followed. A link that lies in a
folder that a sandbox could write is not: the sandbox may have pointed it at a secret.
"""

import copy
import errno
import fnmatch
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from sandbox.agents import documents
from sandbox.agents.documents import SettingPath, SettingsDocument
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import absolute_pattern, within
from sandbox.core.policy.model import Policy
from sandbox.core.policy.protection import Protection
from sandbox.core.walls.mounts import once_writable
from sandbox.core.walls.user_files import read_real

LARGEST_FILE = 64 << 20
_MOST_LINKS = 40
_VARIABLE = r"\$\{(\w+)\}|\$(\w+)|\{env:(\w+)\}"


class UserSettings:
    """Paths are relative to the home, as they will be inside."""

    def __init__(self, policy: Policy, environ: Mapping[str, str], folders: Folders) -> None:
        """What the team's floor hides counts as absent, so that no copy of it goes inside."""
        rules = (*policy.filesystem.hide, *policy.filesystem.hide_everywhere)
        hide = [absolute_pattern(rule.text, "/", folders.home) for rule in rules if rule.is_floor]
        self._hidden = Protection(hide, ()) if hide else None
        self._agent = policy.agent
        self._environ = {**environ, **policy.environment.set}
        self._folders = folders
        self._documents: dict[str, SettingsDocument] = {}

    def location(self, path: str) -> str:
        """Where it is on the host, since a variable such as XDG_CONFIG_HOME may have moved it."""
        for folder, moved in self._agent.get("state", {}).items():
            if within(path, folder) and os.path.isabs(target := self._expand(moved) or ""):
                return target.rstrip("/") + path[len(folder) :]
        return f"{self._folders.home}/{path}"

    def entries(self) -> Iterator[str]:
        """The profile's `settings`, with patterns expanded."""
        for entry in dict.fromkeys(self._agent.get("settings", ())):
            yield from self.matching(entry) if "*" in entry else [entry]

    def matching(self, pattern: str) -> list[str]:
        folder, name = os.path.split(pattern)
        try:
            names = os.listdir(self.resolve(self.location(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise SandboxError(f"{self.location(folder)}: {error.strerror}; fix it or move it away") from None
        return [os.path.join(folder, found) for found in sorted(fnmatch.filter(names, name))]

    def resolve(self, path: str) -> str:
        """Like os.path.realpath, but the path must exist, and a planted link fails with ELOOP."""
        real, pending, links = "/", path.split("/")[::-1], 0
        while pending:
            step = os.path.normpath(os.path.join(real, pending.pop()))
            self.require_shown(step)
            if not stat.S_ISLNK(os.lstat(step).st_mode):
                real = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            if self.was_sandboxed(real):
                raise OSError(errno.ELOOP, f"{step} is a link that a sandbox could have made")
            target = os.readlink(step)
            pending += target.split("/")[::-1]
            real = "/" if target.startswith("/") else real
        return real

    def require_shown(self, path: str) -> None:
        if self._hidden and self._hidden.pattern_for(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    def was_sandboxed(self, folder: str) -> bool:
        return bool(once_writable(self._folders, folder))

    def document(self, path: str) -> SettingsDocument:
        """Empty if there is none. A broken one stops the launch: it may name the provider, or deny rules."""
        if path not in self._documents:
            location = self.location(path)
            try:
                self._documents[path] = documents.parse(path, read_resolved(self.resolve(location)))
            except (FileNotFoundError, NotADirectoryError):
                self._documents[path] = {}
            except (OSError, ValueError) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                raise SandboxError(f"{location}: {reason}; fix it or move it away") from None
        return self._documents[path]

    def carried(self, path: str, project: str) -> SettingsDocument:
        """A copy of the part that the profile lets in."""
        whole = self.document(path)
        document = {} if (only := self._agent.get("only", {}).get(path)) else whole
        for text in only or ():
            names = text.split(".") if "{project}" in text else [text]
            keys = tuple(project if name == "{project}" else name for name in names)
            if (value := documents.get(whole, keys)) is not None:
                documents.put(document, keys, value)
        document = copy.deepcopy(document)
        for file, left_out in map(SettingPath.of, self._agent.get("leave_out", ())):
            if file == path:
                documents.remove(document, left_out)
        return document

    def written(self, place: SettingPath) -> Any:
        if place.file is None:
            return self._environ.get(place.keys[0])
        return documents.get(self.document(place.file), place.keys)

    def value(self, place: SettingPath) -> str | None:
        """With references to variables and files resolved. A command (`!…`) is never run."""
        text = self.written(place)
        if not isinstance(text, str):
            return None
        if place.file is None:
            return text.strip() or None
        if reference := re.fullmatch(r"\{file:(.+)\}", text):
            return self._file_text(reference[1], os.path.dirname(self.location(place.file)))
        return None if text.startswith("!") else (self._expand(text) or "").strip() or None

    def _file_text(self, path: str, folder: str) -> str | None:
        path = self._folders.home + path[1:] if path.startswith("~/") else os.path.join(folder, path)
        try:
            return read_resolved(self.resolve(path)).decode("utf-8-sig").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:  # it may hold the address to which a key belongs
            reason = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
            raise SandboxError(f"{path}: {reason}; the agent's settings refer to it") from None

    def _expand(self, text: str) -> str | None:
        """None if a variable that it names is not set."""
        if not all(self._environ.get("".join(name)) for name in re.findall(_VARIABLE, text)):
            return None
        return re.sub(_VARIABLE, lambda match: self._environ["".join(match.groups(""))], text)

    def names_at(self, pattern: str) -> list[str]:
        """What the `*` of a place can stand for: keys of a table, or parts of file names."""
        file, keys = SettingPath.of(pattern)
        if file and "*" in file:
            before, _, after = file.partition("*")
            return [path.removeprefix(before).removesuffix(after) for path in self.matching(file)]
        if file and "*" in keys:
            table = self.written(SettingPath(file, keys[: keys.index("*")]))
            return list(table) if isinstance(table, dict) else []
        return []


def read_resolved(real_path: str) -> bytes:
    return read_real(real_path, LARGEST_FILE)
