"""The floor's hidden and protected paths, against each thing that lifts a user's own rule."""

import json
import os
import pwd

import pytest

from tests.support.host import write
from tests.support.team import FLOOR, shell_status

SECRET = "the-secret"
WORKFLOW = ".github/workflows/ci.yml"
PROTECT = 'filesystem.protect = [".github/workflows", "release.sh"]\n'
UNPROTECT = f'filesystem.unprotect = [".github", "{WORKFLOW}", "release.sh", "**"]\n'


@pytest.mark.parametrize(
    ("pattern", "flags"),
    [
        ("secrets/", ["--read", "secrets/key", "--write", "secrets"]),
        ("secrets/", ["--project", ".."]),
        ("secrets/", ["--project", "src", "--read", "."]),
        ("secrets/", ["--project", "src", "--read", "secrets/key"]),
        ("secrets/", ["--stage"]),
        ("**/key", ["--project", "src", "--read", "secrets"]),
        ("~/work/app/secrets", ["--observe", "basic", "-p", "unguarded"]),
    ],
    ids=str,
)
def test_no_flag_shows_a_hidden_path(host, team, pattern, flags):
    host.repository({"src/main.py": ""})
    key = write(host.project / "secrets/key", SECRET)
    assert SECRET in host.run(f"cat {key}", *flags).stdout
    team.sets(f'filesystem.hide = ["{pattern}"]')
    assert SECRET not in host.run(f"cat {key}", *flags).stdout


def test_a_hidden_folder_cannot_be_the_project(host, team):
    write(host.project / "sub/key", SECRET)
    team.sets('filesystem.hide = ["~/work/app"]')
    for flags in ([], ["--project", "sub"]):
        assert FLOOR in host.run("true", *flags, refused=True).stderr


def test_another_home_moves_no_pattern(host, team):
    key = write(host.root / "real/.aws/key", SECRET)
    name = pwd.getpwuid(os.getuid()).pw_name
    write(team.etc / "passwd", f"{name}:x:{os.getuid()}:{os.getgid()}::{host.root}/real:/bin/sh\n")
    assert SECRET in host.run(f"cat {key}", "--read", key).stdout
    team.sets('filesystem.hide = ["~/.aws"]')
    result = host.run(f"cat {key}", "--read", key)
    assert SECRET not in result.stdout and f"{FLOOR} hides it" in result.stderr


def test_no_flag_is_offered_for_a_hidden_path(host, team):
    key = write(host.home / "notes/key", SECRET)
    assert "--read" in host.run(f"cat {key}").stderr
    team.sets('filesystem.hide = ["~/notes"]')
    assert "--read" not in (said := host.run(f"cat {key}").stderr) and FLOOR in said


def test_env_files_stay_hidden(host, team):
    write(host.project / ".env", SECRET)
    write(host.config / "config.toml", "filesystem.hide_env_files = false")
    assert SECRET in host.run("cat .env", "--read", ".env").stdout
    team.sets("filesystem.hide_env_files = true")
    result = host.run("cat .env", "--read", ".env")
    assert SECRET not in result.stdout and "--read" not in result.stderr


def test_no_cache_shows_a_hidden_path(host, team):
    write(host.home / ".cache/pip/wheels/key", SECRET)
    assert SECRET in host.run("cat ~/.cache/pip/wheels/key", "--cache", "pip").stdout
    team.sets('filesystem.hide = ["~/.cache/pip/wheels"]')
    assert SECRET not in host.run("cat ~/.cache/pip/wheels/key", "--cache", "pip").stdout


def test_no_agents_profile_copies_a_hidden_path(host, team):
    write(host.home / ".tool/private/notes.md", SECRET)
    write(host.home / ".tool/open.md", "shown")
    write(host.config / "sh.toml", '[agent]\nname = "sh"\nsettings = [".tool"]')
    script = "cat ~/.tool/open.md ~/.tool/private/notes.md"
    assert host.run(script).stdout == f"shown{SECRET}"
    team.sets('filesystem.hide = ["~/.tool/private"]')
    assert host.run(script).stdout == "shown"


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--write", WORKFLOW, "-p", "readonly"],
        ["--project", ".."],
        ["--project", ".github"],
        ["--project", ".github/workflows"],
    ],
    ids=" ".join,
)
def test_no_layer_or_flag_opens_a_protected_path(host, team, flags):
    host.repository({WORKFLOW: "old\n"})
    write(host.config / "config.toml", UNPROTECT)
    workflow = host.project / WORKFLOW
    host.run(f"echo own > {workflow}", *flags, check=True)
    team.sets(PROTECT)
    script = f"cd {host.project}; echo new > {WORKFLOW}; echo new > release.sh; mv .github old"
    result = host.run(f"{script}; echo new > .github/workflows/more.yml", *flags)
    assert workflow.read_text() == "own\n" and os.listdir(workflow.parent) == ["ci.yml"]
    assert not (host.project / "release.sh").exists()
    assert FLOOR in result.stderr and "unprotect" not in result.stderr
    learned = json.loads(host.sandbox("learn", "--json", _latest(host)).stdout)
    assert "filesystem.unprotect" not in [each["key"] for each in learned["entries"]]


def _latest(host):
    return json.loads(host.sandbox("ls", "--all", "--json").stdout)[0]["id"]


def test_a_path_that_would_be_held_is_read_only(host, team):
    write(host.project / ".vscode/tasks.json", "old\n")
    team.sets('filesystem.protect = [".vscode/tasks.json", ".vscode/launch.json", ".envrc"]')
    host.run(
        "for f in .vscode/tasks.json .vscode/launch.json .envrc .vscode/own.json; do echo new > $f; done"
    )
    host.sandbox("apply", "--protected", "--yes", check=True)
    assert sorted(os.listdir(host.project / ".vscode")) == ["own.json", "tasks.json"]
    assert (host.project / ".vscode/tasks.json").read_text() == "old\n"
    assert not (host.project / ".envrc").exists()


def test_only_its_own_unprotect_is_an_exception(host, team):
    write(host.project / WORKFLOW, "old\n")
    write(host.project / ".github/notes.md", "old\n")
    team.sets('filesystem = {protect = [".github"], unprotect = [".github/notes.md"]}')
    host.run(f"echo new > {WORKFLOW}; echo new > .github/notes.md")
    assert [(host.project / name).read_text() for name in (WORKFLOW, ".github/notes.md")] == [
        "old\n",
        "new\n",
    ]


def test_a_protected_folder_cannot_be_private(host, team):
    write(host.config / "config.toml", UNPROTECT)
    team.sets(PROTECT)
    assert "protected" in host.run("true", "--private", ".github/workflows", refused=True).stderr


STAGED = f"echo new > {WORKFLOW}; echo new > release.sh; echo new > README"


def test_no_yes_applies_it_from_a_stage(host, team):
    host.repository({WORKFLOW: "old\n"})
    write(host.config / "config.toml", UNPROTECT)
    team.sets(PROTECT)
    host.run(STAGED, "--stage", check=True)
    plan = json.loads(host.sandbox("apply", "--dry-run", "--json", check=True).stdout)
    assert [each["path"] for each in plan["refused"]] == [WORKFLOW, "release.sh"]
    result = host.sandbox("apply", "--protected", "--force", "--yes")
    assert result.returncode == 1 and FLOOR in result.stdout and "--protected" not in result.stdout
    assert host.git("status", "--short") == "?? README\n"


def test_nor_a_link_that_would_bring_it_along(host, team):
    team.sets(PROTECT)
    host.run("mkdir -p x/workflows; echo new > x/workflows/ci.yml; ln -s x .github", "--stage", check=True)
    host.sandbox("apply", "--protected", "--force", "--yes")
    assert os.listdir(host.project) == ["x"]


def test_nor_does_a_branch_get_it(host, team):
    host.repository({WORKFLOW: "old\n"})
    team.sets(PROTECT)
    host.run(f"{STAGED}; git commit -qam work", "--stage", check=True)
    result = host.sandbox("apply", "--branch", "work", "--protected")
    assert result.returncode == 1 and FLOOR in result.stdout
    assert host.git("diff", "--name-only", "main", "work") == "README\n"


def test_a_grant_comes_with_the_floor_and_lifts_none_of_it(host, team):
    lib = host.home / "lib"
    write(lib / WORKFLOW, "old\n")
    write(lib / "secrets/key", SECRET)
    write(host.home / "notes/key", SECRET)
    write(host.config / "config.toml", 'filesystem.unprotect = ["~/lib/**"]')
    team.sets(PROTECT + 'filesystem.hide = ["secrets/", "~/notes"]')
    (lib / ".git").mkdir()
    with host.start("run", "sh") as shell:
        assert shell_status(shell, "true") == 0
        for flag, path in [("--read", host.home / "notes/key"), ("--write", lib / WORKFLOW)]:
            assert FLOOR in host.sandbox("grant", flag, path, refused=True).stderr
        host.sandbox("grant", "--write", lib, check=True)
        assert shell_status(shell, f"cd {lib} && touch own") == 0
        for line in (f"grep {SECRET} secrets/key", f"touch {WORKFLOW}", "touch release.sh"):
            assert shell_status(shell, line), line
    assert not (lib / "release.sh").exists()
