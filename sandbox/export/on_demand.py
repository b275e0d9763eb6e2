"""`sandbox export`: sends what is owed now, and waits for the answers."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from time import monotonic, sleep
from typing import TypedDict

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.export.collector import Collector
from sandbox.export.cursor import CursorFile, ExportCursor, incomplete_cursors, owing_sessions, unsent_events
from sandbox.export.delivery import Delivery
from sandbox.export.failures import CollectorError, UnavailableError
from sandbox.export.settings import OtelSettings
from sandbox.record.sessions import SessionFolder

_MOST_RETRIES = 3
_LONGEST_WAIT_SECONDS = 60


class ExportResult(TypedDict):
    session: str
    endpoint: str | None
    sent: int
    refused: int  # for good, now or earlier
    unsent: int
    error: str | None  # what went wrong this time
    warning: str | None


def export_sessions(
    folders: Folders,
    named: SessionFolder | None,
    environ: Mapping[str, str],
    again: bool,
    redirect: bool,
    progress: Callable[[int], None] = lambda sent: None,
) -> list[ExportResult]:
    """The named session, or each of which a collector lacks something, oldest first."""
    if (settings := OtelSettings(environ)).is_disabled:
        raise SandboxError("OTEL_SDK_DISABLED is true; unset it to export")
    with closing(Collector(settings)) as collector:
        export = _Export(collector, settings, progress)
        results = []
        for session in [named] if named else owing_sessions(folders):
            owed = incomplete_cursors(session)
            elsewhere = [file for file in owed if file.key != collector.endpoint.key]
            if named or redirect or elsewhere != owed:
                results.append(export.send(session, again, elsewhere if redirect else []))
            if not (named or redirect):
                results += (_meant_elsewhere(file) for file in elsewhere)
        return results


class _Export:
    def __init__(self, collector: Collector, settings: OtelSettings, progress: Callable[[int], None]) -> None:
        self._collector, self._settings, self._progress = collector, settings, progress
        self._outage: CollectorError | None = None  # which the remaining sessions would meet too
        self._sent = 0

    def send(self, session: SessionFolder, again: bool, replaced: list[CursorFile]) -> ExportResult:
        delivery, error = Delivery(session, self._collector, self._settings), None
        try:
            if again or replaced:
                self._restart(delivery, again, replaced)
            delivery.cursor = delivery.file.load() or delivery.cursor
            if self._outage and not delivery.cursor.finished:
                raise self._outage
            while self._send_batch(delivery):
                self._progress(self._sent + delivery.sent)
        except (SandboxError, OSError) as failure:
            error = str(failure)
            if isinstance(failure, CollectorError):
                self._outage = failure
        self._sent += delivery.sent
        cursor = delivery.cursor
        return ExportResult(
            session=session.id,
            endpoint=cursor.endpoint,
            sent=delivery.sent,
            refused=cursor.refused,
            unsent=unsent_events(delivery.file),
            error=error or (cursor.reason if delivery.refused else None),
            warning=delivery.warning or (None if delivery.refused else cursor.reason),
        )

    def _restart(self, delivery: Delivery, again: bool, replaced: list[CursorFile]) -> None:
        with delivery.file.locked(wait=True):
            own = delivery.file.load_if_sound()
            if again or not own:
                earlier = filter(None, [own, *(file.load_if_sound() for file in replaced)])
                resource = next((each.resource for each in earlier), None)
                delivery.file.save(ExportCursor(self._collector.endpoint.name, resource=resource))
        for file in replaced:
            with file.locked(wait=True):
                os.unlink(file.path)

    def _send_batch(self, delivery: Delivery) -> bool:
        failures, began = 0, monotonic()
        while True:
            try:
                return delivery.send_batch(wait=True)
            except UnavailableError as error:
                delay = error.delay(failures)
                patience = _LONGEST_WAIT_SECONDS if error.retry_after else self._collector.timeout
                if failures == _MOST_RETRIES or monotonic() + delay > began + patience:
                    raise
            failures += 1
            sleep(delay)


def _meant_elsewhere(file: CursorFile) -> ExportResult:
    cursor = file.load_if_sound()
    endpoint = cursor.endpoint if cursor else None
    return ExportResult(
        session=file.session.id,
        endpoint=endpoint,
        sent=0,
        refused=cursor.refused if cursor else 0,
        unsent=unsent_events(file),
        error=f"meant for {endpoint or 'another collector'}; to send it to this one instead: --redirect",
        warning=None,
    )
