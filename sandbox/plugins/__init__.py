"""What a plugin is. docs/plugins.md has an example."""

from collections.abc import Sequence
from typing import Literal

from sandbox.core.ipc.events import About
from sandbox.core.ipc.requests import FIRST_KINDS, Request
from sandbox.record.rows import Record
from sandbox.record.sessions import Info

__all__ = ["Answer", "Info", "Plugin", "Record", "Request"]

# `always` outlasts the session, so it is a person's to give.
Answer = Literal["once", "session", "no"]


class Plugin:
    """Subclass it, and name the subclass in the entry point group `sandbox.plugins`."""

    # `on_request` gets only these. The others are "remote", "push" and "request".
    request_kinds: Sequence[About] = FIRST_KINDS

    def __init__(self, session: Info) -> None:
        self.session = session

    def on_event(self, event: Record) -> None:
        """Called for each event, in order, some time after it happened."""

    def on_request(self, request: Request) -> Answer | None:
        """Called on a thread of its own. None leaves the request to a person."""
        return None

    def close(self) -> None:
        """Called after the last event."""
