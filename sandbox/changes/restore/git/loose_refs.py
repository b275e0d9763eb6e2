"""Refs that git keeps in files: one for each ref, `packed-refs` for those without, and the reflogs.

A ref's value is that of its own file or else that in `packed-refs`, and `git gc` moves it from one to the
other at any time. So a ref's old and new values are worked out from the versions of both files, and from its
reflog where those are gone. Where that cannot be done, the value is UNKNOWN.

    session: main A -> B    `git gc`: main's file goes, B is packed    undo: writes main's file, with A
"""

import os
from functools import cached_property
from itertools import pairwise
from typing import Literal

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.restore.git.object_finder import ObjectFinder
from sandbox.changes.restore.git.ref_changes import UNKNOWN, RefChange
from sandbox.changes.restore.git.turns import OwnTurn, OwnTurns
from sandbox.changes.restore.plan import RestoreRequest
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import join
from sandbox.core.git import refs

RefSide = Literal["expected", "wanted"]

_PACKED = "packed-refs"


class LooseRefs:
    def __init__(self, draft: RestoreDraft, folder: str, paths: list[str], turns: OwnTurns) -> None:
        self._draft, self._prefix, self._turns = draft, join(folder, ""), turns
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
        loose = {path[len(self._prefix) :] for path, state in found if not is_folder(state)}
        return loose | self._packed.keys()

    def value(self, name: str) -> str | None:
        return self._loose(name, self._draft.now(self._prefix + name)) or self._packed.get(name)

    def changes(self) -> list[RefChange]:
        chosen = {
            name for name, request in self._requests.items() if request.chosen and not request.untouched
        }
        names = {name for name in chosen if name != _PACKED and not name.startswith("logs/")}
        if self._draft.is_undo:  # it may have made a ref's file, which someone else then packed
            names |= {name.removeprefix("logs/") for name in chosen if name.startswith("logs/refs/")}
        if _PACKED in chosen:
            for were, are in self._own_packings:
                names |= {name for name, _ in were.items() ^ are.items()}
        found = [
            change
            for change in map(self._change_of, sorted(names))
            if change and (change.expected != change.wanted or change.wanted == UNKNOWN)
        ]
        if f"logs/{refs.STASH}" in chosen and (stashes := self._log_taken_back(refs.STASH)) is not None:
            # The stash is a list, so that of others goes on top of what comes back.
            top = refs.logged_ids(stashes[-1])[1] if stashes else None
            found = [change for change in found if change.name != refs.STASH]
            now = UNKNOWN if self._doubt_of_log(refs.STASH) else self.value(refs.STASH)
            found.append(RefChange(refs.STASH, now, top))
        return found

    def write(self, values: dict[str, str | None], doubt: str | None, objects: ObjectFinder) -> list[str]:
        draft = self._draft
        files: dict[str, bytes | None] = {}
        for name, value in values.items():
            files[name] = os.fsencode(f"{value}\n") if value not in (None, self._packed.get(name)) else None
        if unpacked := {name for name, value in values.items() if value is None and name in self._packed}:
            files[_PACKED] = refs.packed_without(self._read_now(_PACKED), unpacked)
        chosen = (name for name, request in self._requests.items() if request.chosen)
        logs = {name.removeprefix("logs/") for name in chosen if name.startswith("logs/")}
        for name in logs | values.keys():
            files |= self._log_files(name, values.get(name, self.value(name)), objects)
        if f"logs/{refs.STASH}" in files:
            doubt = doubt or self._doubt_of_log(refs.STASH)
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

    def _change_of(self, name: str) -> RefChange | None:
        """None if the session left it as it was."""
        request, packing = self._requests.get(name), self._requests.get(_PACKED)
        net = RefChange(name, self._was(name, "expected"), self._was(name, "wanted"))
        is_pack_mixed = packing is not None and packing.doubt is not None
        if not (is_pack_mixed or self._was_repacked_first() or (request.doubt if request else not packing)):
            return net
        if not (packing and is_pack_mixed) or self._turns.at(packing):
            if turns := self._turns.of(self._prefix + name):
                return self._change_by_turns(net, turns)
            if not request:
                dropped = [were[name] for were, are in self._own_packings if name in were and name not in are]
                return RefChange(name, None, dropped[0]) if dropped else None
        rests_on_pack = not (request and request.expected and request.wanted)
        is_doubted = (request and request.doubt) or (is_pack_mixed and rests_on_pack)
        return net._replace(expected=UNKNOWN) if is_doubted and net.expected != net.wanted else net

    def _change_by_turns(self, net: RefChange, turns: list[OwnTurn]) -> RefChange | None:
        """To pack a ref takes its file away and changes nothing, whether we did that or someone else."""
        name, packings = net.name, self._own_packings
        is_dropped = any(name in were and name not in are for were, are in packings)
        packed = [] if is_dropped else [are[name] for _, are in packings if name in are]
        values = [(self._loose(name, before), self._loose(name, after)) for before, after in turns]
        moves = [(old, new) for old, new in values if new or old not in packed]
        if not moves:
            return None
        first, last = moves[0][0], moves[-1][1] or (packed[-1] if packed else None)
        if first is None and (log := self._log(name, "wanted")):
            first = refs.logged_ids(log[-1])[1]
        elif first is None:
            first = UNKNOWN if net.wanted and (self._was_repacked_first() or not packings) else net.wanted
        is_unbroken = all(old in (None, new) for (_, new), (old, _) in pairwise(moves))
        return RefChange(name, last if is_unbroken and not self._has_others_lines(name) else UNKNOWN, first)

    def _was_repacked_first(self) -> bool:
        """By someone else, so the `packed-refs` that the session first replaced may hold its own refs."""
        first = request.wanted if (request := self._requests.get(_PACKED)) and self._draft.is_undo else None
        return first is not None and first.mtime >= self._draft.span.started * 1e9

    def _has_others_lines(self, name: str) -> bool:
        if not self._doubt_of_log(name) and (lines := self._log_taken_back(name)) is not None:
            return not set(lines) <= set(self._log(name, "wanted") or ())
        return f"logs/{name}" in self._requests

    @cached_property
    def _own_packings(self) -> list[tuple[dict[str, str], dict[str, str]]]:
        """What `packed-refs` held before and after each time that the session wrote it."""
        request, found = self._requests.get(_PACKED), []
        turns = (self._turns.at(request) or [OwnTurn(request.wanted, request.expected)]) if request else []
        for before, after in turns:
            if (were := self._pack(before)) is None or (are := self._pack(after)) is None:
                raise UnsoundError(
                    "git has repacked its refs since, and the session's packed-refs was not saved"
                )
            found.append((were, are))
        return found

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
        if turns := self._log_turns(name):
            lines = refs.log_lines(self._read_now(f"logs/{name}"))
            for before, after in reversed(turns):
                lines = refs.log_taken_back(before, after, lines)
            return lines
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

    def _log_turns(self, name: str) -> list[tuple[list[bytes], list[bytes]]] | None:
        """The log's lines around each of the session's turns, if others wrote it too and all were saved."""
        if (request := self._requests.get(f"logs/{name}")) is None:
            return None
        found = []
        for turn in self._turns.at(request) or ():
            before, after = (self._draft.read(request.path, state, refs.SIZE_LIMIT) for state in turn)
            if before is None or after is None:
                return None
            found.append((refs.log_lines(before), refs.log_lines(after)))
        return found

    def _doubt_of_log(self, name: str) -> str | None:
        request = self._requests.get(f"logs/{name}")
        return request.doubt if request and not self._log_turns(name) else None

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
        request, packed = self._requests.get(name), self._packed[name]
        is_packed_since = request and self._loose(name, getattr(request, other_side)) in (packed, UNKNOWN)
        return UNKNOWN if is_packed_since else packed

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
