"""What the record says of a session's changes after the fact."""

import sqlite3
from contextlib import closing

import pytest

from tests.audit.records import Recording
from tests.review.test_undo import paused, process_of, resume
from tests.support.host import eventually, write


def undone(host):
    return host.report()["session"]["undone"]


def test_a_session_is_marked_while_its_undo_stands(host):
    host.repository({"a": "old\n", "b": "old\n"})
    host.run("echo new | tee a b; git commit -qam new", check=True)
    assert undone(host) is None and "undone" not in host.sandbox("report").stdout
    host.sandbox("undo", "--yes", "--path", "a", check=True)
    assert undone(host) == "part" and "Changes, since partly undone: 2 files" in host.sandbox("report").stdout
    host.sandbox("undo", "--yes", check=True)
    assert undone(host) == "all" and "Changed, since undone" in host.sandbox("report", "--brief").stdout
    for left in ("part", None):
        host.sandbox("undo", "--yes", "--redo", check=True)
        assert undone(host) == left


def test_a_staged_session_is_undone_once_all_that_was_applied_is(host):
    host.run("touch a b", "--stage", check=True)
    host.sandbox("apply", "--yes", "--path", "a", check=True)
    assert undone(host) is None
    host.sandbox("undo", "--yes", check=True)
    assert undone(host) == "all"
    host.sandbox("apply", "--yes", check=True)
    assert undone(host) is None


def test_a_rename_by_the_user_is_listed_with_no_process(host):
    file = write(host.project / "a", "old\n")
    session = paused(host, "touch b")
    file.rename(host.project / "c")
    eventually(lambda: host.events(path=str(file)))
    resume(session)
    changes = [(c["path"], c["change"], c["process"] is None) for c in host.report()["changes"]]
    assert changes == [("a", "deleted", True), ("b", "created", False), ("c", "created", True)]


@pytest.mark.parametrize("level", ["full", "reads"])
def test_the_last_process_to_write_is_named(host, level):
    write(host.project / "a", "old\n")
    script = "echo 1 >> a; echo 2 >> a; sh -c 'read line < a; echo 3 >> a'; cat a"
    host.run(script, "--observe", level, check=True)
    (change,) = host.report()["changes"]
    assert change["process"] == process_of(host, "sh", "-c", "read line < a; echo 3 >> a")


def test_a_list_of_changes_that_cannot_be_stored_is_a_gap(host):
    recording = Recording(host).interrupt()
    with closing(sqlite3.connect(recording.folder.store)) as database:
        database.executescript("DROP TABLE changes; CREATE VIEW changes AS SELECT 1 AS line WHERE 0")
    gaps = [item["subject"] for item in host.report()["attention"] if item["kind"] == "gap"]
    assert len(gaps) == 1 and "could not be brought up to date: cannot write" in gaps[0]
