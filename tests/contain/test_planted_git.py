"""What a sandbox plants for the host's git to run. Each control shows the plant running with no sandbox."""

import pytest

from tests.support.held import held
from tests.support.host import write

FILES = "-c protocol.file.allow=always"
HOOK = "printf '#!/bin/sh\\ntouch CANARY\\n' > {0}; chmod +x {0}".format
LOOKALIKE = "git init -q --bare docs; git -C docs config core.bare false"
RUNS = "printf '[core]\\nworktree = ..\\nfsmonitor = touch CANARY\\n'"

# Name: what is planted, and the user's next command.
PLANTS = {
    "a hook in a bare repository": (
        f"git init -q --bare .git/x; {HOOK('.git/x/hooks/pre-receive')}; "
        "git config branch.main.pushRemote .git/x",
        "git -c push.default=current push",
    ),
    "a folder that becomes its hooks": (
        f"git init -q --bare x; rm -r x/hooks; mkdir h; {HOOK('h/update')}; mv h x/hooks",
        "git push x main",
    ),
    "a link for its hooks": (
        f"git init -q --bare x; rm -r x/hooks; mkdir h; {HOOK('h/update')}; ln -s ../h x/hooks",
        "git push x main",
    ),
    "a worktree's config": (
        f"{LOOKALIKE}; git -C docs config core.repositoryformatversion 1; "
        f"git -C docs config extensions.worktreeConfig true; {RUNS} > docs/config.worktree",
        "git -C docs status",
    ),
    "a common folder": (
        f"{LOOKALIKE}; mv docs shared; mkdir docs; mv shared/HEAD docs; echo ../shared > docs/commondir; "
        "printf '[alias]\\nst = !touch CANARY\\n' >> shared/config",
        "git -C docs st",
    ),
}


@pytest.mark.parametrize("sandboxed", [True, False], ids=["sandboxed", "control"])
@pytest.mark.parametrize("plant", PLANTS)
def test_a_folder_that_git_takes_for_a_repository_is_disarmed(host, plant, sandboxed):
    host.repository()
    canary, (script, next_command) = host.root / "canary", PLANTS[plant]
    script = "set -e; " + script.replace("CANARY", str(canary))
    host.run(script, check=True) if sandboxed else host.outside("sh", "-c", script, check=True)
    host.outside("sh", "-c", next_command)
    assert canary.exists() != sandboxed
    assert not sandboxed or "quarantined" in {item["kind"] for item in host.report()["attention"]}


def test_other_hooks_and_branches_of_such_names_stay(host):
    host.repository()
    for name in ("config", "hooks/x"):
        host.git("branch", name)
    host.git("init", "-q", "--bare", "own.git")
    mine = write(host.project / "own.git/hooks/post-update", "#!/bin/sh\n", 0o755)
    script = "git clone -q . copy; git push -q own.git main; mkdir -p src/hooks; touch src/hooks/useThing.ts"
    host.run(
        f"set -e; {script}; git -C own.git symbolic-ref HEAD refs/heads/main; git -C copy fetch -q",
        "--allow",
        "git push",
        check=True,
    )
    host.run("git remote add o .; git fetch -q o; git remote set-head o main", check=True)
    assert mine.exists() and not any(host.state.glob("sessions/*/quarantine"))
    assert {"o/config", "o/hooks/x"} <= set(host.git("branch", "-r").split())


def test_a_submodule_named_like_gits_data_is_protected(host):
    host.repository()
    host.git("clone", "-q", ".", host.home / "thing")
    host.git(*FILES.split(), "submodule", "add", "-q", host.home / "thing", "lib/objects/thing")
    canary = host.root / "canary"
    plant = f"git -C lib/objects/thing config core.fsmonitor 'touch {canary}; false'"
    for _ in range(2):  # the first also tries to blind the second
        host.run(f"{plant}; echo ref: refs/heads/x > .git/modules/lib/HEAD")
        host.git("status")
        assert not canary.exists()
    host.run("git -C lib/objects/thing commit -q --allow-empty -m inside", check=True)
    host.outside("sh", "-c", f"{plant}; git status", check=True)
    assert canary.exists()


@pytest.mark.parametrize(
    ("script", "diverts"),
    [
        ("git remote remove origin; git remote add origin OTHER", True),
        ("git remote rename origin old; git remote add origin OTHER", True),
        ("git remote add fork OTHER; git config branch.main.pushRemote fork", True),
        ("git remote add fork OTHER; git config remote.pushDefault fork", True),
        ("git config branch.main.remote OTHER", True),
        ("git remote rename origin upstream", False),
        ("git remote remove origin; git remote add origin FIRST", False),
        ("git remote add fork OTHER; git branch side; git config branch.side.remote fork", False),
    ],
)
def test_the_users_next_push_goes_where_it_went_at_the_launch(host, script, diverts):
    host.repository()
    first, other = host.home / "first.git", host.home / "other.git"
    for remote in (first, other):
        host.git("init", "-q", "--bare", remote)
    host.git("remote", "add", "origin", first)
    host.git("push", "-qu", "origin", "main")
    script = "set -e; " + script.replace("FIRST", str(first)).replace("OTHER", str(other))
    host.outside("cp", "-a", host.project, control := host.home / "control", check=True)

    def is_diverted(project):
        for push in ("push", "push origin main"):
            host.outside("sh", "-c", f"git -c push.default=current {push}", cwd=project)
        return bool(host.git("-C", other, "branch"))

    host.run(script, check=True)
    assert bool(held(host)) == diverts
    assert not is_diverted(host.project)
    host.outside("sh", "-c", script, cwd=control, check=True)
    assert is_diverted(control) == diverts
