"""Prints a session's changes, as a patch or as a table."""

import sys
from collections.abc import Iterator
from stat import S_IMODE

from sandbox.changes.diff.patch import NoPatchError, Patcher, git_mode
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.versions.ledger import LedgerEntry, git_folder_of
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import split
from sandbox.cli.json_output import print_json
from sandbox.cli.pager import page, patch_lines
from sandbox.core.guards.holding.waiting import WaitingChanges
from sandbox.core.text import files_and_folders, plural, printable

_NAMED = 20
_WIDEST_COLUMN = 50


def print_diff(
    review: SessionReview,
    paths: list[str],
    *,
    ignored: bool,
    git: bool,
    stat: bool,
    pager: bool,
    as_json: bool,
) -> None:
    is_chosen = review.selection(paths)
    changed = [e for e in review.entries if e.changed and not e.moved_to]
    chosen = [e for e in changed if is_chosen(e.path) or (e.origin and is_chosen(e.origin))]
    # If the named paths hold only ignored files, those are what the user wants to see.
    if paths and all(entry.ignored for entry in chosen):
        ignored = git = True
    entries = [e for e in chosen if (git if git_folder_of(e.path) else ignored or not e.ignored)]
    notes: list[str] = []
    if as_json:
        print_json(list(_rows(review, entries)))
    elif stat:
        page(_table(review, entries), pager)
    elif sys.stdout.isatty():
        page(patch_lines(_patch(review, entries, notes, binary=False)), pager)
    else:
        sys.stdout.buffer.writelines(_patch(review, entries, notes, binary=True))
    sys.stdout.flush()
    if len(notes) > _NAMED:
        notes[_NAMED:] = [f"and {len(notes) - _NAMED:,} more that the patch lacks; --stat lists them"]
    if not changed:
        notes.append(f"{review.title} changed nothing in the project")
    if len(chosen) > len(entries):
        listed = {entry.path for entry in entries}
        left_out = files_and_folders([is_folder(e.after or e.before) for e in chosen if e.path not in listed])
        unsaved = sum(bool(e.unsaved) for e in chosen) - sum(bool(e.unsaved) for e in entries)
        lost = f", {unsaved:,} of them not saved" if unsaved else ""
        notes.append(f"left out {left_out} in .git or ignored by git{lost}; --all shows them")
    if held := sum(change.waits for change in WaitingChanges(review.folder.path).load()):
        notes.append(f"left out {plural(held, 'held change')}; `sandbox apply --protected` shows them")
    if review.running and review.span.last is None:
        notes.append("the session is still running")
    for note in notes:
        print("sandbox:", printable(note), file=sys.stderr)


def _patch(
    review: SessionReview, entries: list[LedgerEntry], notes: list[str], binary: bool
) -> Iterator[bytes]:
    patcher = Patcher(review, binary)
    occupied = {split(entry.path)[0] for entry in review.entries}
    beyond = []
    for done, entry in enumerate(entries):
        if binary:
            review.progress("comparing", done, len(entries))
        try:
            yield from patcher.lines(entry)
        except NoPatchError as missing:
            notes.append(f"{entry.path} is not in the patch ({entry.change().change}; {missing})")
        else:
            if what := _beyond_a_patch(entry, occupied):
                beyond.append(f"{entry.path} is not in the patch ({what})")
    notes += beyond


def _beyond_a_patch(entry: LedgerEntry, occupied: set[str]) -> str | None:
    before, after = entry.before, entry.after
    if before and after and entry.same_bytes:
        modes = f"mode {S_IMODE(before.mode):o} to {S_IMODE(after.mode):o}"
        return modes if git_mode(before) == git_mode(after) else None
    if git_mode(after or before) or entry.path in occupied:
        return None
    return f"{entry.change().change} {'empty folder' if is_folder(after or before) else 'special file'}"


def _listed(entries: list[LedgerEntry]) -> list[LedgerEntry]:
    """A folder that comes or goes with its files is not named beside them."""
    occupied = {split(entry.path)[0] for entry in entries}
    return [e for e in entries if e.path not in occupied or (e.before and e.after) or e.unsaved]


def _rows(review: SessionReview, entries: list[LedgerEntry]) -> Iterator[dict[str, object]]:
    patcher = Patcher(review)
    for entry in _listed(entries):
        change = patcher.counted(entry).change(patcher.origin(entry))
        yield change._asdict() | {"cause": review.cause(entry), "also_outside": entry.owner == "both"}


def _table(review: SessionReview, entries: list[LedgerEntry]) -> Iterator[str]:
    entries = list(map(Patcher(review).counted, _listed(entries)))
    names = [_name(entry) for entry in entries]
    counts = ["" if e.added is None else f"+{e.added} -{e.removed}" for e in entries]
    width = min(max(map(len, names), default=0), _WIDEST_COLUMN)
    count_width = max(map(len, counts), default=0)
    for entry, name, count in zip(entries, names, counts, strict=True):
        cause = list(filter(None, [review.cause(entry)]))
        cause += [f"(not saved: {entry.unsaved})"] if entry.unsaved else []
        cause += ["(also changed outside the session)"] if entry.owner == "both" else []
        kind = entry.change().change
        yield f"{kind:<8}  {name:<{width}}  {count:<{count_width}}  {' '.join(cause)}".rstrip()
    if entries:
        files = sum(any(state and not is_folder(state) for state in (e.before, e.after)) for e in entries)
        added, removed = sum(e.added or 0 for e in entries), sum(e.removed or 0 for e in entries)
        yield f"{plural(files, 'file')} changed (+{added:,} -{removed:,})"


def _name(entry: LedgerEntry) -> str:
    origin = f"{entry.origin} -> " if entry.origin else ""
    return printable(origin + entry.path + "/" * is_folder(entry.after or entry.before))
