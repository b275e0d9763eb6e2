"""The few lines that close a session. The recorder feeds it every event, so it keeps little."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sandbox.core.globs import is_in_git_folder
from sandbox.core.guards.holding.waiting import HeldChange
from sandbox.core.ipc.events import Event, Exec, FileEvent, Gap, MaskUsed, PushEvent, SecretAttempt
from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.core.text import plural, printable, shorten, size
from sandbox.record.rows import Change, OverwrittenEdit
from sandbox.record.sessions import Info
from sandbox.report import wording
from sandbox.report.traffic import Traffic
from sandbox.report.wall_hints import WallHints

SHOWN = 3  # items on one line
HEAD_DIGITS = 32

_Row = tuple[str, str]  # a label and its text; a row with no text is left out


class _FirstFew:
    """Counts events, and keeps the first few that differ."""

    def __init__(self) -> None:
        self.kept: dict[object, Event] = {}
        self.others = 0

    def add(self, key: object, event: Event) -> None:
        if len(self.kept) < SHOWN:
            self.kept.setdefault(key, event)
        elif key not in self.kept:
            self.others += 1

    def line(self, describe: Callable[[Event], str]) -> str:
        return wording.listed(list(dict.fromkeys(map(describe, self.kept.values()))), SHOWN, self.others)


class Tally:
    def __init__(self, hints: WallHints | None = None) -> None:
        self._hints, self._masks = hints, list[MaskUsed]()
        self._secrets: dict[str, SecretAttempt] = {}
        self.has_env_files = False  # among the changes
        self._commands = 0
        self._traffic = Traffic()
        self._changes = ChangeTotals()
        self._in_project, self._in_granted = ChangeTotals(), ChangeTotals()
        self._blocked = _FirstFew()
        self._protected = _FirstFew()
        self._quarantined = _FirstFew()
        self._gaps = _FirstFew()
        self._pushed = _FirstFew()
        self._overwritten: list[str] = []
        self._unclaimed = 0  # unsaved changes with no known process

    def add(self, event: Event) -> None:
        if self._hints and (event.kind == "process" or event.outcome == "blocked"):
            self._hints.add(event)
        if event.kind == "network":
            program = event.actor.program if event.actor else None
            self._traffic.add(
                event.details() | {"action": event.action, "outcome": event.outcome, "program": program}
            )
        if event.outcome == "blocked":
            self._add_blocked(event)
        elif isinstance(event, Exec):
            self._commands += event.outcome != "failed"
        elif isinstance(event, PushEvent) and event.outcome == "done":
            self._pushed.add((event.remote, event.ref, event.forced), event)
        elif isinstance(event, Gap):
            self._gaps.add(event.missed, event)
        elif isinstance(event, MaskUsed):
            self._masks.append(event)
        elif isinstance(event, SecretAttempt) and event.use != "walked" and len(self._secrets) < SHOWN:
            self._secrets.setdefault(event.path, event)

    def counting(self, changes: Iterable[Change | OverwrittenEdit]) -> Iterator[Change | OverwrittenEdit]:
        """Yields the same changes, and counts them on the way."""
        for change in changes:
            if isinstance(change, Change):
                self._changes.add(change)
                self.has_env_files = self.has_env_files or ".env" in change.path
                self._unclaimed += change.unsaved is not None and change.process is None
                (self._in_granted if change.path.startswith("../") else self._in_project).add(change)
            else:
                self._overwritten.append(shorten(printable(change.path), 60))
            yield change

    def summary(self, info: Info, held: Sequence[HeldChange] = ()) -> str:
        if self._hints:
            self._hints.finish(info.status)
        rows = [
            ("cause", printable(info.message or "") if info.reason != "exited" else ""),
            *self._change_rows(info, held),
            ("ran", plural(self._commands, "command")),
            *self._network_rows(),
            *self._refusal_rows(info.project),
            *self._gap_rows(info),
            ("record", f"{plural(info.events or 0, 'event')}, head {(info.head or '')[:HEAD_DIGITS]}"),
            ("next", f"sandbox {' | '.join(self._next_commands(info))}"),
        ]
        title = f"sandbox: {wording.base_name(info.command[0])} {wording.ending(info)} (session {info.id})"
        return "\n".join([title, *(f"  {label:<10}{text}" for label, text in rows if text)])

    def _change_rows(self, info: Info, held: Sequence[HeldChange]) -> Iterator[_Row]:
        if info.stage:
            yield "staged", str(self._in_project)
            if granted := str(self._in_granted):
                yield "changed", f"{granted} in granted folders, not staged"
        else:
            yield "changed", str(self._changes)
        if held:
            yield "held", wording.listed(wording.held_names(held, info.project), SHOWN)
            yield "", "these can run code on the host. Read and take them: sandbox apply --protected"
        if overwritten := wording.listed(self._overwritten, SHOWN):
            yield "overwrote", f"your edit of {overwritten}; `sandbox versions PATH` has it"

    def _network_rows(self) -> Iterator[_Row]:
        hosts = self._traffic.hosts()
        volumes = [_volume(host) for host in hosts if host["sent"] or host["received"]]
        yield "network", wording.listed(volumes, SHOWN)
        yield "pushed", self._pushed.line(lambda event: printable(wording.ref_update(event.details())))
        yield "failed", wording.listed([_failure(host) for host in hosts if host["failed"]], SHOWN)
        for port in self._traffic.unserved.ports()[:SHOWN]:
            yield "unserved", wording.unserved(port)

    def _refusal_rows(self, project: str) -> Iterator[_Row]:
        def named(event: Event) -> str:
            return wording.subject(event.kind, event.details(), project, 60)

        def act(event: Event) -> str:
            if event.actor and event.action != "exec":
                return f"{event.action} {named(event)} ({wording.base_name(event.actor.program)})"
            return f"{event.action} {named(event)}"

        if hints := self._hints:
            yield from (("secret", hints.of_secret(event)) for event in self._secrets.values())
        yield "blocked", self._blocked.line(act)
        if hints:
            yield from (("wall", line) for line in hints.lines.values())
            yield from (("hidden", hints.of_mask(event)) for event in self._masks[:SHOWN])
        for event in self._protected.kept.values():
            remedy = wording.how_to_unprotect(event.details(), project)
            yield "protected", f"{named(event)}; to allow it, {remedy}"
        if moved := self._quarantined.line(named):
            yield "moved", f"{moved}: protected, so now in the session's quarantine"

    def _gap_rows(self, info: Info) -> Iterator[_Row]:
        yield "missed", self._gaps.line(lambda gap: shorten(printable(gap.details()["missed"]), 100))
        unclaimed = self._unclaimed if info.observe in PAUSING_FILE_CALLS else 0
        if unsaved := self._changes.unsaved - unclaimed:
            yield "unsaved", f"the originals of {plural(unsaved, 'path')}: undo will skip them"
        if unclaimed:
            yield "outside", f"{plural(unclaimed, 'path')} changed with no known process, perhaps by you"

    def _next_commands(self, info: Info) -> list[str]:
        if not str(self._changes):
            return ["report"]
        if not info.stage:
            return ["report", "diff", "undo"]
        return ["report", "diff", "apply", "discard", *(["undo"] if str(self._in_granted) else [])]

    def _add_blocked(self, event: Event) -> None:
        fields = event.details()
        if event.kind == "policy":
            return  # the refused command or connection is an event too
        if wording.is_bytecode_noise(fields) or fields.get("held"):
            return
        key = (
            event.action,
            fields.get("path"),
            fields.get("host"),
            fields.get("ref"),
            tuple(fields.get("argv", ())),
        )
        self._blocked.add(key, event)
        if isinstance(event, FileEvent) and event.moved_to:
            self._quarantined.add(event.path, event)
        elif isinstance(event, FileEvent) and event.rule and event.rule.is_protection:
            self._protected.add(event.rule, event)


class ChangeTotals:
    """Counts changed files. Those that are ignored or in .git stand apart."""

    def __init__(self) -> None:
        self.files = self.deleted = self.added = self.removed = self.ignored = self.git = self.unsaved = 0
        self.folders = self.ignored_deleted = self.git_deleted = 0

    def add(self, change: Change) -> None:
        self.unsaved += change.unsaved is not None
        if change.type == "folder":
            self.folders += 1
        elif is_in_git_folder(change.path):
            self.git += 1
            self.git_deleted += change.change == "deleted"
        elif change.ignored:
            self.ignored += 1
            self.ignored_deleted += change.change == "deleted"
        else:
            self.deleted += change.change == "deleted"
            self.files += change.change != "deleted"
            self.added += change.added or 0
            self.removed += change.removed or 0

    def __str__(self) -> str:
        lines = f" (+{self.added:,} -{self.removed:,})" if self.added or self.removed else ""
        parts = [f"{plural(self.files, 'file')}{lines}"] if self.files else []
        for count, label, gone in (
            (self.deleted, "deleted", 0),
            (self.ignored, "ignored by git", self.ignored_deleted),
            (self.git, "in .git", self.git_deleted),
        ):
            how_many = "all" if gone == count > 1 else f"{gone:,}"
            parts += [f"{count:,} {label}" + (f" ({how_many} deleted)" if gone else "")] if count else []
        return ", ".join(parts) or (plural(self.folders, "folder") if self.folders else "")


def _volume(host: dict[str, Any]) -> str:
    return f"{printable(host['host'])} ({size(host['sent'])} out, {size(host['received'])} in)"


def _failure(host: dict[str, Any]) -> str:
    why = f" ({shorten(host['errors'][0], 60)})" if host["errors"] else ""
    ports = ",".join(map(str, host["failed_ports"]))
    return printable(host["host"] + (ports and f":{ports}") + why)
