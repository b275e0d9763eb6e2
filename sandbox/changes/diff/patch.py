"""A session's changes as a patch that `git apply` takes."""

import os
import zlib
from base64 import b85encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from hashlib import sha1
from stat import S_IFMT, S_ISLNK
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from msgspec.structs import replace

from sandbox.changes.diff import lines
from sandbox.changes.diff.review import HIDDEN, SessionReview
from sandbox.changes.diff.stage_bases import MergeSide, StageBases, side_of
from sandbox.changes.stage import stages
from sandbox.changes.timeline.timeline import CheckpointSpan
from sandbox.changes.versions.file_slice import Content
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_file, same_content
from sandbox.changes.versions.tree import is_outside
from sandbox.record.rows import Change
from sandbox.record.sessions import SessionFolder

_CONTEXT = 3
_LINE_LENGTHS = (ascii_uppercase + ascii_lowercase).encode()  # git's letters for 1 to 52 bytes
_ESCAPES = {ord(c): b"\\" + e.encode() for c, e in zip('\t\n"\\', 'tn"\\', strict=True)}


class NoPatchError(Exception):
    """Says why a change cannot be shown. It is raised before any of its lines is given."""


class GitBlob(NamedTuple):
    path: str
    mode: int  # as git knows it; 0 where there is no file
    data: bytes | Content = b""

    @property
    def size(self) -> int:
        return len(self.data) if isinstance(self.data, bytes) else self.data.size

    def chunks(self) -> Iterable[bytes]:
        return [self.data] if isinstance(self.data, bytes) else self.data.chunks()

    def blob_id(self) -> bytes:
        digest = sha1(b"blob %d\0" % self.size, usedforsecurity=False)
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest().encode() if self.mode else b"0" * 40

    def label(self, prefix: str) -> bytes:
        return _quoted(prefix + self.path) + b"\t" * (" " in self.path) if self.mode else b"/dev/null"


class Patcher:
    def __init__(self, review: SessionReview, binary: bool = True) -> None:
        self._review = review
        self._binary = binary
        self._origins = {entry.path: entry for entry in review.entries if entry.moved_to}

    def origin(self, entry: LedgerEntry) -> LedgerEntry:
        return self._origins[entry.origin] if entry.origin else entry

    def lines(self, entry: LedgerEntry) -> Iterator[bytes]:
        """None for a change that git has no words for, such as that of a folder."""
        origin = self.origin(entry)
        before, after = (state if git_mode(state) else None for state in (origin.before, entry.after))
        if entry.owner == "unknown":
            raise NoPatchError(entry.unsaved)
        if self._review.is_hidden(entry):
            raise NoPatchError(HIDDEN)
        if before and after and (entry.same_bytes or same_content(before, after)):
            if entry.origin or git_mode(before) != git_mode(after):
                yield from _header(
                    GitBlob(origin.path, git_mode(before)), GitBlob(entry.path, git_mode(after)), True
                )
            return
        with ExitStack() as opened:
            if base := self._staged_base(origin):
                old = GitBlob(origin.path, _file_mode(base.mode), base.data)
            else:
                old = self._side(origin.path, before, origin.unsaved, opened)
            new = self._side(entry.path, after, None, opened)
            if before or after:
                yield from patch_between(old, new, self._binary)

    def counted(self, entry: LedgerEntry) -> LedgerEntry:
        """With the line counts of its patch, where the ledger could not know them."""
        is_uncounted = entry.added is None and not entry.ignored
        base = self._staged_base(self.origin(entry)) if is_uncounted else None
        if not base or self._review.is_hidden(entry):
            return entry
        new = side_of(entry.after, self._review.contents) if entry.after else MergeSide(0, b"")
        if not (new and lines.is_text(base.data + new.data)):
            return entry
        added, removed = lines.count_edits(base.data, new.data)
        return replace(entry, added=added, removed=removed)

    def _staged_base(self, entry: LedgerEntry) -> MergeSide | None:
        """Against a file that the user edited during the run, a stage would seem to revert that edit."""
        if entry.owner != "both" or not is_file(entry.before) or is_outside(entry.path) or not self._bases:
            return None
        return self._bases.of(entry.path, as_at_its_end=True)

    @cached_property
    def _bases(self) -> StageBases | None:
        """They go with the stage."""
        review = self._review
        if not (review.info.stage and (stage := stages.stage_of(review.folder, review.info.stage)).exists()):
            return None
        review.close_with((bases := StageBases(review, stage)).close)
        return bases

    def _side(self, path: str, state: FileState | None, unsaved: str | None, opened: ExitStack) -> GitBlob:
        if state is None or not is_file(state):
            return GitBlob(path, git_mode(state), state.target if state else b"")
        source = None if unsaved else self._review.contents.open(state)
        if source is None:
            raise NoPatchError(
                f"not saved: {unsaved}" if unsaved else "no copy was kept, and it has changed since"
            )
        opened.callback(source.close)
        return GitBlob(path, git_mode(state), source.read() if source.size <= lines.LARGEST_TEXT else source)


def patch_between(old: GitBlob, new: GitBlob, binary: bool) -> Iterator[bytes]:
    if old.mode and new.mode and S_IFMT(old.mode) != S_IFMT(new.mode):
        yield from patch_between(old, GitBlob(old.path, 0), binary)
        yield from patch_between(GitBlob(new.path, 0), new, binary)
        return
    old_id, new_id = old.blob_id(), new.blob_id()
    yield from _header(old, new, old_id == new_id)
    if old_id == new_id:
        return
    mode = b" %o" % old.mode if old.mode == new.mode else b""
    before, after = old.data, new.data
    if isinstance(before, bytes) and isinstance(after, bytes) and lines.is_text(before + after):
        yield b"index %s..%s%s\n" % (old_id[:12], new_id[:12], mode)
        if before or after:
            yield from (b"--- %s\n" % old.label("a/"), b"+++ %s\n" % new.label("b/"))
            yield from _hunks(lines.split_lines(before), lines.split_lines(after))
    elif binary:
        yield from (b"index %s..%s%s\n" % (old_id, new_id, mode), b"GIT binary patch\n")
        yield from _literal(new)
        yield from _literal(old)
    else:
        yield f"Binary file: {old.size:,} bytes before, {new.size:,} after\n".encode()


class SpanPatches(NamedTuple):
    """For reading, not for applying: with a line in place of binary data."""

    folder: SessionFolder

    @contextmanager
    def between(self, first: int, last: int | None) -> Iterator[list[tuple[Change, Callable[[], str]]]]:
        """Each changed file from one checkpoint to another, with what makes its patch."""
        with SessionReview(self.folder, span=CheckpointSpan(first, last)) as review:
            patcher = Patcher(review, binary=False)
            yield [
                (patcher.counted(entry).change(patcher.origin(entry)), partial(_readable, patcher, entry))
                for entry in review.entries
                if entry.changed and not entry.moved_to
            ]


def _readable(patcher: Patcher, entry: LedgerEntry) -> str:
    try:
        return os.fsdecode(b"".join(patcher.lines(entry)))
    except NoPatchError as missing:
        return f"Not shown: {missing}\n"


def file_patches(folder: SessionFolder) -> Iterator[tuple[Change, str]]:
    """Of the whole session, without ignored files."""
    if os.path.isdir(folder.info().project):
        with SpanPatches(folder).between(0, None) as changes:
            yield from ((change, text) for change, make in changes if not change.ignored and (text := make()))


def git_mode(state: FileState | None) -> int:
    if state and is_file(state):
        return _file_mode(state.mode)
    return 0o120000 if state and S_ISLNK(state.mode) else 0


def _file_mode(mode: int) -> int:
    return 0o100755 if mode & 0o100 else 0o100644


def _header(old: GitBlob, new: GitBlob, same_bytes: bool) -> Iterator[bytes]:
    yield b"diff --git %s %s\n" % (_quoted("a/" + old.path), _quoted("b/" + new.path))
    if not old.mode:
        yield b"new file mode %o\n" % new.mode
    elif not new.mode:
        yield b"deleted file mode %o\n" % old.mode
    elif old.mode != new.mode:
        yield from (b"old mode %o\n" % old.mode, b"new mode %o\n" % new.mode)
    if old.path != new.path:
        yield from [b"similarity index 100%\n"] * same_bytes
        yield from (b"rename from %s\n" % _quoted(old.path), b"rename to %s\n" % _quoted(new.path))


def _quoted(path: str) -> bytes:
    raw = os.fsencode(path)
    if path.isprintable() and not any(mark in path + "/" for mark in ('"', "\\", "  ", " /")):
        return raw
    return b'"%s"' % b"".join(_ESCAPES.get(b) or (b"%c" if 32 <= b < 127 else b"\\%03o") % b for b in raw)


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    groups: list[list[lines.LineEdit]] = []
    for edit in lines.edits(old, new):
        if groups and edit.old_start - groups[-1][-1].old_end <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        first, last = group[0], group[-1]
        lead, tail = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
        old_range = _range(first.old_start - lead, last.old_end + tail)
        yield b"@@ -%s +%s @@\n" % (old_range, _range(first.new_start - lead, last.new_end + tail))
        position = first.old_start - lead
        for edit in group:
            yield from _marked(b" ", old[position : edit.old_start])
            yield from _marked(b"-", old[edit.old_start : edit.old_end])
            yield from _marked(b"+", new[edit.new_start : edit.new_end])
            position = edit.old_end
        yield from _marked(b" ", old[position : position + tail])


def _range(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, some: list[bytes]) -> Iterator[bytes]:
    for line in some:
        if line.endswith(b"\n"):
            yield mark + line
        else:
            yield from (mark + line + b"\n", b"\\ No newline at end of file\n")


def _literal(side: GitBlob) -> Iterator[bytes]:
    yield b"literal %d\n" % side.size
    width = len(_LINE_LENGTHS)
    packer, packed = zlib.compressobj(), b""
    for chunk in side.chunks():
        packed += packer.compress(chunk)
        whole = len(packed) - len(packed) % width
        yield from _base85(packed[:whole])
        packed = packed[whole:]
    yield from _base85(packed + packer.flush())
    yield b"\n"


def _base85(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), len(_LINE_LENGTHS)):
        part = data[start : start + len(_LINE_LENGTHS)]
        yield b"%c%s\n" % (_LINE_LENGTHS[len(part) - 1], b85encode(part, pad=True))
