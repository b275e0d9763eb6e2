"""Sessions written straight into a store, for what a real run cannot be made to produce at will."""

import os
import sqlite3
import time
from contextlib import closing
from typing import get_args

from msgspec import structs

from sandbox.changes.versions import ledger
from sandbox.core.folders import Folders
from sandbox.core.ipc.events import Actor, Event
from sandbox.core.policy.reasons import Reason
from sandbox.record import sessions
from sandbox.record.writer import Writer, chain_next, chain_start, replace_changes
from sandbox.report.summary import Tally


def typed_event(kind, action, **fields):
    """From fields as they are stored. The required ones that a test does not care about are empty."""
    of_kind = [each for each in get_args(Event) if each.kind == kind]
    named = [each for each in of_kind if each.action == action]
    (type_,) = named or [each for each in of_kind if "action" in each.__struct_fields__]
    empty = {field.name: None for field in structs.fields(type_) if field.required}
    rule = {"rule": Reason.read(fields["rule"])} if fields.get("rule") else {}
    return type_(**empty | fields | rule | ({} if named else {"action": action}))


class Recording:
    def __init__(self, host, command=("sh",), agent=None, age=60, **info):
        self.project = str(host.project)
        self.folders = Folders.of(host.env)
        self.folder, self._lock = sessions.create(self.folders)
        self.id = self.folder.id
        self.now = time.time() - age
        self.info = sessions.Info(self.id, self.project, list(command), self.now, **info)
        self.folder.save(self.info)
        self.writer = Writer(self.folder.store, self.id)
        self.tally = Tally()
        self._execs = 0
        self.add("session", "start", command=list(command), agent=agent or {}, plan={}, commands={})
        self.root = self.exec(*command, parent=None)

    def add(self, kind, action, outcome="done", by=None, **fields):
        self.now += 0.0001
        event = typed_event(kind, action, time_ns=int(self.now * 1e9), outcome=outcome, actor=by, **fields)
        self.writer.add(event)
        self.tally.add(event)

    def exec(self, *argv, parent=(0,), outcome="done", program=None, **fields):
        actor = Actor(self._execs, self._execs + 2, program or f"/usr/bin/{argv[0]}")
        self._execs += 1
        self.add(
            "process",
            "exec",
            outcome,
            actor,
            argv=list(argv),
            cwd=self.project,
            parent=parent and parent[0],
            **fields,
        )
        return actor

    def file(self, action, path, outcome="done", by=None, area="project", **fields):
        self.add(
            "file",
            action,
            outcome,
            by or self.root,
            path=os.path.join(self.project, path),
            area=area,
            **fields,
        )

    def seq(self, actor):
        return self.writer.seq_of(actor[0])

    def end(self, changes=(), reason="exited", status=0, message=None):
        self.add(
            "session", "end", status=status, reason=reason, message=message, cpu=1.5, peak_memory=2 * 10**7
        )
        replace_changes(self.writer.database, self.tally.counting(changes))
        ledger.write(self.folder, ())  # marks the list of changes as final
        self.info = self.info._replace(
            ended=self.now,
            status=status,
            reason=reason,
            message=message,
            events=self.writer.count,
            head=self.writer.head.hex(),
        )
        self.folder.save(self.info)
        self.summary = self.tally.summary(self.info)
        return self.interrupt()

    def interrupt(self):
        self.writer.close()
        os.close(self._lock)
        return self

    def tamper(self, script):
        with closing(sqlite3.connect(self.folder.store)) as database:
            database.executescript(script)


def rechain(folder, old, new):
    """Edits a record as someone would who also recomputes the chain and its saved head."""
    head = chain_start(folder.id)
    with closing(sqlite3.connect(folder.store)) as database, database:
        for seq, line in database.execute("SELECT seq, line FROM events ORDER BY seq").fetchall():
            head = chain_next(head, line := line.replace(old, new))
            database.execute("UPDATE events SET line = ?, hash = ? WHERE seq = ?", (line, head, seq))
    if (info := folder.info()).head:
        folder.save(info._replace(head=head.hex()))


def with_writes(host, count, **options):
    recording = Recording(host, **options)
    for number in range(count):
        recording.file("write", f"file-{number}")
    return recording.end()
