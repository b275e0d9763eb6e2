"""A repository is restored whole, by its refs, or not at all. Real git and Jujutsu judge the result."""

import os
from contextlib import closing

import pytest

from sandbox.changes.timeline.timeline import Timeline
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.store import ContentStore
from tests.review.driven import DrivenSession
from tests.review.test_undo import paused, resume
from tests.review.trees import exactly, snapshot
from tests.support.host import eventually, write
from tests.support.version_control import use_recent_tools


@pytest.fixture(params=["files", "reftable"])
def flags(request, host):
    """For a session in a repository that keeps its refs in either way."""
    host.env["GIT_DEFAULT_REF_FORMAT"] = request.param
    return use_recent_tools(host)


def refs_of(host):
    host.git("fsck", "--full", "--strict")
    listed = host.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    stashes = host.git("stash", "list", "--format=%H %gs").splitlines()
    return dict(map(str.split, listed)) | {"HEAD": host.git("symbolic-ref", "HEAD"), "stashes": stashes}


def with_history(host):
    """A branch and a stash that nothing else leads to, and a tag."""
    host.repository()
    host.git("tag", "-am", "first", "v1")
    host.git("switch", "-qc", "topic/old")
    host.git("commit", "--allow-empty", "-m", "only here")
    host.git("switch", "-q", "main")
    host.git("pack-refs", "--all")
    for text in ("one", "two"):
        write(host.project / "README", text)
        host.git("stash", "push", "-m", text)


def wait_for_copies(session):
    """The refs that the session has left are saved a moment after its last call."""

    def are_saved():
        steps = Timeline(session.api.folder).steps()
        left = {step.path: step.after for step in steps if step.path.startswith((b".git/ref", b".git/logs"))}
        return all(store.has(state.content_id) for state in left.values() if is_file(state))

    with closing(ContentStore(session.api.folder)) as store:
        eventually(are_saved)


def refused(host, *options):
    """What `undo` says when it leaves every file as it is."""
    before = exactly(host.project)
    result = host.sandbox("undo", "--yes", *options)
    assert result.returncode == 1 and exactly(host.project) == before, result.stdout
    return result.stdout


def test_refs_go_back_one_by_one_beside_the_users_work(host, flags):
    with_history(host)
    before, log = refs_of(host), host.git("reflog", "main")
    script = """echo more >> README; git commit -qam more; git branch -qD topic/old; git tag -d v1
        git stash drop -q stash@{1}; git switch -qc new/side"""
    host.run(script, *flags, check=True)
    host.git("branch", "keep")
    write(host.project / "mine", "mine")
    host.git("stash", "push", "-um", "mine")
    after = refs_of(host)
    theirs = {name: after[name] for name in ("refs/heads/keep", "refs/stash")}

    host.sandbox("undo", "--yes", check=True)
    assert refs_of(host) == before | theirs | {"stashes": after["stashes"][:1] + before["stashes"]}
    assert (host.git("reflog", "main"), host.git("status", "--short")) == (log, "")
    assert "Nothing to undo" in host.sandbox("undo", "--yes", check=True).stdout
    host.sandbox("undo", "--yes", "--redo", check=True)
    assert refs_of(host) == after
    host.sandbox("undo", "--yes", check=True)
    undone = refs_of(host)
    host.git("gc", "-q")
    assert refs_of(host) == undone


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_a_commit_is_undone_after_the_user_packed_the_repository(host, flags, hashes):
    host.env["GIT_DEFAULT_HASH"] = hashes
    with_history(host)
    before = refs_of(host)
    host.run("echo more >> README; git commit -qam more; git branch side", *flags, check=True)
    host.git("gc", "-q")
    host.sandbox("undo", "--yes", check=True)
    assert (refs_of(host), host.git("status", "--short")) == (before, "")


def test_force_sets_back_a_branch_that_has_moved_on_and_keeps_its_commits(host, flags):
    host.repository()
    before = refs_of(host)
    host.run("git commit -q --allow-empty -m theirs", *flags, check=True)
    host.git("commit", "--allow-empty", "-m", "mine")
    after = refs_of(host)
    assert "has changed since: refs/heads/main" in refused(host)
    host.sandbox("undo", "--yes", "--force", check=True)
    assert refs_of(host) == before
    host.sandbox("undo", "--yes", "--redo", check=True)
    assert refs_of(host) == after


@pytest.mark.parametrize("since", ["gc -q --prune=now", "prune"])
def test_a_branch_whose_commits_were_pruned_is_not_brought_back(host, flags, since):
    with_history(host)
    host.run("git branch -qD topic/old; git reflog expire --expire=now HEAD", *flags, check=True)
    host.git(*since.split())
    refused(host, "--force")
    host.git("fsck", "--full")


def test_a_loose_commit_is_not_enough_once_its_parent_has_gone(host):
    with_history(host)
    host.git("repack", "-adq")
    host.git(
        "branch", "-f", "topic/old", host.git("commit-tree", "-m", "x", "-p", "topic/old", "@^{tree}")[:-1]
    )
    host.run("git branch -qD topic/old; git reflog expire --expire=now HEAD", check=True)
    host.git("repack", "-adq")
    assert "the objects of refs/heads/topic/old" in refused(host, "--force")


@pytest.mark.parametrize(
    ("since", "said"), [("switch -q side", "has been checked out"), ("branch topic", "cannot hold both")]
)
def test_a_ref_is_not_set_back_where_that_breaks_the_users(host, flags, since, said):
    with_history(host)
    host.run("git branch side; git branch -qD topic/old", *flags, check=True)
    host.git(*since.split())
    assert said in refused(host, "--force")


@pytest.mark.parametrize("layout", ["--bare", "--separate-git-dir=store"])
def test_a_repository_is_known_by_its_structure(host, layout):
    host.git("init", "-q", "-b", "main", layout, "store" if layout == "--bare" else "tree")
    commit = "git -C store commit-tree -m x $(git -C store mktree </dev/null)"
    host.run(f"git -C store update-ref refs/heads/main $({commit})", check=True)
    host.git("-C", "store", "branch", "keep")
    host.sandbox("undo", "--yes", check=True)
    host.git("-C", "store", "fsck", "--full")
    assert host.git("-C", "store", "log", "--all", "--format=%D") == "keep\n"


def test_a_repack_whose_old_pack_was_not_saved_is_refused_whole(host):
    host.repository({"big": os.urandom(40_000).hex()})
    host.git("gc", "-q")
    write(host.config / "config.toml", "[history]\noriginals_budget = 0\n")
    host.run("git commit -q --allow-empty -m more; git gc -q", check=True)
    assert "not saved" in refused(host, "--force")


def test_a_part_of_a_repository_is_restored_only_where_that_is_sound(host):
    with_history(host)
    host.run("git commit -q --allow-empty -m more; git branch side; git init -q new", check=True)
    after = refs_of(host)
    assert "refs may rest on it" in refused(host, "--force", "--path", ".git/objects")
    assert "choose all of new/.git" in refused(host, "--force", "--path", "new/.git/HEAD")
    host.sandbox("undo", "--yes", "--path", ".git/refs/heads/main", check=True)
    assert refs_of(host) == after | {"refs/heads/main": host.git("rev-parse", "side^").strip()}


def test_a_new_repository_or_worktree_that_the_user_works_in_stays_whole(host):
    host.repository()
    host.run("git init -q new; git worktree add -q --detach tree", check=True)
    for folder in ("new", "tree"):
        host.git("-C", folder, "commit", "--allow-empty", "-m", "mine")
    assert "has been worked in since" in host.sandbox("undo", "--yes", "--force").stdout
    for folder in ("new", "tree"):
        host.git("-C", folder, "fsck", "--full")
        assert host.git("-C", folder, "log", "-1", "--format=%s") == "mine\n"


def test_a_moved_work_tree_stays_with_its_repository(host):
    write(host.project / "a/file", "text")
    host.git("init", "-q", "a")
    host.run("mv a b", check=True)
    host.git("-C", "b", "commit", "--allow-empty", "-m", "mine")
    before = snapshot(host.project / "b")
    assert host.sandbox("undo", "--yes").returncode == 1
    assert snapshot(host.project / "b") == before


def test_a_stale_lock_stays_gone_and_a_live_one_stops_the_undo(host):
    host.repository()
    before = snapshot(host.project)
    lock = write(host.project / ".git/index.lock", "")
    host.run("rm .git/index.lock; git commit -q --allow-empty -m more; touch .git/HEAD.lock", check=True)
    lock.touch()
    assert "remove .git/index.lock" in refused(host, "--force")
    lock.unlink()
    host.sandbox("undo", "--yes", check=True)
    assert snapshot(host.project) == before


@pytest.mark.parametrize("users", ["status", "add mine"])
def test_an_index_that_was_only_refreshed_during_the_session_is_undone(host, users):
    host.repository({"README": "hello\n", "other": "other\n"})
    session = paused(host, "echo more >> README; git commit -qam more")
    eventually(lambda: host.events(action="exit"))
    write(host.project / "mine", "mine")
    os.utime(host.project / "other", (1, 1))
    host.git(*users.split())
    eventually(lambda: host.events(action="rename", process=None))
    resume(session)
    result = host.sandbox("undo", "--yes")
    is_undone = host.git("log", "--format=%s") == "start\n"
    assert is_undone == (users == "status") == (result.returncode == 0), result.stdout
    assert ("mine" in host.git("ls-files")) == (users != "status")


@pytest.mark.parametrize("colocate", ["--colocate", "--no-colocate"])
def test_jujutsu_goes_back_exactly_or_not_at_all(host, colocate):
    flags = use_recent_tools(host)

    def jj(*arguments):
        return host.outside("jj", *arguments, check=True).stdout

    jj("git", "init", colocate)
    write(host.project / "a", "a\n")
    jj("status")
    before = snapshot(host.project)
    host.run("jj commit -m theirs", *flags, check=True)
    if colocate == "--colocate":
        assert "choose all of .jj and .git" in refused(host, "--path", ".git")
    host.sandbox("undo", "--yes", check=True)
    assert snapshot(host.project) == before
    host.sandbox("undo", "--yes", "--redo", check=True)
    write(host.project / "mine", "mine\n")
    jj("status")
    assert ".jj has been worked in since" in refused(host, "--force")
    assert "theirs" in jj("log")


@pytest.mark.parametrize("folder", [".hg", ".svn", ".sl", ".pijul", "_darcs", ".bzr"])
def test_the_folder_of_any_other_system_is_one_unit(host, folder):
    state = write(host.project / folder / "state", "1")
    host.run(f"echo 2 > {folder}/state; echo 2 > {folder}/revision", check=True)
    assert f"choose all of {folder}" in refused(host, "--path", f"{folder}/revision")
    state.write_text("3")
    assert "part of its repository" in refused(host)
    write(host.project / folder / "later", "3")
    assert "has been worked in since" in refused(host, "--force")


def test_a_stage_is_applied_ref_by_ref_to_a_repository_that_has_moved_on(host, flags):
    with_history(host)
    host.run("git commit -q --allow-empty -m staged; git branch -qD topic/old", "--stage", *flags, check=True)
    host.git("branch", "mine")
    host.sandbox("apply", "--yes", "--protected", check=True)
    host.git("fsck", "--full")
    assert host.git("branch", "--format=%(refname:short) %(subject)") == "main staged\nmine start\n"


def test_a_rewind_that_is_repeated_keeps_the_users_stash_and_branches(host, flags):
    with_history(host)
    with DrivenSession(host, *flags) as session:
        session.sh("git branch side; echo more >> README; git stash -q")
        session.checkpoint()
        wait_for_copies(session)
        write(host.project / "mine", "mine")
        host.git("stash", "push", "-um", "mine")
        host.git("branch", "keep")
        host.git("pack-refs", "--all")
        for _ in range(2):
            assert session.api.rewind(0) == {}
            refs = refs_of(host)
            assert "refs/heads/keep" in refs and "refs/heads/side" not in refs
            assert [line.split()[-1] for line in refs["stashes"]] == ["mine", "two", "one"]


@pytest.mark.parametrize("to", ["0", "1"])
def test_a_branch_that_the_user_made_during_the_session_keeps_its_objects(host, flags, to):
    host.repository()
    with DrivenSession(host, *flags) as session:
        session.checkpoint()
        session.sh("echo more >> README; git commit -qam more")
        session.checkpoint()
        wait_for_copies(session)
        host.git("branch", "keep")
    host.sandbox("undo", "--yes", "--to", to, check=True)
    host.git("fsck", "--full")
    assert [host.git("log", "-1", "--format=%s", name) for name in ("main", "keep")] == ["start\n", "more\n"]


@pytest.mark.parametrize("beside", ["nothing", "a commit"])
def test_a_linked_worktrees_shared_repository_is_summarised_diffed_and_restored(host, flags, beside):
    with_history(host)
    tree = host.project.parent / "tree"
    host.git("worktree", "add", "-qb", "work", str(tree))
    before = refs_of(host)
    script = "echo more >> README; git commit -qam more; git branch -qD topic/old; git stash drop -q"
    assert " in .git" in host.run(script, *flags, cwd=tree, check=True).stderr
    assert "../app/.git/" in host.sandbox("diff", "--stat", "--all", cwd=tree, check=True).stdout
    if beside == "a commit":
        host.git("commit", "--allow-empty", "-m", "mine")
    after = refs_of(host)
    host.sandbox("undo", "--yes", cwd=tree, check=True)
    assert refs_of(host) == before | {"refs/heads/main": after["refs/heads/main"]}
    assert host.git("-C", str(tree), "status", "--short") == ""
    host.sandbox("undo", "--yes", "--redo", cwd=tree, check=True)
    assert refs_of(host) == after


def test_what_a_redo_had_to_refuse_can_still_be_redone(host):
    host.repository({"a": "old\n", "b": "old\n"})
    host.run("echo work >> a; git commit -qam work", check=True)
    host.sandbox("undo", "--yes", check=True)
    write(host.project / "b", "mine\n")
    host.git("add", "b")
    assert host.sandbox("undo", "--redo", "--yes").returncode == 1
    assert (host.project / "a").read_text() == "old\nwork\n"
    write(host.project / "a", "since\n")
    host.sandbox("undo", "--redo", "--force", "--yes", check=True)
    assert host.git("log", "--format=%s").split() == ["work", "start"]
    assert [(host.project / name).read_text() for name in "ab"] == ["since\n", "mine\n"]
    assert "no undo to take back" in host.sandbox("undo", "--redo", "--yes", refused=True).stderr


@pytest.mark.parametrize("running", [True, False])
def test_a_branch_that_the_user_makes_after_the_sessions_last_command_stays(host, flags, running):
    host.repository()
    with DrivenSession(host, *flags) as session:
        session.sh("echo more >> README; git commit -qam more")
        wait_for_copies(session)
        host.git("branch", "mine", "HEAD~")
        if not running:
            session.end()
        assert session.api.rewind(0) == {}
    refs = refs_of(host)
    assert refs["refs/heads/main"] == refs["refs/heads/mine"]


def test_an_index_that_goes_back_to_the_users_version_keeps_its_objects(host):
    host.repository()
    with DrivenSession(host) as session:
        number = session.checkpoint()
        session.sh("echo new > README; git hash-object -w README")
        host.git("add", "README")
        session.sh("git commit -qm new")
        session.api.rewind(number)
    host.git("fsck", "--full")
    assert host.git("log", "--format=%s") == "start\n"


def test_the_users_status_after_a_rewind_and_more_work_hides_none_of_it(host):
    host.repository()
    with DrivenSession(host) as session:
        number = session.checkpoint()
        for word in ("one", "two"):
            session.sh(f"echo {word} > README; git add README")
            os.utime(host.project / "README", (1, 1))
            host.git("status")
            session.sh(f"git commit -qm {word}")
            assert session.api.rewind(number, force=True) == {}
            host.git("fsck", "--full")
            assert host.git("status", "--short") == ""
