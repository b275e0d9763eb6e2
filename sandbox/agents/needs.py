"""What an agent's settings and instructions name on the host: hooks, servers, imports and parents' files."""

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from sandbox.agents import documents
from sandbox.agents.user_settings import UserSettings
from sandbox.core.globs import absolute, lineage
from sandbox.core.linux.beneath import read_file
from sandbox.core.walls.plan_inputs import Need, PlanInputs

_COMMAND_KEYS = ("command", "cmd", "notify", "args")
_MERE_LABELS = ("projectPath",)  # says which project a plugin was installed for
_DEEPEST_IMPORT = 5
_MOST_IMPORTS = 200
_LARGEST = 1 << 20
_CODE_OR_IMPORT = r"(?s)```.*?```|`[^`\n]*`|(?<!\S)@((?:\\ |\S)+)"


def with_needs(inputs: PlanInputs) -> PlanInputs:
    agent, home = inputs.policy.agent, inputs.folders.home
    settings = UserSettings(inputs.policy, inputs.environ, inputs.folders)
    entries, needs = list(settings.entries()), list[Need]()
    for entry in filter(documents.format_of, entries):
        needs += _named_in(settings.carried(entry, inputs.project), f"~/{entry}", home, is_users_own=True)
    for name in agent.get("project_settings", ()):
        with contextlib.suppress(OSError, ValueError):  # the agent will say what is wrong with it
            document = documents.parse(name, read_file(f"{inputs.project}/{name}", _LARGEST), hostile=True)
            needs += _named_in(document, f"the project's {name}", home, is_users_own=False)
    needs += _Instructions(agent.get("instructions", {}), settings, inputs).needs(entries)
    return inputs._replace(needs=needs, copied=[f"{home}/{entry}" for entry in entries])


def _named_in(value: Any, named_by: str, home: str, is_users_own: bool, key: str = "") -> Iterator[Need]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _named_in(child, named_by, home, is_users_own, name)
    elif isinstance(value, list):
        for child in value:
            word = shlex.quote(child) if isinstance(child, str) and key in _COMMAND_KEYS else child
            yield from _named_in(word, named_by, home, is_users_own, key)
    elif isinstance(value, str) and "/" in value and key not in _MERE_LABELS:
        if key in _COMMAND_KEYS:
            yield Need("command", value, named_by, is_users_own)
        elif (path := value.removeprefix("file://")).startswith(("/", "~/")):
            yield Need("path", absolute(path, "/", home), named_by, is_users_own)


class _Instructions:
    def __init__(self, table: Mapping[str, Any], settings: UserSettings, inputs: PlanInputs) -> None:
        self._names, self._has_imports = table.get("files", ()), table.get("imports", False)
        self._settings, self._inputs, self._home = settings, inputs, inputs.folders.home
        self._seen: set[str] = set()

    def needs(self, entries: list[str]) -> Iterator[Need]:
        """A file in a folder that a sandbox could write may be its work, so its imports are only named."""
        project, copied = self._inputs.project, {f"{self._home}/{entry}" for entry in entries}
        for entry in entries:
            if self._has_imports and entry.endswith((".md", "rules")):
                for path in _texts_at(self._settings.location(entry)):
                    yield from self._imports_of(path, is_users_own=True)
        for folder in dict.fromkeys([*lineage(self._inputs.cwd), *lineage(project)]):
            for top in (top for name in self._names if (top := os.path.join(folder, name)) not in copied):
                for path in _texts_at(top):
                    is_users_own = self._is_users_own(path)
                    if not path.startswith(project + "/"):
                        is_plain = is_users_own or os.path.realpath(path) == path
                        yield Need("path", path, "the instructions of a parent folder", is_plain)
                    yield from self._imports_of(path, is_users_own)

    def _is_users_own(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            real = self._settings.resolve(path)
            return not (real.startswith(self._inputs.project + "/") or self._settings.was_sandboxed(real))
        return False

    def _imports_of(self, path: str, is_users_own: bool, depth: int = 1) -> Iterator[Need]:
        if not self._has_imports or path in self._seen or len(self._seen) > _MOST_IMPORTS:
            return
        self._seen.add(path)
        try:
            text = read_file(path, _LARGEST).decode("utf-8-sig", "replace")
        except OSError:
            return
        for named in filter(None, re.findall(_CODE_OR_IMPORT, text)[:_MOST_IMPORTS]):
            imported = absolute(
                named.partition("#")[0].replace("\\ ", " "), os.path.dirname(path), self._home
            )
            if os.path.isfile(imported):
                yield Need("path", imported, f"an import in {path.replace(self._home, '~', 1)}", is_users_own)
                if depth < _DEEPEST_IMPORT:
                    yield from self._imports_of(
                        imported, is_users_own and self._is_users_own(imported), depth + 1
                    )


def _texts_at(path: str) -> list[str]:
    """The file, or the Markdown files in that folder."""
    if not os.path.isdir(path):
        return [path] if os.path.isfile(path) else []
    folders = itertools.islice(os.walk(path), _MOST_IMPORTS)
    found = (f"{top}/{name}" for top, _, names in folders for name in names if name.endswith(".md"))
    return sorted(found)[:_MOST_IMPORTS]
