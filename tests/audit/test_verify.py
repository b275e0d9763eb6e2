import pytest

from sandbox.record.store import Store
from sandbox.record.writer import chain_next, chain_start
from tests.audit.records import Recording, with_writes

SWAP = """UPDATE events SET seq = 0 WHERE seq = 4; UPDATE events SET seq = 4 WHERE seq = 5;
          UPDATE events SET seq = 5 WHERE seq = 0"""


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        ("UPDATE events SET line = replace(line, 'file-2', 'file-x')", "event 5 does not match its hash"),
        ("DELETE FROM events WHERE seq = 4", "event 4 was removed"),
        ("DELETE FROM events WHERE seq < 3", "events 1 to 2 were removed"),
        (SWAP, "reordered: event 5 stands in place 4"),
        ("DELETE FROM events WHERE seq > 6", "the tail is cut: events 7 to 9 were removed"),
        (
            "INSERT INTO events SELECT 10, line, hash FROM events WHERE seq = 3",
            "added after the session ended",
        ),
        ("DROP TABLE events", "no such table"),
    ],
)
def test_verify_finds_tampering(host, script, finding):
    recording = with_writes(host, 6)
    assert f"9 events intact, head {recording.info.head}" in host.sandbox("verify", check=True).stdout
    recording.tamper(script)
    result = host.sandbox("verify")
    assert result.returncode == 1
    assert finding in result.stdout


def test_only_a_head_kept_elsewhere_exposes_a_complete_rewrite(host):
    recording = with_writes(host, 6)
    kept = recording.summary.partition("head ")[2].split()[0]
    host.sandbox("verify", "--head", kept.upper(), check=True)

    head = chain_start(recording.id)
    with Store(recording.folder) as store, store.database:
        for seq, line in list(store.lines()):
            line = line.replace("file-2", "file-x")
            head = chain_next(head, line)
            store.database.execute("UPDATE events SET line = ?, hash = ? WHERE seq = ?", (line, head, seq))
    assert "the chain was rewritten" in host.sandbox("verify").stdout

    recording.folder.save(recording.info._replace(head=head.hex()))
    assert host.sandbox("verify").returncode == 0
    assert host.sandbox("verify", "--head", kept).returncode == 1
    assert host.sandbox("verify", "--head", "", refused=True).returncode == 125


def test_an_interrupted_session_says_what_cannot_be_checked(host):
    Recording(host).interrupt()
    assert "a cut tail would not show" in host.sandbox("verify", check=True).stdout
