"""The digest that the recorder keeps of a long session, so that `report` need not read its events."""

import json
import sqlite3
from contextlib import closing

import pytest

from sandbox.record.store import Store
from tests.support.host import write
from tests.support.sessions import latest

# Long arguments make it long with few events.
WORK = """for n in $(seq 25); do /bin/true $(seq 20000); done; echo > a; : >> a; echo > .envrc
    echo > ../lib/b; touch /usr/x; cat .env ~/.netrc
    curl -s localhost:9; curl -s example.com; /bin/echo "$(printf '\\377')" """


@pytest.fixture
def session(host):
    write(host.project / ".env", "A=1\n")
    host.run(WORK + "> c", "--write", write(host.project.parent / "lib/a", "").parent)
    return latest(host)


def digest_of(session):
    return session.folder.path + "/digest.json"


def test_it_gives_the_report_that_the_events_give(host, session, monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(Store, "events")
        kept = session.report()
    host.sandbox("verify", check=True)
    write(host.root / digest_of(session), "{ damaged")
    assert session.report() == kept
    assert {"secret", "blocked", "outside"} <= {item["kind"] for item in kept["attention"]} and kept["hosts"]


def test_verify_finds_a_digest_that_hides_something(host, session):
    path = host.root / digest_of(session)
    fields = json.loads(path.read_text())
    fields["digest"]["attention"]["items"].pop()
    path.write_text(json.dumps(fields))
    result = host.sandbox("verify")
    assert result.returncode == 1 and "disagrees with the events" in result.stdout


def test_it_does_not_hide_a_store_that_was_changed(host, session):
    with closing(sqlite3.connect(session.folder.store)) as database:
        database.executescript("UPDATE events SET line = replace(line, 'blocked', 'done')")
        assert "altered" in host.sandbox("report", aborted=True).stderr
    assert "altered" in host.sandbox("report", aborted=True).stderr
