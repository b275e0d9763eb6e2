"""Compares two texts line by line, in close to linear time whatever they hold."""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

LARGEST_TEXT = 4 << 20

_LARGEST_TABLE = 40_000  # pairs of lines, for the exact comparison
_PASSES = 20  # over the texts, before what is left counts as replaced


class LineEdit(NamedTuple):
    """The old lines in one range give way to the new lines in another."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def is_text(data: bytes) -> bool:
    return 0 not in data


def split_lines(data: bytes) -> list[bytes]:
    """At line feeds alone, as git does, and with their endings."""
    *whole, last = data.split(b"\n")
    return [line + b"\n" for line in whole] + ([last] if last else [])


def count_lines(data: bytes) -> int:
    # `replace` searches with memchr, which makes this three times as fast as `count`.
    return len(data) - len(data.replace(b"\n", b"")) + (data[-1:] not in (b"", b"\n"))


def count_edits(old: bytes, new: bytes) -> tuple[int, int]:
    """Lines added and removed."""
    if not old:
        return count_lines(new), 0
    if not new:
        return 0, count_lines(old)
    found = edits(split_lines(old), split_lines(new))
    return sum(e.new_end - e.new_start for e in found), sum(e.old_end - e.old_start for e in found)


def edits(old: list[bytes], new: list[bytes]) -> list[LineEdit]:
    """In order. Lines that occur once on each side anchor the comparison, as in git's patience diff."""
    found = []
    effort = _PASSES * (len(old) + len(new)) + 10 * _LARGEST_TABLE
    pending = [LineEdit(0, len(old), 0, len(new))]
    while pending:
        a, a_end, b, b_end = pending.pop()
        while a < a_end and b < b_end and old[a] == new[b]:
            a, b = a + 1, b + 1
        while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
            a_end, b_end = a_end - 1, b_end - 1
        anchors = []
        if a < a_end and b < b_end and effort > 0:
            table = (a_end - a) * (b_end - b)
            effort -= a_end - a + b_end - b
            anchors = _unique_anchors(old[a:a_end], new[b:b_end])
            if not anchors and table <= _LARGEST_TABLE:
                effort -= table
                anchors = _rising(_all_pairs(old[a:a_end], new[b:b_end]))
        if anchors:
            for i, j in reversed(anchors):
                pending.append(LineEdit(a + i + 1, a_end, b + j + 1, b_end))
                a_end, b_end = a + i, b + j
            pending.append(LineEdit(a, a_end, b, b_end))
        elif a < a_end or b < b_end:
            found.append(LineEdit(a, a_end, b, b_end))
    return found


def _unique_anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1}
    return _rising([(i, places[line]) for i, line in enumerate(old) if in_old[line] == 1 and line in places])


def _all_pairs(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    places: dict[bytes, list[int]] = {}
    for j in reversed(range(len(new))):
        places.setdefault(new[j], []).append(j)
    return [(i, j) for i, line in enumerate(old) for j in places.get(line, ())]


def _rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest run of pairs whose second members rise."""
    tops: list[int] = []
    ends: list[int] = []
    previous = []
    for index, (_, j) in enumerate(pairs):
        pile = bisect_left(tops, j)
        previous.append(ends[pile - 1] if pile else -1)
        tops[pile : pile + 1], ends[pile : pile + 1] = [j], [index]
    run, index = [], ends[-1] if ends else -1
    while index >= 0:
        run.append(pairs[index])
        index = previous[index]
    return run[::-1]
