from sandbox.record.rows import Change
from tests.audit.records import Recording


def test_a_quiet_session_takes_four_lines(host):
    recording = Recording(host, ["/bin/true"]).end()
    assert recording.summary.splitlines() == [
        f"sandbox: true exited 0 after 0.0s (session {recording.id})",
        "  ran       1 command",
        f"  record    3 events, head {recording.info.head[:32]}",
        "  next      sandbox report",
    ]


def test_a_busy_session_fits_in_a_glance(host):
    recording = Recording(host)
    curl = recording.exec("curl")
    recording.exec("git", "push", outcome="blocked", rule="git push")
    recording.file("write", ".vscode/tasks.json", "blocked", rule="protected: .vscode")
    recording.add("network", "connect", "blocked", curl, host="paste.example.net", port=443, rule="off")
    recording.file("create", ".envrc", "blocked", rule="protected: .envrc", moved_to="/q/1")
    for number in range(1000):
        recording.file("write", f"/etc/{number}", "blocked", rule="outside the project")
    for sent in (200_000, 1_000_000):
        recording.add(
            "network", "close", by=curl, host="api.example.com", port=443, sent=sent, received=170_000
        )
    recording.add("session", "gap", missed="the queue overflowed", count=None)
    changes = [
        Change("a", "modified", "file", added=142, removed=30),
        Change("b", "deleted", "file", process=2, removed=8, unsaved="over the budget"),
        Change("d", "created", "folder"),
        Change("d/c.o", "created", "file", ignored=True),
        Change(".git/index", "modified", "file", ignored=True),
    ]
    lines = recording.end(changes, "timeout", 124, "the limit is 1s").summary.splitlines()
    assert lines[0].startswith("sandbox: sh reached its time limit after")
    assert lines[1:-2] == [
        "  cause     the limit is 1s",
        "  changed   1 file (+142 -38), 1 deleted, 1 ignored by git, 1 in .git",
        "  ran       2 commands",
        "  network   api.example.com (1.2 MB out, 340 kB in)",
        "  blocked   exec git push, write .vscode/tasks.json (sh), connect paste.example.net:443 (curl), "
        "and 1,001 more",
        "  protected .vscode/tasks.json; to allow it, "
        'add unprotect = [".vscode"] under [filesystem] in a profile',
        "  moved     .envrc: protected, so now in the session's quarantine",
        "  missed    the queue overflowed",
        "  unsaved   the originals of 1 path: undo will skip them",
    ]
    assert lines[-1] == "  next      sandbox report | diff | undo"


def test_names_cannot_steer_the_terminal(host):
    recording = Recording(host, ["\x1b[2J"])
    recording.file("write", "\x1b]0;x\x07\n", "blocked", rule="protected: \x9b")
    recording.add("network", "close", host="\x1b", port=1, sent=1, received=1)
    assert all(line.isprintable() for line in recording.end().summary.split("\n"))
    assert recording.summary.count("\n") == 6


def test_failed_connections_and_ports_that_nobody_served(host):
    recording = Recording(host)
    curl = recording.exec("curl")
    for _ in range(2):
        fields = {"host": "api.example.com", "port": 443, "rule": "listed", "error": "Refused\x1b"}
        recording.add("network", "connect", "failed", curl, **fields)
    for port in (5432, 3000):
        recording.add("network", "connect", "unconfirmed", curl, host="127.0.0.1", port=port)
    recording.add("network", "listen", by=curl, host="0.0.0.0", port=3000)
    recording.add("network", "connect", "unconfirmed", curl, host="::1", port=3000)
    assert recording.end().summary.splitlines()[2:-2] == [
        "  failed    api.example.com:443 (Refused\\x1b)",
        "  unserved  localhost:5432 was tried, but nothing inside listened there. "
        "For the host's: --host-port 5432",
    ]
