"""Takes one session's events to one collector, a batch at a time.

Each batch is sent under the cursor's lock, and starts from the cursor on disk. So any number of exporters
can share a session, and one that is killed costs at most a batch sent twice.

A batch that is refused as bad data is never sent again. Its halves are, and theirs, until the bad events
stand alone. Those are counted, and the cursor moves past them.
"""

from sandbox.core.errors import SandboxError
from sandbox.export.collector import Collector
from sandbox.export.cursor import CursorFile, ExportCursor
from sandbox.export.encoding import LogEncoder, resource_of
from sandbox.export.failures import BadDataError, ServerError
from sandbox.export.settings import OtelSettings
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, EventBatch, Store, parse_lines

BATCH_EVENTS = 512
# Finding one bad event takes ten requests. A collector that refuses everything must not get one for each.
_MOST_REFUSALS_IN_A_ROW = 32


class Delivery:
    def __init__(self, session: SessionFolder, collector: Collector, settings: OtelSettings) -> None:
        self.session = session
        self.file = CursorFile(session, collector.endpoint.key)
        self.cursor = ExportCursor(collector.endpoint.name)
        self.sent = self.refused = 0  # by this object
        self.warning = ""  # the collector's last, about events that it took
        self._collector, self._settings = collector, settings
        self._encoder = LogEncoder(settings)
        self._refusals_in_a_row = 0

    def send_batch(self, wait: bool = False) -> bool:
        """Returns whether there was one. Without `wait`, it raises BlockingIOError if another is sending."""
        with self.file.locked(wait):
            self.cursor = self.file.load() or self.cursor
            if self.cursor.finished:
                return False
            # Before the store is read, or the last events could come in between.
            is_over, info = self.session.state() != "running", self.session.info()
            if self.cursor.resource is None:
                # Saved before anything is sent, so that the events are owed even if this export fails.
                self._save(self.cursor._replace(resource=resource_of(info, self._settings)))
            if batch := self._next_batch():
                self._deliver(batch, info.project, is_suspect=self.cursor.failed_at == self.cursor.seq)
                if self.cursor.seq == info.events:
                    self._save(self.cursor._replace(finished=True))
            elif info.events is not None and self.cursor.seq < info.events:
                raise DamagedError(self.session, "its end is cut off; see `sandbox verify`")
            elif is_over or info.events is not None:
                self._save(self.cursor._replace(finished=True))
            return batch is not None

    def _next_batch(self) -> EventBatch | None:
        seq, head = self.cursor.seq, self.cursor.head
        with Store(self.session) as store:
            # To go on would give the collector the forged chain's head, and make that chain look true.
            if head and (store.head_after(seq) or b"").hex() != head:
                raise SandboxError(f"its record was altered after event {seq:,} was exported")
            batch = store.intact_batch(seq, BATCH_EVENTS) or next(store.batches(seq), None)
        return batch and batch.part(slice(BATCH_EVENTS))

    def _deliver(self, batch: EventBatch, project: str, is_suspect: bool) -> None:
        try:
            events = zip(parse_lines(batch.lines), batch.hashes, strict=True)
            request = self._encoder.request(events, self.cursor.resource or {}, project)
        except (ValueError, LookupError, TypeError, AttributeError):
            self._narrow_down(batch, project, is_suspect, "a line of the record is no event")
            return
        try:
            receipt = self._collector.post(request)
        except BadDataError as error:
            self._narrow_down(batch, project, is_suspect, str(error))
        except ServerError as error:
            # The batch is to blame only if it failed in an earlier export too, and others are being taken.
            if not (is_suspect and self._collector.has_accepted):
                self._save(self.cursor._replace(failed_at=self.cursor.seq))
                raise
            self._narrow_down(batch, project, is_suspect, str(error))
        else:
            self._refusals_in_a_row = 0
            self.warning = self.warning if receipt.rejected else receipt.message or self.warning
            self._advance(batch, min(receipt.rejected, len(batch.seqs)), receipt.message or "no reason given")

    def _narrow_down(self, batch: EventBatch, project: str, is_suspect: bool, reason: str) -> None:
        self._refusals_in_a_row += 1
        if not (half := len(batch.seqs) // 2) or self._refusals_in_a_row > _MOST_REFUSALS_IN_A_ROW:
            self._advance(batch, len(batch.seqs), reason)
        else:
            self._deliver(batch.part(slice(half)), project, is_suspect)
            self._deliver(batch.part(slice(half, None)), project, is_suspect)

    def _advance(self, batch: EventBatch, rejected: int, reason: str) -> None:
        cursor = self.cursor
        unreadable = batch.seqs[-1] - cursor.seq - len(batch.seqs)
        if lost := rejected + unreadable:
            reason = reason if rejected else "the record is damaged; see `sandbox verify`"
            cursor = cursor._replace(refused=cursor.refused + lost, reason=reason)
        self._save(cursor._replace(seq=batch.seqs[-1], head=batch.hashes[-1].hex()))
        self.sent += len(batch.seqs) - rejected
        self.refused += lost

    def _save(self, cursor: ExportCursor) -> None:
        self.file.save(cursor)
        self.cursor = cursor
