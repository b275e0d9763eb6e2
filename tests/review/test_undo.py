import os
import re
import signal
import struct
import sys
from pathlib import Path

import psutil
import pytest

from tests.review.trees import differences, exactly, reported, snapshot
from tests.support.host import PYTHON, eventually, write

WITH_PYTHON = ("--read", sys.prefix, "--read", sys.base_prefix)


def paused(host, first, then="", *flags, **options):
    """A session that has run `first`, and runs `then` once it is given a line."""
    session = host.start("run", *flags, "sh", "-c", f"{first}\necho ready; read _\n{then}", **options)
    assert session.stdout.readline() == "ready\n"
    return session


def resume(session):
    assert session.communicate("\n") and session.returncode == 0


def process_of(host, *argv):
    return next(e["seq"] for e in host.events(action="exec") if e["argv"][: len(argv)] == list(argv))


def test_rm_rf_of_a_repository_with_uncommitted_work(host):
    host.repository(
        {"README": "hello\n", "src/a.py": "a = 1\n", "src/deep/b.py": "b\n", ".gitignore": "out/\n"}
    )
    write(host.project / "stashed", "kept in the stash\n")
    host.git("stash", "-u")
    host.git("gc", "-q")
    write(host.project / "src/staged.py", "staged\n")
    host.git("add", "-A")
    write(host.project / "src/a.py", "a = 2\n", 0o755)
    write(host.project / "untracked", "only here\n")
    write(host.project / "out/build.o", "ignored\n")
    (host.project / "link").symlink_to("src/a.py")
    (host.project / "empty").mkdir()
    status = host.git("status", "--short")
    before, time = exactly(host.project), (host.project / "untracked").stat().st_mtime_ns

    host.run("rm -rf ./* ./.[!.]*")
    assert {path.split("/")[0] for path in snapshot(host.project)} == {".", ".git"}
    assert not (host.project / ".git/objects").exists()
    assert reported(host.report()["changes"]) == differences(before, snapshot(host.project))
    assert "build.o" not in host.sandbox("diff").stdout

    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before
    assert (host.project / "untracked").stat().st_mtime_ns == time
    host.git("fsck", "--full", "--strict")
    assert host.git("status", "--short") == status


def test_the_plan_comes_first_and_no_changes_nothing(host):
    write(host.project / "a", "old\n")
    host.run("echo new > a; touch b", check=True)
    after = exactly(host.project)
    refused = host.sandbox("undo", input="n\n")
    assert re.search(r"revert +a\n +remove +b\nChange 2 paths\?", refused.stdout) and refused.returncode == 1
    assert "--yes" in host.sandbox("undo", refused=True).stderr
    host.sandbox("undo", "--dry-run", check=True)
    assert exactly(host.project) == after
    host.sandbox("undo", input="y\n", check=True)
    assert os.listdir(host.project) == ["a"]
    assert "Nothing to undo" in host.sandbox("undo", "--yes", check=True).stdout


def test_one_path_with_its_folder_and_the_other_end_of_its_rename(host):
    for name in ("d/a", "d/b", "old", "c"):
        write(host.project / name, name)
    host.run("rm -r d; mv old new; echo x > c", check=True)
    host.sandbox("undo", "--yes", "--path", "d/a", "--path", host.project / "new", check=True)
    assert sorted(snapshot(host.project)) == [".", "c", "d", "d/a", "old"]
    assert (host.project / "c").read_text() == "x\n"
    assert "changed nothing at typo" in host.sandbox("undo", "--path", "typo", refused=True).stderr
    assert "outside the project" in host.sandbox("undo", "--path", "..", refused=True).stderr
    session = host.report()["session"]["id"]
    host.sandbox("undo", session, "--yes", "--path", "b", cwd=host.project / "d", check=True)
    assert (host.project / "d/b").read_text() == "d/b"


def test_a_file_changed_since_is_refused_unless_forced_and_then_kept_for_redo(host):
    a, b = write(host.project / "a", "old\n"), write(host.project / "b", "old\n")
    host.run("echo new | tee a b", check=True)
    a.write_text("own\n")
    result = host.sandbox("undo", "--yes")
    assert result.returncode == 1 and "a: it has changed since" in result.stdout
    assert (a.read_text(), b.read_text()) == ("own\n", "old\n")
    host.sandbox("undo", "--yes", "--force", check=True)
    assert a.read_text() == "old\n"
    host.sandbox("undo", "--yes", "--redo", check=True)
    assert (a.read_text(), b.read_text()) == ("own\n", "old\n")


def test_the_users_edits_during_the_session_are_left_alone(host):
    for name in ("theirs", "first", "last", "deleted"):
        write(host.project / name, "old\n")
    session = paused(host, "mkdir new; echo agent > new/a; echo agent > last", "echo agent >> first")
    eventually(lambda: host.events(action="write", path=str(host.project / "last")))
    for name in ("theirs", "first", "last", "new/own", "created"):
        write(host.project / name, "user\n")
    (host.project / "deleted").unlink()
    eventually(lambda: host.events(action="delete", process=None))
    resume(session)
    unsaved = {change["path"] for change in host.report()["changes"] if change["unsaved"]}
    assert unsaved == {"theirs", "new/own", "created", "deleted"}
    assert "theirs is not in the patch" in host.sandbox("diff").stderr

    result = host.sandbox("undo", "--yes")
    assert "theirs: no known process" in result.stdout and "last: something outside" in result.stdout
    files = {path: content for path, (_, content) in snapshot(host.project).items() if content}
    assert files == dict.fromkeys(("theirs", "first", "last", "new/own", "created"), b"user\n")
    host.sandbox("undo", "--yes", "--force")
    assert {path: content for path, (_, content) in snapshot(host.project).items() if content} == files | {
        "last": b"old\n"
    }


def test_a_hidden_file_is_neither_shown_nor_touched(host):
    secret = write(host.project / "conf/.env", "KEY=made-up\n")
    write(host.project / "conf/a", "a\n")
    host.run("echo x > conf/.env; mv conf moved; rm -rf ./*", "--hide", "conf/.env")
    (secret,) = host.project.glob("*/.env")
    seen = secret.stat()
    assert "made-up" not in host.sandbox("diff", "--all").stdout
    host.sandbox("undo", "--yes", "--force")
    assert (secret.stat().st_ctime_ns, secret.read_text()) == (seen.st_ctime_ns, "KEY=made-up\n")
    assert (host.project / "conf/a").read_text() == "a\n"


@pytest.mark.parametrize("flags", [(), ("--hide", "secret")])
def test_a_hidden_name_of_a_changed_file_is_left_out(host, flags):
    secret = write(host.project / "secret", "old\n")
    os.link(secret, host.project / "alias")
    host.run("echo new > alias", *flags, check=True)
    assert ("a/secret" in host.sandbox("diff").stdout) == (not flags)
    assert secret.read_text() == ("old\n" if flags else "new\n")
    secret.write_text("rotated\n")
    host.sandbox("undo", "--yes", "--force")
    assert secret.read_text() == ("rotated\n" if flags else "old\n")


def test_an_edit_made_while_the_question_waits_is_kept(host):
    names = ("rewritten", "created", "untouched")
    for name in ("rewritten", "untouched"):
        write(host.project / name, "old\n")
    host.run(f"echo new | tee {' '.join(names)}", check=True)
    undo = host.start("undo")
    said = ""
    while not said.endswith("paths?"):
        said += undo.stdout.read(1) or pytest.fail(said)
    for name in names[:2]:
        write(host.project / name, "the user's\n")
    undo.communicate("y\n")
    assert undo.returncode == 1
    assert [(host.project / name).read_text() for name in names] == ["the user's\n", "the user's\n", "old\n"]


def test_a_repository_is_undone_whole_or_not_at_all(host):
    host.repository()
    host.run("git branch side; git commit -q --allow-empty -m theirs", check=True)
    host.git("commit", "--allow-empty", "-m", "mine")
    before = snapshot(host.project)
    assert "part of its repository" in host.sandbox("undo", "--dry-run").stdout
    host.sandbox("undo", "--yes")
    assert snapshot(host.project) == before
    host.sandbox("undo", "--yes", "--force")
    assert "side" not in host.git("branch")


def test_a_commit_is_undone_even_after_git_status_rewrote_the_index(host):
    host.repository()
    head = host.git("rev-parse", "HEAD")
    host.run("echo more >> README; git commit -qam more", check=True)
    index = (host.project / ".git/index").read_bytes()
    os.utime(host.project / "README", (1, 1))
    host.git("status")
    assert (host.project / ".git/index").read_bytes() != index
    host.sandbox("undo", "--yes", check=True)
    assert (host.git("rev-parse", "HEAD"), host.git("status", "--short")) == (head, "")


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
@pytest.mark.parametrize("since", ["status", "update-index --chmod=+x z", "update-index --skip-worktree z"])
def test_only_a_refresh_of_the_index_is_overwritten(host, hashes, since):
    host.env["GIT_DEFAULT_HASH"] = hashes
    host.repository({"a": "old\n", "z": "old\n"})
    host.run("echo new > a; git add a", check=True)
    os.utime(host.project / "z", (1, 1))
    host.git(*since.split())
    index = (host.project / ".git/index").read_bytes()
    assert host.sandbox("undo", "--yes").returncode == (since != "status")
    assert ((host.project / ".git/index").read_bytes() == index) == (since != "status")


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_a_tracked_file_is_never_ignored(host, hashes):
    host.env["GIT_DEFAULT_HASH"] = hashes
    host.repository({"a.log": "old\n"})
    write(host.project / ".gitignore", "*.log\n")
    host.run("echo new | tee a.log b.log", check=True)
    assert {c["path"]: c["ignored"] for c in host.report()["changes"]} == {"a.log": False, "b.log": True}


@pytest.mark.parametrize("since", [("branch", "keep"), ("commit", "--allow-empty", "-m", "mine")])
def test_a_repository_that_the_user_went_on_with_is_never_damaged(host, since):
    host.repository()
    host.run("echo more >> README; git commit -qam more", check=True)
    host.git(*since)
    host.sandbox("undo", "--yes")
    host.git("fsck", "--full")
    assert "more" in host.git("log", "--all", "--format=%s")


def test_an_undo_that_is_killed_half_way_finishes_when_run_again(host):
    for number in range(1500):
        write(host.project / f"d{number % 10}/f{number}", f"{number}\n")
    before = exactly(host.project)
    host.run("rm -r d*", check=True)
    undo = host.start("undo", "--yes")
    # Stopped and looked at in turns, so that the kill does not depend on how fast it is.
    while not os.listdir(host.project):
        undo.send_signal(signal.SIGCONT)
        os.sched_yield()
        undo.send_signal(signal.SIGSTOP)
    undo.kill()
    undo.communicate()
    assert exactly(host.project) != before
    assert "interrupted undo" in host.sandbox("undo", "--yes", check=True).stdout
    assert exactly(host.project) == before


def test_a_running_session_has_a_diff_and_an_interrupted_one_an_undo(host):
    write(host.project / "a", "old\n")
    write(host.project / "d/b", "b\n")
    before = exactly(host.project)
    session = paused(host, "echo new > a; mv d e; mkdir n; echo c > n/c", aborted=True)
    assert "+new" in host.sandbox("diff", check=True).stdout
    assert "still running" in host.sandbox("undo", "--yes", refused=True).stderr
    interrupt(host, session)
    assert reported(host.report()["changes"]) == differences(before, snapshot(host.project))
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before


@pytest.mark.parametrize(("budget", "kept"), [("1kB", False), ("1MB", True)])
def test_an_interrupted_session_keeps_to_its_own_budget(host, budget, kept):
    profile = write(host.root / "budget.toml", f'[history]\noriginals_budget = "{budget}"\n')
    session = paused(host, "seq 1000 > big", "", "--profile", profile, aborted=True)
    eventually(lambda: host.events(action="create"))
    interrupt(host, session)
    assert [change["added"] for change in host.report()["changes"]] == [1000]
    assert any(host.state.glob("sessions/*/contents/*")) == kept


def interrupt(host, session):
    (lock,) = host.state.glob("sessions/*/lock")
    supervisor = _holder(lock)
    processes = [supervisor, *supervisor.children()]
    for process in processes:
        process.suspend()
    for process in reversed(processes):
        process.kill()
    session.communicate()
    eventually(lambda: host.report()["session"]["state"] == "interrupted")


def _holder(lock):
    """The supervisor of this test's session."""
    (pid,) = re.findall(
        rf"FLOCK +\w+ +WRITE +(\d+) \S+:{lock.stat().st_ino} ", Path("/proc/locks").read_text()
    )
    return psutil.Process(int(pid))


def test_what_the_budget_could_not_save_is_named_everywhere(host):
    write(host.config / "config.toml", '[history]\noriginals_budget = "1kB"\n')
    big, small = write(host.project / "big", "x" * 2000), write(host.project / "small", "old\n")
    deleted = write(host.project / "deleted", "y" * 2000)
    host.run("echo new | tee big small; rm deleted", check=True)
    assert [(c["path"], c["unsaved"]) for c in host.report()["changes"] if c["unsaved"]] == [
        ("big", "over the budget")
    ]
    assert "over the budget" in host.sandbox("report").stdout
    assert re.search("big .*over the budget", host.sandbox("diff").stderr)
    result = host.sandbox("undo", "--yes", "--force")
    assert result.returncode == 1 and "big: not saved: over the budget" in result.stdout
    assert (big.read_text(), small.read_text(), deleted.read_text()) == ("new\n", "old\n", "y" * 2000)


def test_a_level_that_pauses_no_file_calls_says_so(host):
    file = write(host.project / "a", "old\n")
    host.run("echo new > a", "--observe", "light", check=True)
    result = host.sandbox("undo", "--yes")
    assert result.returncode == 1 and "a: the level light pauses no file calls" in result.stdout
    assert "pauses no file calls" in host.sandbox("diff").stderr
    assert file.read_text() == "new\n"


def test_closed_folders_and_a_thousand_nested_ones(host):
    nest = "import os\nfor _ in range(1000): os.mkdir(NAME); os.chdir(NAME)\nopen('f', 'w').write('deep')\n"
    host.outside(PYTHON, "-c", "NAME = 'older'\n" + nest, check=True)
    write(host.project / "closed/a", "old\n")
    write(host.project / "unreadable", "old\n", 0)
    before = exactly(host.project)
    script = (
        "rm -rf older unreadable; echo new > closed/a; mkdir -p n/m; touch n/m/f; chmod 0 n/m/f n/m n closed"
    )
    host.sandbox(
        "run",
        *WITH_PYTHON,
        "sh",
        "-ec",
        f'"$0" -c "$1"; {script}',
        PYTHON,
        "NAME = 'newer'\n" + nest,
        check=True,
    )
    after = exactly(host.project)
    assert reported(host.report()["changes"]) == differences(before, after)
    assert "+new" in host.sandbox("diff", check=True).stdout
    assert exactly(host.project) == after
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert exactly(host.project) == after
    host.outside("sh", "-c", "chmod -R u+rwx .; rm -rf ./*", check=True)


def test_moving_copies_only_small_files_and_leaves_no_trace_in_link_counts(host):
    for number in range(8):
        write(host.project / f"big/{number}", str(number) * 1_100_000)
    write(host.project / "a", "a")
    inode = (host.project / "big/7").stat().st_ino
    assert host.run("mv big moved; mv a b; stat -c %h b moved/7", check=True).stdout == "1\n1\n"
    assert not [*host.state.glob("sessions/*/originals/*")]
    assert [kept.read_text() for kept in host.state.glob("sessions/*/contents/*")] == ["a"]
    host.sandbox("undo", "--yes", check=True)
    assert (host.project / "big/7").stat().st_ino == inode


def test_a_write_through_a_link_that_is_gone_again_is_the_sessions(host):
    file = write(host.project / "a", "old\n")
    host.run("ln a b; mv b c; echo new | tee -a c; rm c", check=True)
    assert [change["command"] for change in host.report()["changes"]] == ["tee -a c"]
    host.sandbox("undo", "--yes", check=True)
    assert file.read_text() == "old\n"


def test_a_deleted_file_stays_saved_when_its_other_name_is_written(host):
    for name in ("a", "b"):
        os.link(write(host.project / name, "old\n"), host.project / f"{name}-too")
    host.run("rm a b; echo new >> a-too", check=True)
    write(host.project / "b-too", "own\n")
    host.sandbox("undo", "--yes", check=True)
    texts = [(host.project / name).read_text() for name in ("a", "a-too", "b", "b-too")]
    assert texts == ["old\n", "old\n", "old\n", "own\n"]
    assert (host.project / "a").samefile(host.project / "a-too")


def test_a_deletion_that_fails_leaves_no_link_behind(host):
    file = write(host.project / "a", "old\n")
    host.run("touch b; mv -n b a; rmdir a")
    assert (file.read_text(), file.stat().st_nlink) == ("old\n", 1)


@pytest.mark.parametrize("flags", [(), ("--stage",)])
def test_real_git_work_in_parallel_with_other_tools(host, flags):
    host.repository({f"src/{n % 5}/m{n}.py": f"n = {n}\n" for n in range(40)})
    before = exactly(host.project)
    script = f"""set -e
        git config user.name Other; git checkout -qb work; git mv src/1/m1.py one.py
        find src -name '*.py' | xargs -P4 -n3 sed -i s/n/m/ & {PYTHON} -m venv --without-pip env; wait
        git add -A; git commit -qm work; git gc -q; git clone -q . copy
        mv src lib; rm -r lib/2; git stash -q"""
    host.run(script, *WITH_PYTHON, *flags, check=True)
    if flags:
        host.sandbox("apply", "--yes", "--protected", check=True)
    host.git("fsck")
    assert reported(host.report()["changes"]) == differences(before, snapshot(host.project))
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before


def test_a_second_undo_after_git_status_is_already_done(host):
    host.repository()
    host.run("echo 2 >> README; git commit -qam x", check=True)
    host.sandbox("undo", "--yes", check=True)
    index = (host.project / ".git/index").read_bytes()
    host.git("status")
    assert (host.project / ".git/index").read_bytes() != index
    said = host.sandbox("undo", "--yes", check=True).stdout
    assert f"in session {host.report()['session']['id']}: already undone" in said
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert host.git("log", "--format=%s") == "x\nstart\n"


def acl(*entries):
    """In the kernel's form: a tag, permissions and an id for each."""
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize(
    "script",
    [
        "rm -r d",
        "echo new > d/a",
        "sed -i s/old/new/ d/a",
        "mv d e; chmod 777 e e/a",
        "python3 -c \"import os; os.removexattr('d/a', 'user.note'); os.setxattr('d', 'user.new', b'1')\"",
    ],
)
def test_acls_and_extended_attributes_come_back(host, script):
    def rights():
        paths = (file, file.parent)
        return [(p.stat().st_mode, {name: os.getxattr(p, name) for name in os.listxattr(p)}) for p in paths]

    file = write(host.project / "d/a", "old\n")
    one_reader = acl((0x01, 7, -1), (0x02, 4, 12345), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1))
    os.setxattr(file, "system.posix_acl_access", one_reader)
    os.setxattr(file.parent, "system.posix_acl_default", one_reader)
    os.setxattr(file, "user.note", b"mine")
    before = rights()
    host.run(script, check=True)
    assert not file.exists() or rights() != before or file.read_text() != "old\n"
    host.sandbox("undo", "--yes", check=True)
    assert (rights(), file.read_text()) == (before, "old\n")
