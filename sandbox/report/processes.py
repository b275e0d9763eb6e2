"""The process tree with its housekeeping folded. It keeps about 20 bytes for each exec, and no arguments."""

import heapq
import os
import re
from array import array
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from sandbox.core.policy.housekeeping import Housekeeping
from sandbox.core.text import command_line, printable, shorten
from sandbox.record.rows import Record
from sandbox.record.store import Store

# When not all processes fit, the lower rank is shown first. No process ranks behind its children.
URGENT, CHOSEN, ORDINARY, FOLDED = range(4)
# Why a process ran: not known; the model asked for it; or for an ancestor; it is the agent's housekeeping.
_PLAIN, _ASKED, _BELOW_ASKED, _AGENTS_OWN = range(4)

REPEATS_SHOWN = 3
_NAMES_KEPT = 5000
_SHAPES_KEPT = 20_000
_COMMAND_WIDTH = 1000
_UNKNOWN = -1
_COLUMNS = ("_seq", "_parent", "_depth", "_status", "_name", "_rank", "_origin", "_is_part")

# Installed programs that only a compiler or git starts. The sandbox cannot write to these folders.
_TOOL_PART = re.compile(
    r"/usr/(lib(64|exec)?/(gcc|git-core)/.+|bin/([\w.]+-)*(as|ld(\.\w+)?))",
)
_INTERPRETER = re.compile(r"\w*sh|python[\d.]*|node|perl|ruby")

EventBySeq = Callable[[int], Record]


def command_of(store: Store, process: int, width: int) -> str:
    """In the model's words, where the process is its agent's shell tool."""
    argv, agent = store.event(process)["argv"], store.event(1).get("agent") or {}
    words = Housekeeping(agent).chosen_command(argv)
    return command_line(argv, width) if words is None else shorten(printable(words[: width + 1]), width)


class ExecTree:
    """Each array is a column, with a row for each exec. The store has the arguments, by `seq`."""

    def __init__(self) -> None:
        self.housekeeping = Housekeeping({})
        self._seq = array("I")
        self._parent = array("i")
        self._depth = array("I")
        self._status = array("h")
        self._name = array("H")
        self._rank = bytearray()
        self._origin = bytearray()
        self._is_part = bytearray()  # of its parent's program, as a linker is of a compiler
        self._names = {"other programs": 0}
        self._repeats: Counter[int] = Counter()

    def state(self) -> dict[str, Any]:
        """What `restore` makes of it can be shown, but not added to."""
        columns = {name: b64encode(getattr(self, name)).decode() for name in _COLUMNS}
        return columns | {"names": list(self._names)}

    def restore(self, state: dict[str, Any]) -> None:
        for name in _COLUMNS:
            column, data = getattr(self, name), b64decode(state[name])
            (column.frombytes if isinstance(column, array) else column.extend)(data)
        self._names = {name: index for index, name in enumerate(state["names"])}

    def add_exec(self, record: Record) -> None:
        argv, parent = record["argv"], self._index(record.get("parent"))
        name = os.path.basename(argv[0] if argv else record["program"] or "")[:40]
        if len(self._names) < _NAMES_KEPT:
            self._names.setdefault(name, len(self._names))
        origin = self._origin_of(argv, parent)
        while origin == _ASKED and self._origin[parent] == _AGENTS_OWN:
            parent = self._parent[parent]  # the agent's wrappers around a command fold away too
        is_part = parent != _UNKNOWN and (
            bool(_TOOL_PART.fullmatch(record["program"] or ""))
            or (name == "git" and self._name[parent] == self._names.get("git"))
        )
        below_folded = parent != _UNKNOWN and self._rank[parent] == FOLDED
        folded = origin == _AGENTS_OWN or is_part or below_folded or self._is_repeat(parent, name, argv)
        self._seq.append(record["seq"])
        self._parent.append(parent)
        self._depth.append(0 if parent == _UNKNOWN else self._depth[parent] + 1)
        self._status.append(_UNKNOWN)
        self._name.append(self._names.get(name, 0))
        self._rank.append(FOLDED if folded else ORDINARY)
        self._origin.append(origin)
        self._is_part.append(is_part)
        if origin == _ASKED:
            self.show(record["seq"], CHOSEN)

    def add_exit(self, record: Record) -> None:
        index = self._index(record["process"])
        if index != _UNKNOWN and record.get("status") is not None:
            self._status[index] = record["status"]

    def show(self, process: int | None, rank: int) -> None:
        """Unfolds a process and its ancestors."""
        index = self._index(process)
        while index != _UNKNOWN and self._rank[index] > rank:
            self._rank[index] = rank
            index = self._parent[index]

    def show_if_agents_own(self, process: int | None) -> None:
        """For one that wrote or connected: housekeeping is known by patterns, which anything can imitate."""
        index = self._index(process)
        if index != _UNKNOWN and self._origin[index] == _AGENTS_OWN:
            self.show(process, ORDINARY)

    def command_behind(self, process: int | None, event_of: EventBySeq) -> str | None:
        """As a person would name it: `cc -o app`, and not the linker that it started."""
        index = self._index(process)
        if index == _UNKNOWN:
            return None
        while self._is_part[index]:
            index = self._parent[index]
        return self._command(index, event_of(self._seq[index]))

    def _node(self, index: int, record: Record) -> dict[str, Any]:
        return {
            "process": record["seq"],
            "parent": None if self._parent[index] == _UNKNOWN else self._seq[self._parent[index]],
            "depth": self._depth[index],
            "command": self._command(index, record),
            "argv": [word[:_COMMAND_WIDTH] for word in record["argv"][:20]],
            "program": record["program"],
            "outcome": record["outcome"],
            "status": None if self._status[index] == _UNKNOWN else self._status[index],
            "chosen": self._origin[index] == _ASKED,
        }

    def nodes(self, limit: int, event_of: EventBySeq) -> tuple[list[dict[str, Any]], int]:
        """At most `limit` processes, depth first, and the number left out with no ancestor to count them."""
        candidates = (i for i, rank in enumerate(self._rank) if rank != FOLDED)
        shown = set(heapq.nsmallest(limit, candidates, key=lambda i: (self._rank[i], self._depth[i])))
        children: dict[int, list[int]] = defaultdict(list)
        folded: dict[int, Counter[str]] = defaultdict(Counter)
        names, counted_in = list(self._names), array("i")
        for index, parent in enumerate(self._parent):
            if index in shown:
                children[parent].append(index)
                counted_in.append(index)
            else:
                counted_in.append(parent if parent == _UNKNOWN else counted_in[parent])
                folded[counted_in[index]][names[self._name[index]]] += 1
        nodes, pending = [], children[_UNKNOWN][::-1]
        while pending:
            index = pending.pop()
            node = self._node(index, event_of(self._seq[index]))
            nodes.append(node | {"folded": dict(folded[index].most_common())})
            pending += reversed(children[index])
        return nodes, folded[_UNKNOWN].total()

    def _index(self, process: int | None) -> int:
        index = bisect_left(self._seq, process or 0)
        return index if index < len(self._seq) and self._seq[index] == process else _UNKNOWN

    def _origin_of(self, argv: list[str], parent: int) -> int:
        if parent == _UNKNOWN:
            return _PLAIN
        if self._origin[parent] in (_ASKED, _BELOW_ASKED):
            return _BELOW_ASKED
        if self.housekeeping.chosen_command(argv) is not None:
            return _ASKED
        own = self._origin[parent] == _AGENTS_OWN or self.housekeeping.is_housekeeping(argv)
        return _AGENTS_OWN if own else _PLAIN

    def _is_repeat(self, parent: int, name: str, argv: list[str]) -> bool:
        """Commands are alike if they share a program and its verb, or a script."""
        if len(self._repeats) > _SHAPES_KEPT:
            self._repeats.clear()
        first = argv[1] if len(argv) > 1 else ""
        is_script = first in ("-c", "-lc", "-e") and len(argv) > 2 and _INTERPRETER.fullmatch(name)
        shape = hash((parent, name, argv[2] if is_script else first if first.isalpha() else ""))
        self._repeats[shape] += 1
        return self._repeats[shape] > REPEATS_SHOWN

    def _command(self, index: int, record: Record) -> str:
        if self._origin[index] == _ASKED:
            words = self.housekeeping.chosen_command(record["argv"]) or ""
            return shorten(printable(words[: _COMMAND_WIDTH + 1]), _COMMAND_WIDTH)
        return command_line(record["argv"], _COMMAND_WIDTH)
