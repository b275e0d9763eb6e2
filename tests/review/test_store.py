"""Saved content: stored once, holes kept, appends cheap, and nothing left by a failure."""

import errno
import os
import random
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.results import PackReader, PackWriter
from sandbox.changes.versions.store import ContentStore
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder
from tests.support.host import PYTHON, write
from tests.support.isolation import CHECKOUT

MIB, PLENTY = 1 << 20, 1 << 40


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def session(root, name="a"):
    (root / "sessions" / name).mkdir(parents=True, exist_ok=True)
    return SessionFolder(str(root / "sessions" / name))


def opened(path):
    return FileSlice.whole(os.open(path, os.O_RDONLY))


def save(store, name, path, data=None, room=PLENTY, earlier=None):
    if data is not None:
        path.write_bytes(data)
    with opened(path) as source:
        return store.save(name, source, room, earlier)


def read(store, name):
    with store.open(name) as content:
        return content.read()


def files(root):
    return [path for top in ("sessions", "store") for path in (root / top).rglob("*") if path.is_file()]


def used(root):
    return sum({status.st_ino: status.st_blocks * 512 for status in map(os.stat, files(root))}.values())


@pytest.mark.parametrize("size", [0, 5, 50_000, MIB, 2 * MIB + 7])
def test_equal_content_is_stored_once_across_files_and_sessions(tmp_path, size):
    first, second = (ContentStore(session(tmp_path, name)) for name in "ab")
    data, file = noise(size), tmp_path / "file"
    assert save(first, "o1", file, data) >= size
    before = used(tmp_path)
    assert [save(store, "o2", file, room=0) for store in (first, second)] == [0, 0]
    assert used(tmp_path) == before
    assert first.same("o1", "o2") and not first.same("o1", "o3")
    first.drop("o1")
    assert not first.has("o1") and first.open("o1") is None
    assert read(second, "o2") == data


@pytest.mark.parametrize("size", [100, 2 * MIB])
def test_a_taken_name_keeps_its_bytes(tmp_path, size):
    store = ContentStore(session(tmp_path))
    save(store, "o1", tmp_path / "file", noise(size))
    for later in (b"torn", noise(2 * MIB, 1)):
        save(store, "o1", tmp_path / "file", later)
        assert read(store, "o1") == noise(size)


@pytest.mark.parametrize("size", [100, 2 * MIB])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: bytes(len(data))])
def test_a_blob_that_a_power_cut_damaged_stands_in_for_nothing(tmp_path, size, damage):
    save(ContentStore(session(tmp_path)), "o1", tmp_path / "file", noise(size))
    for blob in (tmp_path / "store").iterdir():
        blob.chmod(0o600)
        blob.write_bytes(damage(blob.read_bytes()))
    second, third = (ContentStore(session(tmp_path, name)) for name in "bc")
    assert save(second, "o1", tmp_path / "file") >= size
    assert read(second, "o1") == noise(size)
    assert save(third, "o1", tmp_path / "file") == 0


def test_at_the_limit_of_links_a_second_blob_takes_over(tmp_path, monkeypatch):
    link = os.link

    def limited(source, target, **options):
        if os.stat(source).st_nlink >= 4:
            raise OSError(errno.EMLINK, "Too many links")
        link(source, target, **options)

    monkeypatch.setattr(os, "link", limited)
    store = ContentStore(session(tmp_path))
    assert [save(store, f"o{n}", tmp_path / "file", b"same") for n in range(6)] == [4, 0, 0, 4, 0, 0]
    assert store.same("o0", "o5") and read(store, "o5") == b"same"


def test_a_file_system_with_no_hard_links_gets_copies(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    store = ContentStore(session(tmp_path))
    for name, data in (("o1", b"small"), ("o2", noise(MIB + 1))):
        save(store, name, tmp_path / "file", data)
        assert read(store, name) == data
    assert not [*tmp_path.rglob("*.tmp")]


@pytest.mark.parametrize("size", [200_000, 300 * MIB])
def test_holes_stay_holes_and_are_free(tmp_path, size):
    store, file = ContentStore(session(tmp_path)), tmp_path / "file"
    with file.open("wb") as sparse:
        for offset in (20_000, 90_000, size // 2 + 20_000):
            os.pwrite(sparse.fileno(), b"data", offset)
        sparse.truncate(size)
    assert save(store, "o1", file, room=20_000) < 20_000
    for content in (store.open("o1"), opened(file)):
        with content, (tmp_path / "copy").open("wb") as copy:
            assert content.data_size < 20_000
            assert content.copy_to(copy.fileno()) == size
        with opened(tmp_path / "copy") as copy, opened(file) as original:
            assert list(copy.data_ranges()) == list(original.data_ranges())
            assert copy.size == size and (size > MIB or copy.equals(original))
            assert os.pread(copy.fd, 4, 90_000) == b"data"


@pytest.mark.parametrize(("start", "step"), [(100_000, 100), (MIB - 3000, 100), (2 * MIB, 30_000)])
def test_a_log_costs_what_was_appended(tmp_path, start, step):
    store, log, count = ContentStore(session(tmp_path)), tmp_path / "log", 80
    data = noise(start + count * step)
    save(store, "o0", log, data[:start])
    before = used(tmp_path)
    for number in range(1, count + 1):
        with log.open("ab") as file:
            file.write(data[file.tell() : file.tell() + step])
        save(store, f"o{number}", log, earlier=f"o{number - 1}")
    assert used(tmp_path) - before < count * (step + 12_288)
    assert all(read(store, f"o{n}") == data[: start + n * step] for n in (0, 1, 31, 63, 64, 65, count))


def test_a_long_list_of_pieces_is_shared_by_versions(tmp_path):
    store, file = ContentStore(session(tmp_path)), tmp_path / "file"
    with file.open("wb") as sparse:
        for number in range(300):
            os.pwrite(sparse.fileno(), b"%d" % number, number * 8192)
        save(store, "o1", file)
        os.pwrite(sparse.fileno(), b"more", 300 * 8192)
    assert save(store, "o2", file, earlier="o1") < 12_000
    assert read(store, "o2") == file.read_bytes()


OFFSETS = st.sampled_from([0, 1, 20_000, 70_000, MIB - 1, MIB, MIB + 5000, 2 * MIB + 1])
EDITS = st.tuples(
    st.sampled_from(["append", "write", "truncate"]), OFFSETS, st.sampled_from([1, 30_000, MIB])
)


@settings(max_examples=25)
@given(st.lists(EDITS, min_size=2, max_size=6))
def test_every_version_reads_back_whatever_was_done_between(edits):
    with tempfile.TemporaryDirectory() as folder, open(file := Path(folder, "file"), "wb") as edited:
        store, versions, fd = ContentStore(session(Path(folder))), [], edited.fileno()
        for number, (action, offset, size) in enumerate(edits):
            if action == "truncate":
                os.ftruncate(fd, offset)
            else:
                os.pwrite(fd, noise(size, number), os.fstat(fd).st_size if action == "append" else offset)
            save(store, f"o{number}", file, earlier=f"o{number - 1}")
            versions.append(file.read_bytes())
        for number, data in enumerate(versions):
            with store.open(f"o{number}") as content, open(Path(folder, "copy"), "w+b") as copy:
                assert content.copy_to(copy.fileno()) == len(data)
                assert content.read() == data == os.pread(copy.fileno(), len(data) + 1, 0)
                assert content.first(len(data) // 2).read() == data[: len(data) // 2]
            assert store.same("o0", f"o{number}") == (data == versions[0])


def test_an_edit_before_the_old_end_is_not_taken_for_an_append(tmp_path):
    store = ContentStore(session(tmp_path))
    for size in (50_000, 2 * MIB + 50_000):
        old = noise(size)
        new = old[:-10] + b"!" + old[-9:] + b"appended"
        save(store, f"o{size}", tmp_path / "file", old)
        assert save(store, f"n{size}", tmp_path / "file", new, earlier=f"o{size}") < 51_000
        assert read(store, f"n{size}") == new


def test_what_is_over_the_room_leaves_nothing(tmp_path):
    store = ContentStore(session(tmp_path))
    save(store, "o1", tmp_path / "file", noise(MIB + 1))
    before = sorted(files(tmp_path))
    for data in (noise(MIB, 1), noise(3 * MIB, 1), noise(4 * MIB)):
        assert save(store, "o2", tmp_path / "file", data, room=MIB * (len(data) > MIB)) is None
        assert sorted(files(tmp_path)) == before


FILL = """
import errno, os, sys
from pathlib import Path
from tests.review.test_store import *
root, file = Path(sys.argv[1]), Path(sys.argv[2])
store, folder = ContentStore(session(root)), os.open(root / "sessions", os.O_PATH)
for size in (MIB, 5 * MIB):
    for attempt in (lambda: save(store, "o1", file), lambda: opened(file).save_as("x", folder)):
        file.write_bytes(noise(size))
        (root / "filler").write_bytes(bytes(2 * MIB * (size == MIB)))
        try:
            attempt()
        except OSError as error:
            print(errno.errorcode[error.errno], len(files(root)))
"""


def test_a_full_disk_leaves_nothing(host):
    (small := host.root / "small").mkdir()
    machine = ["bwrap", "--dev-bind", "/", "/", "--size", 5 * MIB // 2, "--tmpfs", small]
    result = host.outside(*machine, PYTHON, "-Bc", FILL, small, host.root / "file", cwd=CHECKOUT, check=True)
    assert result.stdout == "ENOSPC 0\n" * 4


def test_a_version_with_a_piece_missing_is_not_offered_and_a_later_format_is_named(tmp_path):
    store = ContentStore(session(tmp_path))
    save(store, "o1", tmp_path / "file", noise(MIB + 1))
    next((tmp_path / "sessions/a/pieces").iterdir()).unlink()
    assert store.open("o1") is None
    write(tmp_path / "sessions/a/contents/o2.pieces", "sandbox pieces 2\n")
    with pytest.raises(SandboxError, match="newer sandbox"):
        store.open("o2")


def test_a_deleted_file_never_becomes_a_blob_and_waits_for_its_writers_and_other_names(tmp_path):
    store = ContentStore(session(tmp_path))
    original = write(tmp_path / "sessions/a/originals/o1", "deleted\n")
    with original.open("a"):
        store.settle("o1")
    os.link(original, tmp_path / "alive")
    store.settle("o1")
    assert not store.has("o1")
    (tmp_path / "alive").unlink()
    with original.open() as reader:
        store.settle("o1")
        Path(f"/proc/self/fd/{reader.fileno()}").write_text("changed\n")
    assert not original.exists() and read(store, "o1") == b"deleted\n"


def test_thousands_of_small_results_make_few_files_and_are_stored_once(tmp_path):
    contents = {f"a{number}": noise(2000, number % 700) for number in range(1500)}
    (tmp_path / "file").write_bytes(b"".join(contents.values()))
    sizes, joined = [], opened(tmp_path / "file")
    for name in "ab":
        with closing(PackWriter(session(tmp_path, name), PLENTY)) as pack:
            for number, content in enumerate(contents):
                pack.add(content, FileSlice(joined.fd, 2000, number * 2000))
        sizes.append(used(tmp_path))
    joined.close()
    assert len([*(tmp_path / "store").iterdir()]) < 100
    assert sizes[0] < 700 * 2000 * 1.4 and sizes[1] - sizes[0] < 100_000
    folder = session(tmp_path, "b")
    reader, store = PackReader(folder), ContentStore(folder)
    for content, data in contents.items():
        with store.open(content) or reader.open(content) as kept:
            assert kept.read() == data


def test_results_of_the_first_format_are_read(tmp_path):
    write(tmp_path / "sessions/a/results", "sandbox results 1\na7 4\none\na8 9\ncut")
    reader = PackReader(session(tmp_path))
    with reader.open("a7") as kept:
        assert kept.read() == b"one\n"
    assert reader.open("a8") is None


def test_sessions_share_what_they_leave_and_no_file_of_the_project_is_a_blob(host):
    (host.project / "seed").write_bytes(noise(3 * MIB))
    for name in "ab":
        host.run(f"cp seed {name}1; cp seed {name}2; echo small > {name}3", check=True)
    assert used(host.state) < 4 * MIB
    assert len({path.stat().st_ino for path in host.state.glob("sessions/*/contents/*")}) == 2
    host.sandbox("undo", "--yes", check=True)
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert (host.project / "b2").read_bytes() == noise(3 * MIB)
    assert {path.stat().st_nlink for path in host.project.iterdir()} == {1}


def test_what_sessions_delete_and_overwrite_is_stored_once(host):
    for _ in range(2):
        for name in "abc":
            (host.project / name).write_bytes(noise(2 * MIB))
        host.run("rm a b; echo > c", check=True)
    assert used(host.state) < 3 * MIB
    host.sandbox("undo", "--yes", check=True)
    assert {(path.read_bytes(), path.stat().st_nlink) for path in host.project.iterdir()} == {
        (noise(2 * MIB), 1)
    }


def test_a_log_that_grows_between_checkpoints_is_not_stored_again_at_the_end(host):
    (host.project / "app.log").write_bytes(noise(2 * MIB))
    script = f"while read _; do head -c {MIB - 1000} /dev/urandom >> app.log; echo appended; done"
    running = host.start("run", "sh", "-c", script)
    for _ in range(6):
        print(file=running.stdin, flush=True)
        assert running.stdout.readline() == "appended\n"
        host.sandbox("checkpoint", check=True)
    running.communicate("")
    assert 8 * MIB < used(host.state) < 9.5 * MIB


def test_a_deleted_log_comes_back_with_what_its_writer_has_appended_since(host):
    log = write(host.project / "app.log", "one\n")
    with log.open("ab", buffering=0) as writer:
        running = host.start("run", "sh", "-c", "rm app.log; echo gone; read _")
        assert running.stdout.readline() == "gone\n"
        writer.write(b"two\n")
        running.communicate("\n")
        writer.write(b"three\n")
        assert not host.report()["changes"][0]["unsaved"]
        host.sandbox("undo", "--yes", check=True)
    assert log.read_text() in ("one\ntwo\n", "one\ntwo\nthree\n")


def test_a_sparse_file_is_restored_sparse(host):
    with (host.project / "disk.img").open("wb") as image:
        os.pwrite(image.fileno(), b"data", 30 * MIB)
    host.run("echo x > disk.img", check=True)
    host.sandbox("undo", "--yes", check=True)
    status = (host.project / "disk.img").stat()
    assert status.st_size == 30 * MIB + 4 and status.st_blocks < 100 and used(host.state) < MIB
