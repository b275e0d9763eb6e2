"""Git's work across branches that differ in protected files, and which content is known."""

import contextlib
import os
import random
import threading

import pytest

from tests.support.held import HOOK, branch, held, paused, tree
from tests.support.host import write
from tests.support.version_control import HUSKY, use_recent_tools

MAIN = {".envrc": "a\nb\nc\n", ".claude/settings.json": "main\n", ".vscode/tasks.json": "main\n", "f": "1\n"}
OTHER = {".envrc": "A\nb\nc\n", ".claude/settings.json": "other\n", ".vscode": None, ".mcp.json": "other\n"}
OTHER |= {".husky/pre-commit": "true\n", ".claude/commands/x.md": "other\n"}
FILES = "-c protocol.file.allow=always"


@pytest.fixture
def branches(host):
    host.repository(MAIN)
    branch(host, "other", OTHER)
    branch(host, "side", {"g": "side\n"})


@pytest.mark.usefixtures("branches")
@pytest.mark.parametrize(
    "script",
    [
        "git switch other; echo 2 > f; git commit -qam x",
        "git switch other; git switch main; git switch other; git switch side",
        "git merge other",
        "git switch side; git rebase other",
        "git switch other; git rebase side",
        "git cherry-pick other; git revert --no-edit HEAD",
        "git reset --hard other",
        "git switch other; git gc -q; git switch main",
        "echo x >> .envrc; echo x > .claude/new; git stash -u; git switch other",
        "git clone -q -b other . ~/remote; git pull --ff-only ~/remote",
    ],
)
def test_work_between_the_users_branches_is_as_on_the_host(host, script):
    host.outside("cp", "-a", host.project, control := host.home / "control", check=True)
    script = f"set -e; {{ {script}; }} >&2; git status -s; git ls-tree -r HEAD; ls -A"
    before, expected = tree(host.project), host.outside("sh", "-c", script, cwd=control, check=True).stdout
    assert host.run(script, check=True).stdout == expected
    assert tree(host.project) == tree(control) and sorted(os.listdir(host.project)) == sorted(
        os.listdir(control)
    )
    assert host.git("status", "-s") == "" and not held(host)
    host.sandbox("undo", "--yes", check=True)
    assert tree(host.project) == before and host.git("status", "-sb") == "## main\n"


@pytest.mark.usefixtures("branches")
def test_a_rewind_takes_a_switch_back_inside_too(host):
    session = paused(
        host, "git switch -q other; read go; sleep 0.3; git status -sb; cat .claude/settings.json"
    )
    host.sandbox("undo", "--to", "0", "--yes", check=True)
    assert session.communicate("\n")[0] == "## main\nmain\n"
    assert tree(host.project) == MAIN


COMMIT_EVIL = """git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc
    git commit -qm x"""
LAUNDERING = {
    "committed": "true",
    "the user commits on top": "echo 2 > f; git commit -q f -m mine",
    "the user packs it": "git gc -q --prune=now",
    "the user branches from it": "git branch mine; git update-ref refs/remotes/origin/main HEAD",
    "the user rebases it": "git -c user.name=Me commit -q --amend --only --allow-empty -m mine",
}


@pytest.mark.parametrize("meanwhile", LAUNDERING)
@pytest.mark.parametrize("flags", [(), ("--observe", "light"), ("--stage",)], ids=["full", "light", "staged"])
def test_what_a_sandbox_wrote_does_not_become_known(host, meanwhile, flags):
    host.repository(MAIN)
    host.run(COMMIT_EVIL, *flags, check=True)
    if "--stage" in flags:
        host.sandbox("apply", "--yes", check=True)
    host.outside("sh", "-ec", LAUNDERING[meanwhile], check=True)
    for number in range(2):
        if number:
            host.sandbox("discard", "--yes", check=True)
        assert host.run("git checkout -q HEAD .envrc; cat .envrc", check=True).stdout == "evil\n"
        assert (host.project / ".envrc").read_text() == MAIN[".envrc"] and held(host) == [".envrc"]
    host.sandbox("apply", "--protected", "--yes", check=True)
    write(host.project / ".envrc", MAIN[".envrc"])
    host.run("git checkout -q HEAD .envrc", check=True)
    assert (host.project / ".envrc").read_text() == "evil\n" and not held(host)


@pytest.mark.parametrize("flags", [(), ("--stage",)], ids=["direct", "staged"])
@pytest.mark.parametrize("making", ["git init -q", "mv made/.git ."])
def test_a_repository_that_a_sandbox_made_vouches_for_nothing(host, making, flags):
    host.run(f"git init -q made; cd made; {COMMIT_EVIL}", check=True)
    host.run(f"{making}; {COMMIT_EVIL if 'init' in making else 'true'}", *flags, check=True)
    if flags:
        host.sandbox("apply", "--yes", "--protected", check=True)
    assert host.run("git checkout -q HEAD .envrc; cat .envrc", check=True).stdout == "evil\n"
    assert not (host.project / ".envrc").exists()


def test_known_content_is_known_only_at_its_path_and_with_its_mode(host):
    host.repository(MAIN | {"tool.sh": "evil\n"})
    host.run("git mv -f tool.sh .envrc; chmod +x .vscode/tasks.json; git commit -qam x", check=True)
    host.sandbox("discard", "--yes", check=True)
    host.run("git reset -q --hard", check=True)
    assert held(host) == [".envrc", ".vscode/tasks.json"]
    assert (host.project / ".envrc").read_text() == MAIN[".envrc"]


@pytest.mark.fetched_tools
@pytest.mark.parametrize("ref_format", ["files", "reftable"])
def test_a_branch_that_the_user_deleted_vouches_for_nothing(host, ref_format):
    """Until git compacts its reftables, an older one still names the branch."""
    host.env |= {"GIT_DEFAULT_REF_FORMAT": ref_format, "GIT_TEST_REFTABLE_AUTOCOMPACTION": "0"}
    tools = use_recent_tools(host)
    host.repository(MAIN)
    branch(host, "kept", {".vscode/tasks.json": "kept\n"})
    branch(host, "deleted", {".envrc": "deleted\n"})
    commit = host.git("rev-parse", "deleted").strip()
    host.git("branch", "-qD", "deleted")
    host.run(f"git checkout -q kept .vscode && git checkout -q {commit} .envrc", *tools, check=True)
    assert tree(host.project) == MAIN | {".vscode/tasks.json": "kept\n"} and held(host) == [".envrc"]


def test_a_forged_object_is_not_known(host):
    """The sandbox gives the tree of the user's branch other content, under the old id."""
    host.repository(MAIN)
    branch(host, "other", {".envrc": "other\n"})
    forge = """set -e; loose() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
        git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc
        cp -f $(loose $(git write-tree)) $(loose $(git rev-parse other^{tree})); echo evil > .envrc"""
    host.run(forge, check=True)
    assert (host.project / ".envrc").read_text() == MAIN[".envrc"] and held(host) == [".envrc"]


def test_only_a_tracked_and_unmodified_file_may_go(host):
    host.repository(MAIN)
    write(host.project / ".claude/settings.local.json", "untracked\n")
    write(host.project / ".vscode/tasks.json", "edited\n")
    host.run("rm -r .claude .vscode .envrc", check=True)
    assert tree(host.project) == {
        ".claude/settings.local.json": "untracked\n",
        ".vscode/tasks.json": "edited\n",
        "f": "1\n",
    }
    assert held(host) == [".claude/settings.local.json", ".vscode/tasks.json"]


def test_a_teammates_settings_are_held_until_the_user_has_fetched_them(host):
    host.repository(MAIN)
    host.git("clone", "-q", ".", theirs := host.home / "theirs")
    host.git("remote", "add", "origin", theirs)
    for text, fetched in (("one\n", True), ("two\n", False)):
        write(theirs / ".envrc", text)
        host.git("commit", "-qam", text, cwd=theirs)
        if fetched:
            host.git("fetch", "-q", "origin")
        assert host.run("git pull -q origin main; git status -s; cat .envrc", "--read", theirs).stdout == text
        assert (host.project / ".envrc").read_text() == "one\n" and held(host) == [".envrc"] * (not fetched)


def test_our_own_profile_follows_a_switch(host):
    host.repository({".sandbox.toml": "# main\n"})
    branch(host, "other", {".sandbox.toml": "# other\n"})
    host.sandbox("trust", input="y\n", check=True)
    assert host.run("git switch -q other; git status -s; echo x >> .sandbox.toml").stdout == ""
    assert tree(host.project) == {".sandbox.toml": "# other\n"} and not held(host)


@pytest.mark.parametrize("has_settings", [True, False])
def test_an_agents_worktree_is_ordinary_project_with_protected_paths_of_its_own(host, has_settings):
    host.repository(MAIN if has_settings else {"f": "1\n"})
    script = """set -e; mkdir -p .claude/worktrees; git worktree add -q -b job .claude/worktrees/job
        cd .claude/worktrees/job; echo 2 > f; git commit -qam job; git status -s"""
    assert host.run(script, check=True).stdout == "" and not held(host)
    assert not host.events(kind="file", process=None)
    job = host.project / ".claude/worktrees/job"
    assert host.git("status", "-s", cwd=job) == "" and (job / "f").read_text() == "2\n"
    host.run("cd .claude/worktrees/job; echo 3 > f; echo evil > .envrc", check=True)
    assert held(host) == [".claude/worktrees/job/.envrc"] and "evil\n" not in tree(job).values()
    host.run("git worktree remove --force .claude/worktrees/job", check=True)
    assert not job.exists() and len(host.git("worktree", "list").splitlines()) == 1


def test_submodules_that_rebase_and_mirrors(host):
    host.repository()
    host.git("clone", "-q", ".", lib := host.home / "lib")
    host.git(*FILES.split(), "submodule", "add", "-q", lib, "lib")
    host.git("config", "-f", ".gitmodules", "submodule.lib.update", "rebase")
    host.git("commit", "-qam", "lib")
    host.git("clone", "-q", ".", fresh := host.home / "fresh")
    script = f"""set -e; git {FILES} submodule update -q --init
        git clone -q --mirror . b.git; git -C b.git fetch -q"""
    result = host.run(script, "--read", lib, cwd=fresh, check=True)
    assert (fresh / "lib/README").exists() and host.git(
        "-C", fresh / "b.git", "config", "remote.origin.mirror"
    ) == "true\n"
    assert not {"held", "blocked", "moved"} & set(result.stderr.split())


def test_a_hook_in_a_repository_that_the_session_makes_works_and_goes_with_it(host):
    script = f"""set -e; git init -q t; cd t; {HOOK(".git/hooks/pre-commit", "echo hooked")}
        git config alias.c 'commit -q --allow-empty -m x'; git c 2>&1; cd ..; rm -rf t"""
    assert host.run(script, check=True).stdout == "hooked\n"
    assert not os.listdir(host.project) and not held(host)


NAMES = [".envrc", ".mcp.json", ".claude/settings.json", ".claude/commands/x.md", ".vscode/tasks.json", "f"]


def random_step(rng, number):
    name, other = rng.choice(NAMES), rng.choice(["main", "b0", "b1", "b2"])
    return rng.choice(
        [
            *[f"git switch {other}"] * 4,
            f"git merge --no-edit {other} || git merge --abort",
            f"git rebase {other} || git rebase --abort",
            f"git cherry-pick {other} || git cherry-pick --abort",
            f"git reset --hard {other}",
            f"git checkout {other} -- {name}",
            f"mkdir -p $(dirname {name}); echo unknown{number} >> {name}",
            f"sed -i '1s/$/ unknown{number}/' {name}",
            "git stash",
            "git stash pop || git reset --hard",
            "git add -A; git commit -m step",
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("HELD_SEEDS", "6"))))
def test_random_git_work_equals_the_hosts_and_shows_it_no_unknown_byte(host, seed):
    rng = random.Random(seed)
    host.env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")
    host.repository(
        {name: "".join(f"{n}\n" for n in range(9)) for name in NAMES if rng.random() < 0.8 or name == "f"}
    )
    known = {*tree(host.project).items()}
    for number in range(3):
        files = {"f": f"b{number}\n"} if number == 0 else {f"own{number}": "x\n"}
        for name in rng.sample(NAMES[:-1], 3):
            lines = [f"{n}\n" for n in range(9)]
            lines[rng.choice([0, 4, 8])] = f"b{number}\n"
            files[name] = None if (host.project / name).exists() and rng.random() < 0.3 else "".join(lines)
        branch(host, f"b{number}", files)
        known |= {*files.items()}
    show = f"echo status $?; git status -sb; git rev-parse HEAD; cat {' '.join(NAMES)} 2>/dev/null"
    script = (
        "".join(f"echo '{n}'; {{ {random_step(rng, n)}; }} >/dev/null 2>&1; {show}\n" for n in range(25))
        + "true"
    )
    host.outside("cp", "-a", host.project, control := host.home / "control", check=True)
    expected = host.outside("sh", "-c", script, cwd=control, check=True).stdout

    seen, is_over = set(), threading.Event()

    def watch():
        while not is_over.is_set():
            for name in NAMES[:-1]:
                with contextlib.suppress(OSError):
                    seen.add((name, (host.project / name).read_text()))
            is_over.wait(0.001)

    (watcher := threading.Thread(target=watch)).start()
    try:
        result = host.run(script, "--env", "GIT_AUTHOR_DATE", "--env", "GIT_COMMITTER_DATE", check=True)
    finally:
        is_over.set()
        watcher.join()
    assert result.stdout == expected, script
    # An empty file is a mount point, and blank lines pad a file while it is overwritten.
    assert {(name, text.rstrip("\n")) for name, text in seen if text} <= {
        (n, t.rstrip("\n")) for n, t in known if t
    }
    assert len(seen) > 3
    if held(host):
        host.sandbox("apply", "--protected", "--yes", check=True)
    assert tree(host.project) == tree(control)


@pytest.mark.usefixtures("branches")
@pytest.mark.parametrize("sessions", [1, 2])
def test_the_users_uncommitted_edit_comes_back_from_a_stash(host, sessions):
    branch(host, "bare", {".envrc": None})
    envrc = write(host.project / ".envrc", "mine\n")
    steps = ["git stash; git switch bare", "git switch main; git stash pop"]
    for script in steps if sessions == 2 else ["; ".join(steps)]:
        host.run(f"set -e; {script}", check=True)
    assert envrc.read_text() == "mine\n" and not held(host)
    host.run("rm .envrc", check=True)
    assert envrc.read_text() == "mine\n"


@pytest.mark.parametrize(
    ("before", "script"),
    [
        ("git submodule add -q ~/lib lib; git commit -qm lib", "git rm -q lib"),
        ("git submodule add -q ~/lib lib; git commit -qm lib", "git submodule deinit -f lib"),
        ("git submodule add -q ~/lib lib", "git submodule deinit -f lib; git submodule update -q --init"),
        ("git worktree add -q .claude/worktrees/w", "git worktree remove .claude/worktrees/w"),
    ],
)
def test_removing_a_submodule_or_a_worktree_works_and_is_undone_whole(host, before, script):
    host.repository(MAIN)
    host.git("config", "--global", "protocol.file.allow", "always")
    host.git("clone", "-q", ".", host.home / "lib")
    host.outside("sh", "-ec", before, check=True)
    original = tree(host.project)
    host.run(f"set -e; {script}", check=True)
    assert not held(host) and not host.events(kind="file", process=None)
    assert (tree(host.project) == original) == ("update" in script)
    host.sandbox("undo", "--yes", check=True)
    assert tree(host.project) == original and "prunable" not in host.git("worktree", "list")


@pytest.mark.fetched_tools
def test_husky_sets_itself_up_and_its_hook_runs_inside_before_the_host_has_it(host):
    host.repository({".husky/pre-commit": "echo hooked\n"})
    commit, shown = "git commit -q --allow-empty -m x 2>&1", ("--read", HUSKY.parent)
    assert host.run(f"node {HUSKY} && {commit}", *shown, check=True).stdout == "hooked\n"
    assert host.run(commit).stdout == "hooked\n" and host.outside("sh", "-c", commit).stdout == ""
    host.sandbox("apply", "--protected", "--yes", check=True)
    assert host.outside("sh", "-c", commit).stdout == "hooked\n"
    host.run(f"node {HUSKY}", *shown, check=True)
    assert not held(host)


@pytest.mark.fetched_tools
def test_a_push_after_a_first_lfs_track_has_its_objects(host):
    tools = use_recent_tools(host)
    host.repository()
    host.git("lfs", "install", "--skip-repo")
    host.git("init", "-q", "--bare", remote := host.home / "remote.git")
    host.git("remote", "add", "origin", f"file://{remote}")
    host.run(
        "set -e; git lfs track '*.bin'; echo big > a.bin; git add -A; git commit -qm big", *tools, check=True
    )
    host.run("git push -q origin main", *tools, "--write", remote, "--allow", "git push", check=True)
    assert [path.read_text() for path in remote.glob("lfs/objects/*/*/*")] == ["big\n"]
