"""Saved versions of files. Equal content is stored once, across files and sessions.

    sessions/ID/contents/NAME           a version of up to 1 MiB, as it is
    sessions/ID/contents/NAME.pieces    or the list of its pieces: it is larger, has holes, or was appended to
    sessions/ID/pieces/DIGEST           those pieces
    store/DIGEST                        a further link to each of these files, by which others find it

`save` runs while a call is paused. For a small file it creates one file, as a plain copy does.
"""

import os
from contextlib import suppress
from heapq import nlargest

from sandbox.changes.versions import pieces
from sandbox.changes.versions.blobs import SharedBlobs, create_whole, digest_of
from sandbox.changes.versions.cutting import NoRoomError, PieceBatch, cut, first_piece
from sandbox.changes.versions.file_slice import CHUNK, TEMPORARY, Content, FileSlice
from sandbox.changes.versions.pieces import Extent, PiecedContent
from sandbox.changes.versions.state import ContentId
from sandbox.core.linux.leases import has_writers
from sandbox.record.sessions import SessionFolder

LISTED = ".pieces"

_SMALLEST_EXTENDED = 16 << 10  # below this, a whole copy takes no more than a piece and a list do

# What `settle` may copy in all, and what one file counts for at least. They keep `rm -r` of a big tree cheap.
_SETTLING_ALLOWANCE, _SETTLING_MINIMUM = 256 << 20, 128 << 10


class ContentStore:
    def __init__(self, folder: SessionFolder) -> None:
        self._originals, self._contents = f"{folder.path}/originals", f"{folder.path}/contents"
        self._pieces, self._shared = f"{folder.path}/pieces", folder.shared_store
        self._blobs = SharedBlobs(self._shared)
        self._has_folders = False
        self._allowance = _SETTLING_ALLOWANCE

    def save(
        self, name: ContentId, source: FileSlice, room: int, earlier: ContentId | None = None
    ) -> int | None:
        """The bytes newly taken from the disk; None, with nothing left behind, if that would be over `room`.

        `earlier` is the file's last saved version. A full disk raises OSError, and leaves nothing either.
        A name that is taken keeps its bytes: of two who save one version, the later may have read too late.
        """
        if source.size <= CHUNK and source.data_size == source.size:
            data = source.read()
            if not (earlier and len(data) > _SMALLEST_EXTENDED and self._is_extended(earlier, data)):
                return self.save_bytes(name, data, room)
        return self._save_in_pieces(name, source, room, earlier)

    def save_bytes(self, name: ContentId, data: bytes, room: int, digest: str = "") -> int | None:
        """Like `save`, as one blob. Sessions that give it the same `digest` share it."""
        path = f"{self._contents}/{name}"
        return 0 if os.access(path + LISTED, os.F_OK) else self._put(path, data, room, digest)

    def settle(self, name: ContentId) -> None:
        """Moves `originals/<name>` into the store. It is left alone while it has another name or a writer.

        It is copied: whoever still has a deleted file open can open it again for writing, through /proc.
        So it is also left alone if the copy would take long, or much of the disk.
        """
        original = f"{self._originals}/{name}"
        with suppress(OSError), FileSlice.whole(os.open(original, os.O_RDONLY | os.O_NOFOLLOW)) as source:
            before = os.fstat(source.fd)
            if before.st_nlink > 1 or has_writers(source.fd) is not False:
                return
            was_saved = self.has(name)
            taken = 0 if was_saved else self.save(name, source, self._room_to_settle(source))
            if taken is None:
                return
            self._allowance -= taken and max(taken, _SETTLING_MINIMUM)
            if was_saved or os.fstat(source.fd).st_ctime_ns == before.st_ctime_ns:
                os.unlink(original)
            else:
                self.drop(name)

    def settle_all(self) -> None:
        """The largest first, which gain the most."""
        with suppress(OSError), os.scandir(self._originals) as found:
            sizes = [(each.stat().st_size, each.name) for each in found if not each.name.endswith(TEMPORARY)]
            for _, name in nlargest(_SETTLING_ALLOWANCE // _SETTLING_MINIMUM, sizes):
                self.settle(ContentId(name))

    def has(self, name: ContentId) -> bool:
        path = f"{self._contents}/{name}"
        return bool(name) and (os.access(path, os.F_OK) or os.access(path + LISTED, os.F_OK))

    def open(self, name: ContentId) -> Content | None:
        return self._open(name) if name else None

    def same(self, one: ContentId, other: ContentId) -> bool:
        """Both are settled, and equal. It reads content only if they are of one size, yet not one blob."""
        for suffix in ("", LISTED) if one and other else ():
            with suppress(FileNotFoundError):
                if os.path.samefile(f"{self._contents}/{one}{suffix}", f"{self._contents}/{other}{suffix}"):
                    return True
        if (first := self.open(one)) is None:
            return False
        with first:
            if (second := self.open(other)) is None:
                return False
            with second:
                return first.equals(second)

    def drop(self, name: ContentId) -> None:
        """Its pieces stay as long as the session does, since other versions may use them."""
        for suffix in ("", LISTED):
            with suppress(FileNotFoundError):
                os.unlink(f"{self._contents}/{name}{suffix}")

    def close(self) -> None:
        """It can be used again afterwards."""
        self._has_folders = False

    def _open(self, name: ContentId) -> FileSlice | PiecedContent | None:
        path = f"{self._contents}/{name}"
        try:
            return FileSlice.whole(os.open(path, os.O_RDONLY))
        except FileNotFoundError:
            return PiecedContent.load(path + LISTED, self._pieces)

    def _make_folders(self) -> None:
        for folder in () if self._has_folders else (self._contents, self._shared):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        self._has_folders = True

    def _put(self, path: str, data: bytes, room: int, digest: str = "") -> int | None:
        self._make_folders()
        digest = digest or digest_of(data)
        if self._blobs.link(digest, data, path):
            return 0
        if len(data) > room:
            return None
        if not create_whole(path, data):
            return 0
        self._blobs.publish(digest, path)
        return len(data)

    def _is_extended(self, earlier: ContentId, data: bytes) -> bool:
        if (old := self._open(earlier)) is None:
            return False
        with old:
            is_longer = _SMALLEST_EXTENDED <= old.size < len(data) + isinstance(old, PiecedContent)
            return is_longer and data.startswith(old.read()) and not self._blobs.may_have(digest_of(data))

    def _save_in_pieces(
        self, name: ContentId, source: FileSlice, room: int, earlier: ContentId | None
    ) -> int | None:
        self._make_folders()
        old = self._open(earlier) if earlier else None
        # A file that is far too large is not read to its end, unless it looks like one that we have.
        if not old and source.data_size > room and not self._blobs.may_have(digest_of(first_piece(source))):
            return None
        with suppress(NoRoomError), PieceBatch(self._pieces, self._blobs, room) as batch:
            if isinstance(old, FileSlice):
                with old:
                    old = self._as_first_piece(old.read(), source, batch)
            listing = pieces.encode(*cut(source, old, batch), batch.add)
            if self.has(name):
                return 0
            batch.commit()
            # The list is too small to be refused, once the pieces are there.
            return batch.taken + (self._put(f"{self._contents}/{name}{LISTED}", listing, len(listing)) or 0)
        return None

    def _as_first_piece(self, old: bytes, source: FileSlice, batch: PieceBatch) -> PiecedContent | None:
        """An earlier version that is one blob becomes a piece, if the file still begins with it."""
        if not old or len(old) > source.size or source.first(len(old)).read() != old:
            return None
        piece = batch.add(old)
        batch.commit()
        return PiecedContent(self._pieces, len(old), [Extent(0, len(old), piece, 0)])

    def _room_to_settle(self, source: FileSlice) -> int:
        """On a disk that is nearly full, a restore can only link the file back, and so needs it as it is."""
        disk = os.fstatvfs(source.fd)
        return max(self._allowance, 0) if disk.f_bavail * disk.f_frsize > 4 * source.size + (64 << 20) else -1
