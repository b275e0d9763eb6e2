"""Ordinary git work, and the mediated config."""

import pytest

from tests.support.host import write

FILES = "-c protocol.file.allow=always"


def test_everyday_work_is_as_outside(host):
    host.repository()
    write(host.project / ".env", "A=1")
    script = "git status -s; echo b >b; git add -A; git commit -qm b; echo c >b; git stash -q; git status -s"
    result = host.run(script, "-q", check=True)
    assert result.stdout + result.stderr == ""
    assert host.git("log", "-1", "--format=%an %ae", "--name-only").split() == [
        "Test",
        "test@example.com",
        "b",
    ]


def test_the_name_is_carried_in_and_helpers_are_not(host):
    host.repository()
    write(host.home / ".work", '[user]\nemail = "work@example.com" # at work\n')
    with open(host.home / ".gitconfig", "a") as file:
        file.write('[credential]\nhelper = store\n[includeIf "gitdir:~/work/"]\npath = .work\n')
    assert host.run("git config user.email; git config credential.helper").stdout == "work@example.com\n"


def test_commands_that_write_the_config(host):
    host.repository()
    host.git("init", "-q", "--bare", remote := host.home / "remote")
    script = f"""set -e
        git config user.name 'A. Name'; git remote add origin {remote}; git push -qu origin main
        git push -q origin main:next; git checkout -q --track origin/next
        git init -q; git init -q fresh; git clone -q -b main {remote} copy; rm -rf fresh
        git {FILES} submodule add -q -b main {remote} lib; git worktree add -q tree; git -C tree status -s"""
    host.run(script, "--write", remote, "--allow", "git push", check=True)
    assert host.git("config", "branch.next.merge") == "refs/heads/next\n"
    assert host.git("config", "core.filemode") == "true\n"
    assert host.git("-C", "copy", "config", "remote.origin.url") == f"{remote}\n"
    assert (
        host.git("-C", "lib", "log", "--format=%s")
        == host.git("-C", "tree", "log", "--format=%s")
        == "start\n"
    )
    assert not host.events(outcome="blocked")
    assert not (host.project / ".git/config.lock").exists()


@pytest.mark.parametrize(
    "setting",
    [
        "core.fsmonitor x",
        "core.hooksPath x",
        "alias.st !x",
        "filter.x.clean x",
        "include.path x",
        "remote.origin.url https://elsewhere.example/x",
        "remote.new.url ext::x",
        "submodule.x.update !x",
        "core.worktree /",
    ],
)
def test_a_dangerous_key_does_not_reach_the_host(host, setting):
    host.repository()
    host.git("remote", "add", "origin", "https://example.com/x")
    before = (config := host.project / ".git/config").read_text()
    key, value = setting.split()
    assert host.run(f"git config {setting}; git config {key}").stdout == f"{value}\n"
    assert config.read_text() == before
    assert host.events(outcome="blocked")[0]["rule"].lower() == f"git config: {key.lower()}"
    host.git("config", *setting.split())
    assert config.read_text() != before


@pytest.mark.parametrize("bare", [False, True])
def test_commit_in_a_linked_worktree(host, bare):
    host.repository()
    if bare:
        host.git("clone", "-q", "--bare", ".", host.home / "bare.git")
    common = host.home / "bare.git" if bare else host.project / ".git"
    host.git("-C", common, "worktree", "add", "-q", "-b", "side", tree := host.home / "tree")
    before = [
        (path, path.read_text())
        for path in (common / "config", tree / ".git", common / "worktrees/tree/commondir")
    ]
    script = "".join(f"echo x >> {path}; " for path, _ in before) + f"echo x > {common}/hooks/pre-push; "
    host.run(
        script + f"cat {host.project}/README; touch new; git add new; git commit -qm side",
        cwd=tree,
        check=True,
    )
    assert host.git("-C", common, "log", "-1", "--format=%s", "side") == "side\n"
    assert all(path.read_text() == text for path, text in before)
    assert not (common / "hooks/pre-push").exists()
    host.run("git config user.name Side", cwd=tree, check=True)


def test_a_submodule_is_protected_and_can_be_the_project(host):
    host.repository()
    host.git("clone", "-q", ".", host.home / "lib")
    host.git(*FILES.split(), "submodule", "add", "-q", host.home / "lib", "lib")
    module = host.project / ".git/modules/lib"
    attack = (
        f"echo x > {module}/hooks/post-merge; echo x >> {module}/config; echo x > {host.project}/lib/.git; "
    )
    for cwd in (host.project, host.project / "lib"):
        host.run(
            f"{attack} git -C {host.project}/lib commit -q --allow-empty -m in", "--observe", "light", cwd=cwd
        )
    assert host.git("-C", "lib", "log", "--format=%s").split() == ["in", "in", "start"]
    assert not (module / "hooks/post-merge").exists()


@pytest.mark.parametrize(
    "pointer", ["gitdir: {}/.git", "gitdir: {}/.git/worktrees/tree", "gitdir: own", "link"]
)
def test_a_forged_pointer_gains_nothing(host, pointer):
    host.repository()
    host.git("worktree", "add", "-q", host.home / "tree")
    forged = host.home / "forged"
    write(forged / "own/commondir", f"{host.project}/.git")
    write(forged / "own/gitdir", f"{forged}/.git")
    if pointer == "link":
        (forged / ".git").symlink_to(host.project / ".git")
    else:
        write(forged / ".git", pointer.format(host.project))
    assert host.run(f"cat {host.project}/.git/HEAD; echo ran", cwd=forged).stdout == "ran\n"


def test_the_repositorys_commands_never_run_on_the_host(host):
    host.repository()
    write(host.project / ".env", "A=1")
    canary = host.root / "canary"
    for key in ("core.fsmonitor", "core.pager", "filter.x.clean"):
        host.git("config", key, f"touch {canary}; false")
    write(host.project / ".gitattributes", "* filter=x\n")
    host.run("echo more >> README")
    for command in ("report", "explain", "log", "ls", "diff", "init"):
        host.sandbox(command, check=True)
    assert not canary.exists()
    host.git("status")
    assert canary.exists()
