"""What an earlier session locked with chmod, a later one can unlock. So it must not pass for absent."""

import json
import os
from pathlib import Path

import pytest

from sandbox.core.folders import Folders
from sandbox.core.linux.barriers import is_closed_for_good
from sandbox.core.walls import search
from tests.support.host import write

LOCKS = ["000", "111", "444"]
IS_ROOT = os.geteuid() == 0
# Root looks through any lock, so it is also tested with an owner's rights alone.
AS_OWNER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if IS_ROOT else []


@pytest.mark.parametrize("mode", LOCKS)
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("config/deep/.env", []),
        ("config/key", ["--hide", "config/key"]),
        ("config/deep/a.pem", ["--hide", "**/*.pem"]),
        ("config/a.pem", ["--hide", "config/*.pem"]),
    ],
)
def test_a_locked_folder_unhides_nothing(host, mode, name, flags):
    write(host.project / name, "canary")
    host.run(f"chmod {mode} config", *flags, check=True)
    script = f"chmod 755 config; cat {name}; echo ran"
    for under in {(), tuple(AS_OWNER)}:
        host.outside("chmod", mode, "config", check=True)
        assert host.run(script, *flags, under=under).stdout == "ran\n"
    assert host.outside("sh", "-c", script).stdout == "canaryran\n"


@pytest.mark.parametrize("mode", LOCKS)
def test_a_folder_that_was_never_searched_is_covered_and_the_fix_is_named(host, mode):
    write(host.project / "config/.env", "canary")
    write(host.project / "config/plain", "plain\n")
    host.outside("chmod", mode, "config", check=True)
    script = "chmod 755 config; cat config/.env config/plain; echo ran"
    result = host.run(script, under=AS_OWNER)
    assert result.stdout == "ran\n"
    (note,) = [line for line in result.stderr.splitlines() if "cannot be searched for" in line]
    host.outside("sh", "-c", note.partition("to open it: ")[2], check=True)
    assert host.run(script, under=AS_OWNER).stdout == "plain\nran\n"


def test_a_glob_does_not_cover_a_locked_folder_that_it_cannot_reach(host):
    write(host.project / "node_modules/a/file", "plain")
    (host.project / "node_modules/a").chmod(0)
    script = "chmod 755 node_modules/a; cat node_modules/a/file"
    assert host.run(script, "--hide", "*/*.pem", "--hide", "src/**/x", under=AS_OWNER).stdout == "plain"


def test_a_glob_goes_on_through_a_folder_above_the_project_that_cannot_be_listed(host):
    write(host.project / "a.pem", "canary")
    host.project.parent.chmod(0o111)
    assert host.run("cat a.pem; echo ran", "--hide", "~/work/**/*.pem", under=AS_OWNER).stdout == "ran\n"


@pytest.fixture
def family(host):
    """A repository with a submodule, a linked worktree, and hooks of its own choosing."""
    host.repository({"tools/hooks/pre-commit": "mine", "tools/shared": "[a]\nb\n"})
    host.git("clone", "-q", ".", host.root / "library")
    host.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", host.root / "library", "libs/one")
    host.git("worktree", "add", "-q", "trees/job")
    host.git("config", "core.hooksPath", "tools/hooks")
    host.git("config", "include.path", "../tools/shared")
    write(host.project / ".git/hooks/pre-push", "mine")
    return host


@pytest.mark.parametrize(
    ("locked", "mode", "protected"),
    [
        (".git", "000", ".git/hooks/pre-push"),
        (".git", "444", ".git/config"),
        (".git", "111", ".git/config"),
        (".git/config", "200", "tools/hooks/pre-commit"),
        (".git/modules", "111", ".git/modules/libs/one/config"),
        (".git/modules/libs/one", "000", ".git/modules/libs/one/config"),
        (".git/worktrees", "111", "trees/job/.git"),
        ("libs", "000", "libs/one/.git"),
        ("tools", "000", "tools/hooks/pre-commit"),
        (".", "111", ".git/config"),
    ],
)
def test_a_locked_folder_leaves_no_protected_path_without_its_mount(family, locked, mode, protected):
    """At the light level there is no guard, so only a mount can refuse the write."""
    host, before = family, (family.project / protected).read_text()
    script = f"chmod 755 {locked}; echo '#' >> {protected}"
    host.outside("chmod", mode, locked, check=True)
    is_enough_to_plan = (locked, mode) == (".git", "111")
    result = host.run(script, "--observe", "light", under=AS_OWNER, refused=not is_enough_to_plan)
    if not is_enough_to_plan:
        assert f"chmod u+rX {host.project / locked}\n" in result.stderr
        host.outside("chmod", "u+rX", host.project / locked, check=True)
        host.run(script, "--observe", "light", under=AS_OWNER)
    assert (host.project / protected).read_text() == before
    host.outside("sh", "-c", script, check=True)


def test_a_protected_glob_needs_all_that_it_reaches(host):
    write(host.project / "ci/run.yml", "mine")
    profile = write(host.root / "profile.toml", '[filesystem]\nprotect = ["**/*.yml"]\n')
    (host.project / "ci").chmod(0o111)
    result = host.run("echo x > ci/run.yml", "--profile", profile, under=AS_OWNER, refused=True)
    assert f"chmod u+rX {host.project}/ci" in result.stderr


def test_a_locked_project_does_not_become_the_repository_around_it(host):
    host.repository()
    host.git("init", "-q", "inner")
    lock = ["sh", "-c", 'cd inner && chmod 0 . && exec "$@"', "-", *AS_OWNER]
    assert "inner" in host.run(f"touch {host.project}/out", under=lock, refused=True).stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[broken\n", "bad syntax on line"),
        ("#" * (1 << 20), "larger than"),
        ("[include]\npath = 0\n", "10 deep"),
    ],
    ids=["syntax", "size", "depth"],
)
def test_a_config_that_cannot_be_read_whole_is_not_an_empty_one(host, content, cause):
    host.repository()
    for number in range(11):
        write(host.project / f".git/{number}", f"[include]\npath = {number + 1}\n")
    with open(host.project / ".git/config", "a") as file:
        file.write(content)
    assert cause in host.run("true", refused=True).stderr


def test_ordinary_configs_that_hold_nothing_launch(host):
    host.repository()
    write(host.home / ".config/git/config", "stray = key\n[include]\npath = missing\npath = config\n")
    for env in ({}, {"GIT_CONFIG_GLOBAL": "/dev/null"}, {"GIT_CONFIG_GLOBAL": ""}):
        assert host.run("echo ran", env=env).stdout == "ran\n"


def test_a_folder_that_cannot_be_listed_is_not_moved_to_a_sensitive_place(host):
    profile = write(host.root / "profile.toml", '[filesystem]\nprotect = ["ci/jobs"]\n')
    script = "mkdir -p d/jobs; echo x > d/jobs/run; chmod 311 d; mv d ci"
    host.run(script, "--profile", profile, under=AS_OWNER)
    assert not (host.project / "ci/jobs").exists()
    assert host.events(outcome="blocked")


def test_only_another_users_closed_folder_is_closed_for_good(tmp_path, monkeypatch):
    def verdict(may_enter):
        monkeypatch.setattr(os, "access", lambda *_: may_enter)
        return is_closed_for_good(PermissionError(13, "", str(tmp_path)))

    assert not verdict(may_enter=False)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert verdict(may_enter=False) and not verdict(may_enter=True)


if IS_ROOT:  # nobody else can make a folder of another user's

    @pytest.mark.parametrize("under", [[], AS_OWNER], ids=["root", "owner"])
    @pytest.mark.parametrize("mode", [0o700, 0o711], ids=oct)
    def test_another_users_folder_is_no_reason_to_refuse(host, under, mode):
        host.repository()
        for name in ("volume/.env", "volume/a.pem"):
            os.chown(write(host.project / name, "canary", 0o644), 999, 999)
        os.chown(host.project / "volume", 999, 999)
        (host.project / "volume").chmod(mode)
        result = host.run("cat volume/.env volume/a.pem; echo ran", "--hide", "**/*.pem", under=under)
        assert result.stdout == "ran\n"
        assert ("cannot be searched" in result.stderr) == bool(under and mode == 0o711)


@pytest.fixture
def large(host):
    """A project whose `.env` lies beyond a launch's quick look."""
    for number in range(search.QUICK_LOOK):
        (host.project / str(number)).touch()
    write(host.project / "a/b/.env", "canary")
    return host


def remembered(host):
    return Path(Folders.of(host.env).of_project(str(host.project)), "env-files.json")


def test_the_first_launch_that_searches_only_a_part_says_so(large):
    assert ["this project is large" in large.run("true").stderr for _ in range(3)] == [False, True, False]


def test_a_closing_pass_that_could_not_look_forgets_nothing(large):
    large.run("chmod 0 a", under=AS_OWNER, check=True)
    assert large.run("chmod 755 a; cat a/b/.env; echo ran", under=AS_OWNER).stdout == "ran\n"
    (large.project / "a").chmod(0o755)
    assert large.run("cat a/b/.env; echo ran", under=AS_OWNER).stdout == "ran\n"


def test_a_closing_pass_that_skipped_a_hidden_folder_forgets_nothing(large):
    large.run("true", "--hide", "a")
    assert large.run("cat a/b/.env; echo ran").stdout == "ran\n"


def test_a_folder_is_searched_once_it_opens(large):
    (large.project / "a").chmod(0)
    for _ in range(2):
        assert large.run("chmod 755 a; cat a/b/.env; echo ran", under=AS_OWNER).stdout == "ran\n"
    (large.project / "a").chmod(0o755)
    assert large.run("cat a/b/.env; echo ran", under=AS_OWNER).stdout == "ran\n"


def test_all_is_searched_again_when_a_remembered_file_has_moved(large):
    large.run("true")
    (large.project / "a").rename(large.project / "z")
    assert large.run("cat z/b/.env; echo ran").stdout == "ran\n"


def test_what_a_launch_found_outlasts_a_closing_pass_that_found_nothing(large):
    folders, project = Folders.of(large.env), str(large.project)
    search.remember_env_files(folders, project, [])
    for _ in range(2):
        assert search.env_files(folders, project).paths == [f"{project}/a/b/.env"]
        search.remember_env_files(folders, project, [])
    assert json.loads(remembered(large).read_text()) == {"version": 1, "paths": ["a/b/.env"]}
    remembered(large).write_text('{"paths": [1]}')
    assert search.env_files(folders, project).paths == [f"{project}/a/b/.env"]


def test_a_tree_deeper_than_a_path_can_be_long_is_searched(host):
    descend = (
        f"import os\nfor _ in range(30): os.makedirs({'d' * 200!r}, exist_ok=True); os.chdir({'d' * 200!r})\n"
    )
    host.outside("python3", "-c", descend, check=True)
    assert host.run("echo ran", "--hide", "**/*.pem").stdout == "ran\n"
    host.outside("python3", "-c", descend + "open('.env', 'w')", check=True)
    assert "too long" in host.run("true", refused=True).stderr
    host.outside("rm", "-r", "d" * 200, check=True)
    assert host.run("echo ran").stdout == "ran\n"
