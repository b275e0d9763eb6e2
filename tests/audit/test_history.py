import json
import os
from pathlib import Path

from sandbox.core.policy.model import HistorySettings
from sandbox.record import sessions
from sandbox.session import history
from tests.audit.records import Recording, with_writes
from tests.support.host import write

DAY = 86400


def listed(host, *flags, **options):
    return json.loads(host.sandbox("ls", "--json", *flags, check=True, **options).stdout)


def kept(recording):
    return {folder.id for folder in sessions.folders_of(recording.folders)}


def padded(host, age):
    recording = with_writes(host, 1, age=age)
    Path(recording.folder.path, "padding").write_bytes(os.urandom(1_000_000))
    return recording


def test_ls_gives_states_and_sizes_newest_first(host):
    assert listed(host) == []
    ended, interrupted = padded(host, 30), Recording(host, age=20).interrupt()
    running = Recording(host, age=10, name="job\x1b")
    rows = listed(host)
    assert [(row["id"], row["state"]) for row in rows] == [
        (running.id, "running"),
        (interrupted.id, "interrupted"),
        (ended.id, "ended"),
    ]
    assert rows[1]["size"] < 1_000_000 < rows[2]["size"] < 1_200_000
    text = host.sandbox("ls").stdout
    assert all(word in text for word in ("job\\x1b", "ended (0)", "1.0 MB"))
    assert listed(host, cwd=host.home) == []
    assert len(listed(host, "--all", cwd=host.home)) == 3
    running.interrupt()


def test_the_end_of_a_session_removes_old_ones_but_never_a_running_one(host):
    running, old, recent = Recording(host, age=90 * DAY), padded(host, 31 * DAY), padded(host, 29 * DAY)
    os.utime(running.folder.path, (0, 0))
    history.collect(old.folders, HistorySettings())
    assert kept(old) == {running.id, recent.id}
    running.interrupt()


def test_the_size_limit_removes_the_oldest_and_spares_the_latest(host):
    recordings = [padded(host, age) for age in (40, 30, 20, 10)]
    history.collect(recordings[0].folders, HistorySettings(max_size=2_500_000))
    assert kept(recordings[0]) == {recording.id for recording in recordings[2:]}
    history.collect(recordings[0].folders, HistorySettings(max_size=1))
    assert kept(recordings[0]) == {recordings[3].id}


def test_a_session_is_measured_once_and_a_ruined_index_is_made_again(host, monkeypatch):
    recording, measured = padded(host, 10), []
    monkeypatch.setattr(sessions, "disk_usage", lambda path: measured.append(path) or 1)
    for _ in range(3):
        history.collect(recording.folders, HistorySettings())
    assert measured == [recording.folder.path]
    (host.state / "history.json").write_text("[")
    history.collect(recording.folders, HistorySettings())
    assert len(measured) == 2


def test_gc_follows_the_users_limits_and_its_options(host):
    old, recent = padded(host, 3 * DAY), padded(host, 10)
    assert "removed 0 sessions" in host.sandbox("gc", check=True).stdout
    write(host.config / "config.toml", '[history]\nmax_age = "2d"\n')
    assert f"would remove {old.id}" in host.sandbox("gc", "--dry-run", check=True).stdout
    assert kept(old) == {old.id, recent.id}
    host.sandbox("gc", check=True)
    assert kept(old) == {recent.id}
    assert "--max-size: 'lots' is not a size" in host.sandbox("gc", "--max-size", "lots", refused=True).stderr
    host.sandbox("gc", "--max-size", "0", check=True)
    assert kept(old) == set()


def test_gc_follows_no_link_and_removes_closed_folders(host):
    canary = write(host.home / "precious/canary", "alive")
    recording = padded(host, 40 * DAY)
    closed = write(Path(recording.folder.path, "quarantine/closed/file"), "x").parent
    (closed.parent / "link").symlink_to(canary.parent)
    os.mkfifo(closed.parent / "fifo")
    closed.chmod(0)
    host.sandbox("gc", check=True)
    assert canary.read_text() == "alive"
    assert [path.name for path in host.state.rglob("*") if path.name in ("closed", "padding")] == []
