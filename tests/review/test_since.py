"""`diff --since` and `undo --since`: several sessions as one."""

import json
import re
import tempfile

import pytest

from sandbox import api
from sandbox.changes.restore.rewind import undo_since
from tests.review.operations import Operations
from tests.review.played import PlayedSession, run_undo
from tests.review.test_stage import files
from tests.review.test_undo import paused, resume
from tests.review.trees import exactly, populate, snapshot
from tests.support.host import write


def undone(host):
    return [row["undone"] for row in json.loads(host.sandbox("ls", "--json").stdout)][::-1]


@pytest.mark.parametrize("disks", [1, 2])
def test_three_sessions_are_shown_undone_and_redone_as_one(host, disks):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as state:
        host.env |= {"XDG_STATE_HOME": state} if disks == 2 else {}
        for name in ("a", "moved", "deleted"):
            write(host.project / name, f"{name}\n")
        host.run("echo earlier > kept", check=True)
        before = exactly(host.project)
        host.run("echo 1 >> a; mv moved there; mkdir d; touch d/brief", "--name", "one", check=True)
        host.run("echo 2 >> a; echo 2 >> there; rm -r d deleted; echo 2 > new", check=True)
        after = exactly(host.project)
        patch = host.sandbox("diff", "--since", "one", check=True).stdout
        assert " a\n+1\n+2\n" in patch and "-deleted\n" in patch and "moved\n+2\n" in patch
        assert "kept" not in patch and "brief" not in patch
        stat = host.sandbox("diff", "--since", "one", "--stat", "--path", "deleted").stdout
        assert re.search(r"deleted +deleted +\+0 -1 +\[\w{12} \d+\] rm -r d deleted", stat)
        assert "and 1 later one:" in host.sandbox("undo", "--since", "one", "-n", check=True).stdout
        assert exactly(host.project) == after
        for redo in ([], ["one"]):
            host.sandbox("undo", "--since", "one", "--yes", check=True)
            assert exactly(host.project) == before and undone(host)[0] is None
            assert "already undone" in host.sandbox("undo", "--since", "one", "--yes", check=True).stdout
            host.sandbox("undo", "--yes")
            assert exactly(host.project) == before
            assert "undo --since" in host.sandbox("undo", "--redo", "--yes", *redo, check=True).stdout
            assert exactly(host.project) == after and undone(host) == [None] * 3
        assert api.find("one", cwd=host.project, env=host.env).undo_since(["a"]) == {}
        assert files(host)["a"] == "a\n" and "new" in files(host) and undone(host) == [None, "part", "part"]


def test_the_users_edits_between_sessions_are_kept_unless_forced(host):
    for name in ("both", "first", "second", "plain"):
        write(host.project / name, "old\n")
    before = files(host)
    host.run("echo 1 | tee -a both first plain; mkdir d", "--name", "one", check=True)
    for name in ("both", "first", "second", "d/own"):
        write(host.project / name, "user\n")
    host.run("echo 2 | tee both second plain; rm -r d", check=True)
    users = dict.fromkeys(("both", "first", "second", "d/own"), "user\n")
    for _ in range(2):
        result = host.sandbox("undo", "--since", "one", "--yes")
        assert result.returncode == 1 and "both: you changed it between two sessions" in result.stdout
        assert files(host) == before | users
    host.sandbox("undo", "--since", "one", "--yes", "--force")
    assert files(host) == before | {"second": "user\n", "d/own": "user\n"}
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert files(host) == before | users


@pytest.mark.parametrize("between", [["status"], ["commit", "--allow-empty", "-m", "mine"]])
def test_a_repository_goes_back_to_the_users_last_commit(host, between):
    host.repository()
    host.run("echo 1 >> README; git commit -qam one", "--name", "one", check=True)
    host.git(*between)
    host.run("echo 2 >> README; git commit -qam two", check=True)
    status = host.sandbox("undo", "--since", "one", "--yes").returncode
    host.git("fsck", "--full")
    log = host.git("log", "--format=%s").split()
    assert (status, log) == ((0, ["start"]) if between == ["status"] else (1, ["mine", "one", "start"]))


def test_applied_waiting_and_undone_sessions_among_them(host):
    write(host.project / "a", "old\n")
    before = exactly(host.project)
    host.run("echo staged >> a; echo staged > b", "--stage", "--name", "one", check=True)
    host.run("echo undone | tee -a a c", check=True)
    host.sandbox("undo", "--yes", check=True)
    host.run("echo direct > d", check=True)
    host.sandbox("apply", "one", "--yes", "--force", check=True)
    host.run("echo last >> a", check=True)
    host.run("echo waiting > e", "--stage", check=True)
    after = exactly(host.project)
    shown = host.sandbox("diff", "--since", "one", check=True)
    assert re.findall(r"^\+(\w+)$", shown.stdout, re.MULTILINE) == ["staged", "last", "staged", "direct"]
    assert "not applied is left out" in shown.stderr
    host.sandbox("undo", "--since", "one", "--yes", check=True)
    assert exactly(host.project) == before and undone(host) == ["all"] * 4 + [None]
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert exactly(host.project) == after


def test_what_cannot_be_meant_or_done_changes_nothing(host):
    host.run("touch a", "--name", "one", check=True)
    session = paused(host, "touch b")
    assert "a/b" in host.sandbox("diff", "--since", "one", check=True).stdout
    for words, error in [
        ("undo -y --since one", "still running"),
        ("undo -y --since nobody", "no session"),
        ("undo -y --since one --to 0", "only one of --since and --to"),
        ("diff one --since one", "only one of --since and SESSION"),
    ]:
        assert error in host.sandbox(*words.split(), refused=True).stderr
    resume(session)
    assert sorted(snapshot(host.project)) == [".", "a", "b"]


@pytest.mark.parametrize("seed", range(15))
def test_random_sessions_go_back_and_forth_exactly(host, seed, monkeypatch):
    populate(host.project, seed)
    monkeypatch.chdir(host.project)
    before, folders = exactly(host.project), []
    for number in range(3):
        session = PlayedSession(host)
        Operations(f"{seed} {number}", session.announce).run(12)
        session.close()
        folders.append(session.folder)
    after = exactly(host.project)
    for _ in range(2):
        plan, failed = undo_since(folders[0])
        assert not plan.refusals and not failed and exactly(host.project) == before
        assert run_undo(folders[-1], redo=True) == 0 and exactly(host.project) == after


def test_a_refreshed_index_is_no_obstacle_to_the_redo(host):
    host.repository()
    host.run("echo 1 >> README; git commit -qam one", "--name", "one", check=True)
    host.run("echo 2 >> README; git commit -qam two", check=True)
    host.sandbox("undo", "--since", "one", "--yes", check=True)
    host.git("status")
    host.run("true", check=True)
    host.sandbox("undo", "--redo", "--yes", "one", check=True)
    assert host.git("log", "--format=%s").split() == ["two", "one", "start"]
