"""Joins two sets of edits to one text. Unlike git's merge, it takes edits to neighbouring lines."""

from itertools import pairwise
from typing import NamedTuple

from sandbox.changes.diff import lines


class _Replacement(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def merge(base: bytes, one: bytes, other: bytes, *, is_wary: bool = False) -> bytes | None:
    """None if they change the same line in different ways, or add different lines at the same place.

    If it `is_wary`, also if one adds lines right beside the other's edit, which may have added them too.
    """
    old = lines.split_lines(base)
    merged: list[bytes] = []
    taken = 0
    replacements = sorted(_replacements(old, one) | _replacements(old, other))
    if any(b.start < a.end or (a.start, a.end) == (b.start, b.end) for a, b in pairwise(replacements)):
        return None
    if is_wary and any(
        a.end == b.start and (a.start == a.end or b.start == b.end) for a, b in pairwise(replacements)
    ):
        return None
    for start, end, new in replacements:
        merged += (*old[taken:start], *new)
        taken = end
    merged += old[taken:]
    # One side's last line has no ending, and the other's next one would be glued to it.
    return b"".join(merged) if all(line.endswith(b"\n") for line in merged[:-1]) else None


def _replacements(old: list[bytes], text: bytes) -> set[_Replacement]:
    new = lines.split_lines(text)
    return {
        _Replacement(edit.old_start, edit.old_end, tuple(new[edit.new_start : edit.new_end]))
        for edit in lines.edits(old, new)
    }
