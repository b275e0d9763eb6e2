"""Attempts on secrets, from command lines and from the masks that were opened.

A path that is absent inside leaves no trace when it is opened, so only a command line can tell of it. A mask
tells that it was opened, but not by whom. Of the processes that were running, it was:

    one whose arguments name it       `cat .env`                 opened
    else one that walks whole trees   `grep -r TODO .`           walked, which raises no alarm
    else the latest to start          `python3 app.py`           opened, and the actor is inferred

All of this goes by names, so hostile code can avoid it. It still gets nothing.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from typing import Literal

from sandbox.core.globs import absolute, within
from sandbox.core.ipc.events import Exec, Exit, Gap, SecretAttempt
from sandbox.core.ipc.notes import MaskOpened
from sandbox.core.policy.reasons import OUTSIDE, ROOTS_SECRETS, UNTRACKED_ENV_FILES, Reason
from sandbox.core.walls.plan import MountPlan
from sandbox.record import secret_names

SETTLING_NS = 300_000_000  # an exec is noted a moment after it has begun
_PATIENCE_NS = 10_000_000_000
_MOST_ATTEMPTS = 5000
_MOST_RUNNING = 5000
_MOST_OPERANDS = 2000

_WALKERS = r"rg|ag|ack|ugrep|bfs|fd(find)?|tar|bsdtar|zip|rsync|cloc|tokei|scc|codespell|typos"
_RECURSIVE_WALKERS = r"[ef]?grep|cp|diff"
_RECURSIVE = r"-[A-Za-z]*[rR][A-Za-z]*|-a|--(dereference-)?recursive|--archive"
_FEEDERS = ("find", "xargs", "fd", "fdfind", "bfs")


class _Command:
    __slots__ = ("ended_ns", "number", "started")

    def __init__(self, started: Exec, number: int) -> None:
        self.started, self.number, self.ended_ns = started, number, float("inf")

    @property
    def name(self) -> str:
        return os.path.basename("".join(self.started.argv[:1]))

    def paths(self) -> list[str]:
        words = secret_names.operands(self.started.argv[:_MOST_OPERANDS])
        return [absolute(word, self.started.cwd, "/") for word in words if word]

    def stores_a_list(self) -> bool:
        argv = self.started.argv
        return self.name == "git" and "update-index" in argv and "--stdin" in argv

    def walks(self, is_tracked: bool) -> bool:
        """Agents run git all the time, and it opens no file that it is told to ignore."""
        if re.fullmatch("git(-.+)?|jj", self.name):
            return is_tracked or "grep" in self.started.argv or self.stores_a_list()
        return bool(
            re.fullmatch(_WALKERS, self.name)
            or (
                re.fullmatch(_RECURSIVE_WALKERS, self.name)
                and any(re.fullmatch(_RECURSIVE, word) for word in self.started.argv[1:_MOST_OPERANDS])
            )
        )


_Opener = tuple[Literal["opened", "walked"], _Command | None, bool]  # the last: the command is inferred


class SecretWatch:
    def __init__(self, plan: MountPlan, opened: deque[MaskOpened]) -> None:
        self._plan = plan
        self._commands: dict[int, _Command] = {}  # by their exec's number: those that run, or just did
        self._by_pid: dict[int, _Command] = {}
        self._ended: deque[tuple[int, int]] = deque()  # each with its time
        self._told: set[tuple[str, str, int | None]] = set()
        self.opened, self.latest_ns = opened, 0
        self.follow_plan()

    def follow_plan(self) -> None:
        """A file in a hidden folder is absent too."""
        folders = (m for m in self._plan.view.mounts.values() if m.hidden and m.kind == "empty")
        self._hidden_folders = {os.path.basename(mount.path) for mount in folders}

    def add(self, event: Exec | Exit) -> list[SecretAttempt | Gap]:
        self.latest_ns = event.time_ns
        if not event.actor or event.outcome in ("blocked", "failed"):
            return []
        number, pid, _ = event.actor
        if earlier := self._by_pid.pop(pid, None):
            earlier.ended_ns = event.time_ns
            self._ended.append((event.time_ns, earlier.number))
        if isinstance(event, Exit):
            return []
        command = self._commands[number] = self._by_pid[pid] = _Command(event, number)
        if len(self._by_pid) > _MOST_RUNNING:  # their exits were missed
            self.add(Exit(None, actor=next(iter(self._by_pid.values())).started.actor))
        line = " ".join(event.argv[1:])
        if secret_names.may_name_a_secret(line) or any(name in line for name in self._hidden_folders):
            return list(self._named_by(command))
        return []

    def settle(self, now_ns: float) -> Iterator[SecretAttempt | Gap]:
        """`now_ns` is a time up to which the observer's notes have all come."""
        while self.opened and self.opened[0].time_ns < now_ns - SETTLING_NS:
            opened = self.opened[0]
            if (verdict := self._attribute(opened, now_ns - opened.time_ns < _PATIENCE_NS)) is None:
                break
            use, command, inferred = verdict
            self.opened.popleft()
            yield from self._tell(opened.path, use, opened.rule, command, opened.time_ns, inferred)
        needed_since = self.opened[0].time_ns if self.opened else now_ns - SETTLING_NS
        while self._ended and self._ended[0][0] < needed_since:
            self._commands.pop(self._ended.popleft()[1], None)

    def _named_by(self, command: _Command) -> Iterator[SecretAttempt | Gap]:
        started, plan = command.started, self._plan
        if script := secret_names.script_of(started.argv):
            for path in secret_names.well_known_in(script, plan.home, started.cwd):
                if self._is_absent(path):
                    yield from self._tell(path, "mentioned", OUTSIDE, command, started.time_ns)
        for word in secret_names.operands(started.argv[:_MOST_OPERANDS]):
            mount = plan.view.at(path := absolute(word, started.cwd, plan.home))
            is_unwatched = mount.kind == "empty" or mount.reason == ROOTS_SECRETS
            if mount.hidden and is_unwatched and ("/" in word or path != mount.path):
                if not self._is_fed(command, path):
                    yield from self._tell(path, "named", mount.reason, command, started.time_ns)
            elif (known := secret_names.well_known(word, plan.home, started.cwd)) and self._is_absent(known):
                yield from self._tell(known, "named", OUTSIDE, command, started.time_ns)

    def _is_absent(self, path: str) -> bool:
        """Or unreadable. It asks the host, since the sandbox's mounts may be gone by now."""
        mount = self._plan.view.at(path)
        if mount.hidden or within(path, self._plan.project) or "\0" in path:
            return mount.hidden and mount.kind == "empty"
        if mount.source:
            return not os.access(mount.source + path[len(mount.path) :], os.R_OK)
        return mount.kind != "data"

    def _attribute(self, opened: MaskOpened, may_wait: bool) -> _Opener | None:
        """None while that depends on the next command to start."""
        path, time_ns = opened.path, opened.time_ns
        running = [c for c in self._commands.values() if c.started.time_ns <= time_ns <= c.ended_ns]
        running.sort(key=lambda command: -command.started.time_ns)
        if naming := next((command for command in running if path in command.paths()), None):
            return "walked" if self._is_fed(naming, path) else "opened", naming, False
        parents = {command.started.parent for command in running}
        is_tracked = opened.rule != UNTRACKED_ENV_FILES or opened.is_padded
        for command in running:
            if command.number not in parents and command.walks(is_tracked):  # not git that waits for a hook
                words = secret_names.operands(command.started.argv[:_MOST_OPERANDS])
                is_sought = any(os.path.basename(path) in word for word in words)
                return "opened" if is_sought else "walked", command, True
        later = (c for c in self._commands.values() if c.started.time_ns > time_ns)
        following = next((c for c in later if c.name != "git" or c.stores_a_list()), None)
        if following is None and may_wait:
            return None
        # An agent that keeps snapshots of the work tree looks at each file, and then hands git the list.
        lister = following.started.parent if following and following.stores_a_list() else None
        for command in running:
            if command.number == lister:
                return "walked", command, True
        others = (command for command in running if command.name != "git")
        return "opened", next(others, running[0] if running else None), True

    def _is_fed(self, command: _Command, path: str) -> bool:
        """It got the path from a walk that was not looking for it, as in `find . | xargs grep TODO`."""
        feeder = self._commands.get(command.started.parent or -1)
        if not feeder or feeder.name not in _FEEDERS:
            return False
        if feeder.name == "xargs":
            return len(command.started.argv) > len(feeder.started.argv)  # it got several paths
        stem = os.path.basename(path)[:4]
        return not any(stem in word for word in feeder.started.argv[1:])

    def _tell(
        self,
        path: str,
        use: Literal["opened", "walked", "named", "mentioned"],
        rule: Reason,
        by: _Command | None,
        time_ns: int,
        inferred: bool = False,
    ) -> Iterator[SecretAttempt | Gap]:
        actor = by.started.actor if by else None
        key = (path, use, actor.exec_number if actor and use != "walked" else None)
        if key not in self._told and len(self._told) <= _MOST_ATTEMPTS:
            self._told.add(key)
            if len(self._told) > _MOST_ATTEMPTS:
                yield Gap(f"attempts on secrets after the first {_MOST_ATTEMPTS:,}", None)
            else:
                yield SecretAttempt(path, use, rule, inferred, time_ns=time_ns, actor=actor)
