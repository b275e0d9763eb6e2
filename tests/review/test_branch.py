"""`apply --branch`. Real git judges the result."""

import errno
import os
import re

import pytest

from sandbox.changes.branching.branch import make_branch
from sandbox.changes.diff.review import SessionReview
from sandbox.core.errors import SandboxError
from sandbox.core.git.ref_values import is_branch_name
from sandbox.record.sessions import SessionFolder
from tests.review.test_undo import paused, resume
from tests.review.trees import exactly, snapshot
from tests.support.host import write
from tests.support.version_control import use_recent_tools


def stage(host, script, *flags, **options):
    return host.run(f"set -e; {script}", "--stage", *flags, check=True, **options)


def branch(host, *flags, name="work", status=0, **options):
    result = host.sandbox("apply", "--branch", name, *flags, **options)
    assert result.returncode == status, result.stdout + result.stderr
    host.git("fsck", "--full", "--strict")
    return result.stdout


def refusal(host, *flags, name="work"):
    before = snapshot(host.project)
    (line,) = host.sandbox("apply", f"--branch={name}", *flags, refused=True).stderr.splitlines()
    assert snapshot(host.project) == before
    return line


def files_on(host, name="work"):
    return set(host.git("ls-tree", "-rz", "--name-only", name).split("\0")[:-1])


def subjects(host, name="work"):
    return [line.split()[0] for line in host.git("log", "--format=%s", name).splitlines()]


def left_out(said):
    return set(re.findall(r"^  (\S+): ", said, re.MULTILINE))


@pytest.mark.parametrize(
    ("refs", "hash_name", "linked"),
    [
        ("files", "sha1", False),
        ("reftable", "sha256", False),
        ("files", "sha256", True),
        ("reftable", "sha1", True),
    ],
)
def test_commits_then_the_uncommitted_work_become_a_branch(host, refs, hash_name, linked):
    host.env |= {"GIT_DEFAULT_REF_FORMAT": refs, "GIT_DEFAULT_HASH": hash_name}
    flags = use_recent_tools(host)
    host.repository(
        {name: f"{name}\n" for name in ("a", "own", "gone/x", "anew/old", "was-file", "was-dir/x")}
    )
    if linked:
        host.git("worktree", "add", "-qb", "side", "../tree")
        flags += ("--write", host.project / ".git")
        host.project = host.project.parent / "tree"
    write(host.project / "own", "the user's edit\n")
    script = """echo 1 >> a; echo t > temporary; git add a temporary; git commit -qm first; git gc -q
        git switch -qc inside; head -c 3000000 /dev/urandom > big; git add big; git commit -qm second
        rm -r temporary gone anew was-file was-dir; mkdir -p anew was-file a.b/deep; echo 2 >> a; chmod +x a
        echo n | tee anew/new was-file/x was-dir a.b/deep/é > /dev/null; ln -s /etc/passwd link
        export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD; git add -A -- . ':!own'; git write-tree
        git rev-parse HEAD"""
    tree, tip = stage(host, script, *flags).stdout.split()
    host.git("commit", "-q", "--allow-empty", "-m", "meanwhile")
    index = host.project / host.git("rev-parse", "--git-path", "index").strip()

    def untouched():
        files = {path: state for path, state in exactly(host.project).items() if ".git" not in path}
        return files, index.read_bytes(), host.git("rev-parse", "HEAD")

    before, everything = untouched(), snapshot(host.project.parent)
    assert "Would make" in branch(host, "-n", name="topic/work")
    assert snapshot(host.project.parent) == everything
    assert "3 commits" in branch(host, name="topic/work") and untouched() == before
    assert host.git("rev-parse", "topic/work^{tree}", "topic/work^").split() == [tree, tip]
    assert host.git("log", "-1", "--format=%an %ae", "topic/work") == "Test test@example.com\n"
    assert not os.listdir(host.state / "stages")


def test_it_starts_where_the_stage_did_though_the_project_has_moved_on(host):
    host.repository({"a": "old\n", "b": "old\n"})
    session = paused(host, "echo new > a; rm b", "", "--stage")
    host.outside(
        "sh", "-ec", "git switch -qc other; git rm -q b; touch c; git add c; git commit -qm c", check=True
    )
    resume(session)
    host.run("echo later > d", "--in-stage", host.report()["session"]["id"], check=True)
    branch(host)
    assert subjects(host) == ["Uncommitted", "start"] and files_on(host) == {"a", "d"}


def test_a_stage_in_a_linked_worktree_leaves_the_shared_repository_alone(host):
    host.repository()
    host.git("worktree", "add", "-qb", "side", "../tree")
    tree, before = host.project.parent / "tree", snapshot(host.project)
    result = stage(host, "echo more >> README; git diff --stat; ! git commit -qam inside", cwd=tree)
    assert "README | 1" in result.stdout and snapshot(host.project) == before
    branch(host, cwd=tree)
    assert host.git("show", "work:README") == "hello\nmore\n" and not host.git("status", "-s", cwd=tree)


def test_a_repository_with_no_commit_gets_a_root(host):
    host.git("init", "-qb", "main")
    stage(host, "touch a")
    assert "already" in refusal(host, name="main")
    branch(host)
    assert subjects(host) == ["Uncommitted"] and files_on(host) == {"a"}


def test_what_git_would_not_add_is_named_and_stays_in_the_stage(host):
    host.repository({".gitignore": "out/\n*.log\n", ".gitattributes": "*.key filter=crypt\n*.txt text\n"})
    script = """echo 1 > stashed; git stash -qu; mkdir -p out/deep empty; touch out/deep/o a.log kept.log
        git add -f kept.log; mkfifo pipe; git init -q nested; echo clear > a.key
        printf 'a\\r\\n' | tee a.txt a.raw
        touch -d 2001-01-01 added.key; git add added.key; echo > .git/hooks/pre-push"""
    stage(host, script)
    expected = {"out/", "a.log", "empty/", "pipe", "nested/", "a.key", "refs/stash", ".git/hooks/pre-push"}
    assert left_out(branch(host)) == expected and os.listdir(host.state / "stages")
    assert files_on(host) - files_on(host, "main") == {"kept.log", "a.txt", "a.raw", "added.key"}
    assert [host.git("cat-file", "-s", f"work:{name}") for name in ("a.txt", "a.raw")] == ["2\n", "3\n"]


def test_protected_paths_reach_a_branch_only_with_their_own_yes(host):
    host.repository({".vscode/tasks.json": "{}\n"})
    script = """echo 1 > a; git add a; git commit -qm plain; echo evil > .envrc; echo 2 > b; git add -A
        git commit -qm mixed; git rm -q .envrc; git commit -qm covered
        rm -r .vscode; ln -s elsewhere .claude"""
    plain = stage(host, f"{script}; git rev-parse HEAD~2").stdout
    said = branch(host, "--yes", status=1)
    assert left_out(said) == {".envrc", ".vscode/tasks.json", ".claude"} and "2 commits had to be" in said
    assert host.git("log", "--format=", "--name-only", "main..work").split() == ["b", "a"]
    assert host.git("rev-parse", "work~2") == plain and "evil" not in host.git("log", "--all", "-p")
    assert ".envrc" in branch(host, "--protected", name="whole")
    assert files_on(host, "whole") == {"a", "b", ".claude"} and "evil" in host.git("log", "-p", "whole")


def test_a_merge_of_the_users_own_settings_needs_no_yes(host):
    host.repository()
    users = "git switch -qc own; echo mine > .envrc; git add -A; git commit -qm own"
    host.outside("sh", "-ec", f"{users}; git commit -qm more --allow-empty; git switch -q main", check=True)
    tip = stage(host, "git merge -q --no-ff -m merged own~; git rev-parse HEAD").stdout
    assert "1 commit" in branch(host) and host.git("rev-parse", "work") == tip


@pytest.mark.parametrize("then", ["git add -A; git commit -qm inside", "true"])
def test_what_a_branch_brings_in_does_not_become_known(host, then):
    host.repository()
    stage(host, f"echo evil > .envrc; {then}")
    branch(host, "--protected")
    assert "held" in host.run("git switch -q work", check=True).stderr
    assert not (host.project / ".envrc").exists()


def test_a_hidden_files_mask_is_never_committed(host):
    host.repository({"key": "real\n"})
    write(host.project / ".env", "TOKEN=made-up\n")
    script = """touch a; git add a; blob=$(git hash-object -w --no-filters key)
        for name in key .env; do git update-index --add --cacheinfo 100644,$blob,$name; done
        git commit -qm masks"""
    stage(host, script, "--hide", "key")
    assert left_out(branch(host, "--protected")) == {"key", ".env"}
    assert files_on(host) == {"a", "key"} and host.git("show", "work:key") == "real\n"


def test_nothing_that_the_stage_configured_runs_or_is_read(host):
    host.repository()
    ran = host.root / "ran"
    script = f"""printf '#!/bin/sh\\ntouch {ran}\\n' > run; chmod +x run
        cp run .git/hooks/reference-transaction; git config user.name Planted
        git config core.fsmonitor 'touch {ran}'; git config filter.x.clean 'touch {ran}'
        echo '* filter=x' > .git/info/attributes"""
    stage(host, script)
    branch(host, "--protected")
    assert not ran.exists() and host.git("log", "-1", "--format=%an", "work") == "Test\n"


COMMITTED = """echo new > a; git add a; git commit -qm a; rm a
    o=.git/objects/$(git rev-parse HEAD:a | sed 's|..|&/|')"""
TREE_OF = "git update-ref HEAD $(git commit-tree -m x $(git hash-object -w -t tree --literally /tmp/tree))"
RAW_ID = "git rev-parse HEAD:README | perl -ne 'chomp; print pack q(H*), $_'"
DAMAGE = {
    "forged": f"{COMMITTED}; cp -f .git/objects/$(echo x | git hash-object -w --stdin | sed 's|..|&/|') $o",
    "link": f"{COMMITTED}; ln -sf ~/other/$o $o",
    "linked folder": f"{COMMITTED}; rm -rf ${{o%/*}}; ln -s ~/other/${{o%/*}} ${{o%/*}}",
    "fifo": f"{COMMITTED}; rm -f $o; mkfifo $o",
    "alternates": f"{COMMITTED}; rm -f $o; echo ~/other/.git/objects > .git/objects/info/alternates",
    "name": f"(printf '100644 .GIT\\0'; {RAW_ID}) > /tmp/tree; {TREE_OF}",
    "twice": f"for i in 1 2; do printf '100644 a\\0'; {RAW_ID}; done > /tmp/tree; {TREE_OF}",
    "head": "touch a; rm .git/HEAD; ln -s /etc/passwd .git/HEAD",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_stages_repository_is_hostile_input(host, damage):
    host.repository()
    host.outside(
        "sh", "-ec", "git init -q other; echo new | git -C other hash-object -w --stdin", cwd=host.home
    )
    stage(host, DAMAGE[damage])
    assert "no branch was made" in refusal(host)


def test_bad_input_gets_one_line_and_changes_nothing(host):
    stage(host, "touch a")
    assert "is no git repository" in refusal(host)
    host.repository()
    host.git("branch", "topic/x")
    host.git("pack-refs", "--all")
    session = paused(host, "git status > /dev/null", "", "--stage")
    assert "still running" in refusal(host)
    resume(session)
    assert "has nothing for a branch" in refusal(host)
    stage(host, "touch .envrc")
    assert "--protected takes it" in refusal(host)
    stage(host, "touch a")
    for name, why in {
        "main": "already",
        "topic": "both",
        "main/x": "both",
        "../x": "name",
        "": "empty",
    }.items():
        assert why in refusal(host, name=name)
    assert "goes with none" in refusal(host, "--force")
    lock = write(host.project / ".git/refs/heads/work.lock", "")
    assert "is at work" in refusal(host)
    lock.unlink()
    (host.project / ".git/refs/heads/away").symlink_to(host.home)
    assert "no branch was made" in refusal(host, name="away/x") and not (host.home / "x").exists()


@pytest.mark.parametrize("refs", ["files", "reftable"])
def test_a_failure_at_any_step_leaves_no_part(host, monkeypatch, refs):
    host.env["GIT_DEFAULT_REF_FORMAT"] = refs
    use_recent_tools(host)
    host.repository()
    stage(host, "echo 1 > a")
    folder, before = SessionFolder(str(next(host.state.glob("sessions/*")))), snapshot(host.project)
    monkeypatch.setenv("HOME", str(host.home))
    rename, left = os.rename, [0]

    def failing(*arguments, **options):
        left[0] -= bool(options)
        if options and left[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        rename(*arguments, **options)

    monkeypatch.setattr(os, "rename", failing)
    for steps in range(4):  # a blob, a tree, a commit, the ref
        left[0] = steps
        with (
            SessionReview(folder) as review,
            pytest.raises(SandboxError, match="no branch was made: No space"),
        ):
            make_branch(review, "new/work", protected=False, dry_run=False)
        assert snapshot(host.project) == before
    monkeypatch.undo()
    branch(host, name="new/work")


def test_names_are_judged_as_git_does(host):
    names = (
        "a a/b é a.b a-b a@b -a .a a. a/ /a a//b a/.b a..b a.lock a.lock/b a@{b HEAD a~ a^ a: a? a* a[ a\\b"
    )
    for name in (*names.split(), "a b", "a\n", "a\x7f"):
        assert is_branch_name(name) == (
            host.outside("git", "check-ref-format", "--branch", name).returncode == 0
        )


def test_the_users_uncommitted_edits_that_go_along_are_named(host):
    host.repository(dict.fromkeys(("clean", "edited", "untouched"), "1\n"))
    for name in ("edited", "untouched", "untracked"):
        write(host.project / name, "mine\n")
    stage(host, "echo 2 | tee -a clean edited untracked new")
    assert branch(host).partition("your edits of them too:")[2].split() == ["edited", "untracked"]
