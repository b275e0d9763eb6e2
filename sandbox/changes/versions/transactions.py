"""The stored plan of each `undo`, `undo --redo` and `apply` of a session."""

import os
from typing import Any, Literal, NamedTuple

from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, from_stored, to_stored
from sandbox.core import versioned
from sandbox.record.sessions import SessionFolder

VERSION = 1

TransactionKind = Literal["undo", "redo", "apply"]


class RestoreStep(NamedTuple):
    path: str
    current: FileState | None
    wanted: FileState | None
    link_to: str | None = None  # a path that holds the wanted file by then; its own for a change of mode
    fresh: bool = False


class Transaction(NamedTuple):
    path: str  # its folder
    kind: TransactionKind
    steps: list[RestoreStep]
    modes: dict[str, int]  # of the folders on the way, which are opened up while it works
    finished: bool = False
    reverses: str | None = None  # the number of the undo that a redo takes back

    @property
    def number(self) -> str:
        return os.path.basename(self.path)

    def save(self) -> None:
        fields = self._asdict()
        del fields["path"]
        fields["steps"] = [(p, to_stored(c), to_stored(w), *rest) for p, c, w, *rest in self.steps]
        versioned.save(f"{self.path}/plan.json", VERSION, fields)


def every(folder: SessionFolder) -> list[Transaction]:
    """Oldest first."""
    root = f"{folder.path}/edits"
    numbers = sorted(filter(str.isdigit, os.listdir(root)), key=int) if os.path.isdir(root) else []
    return [_load(f"{root}/{n}") for n in numbers if os.path.exists(f"{root}/{n}/plan.json")]


def in_force(transactions: list[Transaction]) -> list[Transaction]:
    """Without each redo and the undo that it took back."""
    taken_back = {transaction.reverses for transaction in transactions}
    return [
        transaction
        for transaction in transactions
        if transaction.kind != "redo" and transaction.number not in taken_back
    ]


def standing(folder: SessionFolder) -> list[LedgerEntry]:
    """The net effect on the project of a session's transactions so far."""
    entries: dict[str, LedgerEntry] = {}
    for transaction in every(folder):
        for step in transaction.steps:
            entry = entries.setdefault(step.path, LedgerEntry(step.path, step.current, None))
            entry.after = step.wanted
    return list(entries.values())


def _load(path: str) -> Transaction:
    def build(steps: list[list[Any]], **fields: Any) -> Transaction:
        found = [RestoreStep(p, from_stored(c), from_stored(w), *rest) for p, c, w, *rest in steps]
        return Transaction(path, steps=found, **fields)

    return versioned.load(f"{path}/plan.json", VERSION, build)
