"""The few lines that close a session. The recorder feeds it every event, so it keeps little."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sandbox.core.guards.holding.waiting import HeldChange
from sandbox.core.ipc.events import Event, Exec, FileEvent, Gap, MaskUsed, PushEvent, SecretAttempt
from sandbox.core.text import plural, printable, shorten, size
from sandbox.record.rows import Change, OverwrittenEdit
from sandbox.record.sessions import Info
from sandbox.report import wording
from sandbox.report.traffic import Traffic
from sandbox.report.wall_hints import WallHints

SHOWN = 3  # items on one line
HEAD_DIGITS = 32


class _Firsts:
    """Counts events, and keeps the first few that differ."""

    def __init__(self) -> None:
        self.kept: dict[object, Event] = {}
        self.others = 0

    def add(self, key: object, event: Event) -> None:
        if len(self.kept) < SHOWN:
            self.kept.setdefault(key, event)
        elif key not in self.kept:
            self.others += 1

    def line(self, texts: Iterable[str]) -> str:
        return wording.listed(list(dict.fromkeys(texts)), SHOWN, self.others)


class Tally:
    def __init__(self, hints: WallHints | None = None) -> None:
        self._hints, self._masks = hints, list[MaskUsed]()
        self._secrets: dict[str, SecretAttempt] = {}
        self.has_env_files = False  # among the changes
        self._commands = 0
        self._traffic = Traffic()
        self._changes = ChangeTotals()
        self._by_place = (ChangeTotals(), ChangeTotals())  # in the project, and in granted folders
        self._blocked = _Firsts()
        self._protected = _Firsts()
        self._quarantined = _Firsts()
        self._gaps = _Firsts()
        self._pushed = _Firsts()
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
        """Passes them on."""
        for change in changes:
            if isinstance(change, Change):
                self._changes.add(change)
                self.has_env_files = self.has_env_files or ".env" in change.path
                self._unclaimed += change.unsaved is not None and change.process is None
                self._by_place[change.path.startswith("../")].add(change)
            else:
                self._overwritten.append(shorten(printable(change.path), 60))
            yield change

    def summary(self, info: Info, held: Sequence[HeldChange] = ()) -> str:
        def named(event: Event) -> str:
            return wording.subject(event.kind, event.details(), info.project, 60)

        def act(event: Event) -> str:
            by = (
                f" ({wording.base_name(event.actor.program)})"
                if event.actor and event.action != "exec"
                else ""
            )
            return f"{event.action} {named(event)}{by}"

        def remedy(event: Event) -> str:
            return f"{named(event)}; to allow it, {wording.how_to_unprotect(event.details(), info.project)}"

        if hints := self._hints:
            hints.finish(info.status)
        changed, unsaved, hosts = str(self._changes), self._changes.unsaved, self._traffic.hosts()
        unclaimed = self._unclaimed if info.observe in ("full", "reads") else 0
        unsaved -= unclaimed
        volumes = [_volume(host) for host in hosts if host["sent"] or host["received"]]
        gaps = (shorten(printable(str(missed)), 100) for missed in self._gaps.kept)
        moved = self._quarantined.line(map(named, self._quarantined.kept.values()))
        overwritten = wording.listed(self._overwritten, SHOWN)
        granted = str(self._by_place[1])
        review = f" | diff | apply | discard{' | undo' * bool(granted)}" if info.stage else " | diff | undo"
        rows = [
            ("cause", printable(info.message or "") if info.reason != "exited" else ""),
            ("staged", str(self._by_place[0]) if info.stage else ""),
            ("changed", (granted and f"{granted} in granted folders, not staged") if info.stage else changed),
            ("held", wording.listed(wording.held_names(held, info.project), SHOWN)),
            ("", held and "these can run code on the host. Read and take them: sandbox apply --protected"),
            ("overwrote", overwritten and f"your edit of {overwritten}; `sandbox versions PATH` has it"),
            ("ran", plural(self._commands, "command")),
            ("network", wording.listed(volumes, SHOWN)),
            (
                "pushed",
                self._pushed.line(
                    printable(wording.ref_update(e.details())) for e in self._pushed.kept.values()
                ),
            ),
            ("failed", wording.listed([_failure(host) for host in hosts if host["failed"]], SHOWN)),
            *(("unserved", wording.unserved(port)) for port in self._traffic.unserved.ports()[:SHOWN]),
            *(("secret", hints.of_secret(event)) for event in self._secrets.values() if hints),
            ("blocked", self._blocked.line(map(act, self._blocked.kept.values()))),
            *(("wall", line) for line in (hints.lines.values() if hints else ())),
            *(("hidden", hints.of_mask(event)) for event in self._masks[:SHOWN] if hints),
            *(("protected", remedy(event)) for event in self._protected.kept.values()),
            ("moved", moved and f"{moved}: protected, so now in the session's quarantine"),
            ("missed", self._gaps.line(gaps)),
            ("unsaved", unsaved and f"the originals of {plural(unsaved, 'path')}: undo will skip them"),
            (
                "outside",
                unclaimed and f"{plural(unclaimed, 'path')} changed with no known process, perhaps by you",
            ),
            ("record", f"{plural(info.events or 0, 'event')}, head {(info.head or '')[:HEAD_DIGITS]}"),
            ("next", f"sandbox report{review if changed else ''}"),
        ]
        title = f"sandbox: {wording.base_name(info.command[0])} {wording.ending(info)} (session {info.id})"
        return "\n".join([title, *(f"  {label:<10}{text}" for label, text in rows if text)])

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
        elif is_gits(change.path):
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


def is_gits(relative_path: str) -> bool:
    return "/.git/" in f"/{relative_path}/"


def _volume(host: dict[str, Any]) -> str:
    return f"{printable(host['host'])} ({size(host['sent'])} out, {size(host['received'])} in)"


def _failure(host: dict[str, Any]) -> str:
    why = f" ({shorten(host['errors'][0], 60)})" if host["errors"] else ""
    ports = ",".join(map(str, host["failed_ports"]))
    return printable(host["host"] + (ports and f":{ports}") + why)
