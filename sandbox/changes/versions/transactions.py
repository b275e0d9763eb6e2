"""The stored plan of each `undo`, `undo --redo` and `apply` of a session."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, takewhile
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, convert
from msgspec.structs import asdict, astuple

from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, from_stored, to_stored
from sandbox.core import versioned
from sandbox.core.folders import write_atomically
from sandbox.record.sessions import SessionFolder

VERSION = 2  # 1 has no units, checkpoints or times

PLAN, READY = "plan.json", "ready.json"
SHELF = "held"  # in the session's folder: the files that its transactions have displaced
_UNDONE_WITH = "undone-with"

TransactionKind = Literal["undo", "redo", "apply"]


class RestoreStep(NamedTuple):
    path: str
    current: FileState | None
    wanted: FileState | None
    link_to: str | None = None  # a path that holds the wanted file by then; its own for a change of mode
    fresh: bool = False
    unit: str | None = None  # the steps of one unit are taken all or none; without one, a step stands alone


class Transaction(NamedTuple):
    path: str  # its folder
    kind: TransactionKind
    steps: list[RestoreStep]  # once it is finished, those that were taken
    modes: dict[str, int]  # of the folders on the way, which are opened up while it works
    finished: bool = False
    reverses: str | None = None  # the number of the undo that a redo takes back
    checkpoint: int | None = None  # the one made for it, in whose interval its steps lie
    time: float | None = None  # when it began
    to: int | None = None  # the checkpoint that it goes back to
    partial: bool = False  # a kill or an error left some of its steps untaken, or a redo had to refuse some
    planned: int = 0  # how many steps it set out to take
    homes: list[str] | None = None  # the folders in which it makes its work folders; None in version 1
    given: tuple[str, ...] = ()  # saved files that go back by a link, by their paths in the session
    since: str | None = None  # the first of several sessions that it concerns; it is stored with the last
    takes_all: bool = False  # of those sessions' changes, none was left out or refused
    options: tuple[str, ...] = ()  # of the command, beyond those that `to` and `since` stand for

    @property
    def session(self) -> SessionFolder:
        return SessionFolder(os.path.dirname(os.path.dirname(self.path)))

    @property
    def number(self) -> str:
        return os.path.basename(self.path)

    def save(self, name: str = PLAN) -> None:
        """After a crash, it is the old file or the new."""
        fields = self._asdict()
        del fields["path"]
        fields["steps"] = [(p, to_stored(c), to_stored(w), *rest) for p, c, w, *rest in self.steps]
        versioned.save(f"{self.path}/{name}", VERSION, fields, durable=True)


def numbers(folder: SessionFolder) -> list[int]:
    """Oldest first. The last may have no plan yet."""
    try:
        names = os.listdir(f"{folder.path}/edits")
    except FileNotFoundError:
        return []
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


def first_format_shelves(folder: SessionFolder) -> list[str]:
    """Each transaction of version 1 has a shelf of its own, and they come before all others."""
    shelves = (f"edits/{number}/{SHELF}" for number in count(1))
    return list(takewhile(lambda shelf: os.path.isdir(f"{folder.path}/{shelf}"), shelves))


def load(folder: SessionFolder, number: int | str, name: str = PLAN) -> Transaction | None:
    path = f"{folder.path}/edits/{number}"
    return versioned.load_if_any(f"{path}/{name}", VERSION, partial(_build, path), advice="")


def newest_first(folder: SessionFolder) -> Iterator[Transaction]:
    """Reads each plan only when it is asked for."""
    return filter(None, (load(folder, number) for number in reversed(numbers(folder))))


def every(folder: SessionFolder) -> list[Transaction]:
    """Oldest first."""
    return list(newest_first(folder))[::-1]


def latest(folder: SessionFolder) -> Transaction | None:
    return next(newest_first(folder), None)


def unfinished(folder: SessionFolder) -> Transaction | None:
    """It can only be the latest, since none begins before the one before it is finished."""
    transaction = latest(folder)
    return transaction if transaction and not transaction.finished else None


def in_force(transactions: list[Transaction]) -> list[Transaction]:
    """Without each redo and the undo that it took back."""
    commands = _commands_in_force(reversed(transactions))
    return [transaction for parts in commands for transaction in parts][::-1]


def without_round_trips(transactions: list[Transaction]) -> list[Transaction]:
    """Without each undo among them that was wholly taken back, and its redo. Oldest first."""
    numbers, taken_back, kept = {each.number for each in transactions}, set(), []
    for parts in _commands(reversed(transactions)):
        if parts[0].kind == "redo" and not parts[0].partial and parts[0].reverses in numbers:
            taken_back.add(parts[0].reverses)
        elif parts[0].number not in taken_back:
            kept += parts
    return kept[::-1]


def undo_to_take_back(folder: SessionFolder) -> Transaction | None:
    """The latest undo that stands, with the steps of its earlier attempts, less those that are redone."""
    parts = next((each for each in _commands_in_force(newest_first(folder)) if each[0].kind == "undo"), None)
    if parts is None:
        return None
    undo, steps = parts[0], dict[str, RestoreStep]()
    for step in (step for part in parts for step in part.steps):
        steps[step.path] = steps.get(step.path, step)._replace(current=step.current)
    later = takewhile(lambda each: each.number != undo.number, newest_first(folder))
    redone = {step.path for each in later if each.reverses == undo.number for step in each.steps}
    return undo._replace(steps=[step for path, step in steps.items() if path not in redone])


def note_joint_undo(folder: SessionFolder, last: SessionFolder) -> None:
    write_atomically(f"{folder.path}/{_UNDONE_WITH}", last.id.encode())


def holder_of_joint_undo(folder: SessionFolder) -> SessionFolder | None:
    """The later session that has stored the latest `undo --since` to take this one in."""
    try:
        with open(f"{folder.path}/{_UNDONE_WITH}", errors="replace") as file:
            name = file.read(64)
    except FileNotFoundError:
        return None
    return folder.sibling(name) if name.isalnum() else None


def joint_undos(folder: SessionFolder) -> list[Transaction]:
    """Each `undo --since` that stands and takes this session in."""
    holder = holder_of_joint_undo(folder)
    found = [each for each in in_force(every(holder)) if each.since] if holder else []
    return [each for each in found if _reaches_back_to(each, folder)] + [
        each for each in in_force(every(folder)) if each.since
    ]


def is_wholly_undone_with_others(folder: SessionFolder) -> bool:
    return any(each.takes_all and each.finished and not each.partial for each in joint_undos(folder))


def _reaches_back_to(joint: Transaction, folder: SessionFolder) -> bool:
    first = folder.sibling(joint.since or "")
    return not os.path.isdir(first.path) or first.info().started <= folder.info().started


def session_to_redo(folder: SessionFolder) -> SessionFolder:
    """The one that holds the latest undo of this session that stands."""
    holder = holder_of_joint_undo(folder)
    joint, own = holder and undo_to_take_back(holder), holder and undo_to_take_back(folder)
    is_later = joint and joint.since and (not own or (own.time or 0) < (joint.time or 0))
    return holder if holder and is_later else folder


def _commands_in_force(newest: Iterable[Transaction]) -> Iterator[list[Transaction]]:
    """A redo that was cut short has not yet taken its undo back."""
    taken_back = set()
    for parts in _commands(newest):
        if parts[0].kind == "redo":
            taken_back.add(None if parts[0].partial else parts[0].reverses)
        elif parts[0].number not in taken_back:
            yield parts


def _commands(newest: Iterable[Transaction]) -> Iterator[list[Transaction]]:
    """One that was cut short counts as a part of the next, if that has the same aim. Newest first."""
    parts: list[Transaction] = []
    for earlier in newest:
        if parts and not (earlier.partial and _aim(earlier) == _aim(parts[0])):
            yield parts
            parts = []
        parts.append(earlier)
    if parts:
        yield parts


def _aim(transaction: Transaction) -> tuple[object, ...]:
    return transaction.kind, transaction.to or 0, transaction.reverses, transaction.since


def standing(folder: SessionFolder) -> list[LedgerEntry]:
    """The net effect on the project of a session's transactions so far."""
    entries: dict[str, LedgerEntry] = {}
    for transaction in every(folder):
        for step in () if transaction.since else transaction.steps:
            entry = entries.setdefault(step.path, LedgerEntry(step.path, step.current, None))
            entry.after = step.wanted
    return list(entries.values())


class _StoredStep(Struct, array_like=True, forbid_unknown_fields=True):
    path: Annotated[str, Meta(min_length=1)]
    current: list[Any] | None
    wanted: list[Any] | None
    link_to: str | None
    fresh: bool
    unit: str | None = None


class _StoredPlan(Struct, forbid_unknown_fields=True):
    kind: TransactionKind
    steps: list[_StoredStep]
    modes: dict[str, Annotated[int, Meta(ge=0, le=0o7777)]]
    finished: bool
    reverses: str | None
    checkpoint: int | None = None
    time: float | None = None
    to: int | None = None
    partial: bool = False
    planned: int = 0
    homes: list[str] | None = None
    given: tuple[str, ...] = ()
    since: str | None = None
    takes_all: bool = False
    options: tuple[str, ...] = ()


def _build(path: str, /, **fields: Any) -> Transaction:
    stored = asdict(convert(fields, _StoredPlan))
    stored["steps"] = [
        RestoreStep(s.path, _state(s.current), _state(s.wanted), s.link_to, s.fresh, s.unit)
        for s in stored["steps"]
    ]
    return Transaction(path, **stored)


def _state(fields: list[Any] | None) -> FileState | None:
    state = from_stored(fields)
    return state and convert(astuple(state), FileState)
