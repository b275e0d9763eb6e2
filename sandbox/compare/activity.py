"""What an agent's record says of the commands that its model chose and the context files that it read."""

import fnmatch
import os
from collections import Counter
from collections.abc import Iterable

from sandbox.core.policy.housekeeping import Housekeeping
from sandbox.record.rows import Record

MOST_FILES = 500


class AgentActivity:
    """A file counts if the agent opened it, or a command that names it did: not `git add` or a search."""

    def __init__(self, events: Iterable[Record]) -> None:
        self.commands = 0
        self.notes: list[str] = []
        self._start: Record = {}
        self._agent: Record = {}
        self._housekeeping = Housekeeping({})
        self._unchosen: set[int] = set()  # the agent and its housekeeping, which may start the model's shell
        self._own: set[int] = set()  # the agent alone
        self._named: dict[int, set[str]] = {}  # the context files in a command's arguments
        self._opened = Counter[str]()
        self._read: set[str] = set()
        for record in events:
            if record["action"] == "start":
                self._start, self._agent = record, record.get("agent") or {}
                self._housekeeping = Housekeeping(self._agent)
            elif record["action"] == "exec" and record["outcome"] != "blocked":
                self._add_exec(record)
            elif record["action"] == "read" and record["outcome"] == "done":
                self._add_read(record["path"], record["process"])

    @property
    def context(self) -> list[str]:
        """Relative to the project, or starting with ~/."""
        return sorted(map(self._short, self._read), key=nearest_first)

    def _add_exec(self, record: Record) -> None:
        seq, parent, argv = record["seq"], record["parent"], record["argv"]
        if not self._unchosen:
            self._unchosen.add(seq)
            self._own.add(seq)
        elif parent not in self._unchosen:
            words = filter(self._is_context, argv) if os.path.basename(record["program"]) != "git" else ()
            if paths := {os.path.normpath(os.path.join(record["cwd"] or "/", word)) for word in words}:
                self._named[seq] = paths
        elif self._housekeeping.chosen_command(argv) is not None:
            self.commands += 1
        else:
            self._unchosen.add(seq)
            if parent in self._own and not self._housekeeping.is_housekeeping(argv):
                self._own.add(seq)

    def _add_read(self, path: str, process: int) -> None:
        if path in self._named.get(process, ()):
            self._count(path)
        elif process in self._own and self._is_context(path):
            self._opened[path] += 1
            indexed = self._agent.get("indexes_project") and path.startswith(f"{self._start['project']}/")
            if self._opened[path] > (1 if indexed else 0):
                self._count(path)

    def _count(self, path: str) -> None:
        if len(self._read) < MOST_FILES:
            self._read.add(path)
        elif path not in self._read:
            self.notes = [f"it read more context files than the {MOST_FILES} that are listed"]

    def _is_context(self, path: str) -> bool:
        patterns = self._agent.get("context", ())
        return any(fnmatch.fnmatchcase(f"/{path}".lower(), f"*/{pattern}".lower()) for pattern in patterns)

    def _short(self, path: str) -> str:
        for folder, prefix in ((self._start["project"], ""), (self._start["plan"]["home"], "~/")):
            if path.startswith(f"{folder}/"):
                return prefix + path.removeprefix(f"{folder}/")
        return path


def nearest_first(path: str) -> tuple[bool, int, str]:
    return path.startswith(("~/", "/")), path.count("/"), path
