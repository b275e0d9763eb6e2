"""Says which wall a failed command ran into, and what opens it."""

import os
import shlex

from sandbox.core.globs import absolute, lineage, within
from sandbox.core.ipc.events import Event, Exec, Exit, FileEvent, MaskUsed, NetworkEvent, SecretAttempt
from sandbox.core.policy.credential_names import names_credentials
from sandbox.core.policy.reasons import UNTRACKED_ENV_FILES, Reason
from sandbox.core.text import printable, shorten_middle
from sandbox.core.walls.plan import MountPlan
from sandbox.report import wording

MOST_HINTS = 3

_MOST_RUNNING = 2000
_MOST_ARGUMENTS = 30

_Hint = tuple[str, str]  # what was in the way, and the remedy


class WallHints:
    def __init__(self, plan: MountPlan, root: int) -> None:
        """`root` is a descriptor of the sandbox's root folder."""
        self._plan, self._root = plan, root
        self._running: dict[int, Exec] = {}
        self._refused: dict[int, FileEvent | NetworkEvent] = {}  # the latest of each running command
        self.lines: dict[str, str] = {}  # by what would open it

    def add(self, event: Event) -> None:
        """An exec, an exit, or a refusal."""
        if not event.actor or len(self.lines) >= MOST_HINTS:
            return
        number = event.actor.exec_number
        if isinstance(event, Exit):
            started, refused = self._running.pop(number, None), self._refused.pop(number, None)
            if started and event.status:
                self._note(self._of_refusal(refused) if refused else self._of_arguments(started))
        elif isinstance(event, Exec) and event.outcome == "failed":
            self._note(self._of_arguments(event))
        elif isinstance(event, Exec):
            self._running[number] = event
            if len(self._running) > _MOST_RUNNING:
                self._refused.pop(oldest := next(iter(self._running)), None)
                del self._running[oldest]
        elif number in self._running and isinstance(event, FileEvent | NetworkEvent):
            fields = event.details()
            if not (fields.get("held") or wording.is_bytecode_noise(fields)):
                self._refused[number] = event

    def finish(self, status: int | None) -> None:
        """The command's own exit is not seen if the session is ended around it."""
        for refused in self._refused.values() if status else ():
            self._note(self._of_refusal(refused))

    def of_mask(self, event: MaskUsed) -> str:
        return (
            f"commit {event.commit[:10]} changes {self._named(event.path)}, and may hold its mask: check it"
        )

    def of_secret(self, event: SecretAttempt) -> str:
        name = self._named(event.path)
        if event.use == "opened":
            return f"{name} was opened, and read as empty; {self._unhiding(event.path, event.rule)}"
        return f"a command named {name}, which is not there inside"

    def _note(self, hint: _Hint | None) -> None:
        if hint and len(self.lines) < MOST_HINTS:
            what, remedy = hint
            self.lines.setdefault(remedy, f"{what}; {remedy}")

    def _of_refusal(self, event: FileEvent | NetworkEvent) -> _Hint | None:
        if isinstance(event, NetworkEvent):
            host = wording.subject("network", event.details(), "", 60)
            return (f"{host}: {event.rule}", f"to open it: {printable(event.allow)}") if event.allow else None
        path, rule = event.path, event.rule or Reason("outside")
        if rule.kind == "hidden":
            path = event.target if event.target and not self._plan.view.at(path).hidden else path
            return f"{self._named(path)} is hidden", self._unhiding(path, rule)
        if rule.is_read_only and within(path, self._plan.project):
            why = f"why: sandbox explain --path {self._quoted(path)}"
            return f"{self._named(path)} is {printable(str(rule))}", why
        if rule.is_read_only or rule.kind == "outside":
            place = next(filter(os.path.exists, lineage(path)))
            what = "read-only" if self._plan.view.shows(path) else "outside the sandbox"
            flag = "--read" if event.action == "read" else "--write"
            return f"{self._named(path)} is {what}", self._opening(flag, place)
        return None

    def _of_arguments(self, started: Exec) -> _Hint | None:
        """No call is paused for a read, so only the command line tells of a path that is absent."""
        for word in started.argv[:_MOST_ARGUMENTS]:
            word = word.partition("=")[2] if word.startswith("-") else word
            if not word.startswith(("/", "../")) or "\0" in word:
                continue
            mount = self._plan.view.at(path := absolute(word, started.cwd, "/"))
            if mount.is_host or mount.hidden or mount.is_private_folder or mount.kind in ("proc", "dev"):
                continue
            if os.path.exists(path) and not self._exists_inside(path):
                return f"{self._named(path)} is outside the sandbox", self._opening("--read", path)
        return None

    def _exists_inside(self, path: str) -> bool:
        return os.access(path[1:] or ".", os.F_OK, dir_fd=self._root, follow_symlinks=False)

    def _opening(self, flag: str, path: str) -> str:
        if reason := self._plan.floor.refusal(path, writes=flag == "--write"):
            return f"no flag opens it ({printable(str(reason))})"
        from_homes = path.removeprefix(os.path.dirname(self._plan.home))
        if names_credentials(from_homes) and not within(path, self._plan.project):
            return f"it may hold credentials, so think twice before: {flag} {self._quoted(path)}"
        if within(self._plan.home, path):
            return f"make a folder for it, and open that with {flag}"
        return f"to open it: {flag} {self._quoted(path)}"

    def _unhiding(self, path: str, rule: Reason) -> str:
        if rule.pattern == UNTRACKED_ENV_FILES.pattern and not rule.is_floor:
            return f"to show it: --read {self._quoted(path)}"
        return f"the rule is {printable(rule.pattern)}" + (
            f" ({printable(rule.source)})" if rule.source else ""
        )

    def _named(self, path: str) -> str:
        return shorten_middle(printable(self._spelled(path)), 60)

    def _quoted(self, path: str) -> str:
        home, spelled = "~/", self._spelled(path)
        is_from_home = spelled.startswith(home) and not within(path, self._plan.project)
        return printable(home + shlex.quote(spelled[2:]) if is_from_home else shlex.quote(spelled))

    def _spelled(self, path: str) -> str:
        home, project = self._plan.home, self._plan.project
        is_in_home = path.startswith(home + "/") and not within(path, project)
        return "~" + path[len(home) :] if is_in_home else wording.in_project(path, project)
