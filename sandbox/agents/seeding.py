"""Copies the user's settings, instructions and skills into a private home, at every launch.

The user's files and values win. What the agent added inside stays. What the user has removed goes.
"""

import copy
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sandbox.agents import documents
from sandbox.agents.documents import KeyPath, SettingPath, SettingsDocument
from sandbox.agents.private_home import PrivateHome
from sandbox.agents.scrub import Scrubber, is_secret_file
from sandbox.agents.setting_edits import SettingEdits
from sandbox.agents.user_settings import UserSettings, read_resolved
from sandbox.core.errors import SandboxError
from sandbox.core.gateway.broker.masking import STAND_IN_ENDING

MOST_FILES = 20_000
MOST_BYTES = 512 << 20


class SeedRecord(NamedTuple):
    """What a launch put into the home, by path."""

    files: dict[str, list[int]]  # the inodes and change times of the source and the copy
    values: dict[str, list[tuple[list[str], str]]]  # each value's keys and digest


class Seeder:
    """`earlier` is the `record` that the last launch left."""

    def __init__(
        self,
        agent: Mapping[str, Any],
        settings: UserSettings,
        scrubber: Scrubber,
        home: PrivateHome,
        earlier: SeedRecord,
        project: str,
    ) -> None:
        self._agent, self._project = agent, project
        self._settings = settings
        self._scrubber = scrubber
        self._home = home
        self._earlier_files, self._earlier_values = earlier
        self._entries = self._bytes = 0
        self.record = SeedRecord({}, {})
        self.left_out: list[str] = []

    def run(self, edits: SettingEdits) -> None:
        entries = list(self._settings.entries())
        own = [entry for entry in entries if documents.format_of(entry)]
        edited = [place.file for place in (*edits.set, *edits.default) if place.file]
        files = {
            path: (real, status)
            for entry in entries
            if entry not in own
            for path, real, status in self._walk(entry, self._settings.location(entry), ())
            if path not in own
        }
        for path in self._earlier_files.keys() - files.keys():
            self._home.remove(path)
        for path, (real, status) in files.items():
            self._copy(path, real, status)
        for path in dict.fromkeys([*own, *edited, *self._earlier_values]):
            self._merge(path, self._cleaned(path, edits) if path in own else {}, edits)
        for path, text in self._agent.get("files", {}).items():
            self._home.write(path, text.encode())

    def _walk(
        self, path: str, location: str, above: tuple[str, ...]
    ) -> Iterator[tuple[str, str, os.stat_result]]:
        self._entries += 1
        try:
            self._settings.require_shown(location)
            real, status = location, os.lstat(location)
            if not above or stat.S_ISLNK(status.st_mode):
                real = self._settings.resolve(location)
                status = os.lstat(real)
            names = sorted(os.listdir(real)) if stat.S_ISDIR(status.st_mode) and real not in above else []
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            self.left_out.append(f"~/{path} ({error.strerror})")
            return
        if stat.S_ISREG(status.st_mode):
            self._bytes += status.st_size
            if is_secret_file(os.path.basename(path)) or is_secret_file(os.path.basename(real)):
                self.left_out.append(f"~/{path}")
            else:
                yield path, real, status
        if self._entries > MOST_FILES or self._bytes > MOST_BYTES or len(above) > documents.DEEPEST:
            raise SandboxError(
                f"{location}: the agent's settings pass the limit of {MOST_FILES:,} files, "
                f"{MOST_BYTES >> 20} MiB or {documents.DEEPEST} levels; move the bulk elsewhere"
            )
        for name in names:
            if name != ".git":
                yield from self._walk(f"{path}/{name}", f"{real}/{name}", (*above, real))

    def _copy(self, path: str, real: str, source: os.stat_result) -> None:
        def signature() -> list[int]:
            copied = self._home.status(path)
            return [
                source.st_ino,
                source.st_ctime_ns,
                *((copied.st_ino, copied.st_ctime_ns) if copied else ()),
            ]

        if (current := signature()) != self._earlier_files.get(path):
            try:
                data = read_resolved(real)
            except OSError as error:
                self.left_out.append(f"~/{path} ({error.strerror})")
                return
            self._home.write(path, self._scrubber.file(data), 0o600 | source.st_mode & stat.S_IXUSR)
            current = signature()
        self.record.files[path] = current

    def _cleaned(self, path: str, edits: SettingEdits) -> SettingsDocument:
        document, changed = self._scrubber.document(self._settings.carried(path, self._project))
        self.left_out += [
            f"{'.'.join(keys)} in ~/{path}" for keys in changed if SettingPath(path, keys) not in edits.set
        ]
        return document

    def _merge(self, path: str, users: SettingsDocument, edits: SettingEdits) -> None:
        found = self._home.document(path)
        document = copy.deepcopy(found or {})
        for stored, digest in self._earlier_values.get(path, ()):
            value = documents.get(document, keys := tuple(stored))
            # An approval of the stand-in stays: a session that has a key may be running in this home.
            if documents.digest(value) == digest and value not in (STAND_IN_ENDING, [STAND_IN_ENDING]):
                documents.remove(document, keys)
        values: dict[KeyPath, Any] = dict(documents.leaves(users))
        values |= {place.keys: value for place, value in edits.set.items() if place.file == path}
        for place, value in edits.default.items():
            if place.file == path and documents.get(document, place.keys) is None:
                values.setdefault(place.keys, value)
        values = {keys: value for keys, value in values.items() if value is not None}
        # The order of keys can matter (the last matching permission wins), so the user's order is kept.
        for keys in values:
            if values[keys] != {}:
                documents.remove(document, keys)
        for keys, value in values.items():
            documents.put(document, keys, value)
        if values:
            self.record.values[path] = [(list(keys), documents.digest(each)) for keys, each in values.items()]
        # JSON gave the pairs back as lists. A change in their order alone needs a write too.
        earlier = [(keys, digest) for keys, digest in self._earlier_values.get(path, ())]
        if found is None or document != found or self.record.values.get(path, []) != earlier:
            if document:
                self._home.write(path, documents.dump(path, document))
            else:
                self._home.remove(path)
