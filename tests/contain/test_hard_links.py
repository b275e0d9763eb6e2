"""A package store outside shares its files with the project, as pnpm's and uv's do."""

import os
import stat
import subprocess

import pytest

from tests.support.host import write
from tests.support.sessions import start, status_of

OLD = 1_000_000_000


def python(code):
    return f'python3 -c "import os; {code}"'


# Each changes the file that has its name, and gives what that file then shows.
CHANGES = {
    "append": ("echo more >> append", lambda path: path.read_text() == "stored\nmore\n"),
    "overwrite": ("echo new > overwrite", lambda path: path.read_text() == "new\n"),
    "truncate": (python("os.truncate('truncate', 2)"), lambda path: path.read_text() == "st"),
    "mapping": (
        python("import mmap; mmap.mmap(os.open('mapping', os.O_RDWR), 0)[:2] = b'XX'"),
        lambda path: path.read_text() == "XXored\n",
    ),
    "symlink": ("ln -s symlink way; echo new > way", lambda path: path.read_text() == "new\n"),
    "moved": ("mv moved away; echo new > away; mv away moved", lambda path: path.read_text() == "new\n"),
    "chmod": ("chmod 755 chmod", lambda path: mode_of(path) == 0o755),
    "touch": ("touch -d @5 touch", lambda path: path.stat().st_mtime == 5),
    "xattr": (
        python("os.setxattr('xattr', 'user.a', b'1')"),
        lambda path: os.getxattr(path, "user.a") == b"1",
    ),
    "descriptor": (
        python(
            "fd = os.open('descriptor', os.O_RDONLY); os.fchmod(fd, 0o600); os.utime(fd, (5, 6)); "
            "os.setxattr(fd, 'user.a', b'1'); os.fchown(fd, -1, os.getgid())"
        ),
        lambda path: (mode_of(path), path.stat().st_mtime, os.listxattr(path)) == (0o600, 6, ["user.a"]),
    ),
    "proc": (
        python("os.chmod('/proc/self/fd/%d' % os.open('proc', os.O_PATH), 0o700)"),
        lambda path: mode_of(path) == 0o700,
    ),
}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def facts(path):
    return path.read_bytes(), mode_of(path), path.stat().st_mtime_ns, os.listxattr(path)


def linked(host, *names, mode=0o644):
    """One file in the store, with these names in the project."""
    stored = write(host.home / "store" / names[0].replace("/", "-"), "stored\n", mode)
    os.utime(stored, (OLD, OLD))
    for name in names:
        (host.project / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(stored, host.project / name)
    return stored


def changed(host):
    return {change["path"] for change in host.report()["changes"]}


def test_no_change_reaches_the_copy_outside_and_undo_is_right(host):
    store = {name: linked(host, name) for name in CHANGES}
    before = {name: facts(path) for name, path in store.items()}
    host.run("set -e; " + "; ".join(script for script, _ in CHANGES.values()), check=True)

    assert [name for name, (_, shows) in CHANGES.items() if not shows(host.project / name)] == []
    assert {name: facts(path) for name, path in store.items()} == before
    assert {path.name for path in host.project.iterdir()} == {*CHANGES, "way"}
    assert [event for event in host.events(kind="file") if not event.get("pid")] == []
    assert {item["kind"] for item in host.report()["attention"]} == {"executable"}

    host.sandbox("undo", "--yes", check=True)
    assert {name: facts(host.project / name)[:2] for name in CHANGES} == {n: f[:2] for n, f in before.items()}
    assert {name: facts(path) for name, path in store.items()} == before


def test_the_names_inside_stay_one_file(host):
    lib = host.home / "lib"
    stored = linked(host, "a", "deep/er/b", ".vscode/settings.json")
    os.link(stored, write(lib / "other", "").with_name("c"))
    own = write(host.project / "own", "own\n")
    os.link(own, host.project / "deep/own")
    inode = own.stat().st_ino
    script = "echo 1 >> own; ln a made; mv deep moved; echo 2 >> a; echo 3 >> made"
    host.run(script, "--write", lib, check=True)

    inside = [host.project / "a", host.project / "made", host.project / "moved/er/b", lib / "c"]
    assert {(path.stat().st_ino, path.read_text()) for path in inside} == {
        (inside[0].stat().st_ino, "stored\n2\n3\n")
    }
    assert stored.read_text() == (host.project / ".vscode/settings.json").read_text() == "stored\n"
    assert (own.stat().st_ino, (host.project / "moved/own").read_text()) == (inode, "own\n1\n")

    host.sandbox("undo", "--yes", check=True)
    restored = [host.project / "a", host.project / "deep/er/b", lib / "c"]
    assert {(path.stat().st_ino, path.read_text()) for path in restored} == {
        (restored[0].stat().st_ino, "stored\n")
    }
    assert own.read_text() == "own\n" and own.samefile(host.project / "deep/own")


def test_the_copy_is_faithful_and_is_no_change(host):
    stored = linked(host, "sparse", "twin", mode=0o750)
    os.truncate(stored, 200 << 20)
    os.setxattr(stored, "user.origin", b"store")
    untouched = [linked(host, "read"), linked(host, "same-mode"), linked(host, "read-only", mode=0o444)]
    script = "exec 3<>sparse; cat read; chmod 644 same-mode; ! echo x >> read-only"
    host.run(script, check=True)

    copy, original = (host.project / "sparse").stat(), stored.stat()
    assert (copy.st_nlink, original.st_nlink) == (2, 1)
    assert (copy.st_mode, copy.st_size, copy.st_mtime_ns) == (
        original.st_mode,
        200 << 20,
        original.st_mtime_ns,
    )
    assert copy.st_blocks < 1000 and os.getxattr(host.project / "twin", "user.origin") == b"store"
    assert [path.stat().st_nlink for path in untouched] == [2, 2, 2]
    assert changed(host) == set() and host.sandbox("diff", check=True).stdout == ""
    assert [event for event in host.events(kind="file") if not event.get("pid")] == []


def test_a_rewind_passes_the_moment_of_the_copy(host):
    stored = linked(host, "a", "b")
    session = start(host, "sh")
    assert status_of(session, "mv a c") == 0
    host.sandbox("checkpoint", "--label", "moved", check=True)
    assert status_of(session, "chmod 600 c") == 0
    host.sandbox("checkpoint", "--label", "closed", check=True)
    assert status_of(session, "echo more >> b") == 0
    session.stdin.close()
    session.wait()

    for label, names, mode in (("closed", "bc", 0o600), ("moved", "bc", 0o644), ("0", "ab", 0o644)):
        host.sandbox("undo", "--to", label, "--yes", check=True)
        found = {path.name: facts(path)[:2] for path in host.project.iterdir()}
        assert found == dict.fromkeys(names, (b"stored\n", mode))
    assert facts(stored) == (b"stored\n", 0o644, OLD * 10**9, [])


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("echo x >> closed/a", "no copy could be made"),
        ("echo x >> ~/single", "mounted by itself"),
        ("exec 3<a; echo x >> /proc/self/fd/3", "through a descriptor"),
        ("git remote add origin https://example.com/r", "mounted by itself"),
    ],
)
def test_where_no_copy_can_take_its_place_the_change_is_refused(host, script, why):
    host.repository()
    stored = [linked(host, "closed/a"), linked(host, "a"), linked(host, "../../single"), host.home / "config"]
    os.link(host.project / ".git/config", stored[-1])
    (host.project / "closed").chmod(0o555)
    before = [facts(path) for path in stored]
    result = host.run(script, "--write", host.home / "single")
    (host.project / "closed").chmod(0o755)

    assert [facts(path) for path in stored] == before
    if "closed" in script and os.getuid() == 0:  # no folder is closed to root
        assert (host.project / "closed/a").read_text() == "stored\nx\n"
        return
    assert result.returncode != 0
    (refused,) = host.events(outcome="blocked")
    assert "hard-linked" in refused["rule"] and why in refused["rule"]
    assert list(host.project.rglob(".sandbox-*")) == []


def test_a_file_that_is_linked_while_it_is_being_written_is_not_split(host):
    session = start(host, "sh")
    assert status_of(session, "exec 7>>log; echo 1 >&7") == 0
    subprocess.run(["ln", host.project / "log", host.home / "backup"], check=True)
    assert status_of(session, "echo 2 >> log; echo 3 >&7; exec 7>&-") == 0
    assert status_of(session, "echo 4 >> log") == 0
    session.stdin.close()
    session.wait()
    assert (host.project / "log").read_text() == "1\n2\n3\n4\n"
    assert (host.home / "backup").read_text() == "1\n2\n3\n"
    assert any("hard link" in gap["missed"] for gap in host.events(action="gap"))


def test_a_stage_keeps_the_change_from_both_and_a_granted_folder_is_guarded(host):
    stored, granted, lib = linked(host, "a"), linked(host, "../../lib/b"), host.home / "lib"
    host.run("echo staged >> a; echo granted >> ~/lib/b", "--stage", "--write", lib, check=True)
    assert (lib / "b").read_text() == "stored\ngranted\n" and stored.samefile(host.project / "a")
    host.sandbox("apply", "--yes", check=True)
    assert (host.project / "a").read_text() == "stored\nstaged\n"
    assert stored.read_text() == granted.read_text() == "stored\n"
