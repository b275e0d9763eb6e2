"""A database with its logs, and the two ends of a move or a conversion, go back together or not at all."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile

import pytest

from sandbox.changes.versions import transactions
from sandbox.record.sessions import SessionFolder
from tests.review.test_repositories import refused
from tests.review.test_undo import WITH_PYTHON
from tests.review.trees import exactly, snapshot
from tests.support.host import PYTHON, write

# It keeps the database open until its input ends. `os._exit` leaves the log as a crash would.
CLIENT = """import os, sqlite3, sys
database = sqlite3.connect("app.db", isolation_level=None)
database.executescript(sys.argv[1])
print("ready", flush=True)
sys.stdin.read()
database.close() if sys.argv[2] == "close" else os._exit(0)"""
CREATE = "PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1), (2)"


def on_host(host, script, end="close"):
    host.outside(PYTHON, "-c", CLIENT, script, end, check=True)


def inside(host, script, end="close", *flags):
    host.sandbox("run", *WITH_PYTHON, *flags, PYTHON, "-c", CLIENT, script, end, check=True)


@contextlib.contextmanager
def server(host, script, end):
    command = [sys.executable, "-c", CLIENT, script, end]
    with subprocess.Popen(
        command, cwd=host.project, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"ready\n"
        yield


def rows(host):
    with contextlib.closing(sqlite3.connect(host.project / "app.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [row[0] for row in database.execute("SELECT * FROM t")]


@pytest.mark.parametrize("flags", [(), ("--stage",)])
def test_a_database_is_not_put_under_a_log_that_someone_else_wrote(host, flags):
    on_host(host, CREATE)
    inside(host, "CREATE TABLE u (n); INSERT INTO t VALUES (3)", "close", *flags)
    on_host(host, "INSERT INTO t VALUES (4)", "crash")
    before = exactly(host.project)
    result = host.sandbox("apply" if flags else "undo", "--yes", "--force")
    assert result.returncode == 1 and "app.db-wal" in result.stdout and exactly(host.project) == before
    assert rows(host)[-1] == 4
    host.sandbox("apply" if flags else "undo", "--yes", "--force", check=True)
    assert rows(host) == ([1, 2, 3] if flags else [1, 2])


@pytest.mark.parametrize("end", ["close", "crash"])
def test_a_row_that_was_deleted_beside_a_server_comes_back_or_is_refused(host, end):
    with server(host, CREATE, end):
        inside(host, "DELETE FROM t WHERE n = 1")
        assert "a process has this database open" in refused(host, "--force")
    result = host.sandbox("undo", "--yes", "--force")
    assert (result.returncode, rows(host)) in [(0, [1, 2]), (1, [2])], result.stdout
    assert result.returncode == 0 or "app.db has changed since" in result.stdout


def test_an_open_database_without_a_log_is_left_alone_too(host):
    on_host(host, CREATE.replace("WAL", "DELETE"))
    inside(host, "DELETE FROM t")
    with server(host, "SELECT * FROM t", "close"):
        assert "a process has this database open" in refused(host, "--force")
    host.sandbox("undo", "--yes", check=True)
    assert rows(host) == [1, 2]


def test_choosing_a_database_takes_its_log_along(host):
    on_host(host, CREATE, "crash")
    inside(host, "DELETE FROM t")
    host.sandbox("undo", "--yes", "--path", "app.db", check=True)
    assert rows(host) == [1, 2]


def test_both_ends_of_a_move_or_conversion_stay_if_one_must(host):
    for name in ("a", "b.csv", "d/x", "other"):
        write(host.project / name, name)
    before = snapshot(host.project)
    host.run("mv a moved; gzip b.csv; tar cf d.tar d; rm -r d other", check=True)
    for name in ("a", "b.csv.gz", "d.tar"):
        write(host.project / name, "the user's")
    assert host.sandbox("undo", "--yes").returncode == 1
    assert sorted(os.listdir(host.project)) == ["a", "b.csv.gz", "d.tar", "moved", "other"]
    host.sandbox(
        "undo", "--yes", "--force", "--path", "b.csv.gz", "--path", "d.tar", "--path", "a", check=True
    )
    assert snapshot(host.project) == before
    (session,) = host.state.glob("sessions/*")
    steps = transactions.latest(SessionFolder(str(session))).steps
    units = {frozenset(step.path for step in steps if step.unit == one.unit) for one in steps}
    assert sorted(map(sorted, units)) == [["a", "moved"], ["b.csv", "b.csv.gz"], ["d", "d.tar", "d/x"]]


@pytest.mark.parametrize(
    "script",
    ["gzip data/big.csv", "tar czf backup.tgz data; rm data/big.csv", "cp data/big.csv x; : > data/big.csv"],
)
def test_what_may_be_the_only_copy_of_an_unsaved_file_stays(host, script):
    write(host.config / "config.toml", '[history]\noriginals_budget = "1kB"\n')
    write(host.project / "data/big.csv", "1,2\n" * 1000)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as state:  # where no hard link can save it
        host.env["XDG_STATE_HOME"] = state
        host.run(f"{script}; echo x > unrelated", check=True)
        after = snapshot(host.project)
        result = host.sandbox("undo", "--yes", "--force")
    assert result.returncode == 1 and "only copy of data/big.csv" in result.stdout
    assert snapshot(host.project) == {path: held for path, held in after.items() if path != "unrelated"}
