"""Saved versions of files. Equal content is stored once, across files and sessions."""

import hashlib
import os
from contextlib import suppress

from sandbox.changes.versions.file_slice import Content, FileSlice
from sandbox.changes.versions.state import ContentId
from sandbox.core.linux.leases import has_writers
from sandbox.record.sessions import SessionFolder


class ContentStore:
    def __init__(self, folder: SessionFolder) -> None:
        self._originals, self._contents = f"{folder.path}/originals", f"{folder.path}/contents"
        self._shared = folder.shared_store

    def save(
        self, name: ContentId, source: FileSlice, room: int, earlier: ContentId | None = None
    ) -> int | None:
        """The bytes newly taken from the disk; None, with nothing left behind, if that would be over `room`.

        `earlier` is the file's last saved version. A full disk raises OSError, and leaves nothing either.
        """
        self._make_folders()
        blob = self._blob_for(source)
        self.drop(name)
        with suppress(OSError):
            os.link(blob, f"{self._contents}/{name}")
            return 0
        if source.size > room:
            return None
        with FileSlice(os.open(self._contents, os.O_PATH), 0) as folder:
            size = source.save_as(name, folder.fd)
        with suppress(OSError), FileSlice.whole(os.open(f"{self._contents}/{name}", os.O_RDONLY)) as copy:
            os.link(f"{self._contents}/{name}", self._blob_for(copy))
        return size

    def settle(self, name: ContentId) -> None:
        """Moves `originals/<name>` into the store. It is left alone while it has another name or a writer."""
        original, settled = f"{self._originals}/{name}", f"{self._contents}/{name}"
        with suppress(OSError), FileSlice.whole(os.open(original, os.O_RDONLY | os.O_NOFOLLOW)) as source:
            if os.fstat(source.fd).st_nlink > 1 or has_writers(source.fd) is not False:
                return
            self._make_folders()
            blob = self._blob_for(source)
            with suppress(FileExistsError):
                os.link(original, blob)
            os.link(blob, settled)
            os.unlink(original)

    def has(self, name: ContentId) -> bool:
        return bool(name) and os.path.exists(f"{self._contents}/{name}")

    def open(self, name: ContentId) -> Content | None:
        return FileSlice.whole(os.open(f"{self._contents}/{name}", os.O_RDONLY)) if self.has(name) else None

    def same(self, one: ContentId, other: ContentId) -> bool:
        """Both are settled, and equal. It reads no content."""
        paths = (f"{self._contents}/{name}" for name in (one, other))
        return self.has(one) and self.has(other) and os.path.samefile(*paths)

    def drop(self, name: ContentId) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._contents}/{name}")

    def close(self) -> None:
        """It can be used again afterwards."""

    def _make_folders(self) -> None:
        for path in (self._contents, self._shared):
            os.makedirs(path, 0o700, exist_ok=True)

    def _blob_for(self, source: FileSlice) -> str:
        digest = hashlib.sha256()
        for chunk in source.chunks():
            digest.update(chunk)
        return f"{self._shared}/{digest.hexdigest()}"
