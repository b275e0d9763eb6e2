"""Refs that git keeps in reftables. They are set back by one more table, on top of those that are there."""

import os
import zlib
from collections.abc import Iterable
from functools import cached_property

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.restore.git.object_finder import ObjectFinder
from sandbox.changes.restore.git.ref_changes import UNKNOWN, RefChange
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import join
from sandbox.core.git import refs, reftable
from sandbox.core.git.reftable import LogKey, ReflogRecord, Reftable

_LIST = "tables.list"
_COMPACTED = "git has compacted its refs since, and those of the session were not saved"


class TableRefs:
    def __init__(self, draft: RestoreDraft, folder: str, paths: list[str]) -> None:
        self._draft, self._prefix = draft, join(folder, "reftable/")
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
        wanted, expected, _ = self._sides
        found = []
        for name in sorted((wanted.refs.keys() | expected.refs.keys()) - {refs.STASH}):
            old = wanted.refs[name] if name in wanted.refs else self._was_by_log(name)
            if old != (new := expected.refs.get(name)):
                found.append(RefChange(name, UNKNOWN if self._request.doubt else new, old))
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
        doubt = doubt or (self._request and self._request.doubt)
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
        wanted, expected, is_whole = self._sides
        changes = {}
        for key in wanted.logs.keys() | expected.logs.keys():
            old, new = wanted.logs.get(key), expected.logs.get(key)
            if not is_whole and key not in wanted.logs and key[1] <= wanted.last_update:
                if key[0] == refs.STASH:
                    raise UnsoundError(
                        "git has compacted its refs since, so the stash of before is not known"
                    )
            elif old != new and self._now.logs.get(key) == new:
                changes[key] = old
        return changes

    def _was_by_log(self, name: str) -> str | None:
        """For a ref that none of the remaining older tables has."""
        wanted, expected, is_whole = self._sides
        if is_whole:
            return None
        keys = sorted(key for key, record in expected.logs.items() if key[0] == name and record)
        first = expected.logs[keys[0]] if keys and keys[0][1] > wanted.last_update else None
        if (
            first is None
            or not name.startswith("refs/")
            or (expected.refs.get(name) or "").startswith("ref: ")
        ):
            if expected.refs.get(name) is None and name.startswith("refs/"):
                raise UnsoundError(
                    f"git has compacted its refs since, so what {name} held before is not known"
                )
            return UNKNOWN if name == "HEAD" or name.startswith("refs/") else expected.refs.get(name)
        return first.old if first.old.strip("0") else None

    @cached_property
    def _sides(self) -> tuple[Reftable, Reftable, bool]:
        """Wanted, expected, and whether they are whole: a table that both share may have been merged away."""
        assert self._request
        wanted, expected = self._listed(self._request.wanted), self._listed(self._request.expected)
        gone = {name for name in {*wanted, *expected} if self._table(name) is None}
        if not gone.issubset(set(wanted) & set(expected)):
            raise UnsoundError(_COMPACTED)
        old, new = (_merged(filter(None, map(self._table, names))) for names in (wanted, expected))
        return old._replace(last_update=max([old.last_update, *map(_last_update, wanted)])), new, not gone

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
            states = [] if "/" in name or "\0" in name else self._draft.states(path)
            data = next(filter(None, (self._draft.read(path, s, reftable.SIZE_LIMIT) for s in states)), None)
            self._tables[name] = reftable.parse(data) if data else None
        return self._tables[name]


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
