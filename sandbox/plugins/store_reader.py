"""A plugin of our own that reads the store at its own pace, in place of `on_event`."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from sandbox.plugins import Plugin
from sandbox.record.sessions import SessionFolder


class StoreReader(Plugin, ABC):
    @abstractmethod
    def reads_the_store(self) -> bool: ...

    @abstractmethod
    def read(
        self, folder: SessionFolder, closed: threading.Event, show_progress: Callable[[], None]
    ) -> list[str]:
        """Returns what the user must be told. Once `closed` is set, it is killed unless it shows progress."""
