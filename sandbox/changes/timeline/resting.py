"""The observer's note of since when no call has changed a file: eight bytes, or zeros while calls come."""

import os
import time
from contextlib import suppress

from sandbox.record.sessions import SessionFolder

_NAME = "resting"


class RestMark:
    def __init__(self, folder: SessionFolder) -> None:
        self.is_set = False
        self._path, self._fd = f"{folder.path}/{_NAME}", -1

    def set(self) -> None:
        if self._fd < 0:
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        os.pwrite(self._fd, time.time_ns().to_bytes(8), 0)
        self.is_set = True

    def clear(self) -> None:
        os.pwrite(self._fd, bytes(8), 0)
        self.is_set = False

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)


def resting_since(folder: SessionFolder) -> float | None:
    with suppress(FileNotFoundError), open(f"{folder.path}/{_NAME}", "rb") as mark:
        return int.from_bytes(mark.read(8)) / 1e9 or None
    return None
