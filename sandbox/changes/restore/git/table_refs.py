"""Refs that git keeps in reftables. They are set back by one more table, on top of those that are there."""

import os
import zlib
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.restore.git.object_finder import ObjectFinder
from sandbox.changes.restore.git.ref_changes import UNKNOWN, RefChange
from sandbox.changes.restore.git.turns import OwnTurn, OwnTurns
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import join
from sandbox.core.git import refs, reftable
from sandbox.core.git.reftable import LogKey, ReflogRecord, Reftable

_LIST = "tables.list"
_COMPACTED = "git has compacted its refs since, and those of the session were not saved"


class _TableSides(NamedTuple):
    """The refs before and after one of the session's turns."""

    wanted: Reftable
    expected: Reftable
    is_whole: bool  # a table that both share may have been merged away


class TableRefs:
    def __init__(self, draft: RestoreDraft, folder: str, paths: list[str], turns: OwnTurns) -> None:
        self._draft, self._prefix, self._turns = draft, join(folder, "reftable/"), turns
        self._paths = [path for path in paths if path.startswith(self._prefix) and not path.endswith(".lock")]
        request = draft.requests.get(self._prefix + _LIST)
        self._request = request if request and request.chosen and not request.untouched else None
        self._tables: dict[str, Reftable | None] = {}

    def names(self) -> set[str]:
        return {name for name, value in self._now.refs.items() if value}

    def value(self, name: str) -> str | None:
        return self._now.refs.get(name)

    def changes(self) -> list[RefChange]:
        if self._request is None:
            return []
        net: dict[str, RefChange] = {}
        moved_by_others: set[str] = set()
        for sides in self._sides:
            wanted, expected, _ = sides
            for name in (wanted.refs.keys() | expected.refs.keys()) - {refs.STASH}:
                if (old := _value_before(name, sides)) != (new := expected.refs.get(name)):
                    if (earlier := net.get(name)) and old not in (earlier.expected, UNKNOWN):
                        moved_by_others.add(name)
                    net[name] = RefChange(name, new, earlier.wanted if earlier else old)
        found = [
            change._replace(expected=UNKNOWN) if self._doubt or name in moved_by_others else change
            for name, change in sorted(net.items())
            if change.expected != change.wanted
        ]
        if any(name == refs.STASH for name, _ in self._log_changes):
            # The stash is a list, so that of others goes on top of what comes back.
            logs = self._now.logs | self._log_changes
            stashes = [record.new for key in sorted(logs) if key[0] == refs.STASH and (record := logs[key])]
            top = next((new for new in reversed(stashes) if new.strip("0")), None)
            found.append(RefChange(refs.STASH, self.value(refs.STASH), top))
        return found

    def write(self, values: dict[str, str | None], doubt: str | None, objects: ObjectFinder) -> list[str]:
        draft = self._draft
        logs = self._logs_for(values, objects) if self._request else {}
        for path in self._paths:
            if self._request:
                draft.requests[path] = draft.requests[path]._replace(untouched=True, partner=None)
            else:
                draft.veto([path], f"a table is restored only with {self._prefix}{_LIST}")
        if not values and not logs:
            return []
        doubt = doubt or self._doubt
        update = self._now.last_update + 1
        table = reftable.serialise(Reftable(self._now.hash_name, update, values, logs))
        name = f"0x{update:012x}-0x{update:012x}-{zlib.crc32(table):08x}.ref"
        listing = os.fsencode(
            "".join(f"{line}\n" for line in (*self._listed(draft.now(self._prefix + _LIST)), name))
        )
        written = draft.write(self._prefix + name, table, "list", doubt)
        return written + draft.write(self._prefix + _LIST, listing, "list", doubt)

    def _logs_for(
        self, values: dict[str, str | None], objects: ObjectFinder
    ) -> dict[LogKey, ReflogRecord | None]:
        logs: dict[LogKey, ReflogRecord | None] = {}
        for key, record in self._log_changes.items():
            ids = [value for value in (record.old, record.new) if value.strip("0")] if record else []
            if key[0] == refs.STASH:
                objects.require(ids[-1:], refs.STASH)
            if record is None or (values.get(key[0], self.value(key[0])) and all(map(objects.has, ids))):
                logs[key] = record
        deleted = {name for name, value in values.items() if value is None}
        return logs | {key: None for key, record in self._now.logs.items() if record and key[0] in deleted}

    @cached_property
    def _log_changes(self) -> dict[LogKey, ReflogRecord | None]:
        changes: dict[LogKey, ReflogRecord | None] = {}
        for wanted, expected, is_whole in reversed(self._sides):
            for key in wanted.logs.keys() | expected.logs.keys():
                old, new = wanted.logs.get(key), expected.logs.get(key)
                if not is_whole and key not in wanted.logs and key[1] <= wanted.last_update:
                    if key[0] == refs.STASH:
                        raise UnsoundError(
                            "git has compacted its refs since, so the stash of before is not known"
                        )
                elif old != new and changes.get(key, self._now.logs.get(key)) == new:
                    changes[key] = old
        return changes

    @cached_property
    def _doubt(self) -> str | None:
        return self._request.doubt if self._request and not self._turns.at(self._request) else None

    @cached_property
    def _sides(self) -> list[_TableSides]:
        request = self._request
        assert request
        return [
            self._sides_of(turn)
            for turn in self._turns.at(request) or [OwnTurn(request.wanted, request.expected)]
        ]

    def _sides_of(self, turn: OwnTurn) -> _TableSides:
        wanted, expected = map(self._listed, turn)
        gone = {name for name in {*wanted, *expected} if self._table(name) is None}
        if not gone.issubset(set(wanted) & set(expected)):
            raise UnsoundError(_COMPACTED)
        old, new = (_merged(filter(None, map(self._table, names))) for names in (wanted, expected))
        old = old._replace(last_update=max([old.last_update, *map(_last_update, wanted)]))
        return _TableSides(old, new, not gone)

    @cached_property
    def _now(self) -> Reftable:
        tables = [self._table(name) for name in self._listed(self._draft.now(self._prefix + _LIST))]
        if not all(tables):
            raise UnsoundError("its repository has changed since, and one of its reftables is missing")
        return _merged(filter(None, tables))

    def _listed(self, state: FileState | None) -> list[str]:
        if state is None or is_folder(state):
            raise UnsoundError(
                "its repository has changed since, and keeps its refs in another format than it did"
            )
        if (data := self._draft.read(self._prefix + _LIST, state, refs.SIZE_LIMIT)) is None:
            raise UnsoundError(_COMPACTED)
        return os.fsdecode(data).split()

    def _table(self, name: str) -> Reftable | None:
        """A table never changes, so any version of it will do."""
        if name not in self._tables:
            path = self._prefix + name
            is_name = "/" not in name and "\0" not in name
            states = chain(self._draft.states(path), self._turns.versions(path)) if is_name else ()
            data = next(filter(None, (self._draft.read(path, s, reftable.SIZE_LIMIT) for s in states)), None)
            self._tables[name] = reftable.parse(data) if data else None
        return self._tables[name]


def _value_before(name: str, sides: _TableSides) -> str | None:
    """Where a table is gone, the ref's log knows better than the older tables that remain."""
    wanted, expected, is_whole = sides
    old, new = wanted.refs.get(name), expected.refs.get(name)
    if is_whole or (name in wanted.refs and old == new):
        return old
    keys = [
        key
        for key, record in expected.logs.items()
        if key[0] == name and key[1] > wanted.last_update and record
    ]
    first = expected.logs[min(keys)] if keys else None
    if first and name.startswith("refs/") and not (new or "").startswith("ref: "):
        return first.old if first.old.strip("0") else None
    if name in wanted.refs:
        return old
    if new is None and name.startswith("refs/"):
        raise UnsoundError(f"git has compacted its refs since, so what {name} held before is not known")
    return UNKNOWN if name == "HEAD" or name.startswith("refs/") else new


def _merged(tables: Iterable[Reftable]) -> Reftable:
    merged = Reftable(b"", 0, {}, {})
    for table in tables:
        merged = merged._replace(hash_name=table.hash_name, last_update=table.last_update)
        merged.refs.update(table.refs)
        merged.logs.update(table.logs)
    return merged


def _last_update(name: str) -> int:
    """Git names a table after the first and last update in it."""
    try:
        return int(name.split("-")[1], 16)
    except (IndexError, ValueError):
        return 0
