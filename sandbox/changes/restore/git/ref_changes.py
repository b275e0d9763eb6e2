"""What a restore means for each ref, however git stores them."""

from typing import NamedTuple, Protocol

from sandbox.changes.restore.draft import UnsoundError
from sandbox.changes.restore.git.object_finder import ObjectFinder
from sandbox.changes.versions.tree import parents

UNKNOWN = "?"  # in place of a value that lay in a file which someone else has replaced


class RefChange(NamedTuple):
    """Each value is a hex id, `ref: NAME`, UNKNOWN, or None where there is no such ref."""

    name: str
    expected: str | None
    wanted: str | None


class RefBackend(Protocol):
    """The refs of one git folder."""

    def names(self) -> set[str]: ...
    def value(self, name: str) -> str | None: ...
    def changes(self) -> list[RefChange]: ...

    def write(self, values: dict[str, str | None], doubt: str | None, objects: ObjectFinder) -> list[str]:
        """Replaces the requests for its files by ones that set `values`, and returns their paths."""


def judge(
    changes: list[RefChange], backend: RefBackend, objects: ObjectFinder
) -> tuple[dict[str, str | None], str | None]:
    """The values to set, and a reason to doubt them that force overrides."""
    values: dict[str, str | None] = {}
    doubt = None
    for name, expected, wanted in changes:
        now = backend.value(name)
        if wanted == UNKNOWN and now is not None:
            if not name.startswith("refs/"):
                raise UnsoundError(
                    f"git has repacked its refs since, so what {name} held before is not known"
                )
            doubt = doubt or f"git has repacked its refs since, so it is not known whether {name} is new"
            values[name] = None
        elif wanted not in (now, UNKNOWN):
            objects.require([wanted], name)
            doubt = doubt or (
                None if now == expected else f"part of its repository has changed since: {name}"
            )
            values[name] = wanted
    new = {name for name, value in values.items() if value}
    names = {name for name in backend.names() if name not in values} | new if new else set()
    for name in names:
        for parent in filter(names.__contains__, parents(name)):
            if name in new or parent in new:
                raise UnsoundError(f"git cannot hold both {parent} and {name}; rename the one that is there")
    return values, doubt
