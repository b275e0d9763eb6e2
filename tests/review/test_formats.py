"""File states are types in memory. On disk they are what the first release wrote, byte for byte."""

import json
import os
import struct

import pytest

from sandbox.changes.diff import actors
from sandbox.changes.diff.v1 import journal
from sandbox.changes.diff.v1.journal import FirstTouch, FolderEmptied, SaveAttempt, SaveResult
from sandbox.changes.versions import ledger, spill, transactions
from sandbox.changes.versions.state import FileState
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import Actor, Exec, FileEvent
from sandbox.record.sessions import SessionFolder
from sandbox.record.writer import Writer

NUMBERS = (3, -4, 5, 1, 6, 7)
FILE, LINK, FOLDER = 0o100644, 0o120777, 0o40755
A_FILE = FileState(FILE, *NUMBERS, content_id="o1")
A_LINK = FileState(LINK, *NUMBERS, target=b"a\xff")
STORED_STATES = '[33188,3,-4,5,1,6,7,"o1"],[41471,3,-4,5,1,6,7,"a\\udcff"]'


def record(tag, numbers, name, text):
    return struct.pack("<cIQqQIIIII", tag, *numbers, len(name), len(text)) + name + text


RECORDS = {
    record(b"F", (FILE, *NUMBERS), b"f\xff", b"o1"): FirstTouch(b"f\xff", A_FILE),
    record(b"F", (LINK, *NUMBERS), b"l", b"a\xff"): FirstTouch(b"l", A_LINK),
    record(b"F", [0] * 7, b"new", b""): FirstTouch(b"new", None),
    record(b"E", (FOLDER, *NUMBERS), b"", b""): FolderEmptied(FileState(FOLDER, *NUMBERS)),
    **{
        record(tag, (FILE, *NUMBERS), b"o1", reason.encode()): SaveAttempt(
            result, "o1", FileState(FILE, *NUMBERS), reason
        )
        for tag, result, reason in [
            (b"L", SaveResult.LINKED, ""),
            (b"C", SaveResult.COPIED, ""),
            (b"X", SaveResult.FAILED, "over the budget"),
        ]
    },
}


@pytest.mark.parametrize("tail", [b"", bytes(200), next(iter(RECORDS))[:-1]], ids=["whole", "zeros", "cut"])
def test_the_journal(tmp_path, tail):
    (tmp_path / "journal").write_bytes(b"sandbox journal 1\n" + b"".join(RECORDS) + tail)
    assert list(journal.read(str(tmp_path / "journal"))) == list(RECORDS.values())


def test_a_journal_record_of_no_known_type_is_damage(tmp_path):
    (tmp_path / "journal").write_bytes(b"sandbox journal 1\n" + record(b"?", (FILE, *NUMBERS), b"o1", b""))
    with pytest.raises(SandboxError, match="damaged"):
        list(journal.read(str(tmp_path / "journal")))


def test_the_ledger(tmp_path):
    folder = SessionFolder(str(tmp_path))
    ledger.write(folder, [[ledger.LedgerEntry("p", A_FILE, A_LINK)]])
    row = f'["p",{STORED_STATES},false,"session",null,null,false,null,null,null,null]'
    assert (tmp_path / "ledger").read_text() == f'{{"version":2}}\n[{row}]\n\n'
    assert [(entry.before, entry.after) for entry in ledger.read(folder)] == [(A_FILE, A_LINK)]


def test_the_plan_of_an_undo(tmp_path):
    (path := tmp_path / "edits/2").mkdir(parents=True)
    folder, step = SessionFolder(str(tmp_path)), transactions.RestoreStep("p\udcff", A_FILE, A_LINK)
    steps = json.loads(f'[["p\\udcff",{STORED_STATES},null,false]]')
    first = {"version": 1, "kind": "undo", "steps": steps, "modes": {}, "finished": False, "reverses": None}
    (path / "plan.json").write_text(json.dumps(first))
    assert transactions.every(folder) == [transactions.Transaction(str(path), "undo", [step], {})]

    steps = [step._replace(unit="u\udcff")]
    undo = transactions.Transaction(str(path), "undo", steps, {"\udcff": 0}, checkpoint=3, time=1.5, to=0)
    undo.save()
    (tmp_path / "edits/1").mkdir()
    (tmp_path / "edits/1/plan.json").write_text("an earlier plan is not read")
    assert transactions.unfinished(folder) == transactions.load(folder, 2) == undo

    stored = (path / "plan.json").read_text()
    for good, bad in [('"undo"', '"x"'), ("33188", '"x"'), ('"o1"', "1"), ("1.5", "[]"), ("false", "0")]:
        (path / "plan.json").write_text(stored.replace(good, bad))
        with pytest.raises(SandboxError, match=r"plan\.json is missing or damaged"):
            transactions.unfinished(folder)


def test_what_is_spilled_comes_back_as_its_type(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY", 3)
    states = spill.SpillMap(str(tmp_path), FileState | None)
    for key, state in [(b"file", A_FILE), (b"link", A_LINK), (b"absent", None), (b"file", None)]:
        states.put(key, state)
    assert [(key in states, states.get(key)) for key in (b"link", b"absent", b"file", b"other")] == [
        (True, A_LINK),
        (True, None),
        (True, None),
        (False, None),
    ]


@pytest.mark.parametrize("name", ["plain", os.fsdecode(b"\xff")])
def test_events_are_picked_by_their_fields_and_not_by_their_text(tmp_path, name):
    folder, actor = SessionFolder(str(tmp_path)), Actor(0, 2, "sh")
    writer = Writer(folder.store, folder.id)
    writer.add(Exec(["sh"], "/", None, actor=actor))
    for action, outcome, who in [
        ("read", "done", actor),
        ("delete", "failed", None),
        ("write", "done", actor),
    ]:
        writer.add(FileEvent(action, outcome=outcome, actor=who, path=f"/p/{name}", area="project"))
    writer.add(FileEvent("create", outcome="done", actor=None, path="/p/theirs", area="project"))
    writer.commit()
    with writer.database:  # the same JSON, spelled another way
        writer.database.execute("""UPDATE events SET line = replace(line, '":', '": ')""")
    writer.close()
    found = [(each.action, each.process, each.path) for each in actors.file_operations(folder, "/p")]
    assert found == [("write", 1, name), ("create", None, "theirs")]
    assert list(actors.unexplained(folder, "/p")) == [("create", "theirs")]
