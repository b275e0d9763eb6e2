import json
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest

from sandbox.changes.versions.blobs import SharedBlobs
from sandbox.changes.versions.cutting import PieceBatch
from sandbox.changes.versions.results import PackWriter
from sandbox.changes.versions.store import ContentStore
from sandbox.core.linux import locks
from sandbox.core.policy.model import HistorySettings
from sandbox.record import sessions
from sandbox.session import history, usage
from tests.audit.records import Recording, with_writes
from tests.review.test_store import MIB, PLENTY, noise, opened, read, save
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
    measure = usage.measure
    monkeypatch.setattr(usage, "measure", lambda folder: measured.append(folder.path) or measure(folder))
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


def holding(host, age, seed=0):
    """A session that has overwritten a file of 1 MB."""
    recording = with_writes(host, 1, age=age)
    save(ContentStore(recording.folder), "o1", host.root / "file", noise(1_000_000, seed))
    return recording


def blobs(host):
    return len([*(host.state / "store").iterdir()])


def test_a_deleted_file_over_the_size_limit_outlasts_the_next_runs_and_that_is_said(host):
    write(host.config / "config.toml", '[history]\nmax_size = "2MiB"\n')
    (host.project / "data").write_bytes(noise(3 * MIB))
    earlier = with_writes(host, 1, age=DAY)
    host.run("rm data", "--name", "wreck", check=True)
    wreck = listed(host)[0]["id"]
    for said in (host.run("true", "-q", check=True).stderr, host.sandbox("gc", check=True).stdout):
        assert "over its limit of 2.1 MB" in said and wreck in said
    assert earlier.id in kept(earlier)
    host.sandbox("undo", "wreck", "--yes", check=True)
    assert (host.project / "data").read_bytes() == noise(3 * MIB)


@pytest.mark.parametrize(
    "place", ["originals/o1", "contents/o1", "held/c1", "edits/1/held/c1", "quarantine/x"]
)
def test_the_size_limit_takes_no_recent_only_copy_of_any_kind(host, place):
    holder, plain, latest = padded(host, 6 * DAY), padded(host, DAY), padded(host, 10)
    write(Path(holder.folder.path, place), "the only copy")
    (note,) = history.collect(holder.folders, HistorySettings(max_size=1))
    assert kept(plain) == {holder.id, latest.id} and holder.id in note


def test_what_a_session_left_is_no_only_copy_until_it_is_undone(host):
    (host.root / "file").write_bytes(b"made")
    left, undone, latest = (with_writes(host, 1, age=age) for age in (9 * DAY, 40 * DAY, -10))
    for recording in (left, undone):
        with closing(PackWriter(recording.folder, PLENTY)) as pack, opened(host.root / "file") as source:
            pack.add("a1", source)
    history.collect(left.folders, HistorySettings(max_age=99 * DAY))
    Path(undone.folder.path, "edits/1").mkdir(parents=True)
    history.collect(left.folders, HistorySettings(max_size=1, min_age=10 * DAY))
    assert kept(left) == {undone.id, latest.id}


def test_an_old_only_copy_goes_with_a_word(host):
    old, latest = holding(host, 8 * DAY), padded(host, 10)
    (note,) = history.collect(old.folders, HistorySettings(max_size=1_500_000))
    assert note.startswith("removed 1 old session") and old.id in note
    assert kept(old) == {latest.id} and blobs(host) == 0


def test_a_shared_blob_counts_once_and_goes_with_its_last_holder(host):
    recordings = [holding(host, age * DAY) for age in (20, 15, 10)]
    for _ in range(2):  # measured, and from the index
        assert history.collect(recordings[0].folders, HistorySettings(max_size=1_500_000)) == []
    assert [1_000_000 < row["size"] < 1_200_000 for row in listed(host)] == [True] * 3
    said = host.sandbox("gc", "--max-age", "12d", check=True).stdout
    assert " kB; 1 kept, 1." in said
    assert blobs(host) == 1 and read(ContentStore(recordings[2].folder), "o1") == noise(1_000_000)
    assert "only copies" in host.sandbox("gc", "--max-size", "0", check=True).stdout
    assert blobs(host) == 0 and not [*(host.state / "history").iterdir()]


def test_the_blobs_of_a_session_that_was_removed_by_hand_go_too(host):
    gone, _ = holding(host, 20), holding(host, 10, seed=1)
    history.collect(gone.folders, HistorySettings())
    shutil.rmtree(gone.folder.path)
    history.collect(gone.folders, HistorySettings())
    assert blobs(host) == 1


def test_a_session_that_is_being_restored_stays(host):
    locked, unsettled, latest = (padded(host, age) for age in (50 * DAY, 40 * DAY, 10))
    write(host.state / "restoring" / unsettled.id, "")
    with open(locks.hold(f"{locked.folder.path}/edits.lock")):
        history.collect(latest.folders, HistorySettings())
    assert kept(latest) == {locked.id, unsettled.id, latest.id}


def test_litter_goes_but_not_while_it_is_being_written(host):
    recording = with_writes(host, 1, age=10)
    top = Path(recording.folder.path)
    for place in ("originals/o1.tmp", "pieces/ab.12.tmp", "edits/1/held/c1.tmp", "quarantine/held/mine.tmp"):
        write(top / place, "half")
    with PieceBatch(str(top / "pieces"), SharedBlobs(recording.folder.shared_store), PLENTY) as batch:
        piece = batch.add(b"a piece")
        history.collect(recording.folders, HistorySettings())
        batch.commit()
    history.collect(recording.folders, HistorySettings())
    assert [path.name for path in top.rglob("*.tmp")] == ["mine.tmp"]
    assert (top / "pieces" / piece).read_bytes() == b"a piece"


def test_a_session_loses_nothing_to_a_sweep_at_the_same_moment(host):
    running, is_over = Recording(host), threading.Event()
    store = ContentStore(running.folder)

    def sweep():
        while not is_over.is_set():
            history.sweep(running.folders, history.HistoryIndex(running.folders))

    sweeper = threading.Thread(target=sweep)
    sweeper.start()
    try:
        for _ in range(200):
            store.save_bytes("o1", b"content", PLENTY)
            assert read(store, "o1") == b"content"
            store.drop("o1")
    finally:
        is_over.set()
        sweeper.join()
        running.interrupt()


def test_gc_frees_a_disk_that_is_full(host):
    old = holding(host, 40 * DAY)
    script = f"""cp -a {host.state}/. small/sandbox; cat /dev/zero > small/filler
        XDG_STATE_HOME=$PWD/small {host.program} gc && find small/sandbox/s* -type f"""
    (host.project / "small").mkdir()
    machine = ["bwrap", "--dev-bind", "/", "/", "--size", 3 * MIB, "--tmpfs", host.project / "small"]
    said = host.outside(*machine, "sh", "-c", script, check=True).stdout
    assert said.startswith(f"removed {old.id}") and "small/" not in said
