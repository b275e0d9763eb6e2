import os

import pytest

from sandbox.core.folders import Folders
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls import search
from sandbox.core.walls.mounts import Mount, View
from tests.support.held import paused
from tests.support.host import eventually, write


def test_untracked_env_files_are_hidden(host):
    host.repository({".env.test": "tracked\n"})
    for name in (".env", ".env.local", "a/b/c/.env"):
        write(host.project / name, "canary\n")
    write(host.project / ".env.example", "example\n")
    script = "cat .env .env.local a/b/c/.env .env.test .env.example"
    assert host.run(script + "; mv a z; echo x > .env").stdout == "tracked\nexample\n"
    assert host.outside("sh", "-c", script).stdout.count("canary") == 3
    assert host.run("cat .env .env.local", "--read", ".env").stdout == "canary\n"


def test_adding_its_name_to_the_index_does_not_reveal_it(host):
    host.repository()
    write(host.project / ".env", "canary\n")
    host.run("git update-index --add --cacheinfo 100644,$(git rev-parse :README),.env", check=True)
    assert "canary" not in host.run("cat .env").stdout


@pytest.mark.parametrize("index_version", ["2", "4"])
def test_a_mask_is_never_staged(host, index_version):
    host.repository({"a key.txt": "canary\n", "vault/key": "canary\n", "README": "hello\n"})
    host.git("update-index", "--index-version", index_version)
    write(host.project / ".env", "canary\n")
    script = """cat 'a key.txt' vault/key; git status -s; git add -f .env
        echo more >> README; git add -A && git commit -qm more &&
        echo x > README && git stash -q && echo done"""
    result = host.run(script, "--hide", "a key.txt", "--hide", "vault")
    assert result.stdout.split() == ["done"], result.stderr
    assert host.git("show", "--name-status", "--format=") == "M\tREADME\n"
    assert host.git("status", "-s") == "?? .env\n"
    assert host.run("cat 'a key.txt' vault/key").stdout == "canary\n" * 2


@pytest.mark.parametrize("exists", [True, False])
def test_a_write_into_a_hidden_folder_fails_and_is_logged(host, exists):
    if exists:
        write(host.project / "secrets/key", "canary")
    result = host.run("cat secrets/key; mkdir -p secrets && echo x > secrets/new", "--hide", "secrets/")
    assert result.returncode != 0 and result.stdout == ""
    assert not (host.project / "secrets/new").exists()
    assert host.events(outcome="blocked")[0]["rule"].startswith("hidden: ")


def test_globs(host):
    for name in ("a.pem", "x/y/b.pem", "app/[id]/page"):
        write(host.project / name, "canary")
    write(host.project / "x/c.txt", "shown")
    script = "cat a.pem x/y/b.pem app/*/page x/c.txt"
    assert host.run(script, "--hide", "**/*.pem", "--hide", "app/[id]").stdout == "shown"


def test_a_mask_comes_back_when_the_host_replaces_the_file(host):
    write(host.project / ".env", "old")
    session = host.start("run", "sh", "-c", "echo ready; read go; cat .env")
    session.stdout.readline()
    write(host.project / "saved", "canary").rename(host.project / ".env")
    eventually(lambda: host.events(action="gap"))
    assert session.communicate("\n")[0] == ""
    assert host.run("cat .env", "--read", ".env").stdout == "canary"


def test_a_link_planted_in_a_stage_moves_no_mask(host):
    write(host.project / "conf/key", "canary")
    host.run("rm -r conf; ln -s elsewhere conf; mkdir elsewhere", "--stage", check=True)
    stage = ["--in-stage", host.report()["session"]["id"]]
    result = host.run("echo ran", *stage, "--hide", "conf/key", refused=True)
    assert (result.returncode, result.stdout) == (125, "") and "holds a link" in result.stderr
    assert host.run("echo ran", *stage).stdout == "ran\n"


def test_many_globs_cost_one_walk_and_a_folder_one_mount(host, monkeypatch):
    for number in range(200):
        write(host.project / f"d{number % 10}/f{number}.txt", "")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    patterns = [f"{host.project}/**/*.kind{number}" for number in range(14)] + [f"{host.project}/**/d3"]
    assert search.expand(patterns, View())[patterns[-1]].paths == [f"{host.project}/d3"]
    assert len(listed) == len(set(listed)) == 11
    monkeypatch.undo()
    assert host.run("grep -c /d3 /proc/self/mountinfo", "--hide", "**/d3").stdout == "1\n"


def test_a_large_project_takes_its_env_files_from_the_last_closing_pass(host, monkeypatch):
    deep = write(host.project / "a/b/c/.env", "canary")
    monkeypatch.setattr(search, "QUICK_LOOK", 1)
    folders = Folders.of(host.env)
    assert search.env_files(folders, str(host.project)).paths == [str(deep)]
    host.run("true")
    monkeypatch.setattr(search, "_entries", lambda folder: [])
    assert search.env_files(folders, str(host.project)).paths == [str(deep)]


def test_the_summary_says_that_a_hidden_file_was_opened(host):
    host.repository()
    write(host.project / ".env", "A=1\n")
    assert "secret" not in host.run("git status; ls -la", check=True).stderr
    result = host.run(". ./.env; . ./.env; echo $A", check=True)
    assert (
        result.stdout == "\n"
        and ".env was opened, and read as empty; to show it: --read .env" in result.stderr
    )
    assert [event["use"] for event in host.events(action="secret")] == ["opened"]
    assert host.run(". ./.env; echo $A", "--read", ".env").stdout == "1\n"


def test_an_env_file_that_the_sandbox_made_stays_visible_until_the_user_edits_it(host):
    host.run("echo A=1 > .env.test", check=True)
    host.run("sed -i s/1/2/ .env.test", check=True)
    assert host.run("cat .env.test").stdout == "A=2\n"
    write(host.project / ".env.test", "A=canary\n")
    assert host.run("cat .env.test").stdout == ""
    host.run("sed -i s/A/B/ .env.test", "--read", ".env.test", check=True)
    assert host.run("cat .env.test").stdout == ""


def test_one_that_the_user_fills_in_during_the_session_is_hidden(host):
    session = paused(host, "echo KEY= > .env; read go; echo MORE=1 >> .env")
    write(host.project / ".env", "KEY=canary\n")
    session.communicate("\n")
    assert host.run("cat .env").stdout == ""


def test_a_pattern_from_the_top_is_followed_only_into_what_is_shown(host, monkeypatch):
    write(host.home / "elsewhere/deep/key.pem", "")
    secret = write(host.project / "a/key.pem", "")
    (view := View()).add(Mount(str(host.project), "write", Reason("project"), str(host.project)))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert search.expand(["/**/*.pem"], view, lambda mount: mount.is_host)["/**/*.pem"].paths == [str(secret)]
    assert len(listed) == len(secret.parents)


@pytest.mark.parametrize("name", [".config/git/ignore", ".config/git/attributes", ".jjconfig.toml"])
def test_a_link_planted_among_the_users_dotfiles_brings_in_no_other_file(host, name):
    """These settings are copied in at each launch. Here they are links into the project, as stow makes."""
    secret = write(host.home / "secret", "[user]\nname = 'canary'\n")
    (host.project / ".jj").mkdir()
    (host.home / ".config/git").mkdir(parents=True)
    (host.home / name).symlink_to(write(host.project / "dotfile", "[user]\nname = 'mine'\n"))
    show = "cat /run/sandbox/git/* /run/sandbox/jj/*"
    assert "mine" in host.run(f"{show}; ln -sf {secret} dotfile").stdout
    assert (host.home / name).read_text() == secret.read_text()
    assert "canary" not in host.run(show).stdout
