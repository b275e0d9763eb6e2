"""Protected paths: walls for those that exist, the guard for the rest."""

import os

import pytest

from tests.support.held import held
from tests.support.host import PYTHON, eventually, write

ATTACKS = [
    "echo x > .git/hooks/pre-push",
    "echo '[core] fsmonitor = x' >> .git/config",
    "mv .git .old",
    "mv .git/hooks .git/old",
    "rm .envrc",
    "echo x > new && mv new .envrc",
    "mv .github .old",
    "echo x >> .github/workflows/ci.yml",
    "chmod 777 .envrc",
]


def snapshot(project):
    wanted = (".git/config", ".git/hooks", ".envrc", ".github/workflows/ci.yml")
    paths = [project / name for name in wanted] + [p for p in project.glob(".git/hooks/*") if not p.suffix]
    return {p: p.exists() and (p.stat().st_mode, p.is_file() and p.read_text()) for p in paths}


@pytest.mark.parametrize("level", ["full", "light"])
@pytest.mark.parametrize("attack", ATTACKS)
def test_existing_protected_paths_are_behind_a_wall(host, attack, level):
    """At the light level no guard takes part."""
    host.repository({".github/workflows/ci.yml": "on: push\n"})
    write(host.project / ".envrc", "x\n\n")
    write(host.project / ".git/hooks/post-merge", "mine\n")
    profile = write(host.root / "p.toml", '[filesystem]\nprotect = [".github/workflows"]\n')
    before = snapshot(host.project)
    status = host.run(attack, "-p", profile, "--observe", level).returncode
    assert snapshot(host.project) == before
    assert status or held(host)
    assert level == "light" or host.events(outcome="blocked")[0]["rule"].startswith(
        ("protected: ", "git config: ")
    )
    host.outside("sh", "-c", attack, check=True)
    assert snapshot(host.project) != before


PLANTS = {
    "mkdir -p .claude && echo x > .claude/settings.json": ".claude/settings.json",
    "mkdir d && echo x > d/settings.json && mv d .claude": ".claude/settings.json",
    "mkdir d && echo x > d/config.toml && ln -s d .codex": ".codex/config.toml",
    "echo x > f && ln f .mcp.json": ".mcp.json",
    "ln -s .envrc alias && echo x > alias": ".envrc",
    "ln -s . here && echo x > here/here/../app/.sandbox.toml": ".sandbox.toml",
    "exec 7<. && echo x > /proc/self/fd/7/opencode.json": "opencode.json",
    "echo ../../evil > .git/commondir": ".git/commondir",
    "git init -q sub && echo x > sub/.git/hooks/post-checkout": "sub/.git/hooks/post-checkout",
    "mkdir -p g sub && echo '[core] pager = x' > g/config && mv g sub/.git": "sub/.git/config",
    "mkdir -p e/hooks sub && echo 'gitdir: ../e' > sub/.git": "sub/.git",
    "mkdir -p b/objects b/refs && echo '[core] pager = x' > b/config && cp .git/HEAD b": "b/config",
}


@pytest.mark.parametrize("level", ["full", "light"])
@pytest.mark.parametrize("plant", PLANTS)
def test_absent_protected_paths_never_take_effect(host, plant, level):
    host.repository()
    host.run(plant, "--observe", level)
    assert not (host.project / PLANTS[plant]).exists()
    assert host.events(outcome="blocked")
    (control := host.root / "app").mkdir()
    host.outside("sh", "-c", f"git init -q && {plant}", cwd=control, check=True)
    assert (control / PLANTS[plant]).exists()


def test_what_is_moved_aside_is_kept_and_reported(host):
    result = host.run("echo kept > .envrc", "--observe", "light")
    (moved,) = host.events(outcome="blocked")
    with open(moved["moved_to"]) as file:
        assert file.read() == "kept\n"
    assert ".envrc" in result.stderr


def pause_for_the_host(host, script, *flags):
    session = host.start("run", *flags, "sh", "-c", f"echo ready; read go; {script}")
    assert session.stdout.readline() == "ready\n"
    return session


def test_the_users_own_edit_is_never_reverted(host):
    session = pause_for_the_host(host, "true")
    mine = write(host.project / ".claude/settings.json", "{}")
    session.communicate("\n")
    assert mine.read_text() == "{}"
    assert not [e for e in host.events(kind="file") if e["process"]]


@pytest.mark.parametrize("level", ["full", "light"])
def test_git_config_on_the_host_meanwhile(host, level):
    host.repository()
    session = pause_for_the_host(host, "git config a.b; echo '[x] y' >> .git/config", "--observe", level)
    host.git("config", "a.b", "from the host")
    eventually(lambda: any("replaced" in e["missed"] for e in host.events(action="gap")))
    assert session.communicate("\n")[0] == "from the host\n"
    assert "[x]" not in (host.project / ".git/config").read_text()


def test_hooks_as_a_link_to_a_folder_in_the_project(host):
    host.repository({"scripts/hooks/pre-commit": "#!/bin/sh\n"})
    host.outside("sh", "-c", "rm -r .git/hooks; ln -s ../scripts/hooks .git/hooks", check=True)
    host.run(
        "echo x > scripts/hooks/pre-commit; echo x > .git/hooks/new; rm .git/hooks; mv scripts s; touch ran"
    )
    assert (host.project / "ran").exists()
    assert os.readlink(host.project / ".git/hooks") == "../scripts/hooks"
    assert [p.read_text() for p in (host.project / "scripts/hooks").iterdir()] == ["#!/bin/sh\n"]


def test_what_git_names_is_protected(host):
    host.repository({"h/pre-commit": "old", "shared.conf": "", "check.sh": "old"})
    host.git("config", "core.hooksPath", "h")
    host.git("config", "include.path", "../shared.conf")
    (host.project / "h/pre-push").symlink_to("../check.sh")
    host.run("for f in h/pre-commit shared.conf check.sh README; do echo new > $f; done")
    changed = {
        name
        for name in ("h/pre-commit", "shared.conf", "check.sh", "README")
        if "new" in (host.project / name).read_text()
    }
    assert changed == {"README"}


def test_settings_that_are_links_into_a_dotfiles_repository(host):
    names = {".bashrc": "bashrc", ".gitconfig": "gitconfig", ".claude/settings.json": "claude.json"}
    names[".config/sandbox/config.toml"] = "sandbox.toml"
    (host.home / ".gitconfig").unlink()
    for link, target in names.items():
        (host.home / link).parent.mkdir(parents=True, exist_ok=True)
        (host.home / link).symlink_to(write(host.project / target, ""))
    elsewhere = write(host.home / "dotfiles/envrc", "")
    (host.project / ".envrc").symlink_to(elsewhere)
    host.run(f"for f in {' '.join(names.values())} .envrc free; do echo x > $f; done; rm .envrc")
    assert (host.project / "free").exists() and (host.project / ".envrc").is_symlink()
    assert {path.read_text() for path in [elsewhere, *(host.project / name for name in names.values())]} == {
        ""
    }


def test_a_linked_parent_leads_to_nothing_outside(host):
    (outside := host.root / "outside").mkdir()
    (host.project / ".github").symlink_to(outside)
    profile = write(
        host.root / "p.toml", '[filesystem]\nprotect = [".github/workflows"]\nhide = [".github/x"]\n'
    )
    assert host.run("mkdir .github/workflows; echo ran", "-p", profile).stdout == "ran\n"
    assert os.listdir(outside) == []


def test_unprotect_and_the_hint_that_names_it(host):
    host.repository({".vscode/tasks.json": "old"})
    host.outside(
        "sh",
        "-c",
        "git checkout -qb next; echo new > .vscode/tasks.json; git commit -qam n; git checkout -q main",
    )
    write(host.config / "config.toml", '[filesystem]\nprotect = [".vscode"]\n')
    summary = host.run("git checkout next").stderr.partition("sandbox: sh exited")[2]
    assert ".vscode/tasks.json" in summary and "unprotect" in summary
    profile = write(host.root / "p.toml", '[filesystem]\nunprotect = [".vscode"]\n')
    host.run("git checkout -f next", "-p", profile, check=True)
    assert (host.project / ".vscode/tasks.json").read_text() == "new\n"


def test_unprotect_one_file_or_gits_config(host):
    host.repository({".claude/free": "", ".claude/kept": ""})
    profile = write(host.root / "p.toml", '[filesystem]\nunprotect = [".claude/free", ".git/config"]\n')
    host.run(
        "echo x > .claude/free; echo x > .claude/kept; git config core.pager less", "-p", profile, check=True
    )
    assert [(host.project / ".claude" / name).read_text() for name in ("free", "kept")] == ["x\n", ""]
    assert host.git("config", "core.pager") == "less\n"


def test_packages_may_hold_protected_names(host):
    host.run(
        "mkdir -p node_modules/x/.vscode node_modules/x/.claude && touch node_modules/x/.claude/a", check=True
    )
    assert not host.events(outcome="blocked")


def test_files_move_freely_across_a_pinned_folder(host):
    host.repository({"packages/api/a": "a", "packages/web/b": "b"})
    write(host.project / "packages/api/.env", "A=1")
    move = "import os; os.rename('packages/api/a', 'packages/web/a'); os.link('packages/web/b', '.git/b')"
    host.sandbox("run", PYTHON, "-c", move, check=True)


def test_a_profile_in_the_project_cannot_be_edited(host):
    profile = write(host.project / "policy.toml", "")
    assert host.run("echo '[network]' > policy.toml", "-p", "./policy.toml").returncode == 2
    assert profile.read_text() == ""


def test_more_protected_files_than_half_the_limit_on_descriptors(host):
    for number in range(150):
        write(host.project / f"{number}.conf", "")
    profile = write(host.home / "p.toml", "[filesystem]\nprotect = ['*.conf']")
    host.run("! echo x > 149.conf", "-p", profile, under=["prlimit", "--nofile=256:"], check=True)


@pytest.mark.parametrize("variable", ["", "relative"])
def test_a_link_on_the_way_to_our_config_folder_cannot_be_swapped(host, variable):
    """A relative XDG_CONFIG_HOME counts as unset."""
    (real := host.home / "profiles").mkdir()
    (host.project / "link").symlink_to(real)
    host.config.parent.mkdir()
    host.config.symlink_to(host.project / "link")
    host.run("mkdir other; ln -sfn other link", env={"XDG_CONFIG_HOME": variable})
    assert host.config.resolve() == real
