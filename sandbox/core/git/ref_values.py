"""What a git folder's refs hold, from its files: loose and packed refs, or reftables. It does no I/O."""

import os
import re
from collections.abc import Mapping

from sandbox.core.git import refs, reftable
from sandbox.core.git.errors import GitFormatError

BRANCHES = "refs/heads/"
TABLES = "reftable/tables.list"
SYMBOLIC = "ref: "

_DEEPEST_SYMBOLIC = 5  # git's own limit
_BAD_IN_A_BRANCH = re.compile(
    r"[\0-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|\Z)|[/.]\Z|^[/-]|^(@|HEAD|)\Z"
)


def is_branch_name(name: str) -> bool:
    """As `git check-ref-format --branch` says."""
    return not _BAD_IN_A_BRANCH.search(name)


def values_in(files: Mapping[str, bytes]) -> dict[str, str]:
    """`files` are by their paths in the git folder. Each value is a hex id, or `ref: NAME`."""
    found: dict[str, str | None] = {}
    if TABLES in files:
        for name in os.fsdecode(files[TABLES]).split():
            if (table := files.get(f"reftable/{name}")) is None:
                raise GitFormatError("one of its reftables is missing")
            found |= reftable.parse(table).refs
    else:
        found |= refs.packed(files.get("packed-refs", b""))
        for path, data in files.items():
            if path == "HEAD" or (path.startswith("refs/") and not path.endswith(".lock")):
                found[path] = os.fsdecode(data.strip())
    return {name: value for name, value in found.items() if value}


def resolved(values: Mapping[str, str], name: str) -> tuple[str, str | None]:
    """The ref that `name` leads to, and its id. A branch that has no commit yet has none."""
    for _ in range(_DEEPEST_SYMBOLIC):
        if (value := values.get(name)) is None or refs.is_id(value):
            return name, value
        if not value.startswith(SYMBOLIC):
            break
        name = value.removeprefix(SYMBOLIC)
    raise GitFormatError(f"{name} names no commit")
