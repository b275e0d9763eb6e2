"""No limit ends a check silently, and the quarantine moves whatever it finds."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

from sandbox.core.guards import suspects
from sandbox.core.guards.suspects import Suspects
from sandbox.core.ipc.events import Actor
from sandbox.core.linux.beneath import folder_on_host, remove_tree
from sandbox.core.linux.moving import move_out
from sandbox.core.walls import search
from tests.support.host import write
from tests.support.workers import altered

# Root looks through any lock, so it is tested with an owner's rights alone.
AS_OWNER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
POINTER = "mkdir -p {0} && echo 'gitdir: ../x' > {0}/.git"
BARE = "mkdir -p b/objects b/refs && echo '[core] pager = x' > b/config && echo 'ref: refs/heads/a' > b/HEAD"


def moved(host):
    return {
        os.path.relpath(event["path"], host.project): Path(event["moved_to"])
        for event in host.events(outcome="blocked")
        if event.get("moved_to")
    }


@pytest.mark.parametrize("cap", [50, pytest.param(suspects.MOST_IN_MEMORY, marks=pytest.mark.full_size)])
def test_a_flood_of_suspects_hides_no_pointer_before_or_after_it(host, cap):
    under = altered(host, f"from sandbox.core.guards import suspects\nsuspects.MOST_IN_MEMORY = {cap}")
    flood = f"import os\nfor n in range({cap + 1}): os.mkdir(str(n)); open(f'{{n}}/config', 'w')"
    script = f'{BARE} && python3 -c "$0" && {POINTER.format("sub")}'
    result = host.sandbox("run", "sh", "-c", script, flood, under=under, check=True)
    assert set(moved(host)) == {"b/config", "sub/.git"} and "sub/.git" in result.stderr
    assert not (host.project / "sub/.git").exists() and not (host.project / "b/config").exists()


def test_suspects_beyond_memory_come_back_or_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(suspects, "MOST_IN_MEMORY", 3)
    added = {f"/p/\udcff\n{number}": Actor(number, 2, "sh") if number % 2 else None for number in range(10)}
    kept, homeless = Suspects(f"{tmp_path}/spill"), Suspects(f"{tmp_path}/missing/spill")
    for path, actor in added.items():
        kept.add(path, actor)
        homeless.add(path, actor)
        assert len(kept.recent()) <= 3
    assert (dict(kept.drain()), kept.lost, os.listdir(tmp_path)) == (added, 0, [])
    assert (len(list(homeless.drain())), homeless.lost) == (1, 9)


@pytest.mark.parametrize(
    ("plant", "path"),
    [
        (POINTER.format("a/sub") + " && chmod 0 a/sub a", "a/sub/.git"),
        (POINTER.format("sub") + " && chmod 555 sub", "sub/.git"),
        (POINTER.format("sub") + " && chmod 0 sub/.git", "sub/.git"),
        (POINTER.format("a/sub") + " && chmod 0 a/sub && mv a b && mv b c", "c/sub/.git"),
        (BARE + " && chmod 0 b/config", "b/config"),
        (BARE + " && chmod 444 b", "b/config"),
        (BARE + " && yes '#' | head -c 2000000 >> b/config", "b/config"),
    ],
)
def test_no_lock_size_or_rename_keeps_a_planted_file_in_place(host, plant, path):
    host.run(plant, under=AS_OWNER, check=True)
    (control := host.root / "control").mkdir()
    host.outside("sh", "-c", plant, cwd=control, check=True)
    top = path.partition("/")[0]
    assert (host.project / top).stat().st_mode == (control / top).stat().st_mode
    host.outside("chmod", "-R", "u+rwX", host.project, control, host.state, check=True)
    assert not (host.project / path).exists()
    assert moved(host)[path].read_bytes() == (control / path).read_bytes()


def test_a_moved_folder_keeps_what_it_held_before_the_session(host):
    host.outside("sh", "-c", f"mkdir old && cd old && {BARE}", check=True)
    host.run("sleep 0.02; touch old/config; mv old new", check=True)
    assert (host.project / "new/b/config").exists() and not moved(host)


@pytest.fixture
def elsewhere(tmp_path):
    """On another file system, so that no rename can reach it."""
    folder = tempfile.mkdtemp(dir="/dev/shm")
    assert os.stat(folder).st_dev != tmp_path.stat().st_dev
    yield Path(folder)
    remove_tree(folder)


def test_a_tree_of_any_kind_is_moved_by_copying(tmp_path, elsewhere):
    shared = write(tmp_path / "shared", "shared", 0)
    write(tmp_path / "top/locked/secret", "only copy", 0)
    os.link(shared, tmp_path / "top/link")
    (tmp_path / "top/symlink").symlink_to(shared)
    os.mkfifo(tmp_path / "top/fifo")
    with open(tmp_path / "top/sparse", "wb") as file:
        os.pwrite(file.fileno(), b"middle", 1 << 30)
        file.truncate(1 << 31)
    fd = os.open(tmp_path / "top", os.O_RDONLY)
    for _ in range(40):
        os.mkdir("d" * 200, dir_fd=fd)
        fd, above = os.open("d" * 200, os.O_RDONLY, dir_fd=fd), fd
        os.close(above)
    os.close(fd)
    for folder in ("top/locked", "top"):
        (tmp_path / folder).chmod(0)
    with folder_on_host(str(tmp_path)) as parent:
        move_out(parent, "top", str(elsewhere))
    assert os.listdir(tmp_path) == ["shared"] and shared.stat().st_mode & 0o777 == 0
    assert (elsewhere / "top/locked/secret").read_text() == "only copy"
    assert (elsewhere / "top/link").read_text() == "shared"
    assert os.readlink(elsewhere / "top/symlink") == str(shared)
    with open(elsewhere / "top/sparse", "rb") as file:
        assert os.pread(file.fileno(), 7, 1 << 30) == b"middle\0"
        assert (status := os.fstat(file.fileno())).st_size == 1 << 31 and status.st_blocks < 10_000


@pytest.mark.parametrize("trouble", ["full", "written meanwhile"])
def test_a_file_that_was_not_copied_whole_is_not_removed(tmp_path, elsewhere, monkeypatch, trouble):
    file, sendfile = write(tmp_path / "top/file", "only copy"), os.sendfile

    def troubled(*arguments):
        if trouble == "full":
            raise OSError(errno.ENOSPC, "full")
        sent = sendfile(*arguments)
        file.write_text("only copy, and more")
        return sent

    monkeypatch.setattr(os, "sendfile", troubled)
    with folder_on_host(str(tmp_path)) as parent, pytest.raises(OSError, match=r"full|changed"):
        move_out(parent, "top", str(elsewhere))
    assert file.read_text().startswith("only copy")


@pytest.mark.parametrize("folder", ["node_modules", "site-packages", "worktrees", "crowded/inner"])
def test_every_link_in_a_protected_folder_has_its_target_protected(host, folder):
    target = write(host.project / "tool.js", "mine")
    for number in range(2100 * folder.startswith("crowded")):
        write(host.project / f".vscode/crowded/{number}", "")
    (host.project / ".vscode" / folder).mkdir(parents=True)
    (host.project / ".vscode" / folder / "link").symlink_to(target)
    host.run("echo x > tool.js; echo x > other.js", "--observe", "light")
    assert (target.read_text(), (host.project / "other.js").read_text()) == ("mine", "x\n")


def test_links_in_a_worktree_under_a_protected_folder_do_not_freeze_the_project(host):
    host.repository()
    host.git("worktree", "add", "-q", ".claude/worktrees/job")
    (host.project / ".claude/worktrees/job/shared").symlink_to(host.project / "README")
    host.run("echo changed > README", check=True)


def test_a_chain_of_links_is_protected_to_its_end_and_a_loop_ends(host):
    target = write(host.project / "0", "mine")
    for number in range(1, 50):
        (host.project / str(number)).symlink_to(str(number - 1))
    (host.project / ".envrc").symlink_to("49")
    (host.project / ".exrc").symlink_to(".exrc")
    host.run("echo x > 0")
    assert target.read_text() == "mine"


@pytest.mark.parametrize(("aliases", "folders"), [(20, 0), (1, 70)])
def test_an_alias_beyond_our_limits_is_judged_when_git_runs_it(host, aliases, folders):
    host.repository()
    host.git("init", "-q", "--bare", "remote.git")
    for number in range(aliases):
        host.git("config", f"alias.a{number}", f"a{number + 1}" if number + 1 < aliases else "push")
    (cwd := host.project / ("d/" * folders)).mkdir(parents=True, exist_ok=True)
    push = f"git a0 -q {host.project}/remote.git main"
    host.run(push, "--deny", "git push", cwd=cwd)
    assert host.events(outcome="blocked") and not host.git("-C", "remote.git", "for-each-ref")
    host.outside("sh", "-c", push, cwd=cwd, check=True)


def test_a_suspect_that_cannot_be_checked_needs_attention(host):
    descend = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\n"
    host.sandbox("run", "python3", "-c", descend + "open('.git', 'w').write('gitdir: x')", check=True)
    assert any("could not be checked" in event["missed"] for event in host.events(action="gap"))
    assert "gap" in {item["kind"] for item in host.report()["attention"]}


def test_a_secret_that_the_quick_look_missed_is_reported_and_then_hidden(host):
    for number in range(search.QUICK_LOOK):
        (host.project / str(number)).touch()
    host.run("true", check=True)
    write(host.project / "a/b/.env", "made up")
    assert host.run("cat a/b/.env; mkdir c; : > c/.env", check=True).stdout == "made up"
    (item,) = (each for each in host.report()["attention"] if each["kind"] == "gap")
    assert item["subject"].endswith("missed a/b/.env")
    assert host.run("cat a/b/.env", check=True).stdout == "" and not host.events(action="gap")
