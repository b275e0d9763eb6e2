"""What a session is doing and has changed, folded from its events one at a time. No I/O."""

from typing import NamedTuple

from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.core.text import command_line, plural
from sandbox.record.rows import Record
from sandbox.record.sessions import Info

MOST_PATHS = 50_000
_LONGEST_LABEL = 500


class PathTouch(NamedTuple):
    is_new: bool  # the session made it
    is_gone: bool

    @property
    def mark(self) -> str:
        return "-" if self.is_gone else "+" if self.is_new else "~"


class LiveActivity:
    def __init__(self, info: Info) -> None:
        self.prompt = self.command = ""
        self.paths: dict[str, PathTouch] = {}  # in the project, the latest last; a moved folder ends with "/"
        self.held: set[str] = set()
        self._has_more_paths, self._sees_calls = False, info.observe in PAUSING_FILE_CALLS
        self._project = info.project.rstrip("/") + "/"
        # Most of what an agent executes is its own housekeeping. Its checkpoints name the model's commands.
        self._goes_by_execs = not (info.agent and self._sees_calls)

    @property
    def doing(self) -> str:
        return f"$ {self.command}" if self.command else self.prompt

    @property
    def changed(self) -> str:
        files = plural(len(self.paths), "file") if self.paths else ""
        held = f"{len(self.held):,} held" if self.held else ""
        return ", ".join(filter(None, [f"over {files}" if self._has_more_paths else files, held]))

    def add(self, event: Record) -> None:
        match event:
            case {"action": "checkpoint", "trigger": "prompt", "label": label}:
                self.prompt, self.command = _one_line(label), ""
            case {"action": "checkpoint", "trigger": "command", "label": label} if not self._goes_by_execs:
                self.command = _one_line(label)
            case {"action": "exec", "outcome": "done", "argv": argv} if self._goes_by_execs:
                self.command = command_line(argv, _LONGEST_LABEL)
            case {"kind": "file", "held": True, "path": path} if len(self.held) < MOST_PATHS:
                self.held.add(path)
            case {"kind": "file", "outcome": "done", "process": None} if self._sees_calls:
                pass  # something outside the sandbox changed it
            case {"kind": "file", "outcome": "done", "action": action, "path": path}:
                self._add_change(action, path, event)

    def _add_change(self, action: str, path: str, event: Record) -> None:
        if action == "rename" and event.get("folder"):
            self._move_folder(f"{path}/", f"{event['target']}/")
        elif action == "rename":
            self._touch(path, is_gone=not event.get("exchange"))
            self._touch(event["target"], is_new=self._sees_calls and not event.get("replaced"))
        elif action == "delete" and not event.get("folder"):
            self._touch(path, is_gone=True)
        elif action in ("create", "link", "write"):
            self._touch(path, is_new=action in ("create", "link"))

    def _move_folder(self, old: str, new: str) -> None:
        """The record does not list a folder's files. One known to hold only new files counts as new."""
        start = old.removeprefix(self._project)
        below = {name: touch for name, touch in self.paths.items() if name.startswith(start)}
        for name, touch in below.items():
            del self.paths[name]
            self._touch(new + name.removeprefix(start), *touch)
        if not below or not all(touch.is_new for touch in below.values()):
            self._touch(old, is_gone=True)
            self._touch(new, is_new=True)

    def _touch(self, path: str, is_new: bool = False, is_gone: bool = False) -> None:
        if not path.startswith(self._project) or "/.git/" in path[len(self._project) - 1 :]:
            return
        name = path.removeprefix(self._project)
        touch = PathTouch(self.paths.pop(name, PathTouch(is_new, False)).is_new, is_gone)
        if touch.is_new and touch.is_gone:
            return
        if len(self.paths) == MOST_PATHS:
            del self.paths[next(iter(self.paths))]
            self._has_more_paths = True
        self.paths[name] = touch


def _one_line(label: str) -> str:
    return " ".join(label[:_LONGEST_LABEL].split())
