"""The export during a run: its own events as they come, and between them what earlier runs still owe.

A thread does the sending. Once the record is closed, `finish` watches that thread, and leaves it behind as
soon as the collector keeps it waiting. The cursors are on disk, so nothing is lost by that.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux import locks
from sandbox.core.text import plural
from sandbox.export.collector import Collector
from sandbox.export.cursor import CursorFile, owing_sessions, unsent_events
from sandbox.export.delivery import Delivery
from sandbox.export.failures import CollectorError, UnavailableError
from sandbox.export.settings import OtelSettings
from sandbox.record.sessions import SessionFolder

_ANSWER_SECONDS = 0.4  # how long one answer may take, once the record is closed
# A short run ends while this process is still loading. So the first answer is late only when both have
# passed: the first time since the command ended, and the second since the request was sent.
_FIRST_ANSWER_SECONDS, _LEAST_FIRST_ANSWER_SECONDS = 0.35, 0.15
_BACKLOG_SECONDS = 5.0
_TICK_SECONDS = 0.01
_LATER = "the next run or `sandbox export` sends them"


class LiveExport:
    def __init__(self, session: SessionFolder, environ: Mapping[str, str], closed: threading.Event) -> None:
        self._closed, self._settings = closed, OtelSettings(environ)
        self._collector = Collector(self._settings)
        self._own = Delivery(session, self._collector, self._settings)
        self._earlier: list[Delivery] = []
        self._stopped: dict[Delivery, str] = {}  # with the cause; those are left to a later export
        self._outage: str | None = None
        self._interval = (self._settings.number("OTEL_BLRP_SCHEDULE_DELAY") or 1000) / 1000
        self._answer_timeout = (self._settings.number("OTEL_BLRP_EXPORT_TIMEOUT") or 0) / 1000
        self._sending = ThreadPoolExecutor(1).submit(self._send_all)

    def finish(self, longest_seconds: float, show_progress: Callable[[], None]) -> list[str]:
        """Call it once the record is closed. Returns what the user must be told."""
        ended, request, waited = time.monotonic(), None, 0.0
        command_ended = min(self._own.session.info().ended or math.inf, time.time())
        while wait([self._sending], _TICK_SECONDS).not_done:
            show_progress()
            # Counted in ticks, so that a moment in which nothing here ran is not held against the collector.
            previous, request = request, self._collector.open_request
            waited = waited + _TICK_SECONDS if request and request is previous else 0
            if self._is_overdue(waited, time.time() - command_ended):
                return self._notes(self._outage or "no answer in time")
            allowed = (
                max(_BACKLOG_SECONDS, self._answer_timeout) if self._own.cursor.finished else longest_seconds
            )
            if time.monotonic() - ended > min(allowed, longest_seconds):
                return self._notes("out of time")
        self._sending.result()
        return self._notes(self._outage)

    def _is_overdue(self, waited: float, since_end: float) -> bool:
        if self._answer_timeout or self._collector.has_accepted:
            return waited >= (self._answer_timeout or _ANSWER_SECONDS)
        return waited >= _LEAST_FIRST_ANSWER_SECONDS and since_end >= _FIRST_ANSWER_SECONDS

    def _send_all(self) -> None:
        backlog, failures = self._backlog(), 0
        current = None  # the earlier session that is being sent
        while True:
            is_last = self._closed.is_set()
            try:
                has_more = self._send_batch(self._own)
                # Its own events go first: they show whether the collector is sound.
                may_catch_up = not has_more and (self._own.cursor.seq or is_last)
                if may_catch_up and (current := current or next(backlog, None)):
                    has_more = True
                    current = current if self._send_batch(current) else None
            except UnavailableError as error:
                self._outage = str(error)
                # The end cuts a backoff short, for one last try. It does not cut Retry-After short.
                not_before = time.monotonic() + (error.retry_after or 0)
                if is_last or (self._closed.wait(error.delay(failures)) and time.monotonic() < not_before):
                    return
                failures += 1
            except CollectorError as error:
                self._outage = str(error)
                return
            else:
                self._outage, failures = None, 0
                if not has_more:
                    if is_last:
                        return
                    self._closed.wait(self._interval)

    def _send_batch(self, delivery: Delivery) -> bool:
        """Raises only what concerns every session."""
        try:
            return delivery not in self._stopped and delivery.send_batch()
        except CollectorError:
            raise
        except BlockingIOError:  # another exporter has this session
            return False
        except (SandboxError, OSError) as error:
            self._stopped[delivery] = str(error)
            return False

    def _backlog(self) -> Iterator[Delivery]:
        key = self._collector.endpoint.key
        for session in owing_sessions(Folders.at(self._own.session.state_folder)):
            if session == self._own.session or locks.is_held(session.lock):
                continue
            if not CursorFile(session, key).is_complete():
                self._earlier.append(Delivery(session, self._collector, self._settings))
                yield self._earlier[-1]

    def _notes(self, cause: str | None) -> list[str]:
        own, notes = self._own, []
        if unsent := unsent_events(own.file):
            why = self._stopped.get(own) or cause or "another export is sending them"
            total = plural(own.session.info().events or own.cursor.seq + unsent, "event")
            notes.append(f"the collector did not take {unsent:,} of {total} ({why}); {_LATER}")
        elif cause and any(not each.cursor.finished for each in self._earlier):
            notes.append(f"earlier sessions are not all sent ({cause}); {_LATER}")
        elif stopped := [each for each in self._earlier if each in self._stopped]:
            notes.append(
                f"{plural(len(stopped), 'earlier session')} cannot be sent; `sandbox export` says why"
            )
        if refusing := [each for each in (own, *self._earlier) if each.refused]:
            count = plural(sum(each.refused for each in refusing), "event")
            notes.append(
                f"the collector refused {count} for good ({refusing[0].cursor.reason}); see `sandbox export`"
            )
        return notes + ([f"the collector warns: {own.warning}"] if own.warning else [])
