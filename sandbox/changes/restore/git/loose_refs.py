"""Refs that git keeps in files: one for each ref, `packed-refs` for those without, and the reflogs."""

import os
from functools import cached_property
from typing import Literal

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.restore.git.object_finder import ObjectFinder
from sandbox.changes.restore.git.ref_changes import UNKNOWN, RefChange
from sandbox.changes.restore.plan import RestoreRequest
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import join
from sandbox.core.git import refs

RefSide = Literal["expected", "wanted"]

_PACKED = "packed-refs"


class LooseRefs:
    def __init__(self, draft: RestoreDraft, folder: str, paths: list[str]) -> None:
        self._draft, self._prefix = draft, join(folder, "")
        inside = {path[len(self._prefix) :]: draft.requests[path] for path in paths}
        self._requests = {
            name: request
            for name, request in inside.items()
            if (name in ("HEAD", _PACKED) or name.startswith(("refs/", "logs/")))
            and not name.endswith(".lock")
            and any(state and not is_folder(state) for state in (request.expected, request.wanted))
        }
        self._packs: dict[FileState | None, dict[str, str] | None] = {}

    def names(self) -> set[str]:
        found = self._draft.project.walk(self._prefix + "refs")
        return {path[len(self._prefix) :] for path, state in found if not is_folder(state)} | set(
            self._packed
        )

    def value(self, name: str) -> str | None:
        return self._loose(name, self._draft.now(self._prefix + name)) or self._packed.get(name)

    def changes(self) -> list[RefChange]:
        chosen = {
            name for name, request in self._requests.items() if request.chosen and not request.untouched
        }
        names = {name for name in chosen if name != _PACKED and not name.startswith("logs/")}
        if _PACKED in chosen:
            were, are = (
                self._pack(getattr(self._requests[_PACKED], side)) for side in ("wanted", "expected")
            )
            if were is None or are is None:
                raise UnsoundError(
                    "git has repacked its refs since, and the session's packed-refs was not saved"
                )
            names |= {name for name, _ in were.items() ^ are.items()}
        found = [
            RefChange(name, self._was(name, "expected"), self._was(name, "wanted")) for name in sorted(names)
        ]
        found = [
            change._replace(expected=UNKNOWN) if self._is_doubted(change.name) else change
            for change in found
            if change.expected != change.wanted or change.wanted == UNKNOWN
        ]
        if f"logs/{refs.STASH}" in chosen and (stashes := self._log_taken_back(refs.STASH)) is not None:
            # The stash is a list, so that of others goes on top of what comes back.
            top = refs.logged_ids(stashes[-1])[1] if stashes else None
            found = [change for change in found if change.name != refs.STASH]
            now = UNKNOWN if self._requests[f"logs/{refs.STASH}"].doubt else self.value(refs.STASH)
            found.append(RefChange(refs.STASH, now, top))
        return found

    def write(self, values: dict[str, str | None], doubt: str | None, objects: ObjectFinder) -> list[str]:
        draft = self._draft
        files: dict[str, bytes | None] = {}
        for name, value in values.items():
            files[name] = os.fsencode(f"{value}\n") if value not in (None, self._packed.get(name)) else None
        if unpacked := {name for name, value in values.items() if value is None and name in self._packed}:
            files[_PACKED] = refs.packed_without(self._read_now(_PACKED), unpacked)
        logs = {name[5:] for name, r in self._requests.items() if name.startswith("logs/") and r.chosen}
        for name in logs | values.keys():
            files |= self._log_files(name, values.get(name, self.value(name)), objects)
        if (stash := self._requests.get(f"logs/{refs.STASH}")) and f"logs/{refs.STASH}" in files:
            doubt = doubt or stash.doubt
        for request in self._requests.values():
            draft.requests[request.path] = request._replace(untouched=True, partner=None)
        asked = []
        for name in [name for name, data in files.items() if data is None]:
            draft.remove(self._prefix + name, doubt)
            asked.append(self._prefix + name)
        for name, data in files.items():
            if data is not None:
                asked += draft.write(self._prefix + name, data, "value" if name in values else "list", doubt)
        return asked

    def _log_files(self, name: str, value: str | None, objects: ObjectFinder) -> dict[str, bytes | None]:
        """Nothing if the ref's log stays as it is."""
        log = f"logs/{name}"
        if value is None:
            return {log: None} if self._draft.now(self._prefix + log) else {}
        lines, now = self._log_taken_back(name), refs.log_lines(self._read_now(log))
        if lines is None:
            return {}
        if name == refs.STASH:
            objects.require([refs.logged_ids(line)[1] for line in lines], name)
            lines = refs.chained(lines)
        else:
            present = set(now)
            lines = [
                x for x in lines if x in present or all(map(objects.has, filter(None, refs.logged_ids(x))))
            ]
        return {} if lines == now else {log: b"".join(line + b"\n" for line in lines) or None}

    def _log_taken_back(self, name: str) -> list[bytes] | None:
        """None if the session left it alone, or its lines cannot be told from those of others."""
        wanted, expected = self._log(name, "wanted"), self._log(name, "expected")
        if wanted is None or expected is None:
            if name == refs.STASH and f"logs/{name}" in self._requests:
                raise UnsoundError("the stash has changed since, and the session's version was not saved")
            return None
        return refs.log_taken_back(wanted, expected, refs.log_lines(self._read_now(f"logs/{name}")))

    def _log(self, name: str, side: RefSide) -> list[bytes] | None:
        request = self._requests.get(f"logs/{name}")
        data = request and self._read(request, side)
        return None if data is None else refs.log_lines(data)

    def _is_doubted(self, name: str) -> bool:
        request = self._requests.get(name) or self._requests.get(_PACKED)
        return request is not None and request.doubt is not None

    def _was(self, name: str, side: RefSide) -> str | None:
        draft, path = self._draft, self._prefix + name
        if request := self._requests.get(name):
            loose = self._loose(name, getattr(request, side))
        else:
            loose = None if draft.is_foreign(path, draft.span.started) else self._loose(name, draft.now(path))
        if loose or name == "HEAD":
            return loose
        if request := self._requests.get(_PACKED):
            pack = self._pack(getattr(request, side))
            return UNKNOWN if pack is None else pack.get(name)
        if name not in self._packed or not draft.is_foreign(self._prefix + _PACKED, draft.span.started):
            return self._packed.get(name)
        # The `packed-refs` of that time is gone. To delete a ref that was in it, git would have rewritten it.
        return None if side == "expected" and draft.is_undo else self._was_by_log(name, side)

    def _was_by_log(self, name: str, side: RefSide) -> str | None:
        other_side: RefSide = "wanted" if side == "expected" else "expected"
        own, other = self._log(name, side), self._log(name, other_side)
        if own:
            return refs.logged_ids(own[-1])[1]
        if other and own is not None:
            return refs.logged_ids(other[0])[0]
        request = self._requests.get(name)
        is_packed_since = request and self._loose(name, getattr(request, other_side)) in (
            self._packed[name],
            UNKNOWN,
        )
        return UNKNOWN if is_packed_since else self._packed[name]

    def _loose(self, name: str, state: FileState | None) -> str | None:
        data = self._draft.read(self._prefix + name, state, refs.SIZE_LIMIT)
        return UNKNOWN if data is None else os.fsdecode(data.strip()) or None

    @cached_property
    def _packed(self) -> dict[str, str]:
        return refs.packed(self._read_now(_PACKED))

    def _pack(self, state: FileState | None) -> dict[str, str] | None:
        if state not in self._packs:
            data = self._draft.read(self._prefix + _PACKED, state, refs.SIZE_LIMIT)
            self._packs[state] = None if data is None else refs.packed(data)
        return self._packs[state]

    def _read(self, request: RestoreRequest, side: RefSide) -> bytes | None:
        return self._draft.read(request.path, getattr(request, side), refs.SIZE_LIMIT)

    def _read_now(self, name: str) -> bytes:
        path = self._prefix + name
        if (data := self._draft.read(path, self._draft.now(path), refs.SIZE_LIMIT)) is None:
            raise UnsoundError(f"its repository has changed since, and {path} cannot be read")
        return data
