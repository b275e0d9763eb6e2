"""Pairs the files that went away with those that appeared."""

from collections.abc import Callable
from hashlib import sha256
from stat import S_ISLNK, S_ISREG

from sandbox.changes.diff import lines
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState
from sandbox.changes.versions.tree import split

ContentReader = Callable[[FileState | None], bytes | None]

# Past these, not every deleted file is compared with every new one.
_ALL_PAIRS = 2_500
_ALL_PAIRS_BYTES = 8 << 20


def pair(entries: list[LedgerEntry], read: ContentReader) -> None:
    """The very same file first; then, unless git ignores them, equal bytes, then much the same text."""
    gone = [e for e in entries if not e.after and _can_move(e, e.before)]
    new = [e for e in entries if not e.before and _can_move(e, e.after)] if gone else []
    _pair_by(gone, new, lambda _, state: (state.inode, state.content_id, state.target))
    gone, new = ([e for e in side if not e.ignored and _is_small_file(e)] for side in (gone, new))
    sizes = {_state(e).size for e in gone} & {_state(e).size for e in new}

    def digest(_: LedgerEntry, state: FileState) -> bytes | None:
        data = read(state) if state.size in sizes else None
        return sha256(data).digest() if data else None

    def alike(old: LedgerEntry, entry: LedgerEntry) -> bool:
        before, after = read(old.before), read(entry.after)
        if not before or not after or not lines.is_text(before + after):
            return False
        total = lines.count_lines(before) + lines.count_lines(after)
        return sum(lines.count_edits(before, after)) * 2 <= total

    _pair_by(gone, new, lambda e, state: (key := digest(e, state)) and (key, split(e.path)[1]))
    _pair_by(gone, new, digest)
    _pair_by(gone, new, lambda _, state: state.inode, alike)
    _pair_by(gone, new, lambda entry, _: split(entry.path)[1], alike)
    gone, new = [e for e in gone if not e.moved_to], [e for e in new if not e.origin]
    if 0 < len(gone) * len(new) <= _ALL_PAIRS and sum(_state(e).size for e in gone + new) <= _ALL_PAIRS_BYTES:
        _pair_the_closest(gone, new, read, alike)


def _pair_the_closest(
    gone: list[LedgerEntry],
    new: list[LedgerEntry],
    read: ContentReader,
    fits: Callable[[LedgerEntry, LedgerEntry], bool],
) -> None:
    texts = {entry: set((read(entry.before) or b"").splitlines()) for entry in gone}
    for entry in new:
        own = set((read(entry.after) or b"").splitlines())
        old = max(texts, key=lambda candidate: len(own & texts[candidate]), default=None)
        if old and fits(old, entry):
            old.moved_to, entry.origin = entry.path, old.path
            del texts[old]


def _pair_by(
    gone: list[LedgerEntry],
    new: list[LedgerEntry],
    key: Callable[[LedgerEntry, FileState], object],
    fits: Callable[[LedgerEntry, LedgerEntry], bool] = lambda *_: True,
) -> None:
    """An entry whose key is None stays single."""
    waiting: dict[object, list[LedgerEntry]] = {}
    for entry in gone if new else ():
        if not entry.moved_to and (found := key(entry, _state(entry))) is not None:
            waiting.setdefault(found, []).append(entry)
    for entry in new if waiting else ():
        candidates = None if entry.origin else waiting.get(key(entry, _state(entry)))
        if candidates and candidates[-1].ignored == entry.ignored and fits(candidates[-1], entry):
            old = candidates.pop()
            old.moved_to, entry.origin = entry.path, old.path


def _state(entry: LedgerEntry) -> FileState:
    state = entry.before or entry.after
    assert state
    return state


def _can_move(entry: LedgerEntry, state: FileState | None) -> bool:
    return state is not None and entry.owner != "unknown" and (S_ISREG(state.mode) or S_ISLNK(state.mode))


def _is_small_file(entry: LedgerEntry) -> bool:
    return S_ISREG(_state(entry).mode) and _state(entry).size <= lines.LARGEST_TEXT
