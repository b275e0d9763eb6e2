"""The few lines that close a session. The recorder feeds it every event, so it keeps little."""

from collections.abc import Iterable

from sandbox.audit import wording
from sandbox.audit.events import Change, Event
from sandbox.audit.sessions import Info
from sandbox.text import plural, printable, shorten, size

SHOWN = 3  # items on one line
HOSTS_KEPT = 1000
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
        return _listed(list(dict.fromkeys(texts)), self.others)


class Tally:
    def __init__(self) -> None:
        self._commands = 0
        self._traffic: dict[str, list[int]] = {}
        self._blocked = _Firsts()
        self._protected = _Firsts()
        self._quarantined = _Firsts()
        self._gaps = _Firsts()

    def add(self, event: Event) -> None:
        if event.outcome == "blocked":
            self._add_blocked(event)
        elif event.kind == "file":
            return
        elif event.action == "exec":
            self._commands += event.outcome != "failed"
        elif event.action == "gap":
            self._gaps.add(event.fields["missed"], event)
        elif event.action == "close":
            self._add_traffic(event)

    def summary(self, info: Info, changes: Iterable[Change]) -> str:
        def named(event: Event) -> str:
            return wording.subject(event.kind, event.fields, info.project, 60)

        def act(event: Event) -> str:
            by = f" ({wording.base_name(event.actor[2])})" if event.actor and event.action != "exec" else ""
            return f"{event.action} {named(event)}{by}"

        changed, unsaved = _changed(changes)
        hosts = sorted(self._traffic.items(), key=lambda pair: -sum(pair[1]))
        volumes = [f"{printable(host)} ({size(out)} out, {size(back)} in)" for host, (out, back) in hosts]
        gaps = (shorten(printable(gap.fields["missed"]), 100) for gap in self._gaps.kept.values())
        moved = self._quarantined.line(map(named, self._quarantined.kept.values()))
        review = " | diff | apply | discard" if info.stage else " | diff | undo"
        rows = [
            ("cause", printable(info.message or "") if info.reason != "exited" else ""),
            ("staged" if info.stage else "changed", changed),
            ("ran", plural(self._commands, "command")),
            ("network", _listed(volumes[:SHOWN], len(volumes[SHOWN:]))),
            ("blocked", self._blocked.line(map(act, self._blocked.kept.values()))),
            *(
                (
                    "protected",
                    f"{named(event)}; to allow it, {wording.how_to_unprotect(event.fields, info.project)}",
                )
                for event in self._protected.kept.values()
            ),
            ("moved", moved and f"{moved}: protected, so now in the session's quarantine"),
            ("missed", self._gaps.line(gaps)),
            (
                "unsaved",
                f"the originals of {plural(unsaved, 'path')}: undo will skip them" if unsaved else "",
            ),
            ("record", f"{plural(info.events or 0, 'event')}, head {(info.head or '')[:HEAD_DIGITS]}"),
            ("next", f"sandbox report{review if changed else ''}"),
        ]
        title = f"sandbox: {wording.base_name(info.command[0])} {wording.ending(info)} (session {info.id})"
        return "\n".join([title, *(f"  {label:<10}{text}" for label, text in rows if text)])

    def _add_blocked(self, event: Event) -> None:
        fields = event.fields
        if event.kind == "policy":
            return  # the refused command or connection is an event too
        if wording.is_bytecode_noise(fields):
            return
        key = (event.action, fields.get("path"), fields.get("host"), tuple(fields.get("argv", ())))
        self._blocked.add(key, event)
        if fields.get("moved_to"):
            self._quarantined.add(fields["path"], event)
        elif (fields.get("rule") or "").startswith("protected: "):
            self._protected.add(fields["rule"], event)

    def _add_traffic(self, event: Event) -> None:
        host = event.fields.get("host") or wording.endpoint(event.fields)
        if host not in self._traffic and len(self._traffic) >= HOSTS_KEPT:
            host = "other hosts"
        totals = self._traffic.setdefault(host, [0, 0])
        totals[0] += event.fields.get("sent") or 0
        totals[1] += event.fields.get("received") or 0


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


def _changed(changes: Iterable[Change]) -> tuple[str, int]:
    totals = ChangeTotals()
    for change in changes:
        totals.add(change)
    return str(totals), totals.unsaved


def _listed(texts: list[str], others: int) -> str:
    return ", ".join(texts) + (f", and {others:,} more" if others else "")
