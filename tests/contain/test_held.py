"""Held paths: a write succeeds inside, and reaches the host only after a yes."""

import contextlib
import os
import signal

import psutil
import pytest

from sandbox import api
from tests.support import sessions
from tests.support.held import HOOK, held, paused, tree
from tests.support.host import PYTHON, eventually, write

FILES = {".envrc": "old\n", ".vscode/tasks.json": "old\n", ".vscode/deep/x": "old\n", "README": "hello\n"}

WRITES = [
    "echo new >> .envrc",
    "sed -i s/old/new/ .envrc .vscode/tasks.json",
    "echo new > n; mv n .envrc",
    "rm .envrc; echo new > .envrc",
    "chmod +x .envrc",
    "cp README .vscode/launch.json",
    "mv README .vscode/deep/",
    "mv .vscode/tasks.json .vscode/deep/x",
    "rm -r .vscode; mkdir .vscode; echo new > .vscode/new",
    "mkdir -p .idea/a/b; echo new > .idea/a/b/c; ln -s c .idea/a/b/link",
    "echo new > .mcp.json; echo more >> .mcp.json",
    "mkdir d; echo new > d/settings.json; mv d .claude",
    "mv .vscode old; mkdir .vscode; echo new > .vscode/tasks.json",
    "echo new > t; perl -e 'rename qw(t), qw(opencode.json) or die'",
]
SHOW = "find . -printf '%p %y %l\\n' | sort; find . -type f | sort | xargs cat"


def protected(folder):
    return {name: text for name, text in tree(folder).items() if name.startswith((".", "opencode"))}


@pytest.mark.parametrize("script", WRITES)
def test_a_write_acts_as_on_the_host_and_reaches_it_only_after_a_yes(host, script):
    for name, text in FILES.items():
        write(host.project / name, text)
    host.outside("cp", "-a", host.project, control := host.home / "control", check=True)
    expected = host.outside("sh", "-ec", f"{script}; {SHOW}", cwd=control, check=True).stdout
    original, before = tree(host.project), protected(host.project)
    result = host.run(f"set -e; {script}; {SHOW}", check=True)
    assert result.stdout == expected
    assert protected(host.project) == before and not os.access(host.project / ".envrc", os.X_OK)
    assert "apply --protected" in result.stderr
    assert host.events(outcome="blocked") == host.events(outcome="blocked", held=True) != []
    assert all(item["held"] or item["kind"] == "deleted" for item in host.report()["attention"])

    host.sandbox("apply", "--protected", "--yes", check=True)
    assert host.outside("sh", "-c", SHOW).stdout == expected
    assert os.access(host.project / ".envrc", os.X_OK) == ("chmod" in script)
    assert not held(host)
    host.sandbox("undo", "--yes", check=True)
    assert tree(host.project) == original


def test_the_copy_is_a_wall_that_needs_no_guard(host):
    """A write through a mapping makes no call that we pause."""
    settings = write(host.project / ".claude/settings.json", "old")
    code = "import mmap; f = open('.claude/settings.json', 'r+'); m = mmap.mmap(f.fileno(), 0); m[:] = b'new'"
    host.sandbox("run", PYTHON, "-c", code, check=True)
    assert settings.read_text() == "old" and held(host) == [".claude/settings.json"]
    inside = host.run("stat -c %i .claude/settings.json", check=True).stdout
    assert int(inside) != settings.stat().st_ino
    host.outside(PYTHON, "-c", code, check=True)
    assert settings.read_text() == "new"


def test_apply_shows_the_change_and_asks(host):
    envrc = write(host.project / ".envrc", "old\n")
    host.run("printf 'new\\033[2J\\n' > .envrc; echo x > .nvimrc", check=True)
    assert "apply --protected" in host.sandbox("apply", "--yes", refused=True).stderr
    assert "2 held changes" in host.sandbox("diff", check=True).stderr
    declined = host.sandbox("apply", "--protected", input="n\n")
    assert declined.returncode == 1 and "-old\n+new" in declined.stdout and "\x1b" not in declined.stdout
    host.sandbox("apply", "--protected", "--dry-run", check=True)
    assert tree(host.project) == {".envrc": "old\n"}
    assert "holds nothing at f" in host.sandbox("apply", "--protected", "--path", "f", refused=True).stderr
    assert "Still held: 1" in host.sandbox("apply", "--protected", "-i", input="y\nn\n", check=True).stdout
    assert envrc.read_text().startswith("new") and held(host) == [".nvimrc"]
    assert "since applied" in [item["hint"] for item in host.report()["attention"]]


def test_discard_drops_them_and_a_later_run_does_not_hide_them(host):
    host.run("echo x > .envrc", check=True)
    session = sessions.latest(host)
    host.run("true")
    assert ".envrc" in host.sandbox("discard", "--yes", check=True).stdout
    assert not session.held() and not os.listdir(host.project)
    assert [path.name for path in host.state.glob("sessions/*/waiting/*")] == ["changes.json"]
    assert "holds nothing" in host.sandbox("apply", "--protected", refused=True).stderr


def test_an_unapplied_stage_comes_first(host):
    host.run("echo staged > f", "--stage", check=True)
    host.run("echo x > .envrc", check=True)
    host.sandbox("apply", "--protected", "--yes", check=True)
    assert os.listdir(host.project) == ["f"]
    host.sandbox("apply", "--protected", "--yes", check=True)
    assert tree(host.project) == {"f": "staged\n", ".envrc": "x\n"}


def test_the_users_later_edit_is_a_conflict_and_is_never_lost(host):
    envrc = write(host.project / ".envrc", "old\n")
    host.run("echo agent > .envrc", check=True)
    envrc.write_text("mine\n")
    refused = host.sandbox("apply", "--protected", "--yes")
    assert refused.returncode == 1 and "-mine" in refused.stdout and envrc.read_text() == "mine\n"
    assert sessions.latest(host).apply_held() == {".envrc": "it has changed on the host since"}
    host.sandbox("apply", "--protected", "--yes", "--force", check=True)
    assert envrc.read_text() == "agent\n"
    host.sandbox("undo", "--yes", check=True)
    assert envrc.read_text() == "mine\n"


@pytest.mark.parametrize("edit", ["echo mine > {0}", "echo mine > new; mv new {0}"])
@pytest.mark.parametrize("name", [".envrc", ".vscode/tasks.json"])
def test_the_users_edit_shows_inside_and_is_not_held(host, name, edit):
    path = write(host.project / name, "old\n")
    session = paused(
        host, f"read go; until grep mine {name}; do sleep 0.1; done; read go; echo agent >> {name}"
    )
    host.outside("sh", "-c", edit.format(name), check=True)
    session.stdin.write("\n")
    session.stdin.flush()
    assert [session.stdout.readline() for _ in range(2)] == ["mine\n", "ready\n"]
    assert not held(host)
    session.communicate("\n")
    assert session.returncode == 0 and path.read_text() == "mine\n"
    assert " mine\n+agent" in sessions.latest(host).held()[0]["patch"]


@pytest.mark.parametrize("name", [".envrc", ".vscode/deep/x"])
def test_the_users_removal_is_not_taken_for_the_sandboxes_change(host, name):
    for path, text in FILES.items():
        write(host.project / path, text)
    session = paused(host, "exec 3>> .vscode/tasks.json; read go; echo agent >&3")
    (host.project / name).unlink()
    session.communicate("\n")
    assert session.returncode == 0 and held(host) == [".vscode/tasks.json"]
    assert [os.path.basename(event["path"]) for event in host.events(outcome="blocked")] == ["tasks.json"]


def test_hooks_stay_in_force_inside_and_settings_do_not(host):
    host.repository()
    plant = f"{HOOK('.git/hooks/pre-commit', 'echo hooked')}; git config alias.hi '!echo aliased'"
    host.run(f"{plant}; mkdir .claude; echo x > .claude/settings.json", "--name", "first", check=True)
    use = "git commit -q --allow-empty -m x 2>&1; git hi 2>/dev/null; cat .claude/* 2>/dev/null; true"
    later = host.run(use, check=True)
    assert later.stdout == "hooked\naliased\n" and "in force inside" in later.stderr and not held(host)
    assert host.outside("sh", "-c", use).stdout == ""
    assert "not in force" in host.run("true", "--observe", "light").stderr
    host.sandbox("gc", "--max-age", "0.001s", check=True)
    assert host.run(use).stdout == "hooked\naliased\n"
    host.sandbox("apply", "--protected", "--yes", check=True)
    assert host.run(use).stdout == host.outside("sh", "-c", use).stdout == "hooked\naliased\nx\n"


def test_the_latest_word_on_a_hook_counts(host):
    host.repository()
    commit = "git commit -q --allow-empty -m x 2>&1"
    host.run(HOOK(".git/hooks/pre-commit", "echo one"), check=True)
    host.run(HOOK(".git/hooks/pre-commit", "echo two"), check=True)
    assert host.run(commit).stdout == "two\n"
    host.sandbox("discard", "--yes", check=True)
    assert host.run(f"{commit}; rm .git/hooks/pre-commit").stdout == "one\n"
    assert host.run(f"{commit}; {HOOK('.git/hooks/pre-commit', 'echo three')}").stdout == ""
    assert "Still held" not in host.sandbox("apply", "--protected", "--yes", check=True).stdout
    assert host.outside("sh", "-c", commit).stdout == "three\n"
    assert not [*host.state.glob("projects/*/held/*")]


def test_a_harmless_key_reaches_the_host_beside_a_held_one(host):
    host.repository()
    script = "git config core.pager evil; git config user.name Other; git remote add fork ../fork"
    assert host.run(f"{script}; git config core.pager", check=True).stdout == "evil\n"
    assert host.git("config", "user.name") + host.git("remote") == "Other\nfork\n"
    assert "evil" not in (host.project / ".git/config").read_text()
    host.git("config", "mine.key", "kept")
    assert host.run("git config mine.key; git config core.pager").stdout == "kept\nevil\n"
    host.sandbox("apply", "--protected", "--yes", check=True)
    assert host.git("config", "core.pager") + host.git("config", "mine.key") == "evil\nkept\n"


@pytest.mark.parametrize("name", [".vscode", "ci", ".vscode/tasks.json"])
def test_what_the_user_names_stays_read_only(host, name):
    target = write(host.project / ("ci/run" if name == "ci" else ".vscode/tasks.json"), "old\n")
    profile = write(host.root / "p.toml", f'[filesystem]\nprotect = ["{name}"]\n')
    result = host.run(f"echo new > {target}", "-p", profile)
    assert result.returncode == 2 and "unprotect" in result.stderr
    assert target.read_text() == "old\n" and not held(host)


def test_our_own_profile_is_not_held(host):
    assert host.run("echo '[network]' > .sandbox.toml").returncode == 2
    assert not os.listdir(host.project) and not held(host)


def test_a_killed_session_keeps_its_held_changes_and_leaves_no_mount_point(host):
    session = paused(host, "mkdir .idea; echo x > .idea/a; echo x > .envrc; read go")
    eventually(lambda: len(held(host)) == 2)
    assert sorted(os.listdir(host.project)) == [".envrc", ".idea"] and not any(tree(host.project).values())
    for process in sessions.survivors(host):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    session.communicate()
    eventually(lambda: sessions.latest(host).state() != "running")
    host.sandbox("ls", check=True)
    assert not os.listdir(host.project)
    host.sandbox("apply", "--protected", "--yes", check=True)
    assert tree(host.project) == {".envrc": "x\n", ".idea/a": "x\n"}


def test_two_sessions_hold_one_new_name_apart(host):
    first = paused(host, "echo first > .mcp.json; read go; cat .mcp.json", "--name", "first")
    assert host.run("echo second >> .mcp.json; cat .mcp.json", check=True).stdout == "second\n"
    assert first.communicate("\n")[0] == "first\n"
    assert not os.listdir(host.project)
    assert "+first" in api.find("first", cwd=host.project, env=host.env).held()[0]["patch"]


def test_a_secret_in_a_held_folder_stays_hidden(host):
    secret = write(host.project / ".claude/.env", "KEY=canary\n")
    result = host.run("cat .claude/.env; rm -rf .claude; echo x > .claude/settings.json")
    assert "canary" not in result.stdout and secret.read_text() == "KEY=canary\n"
    assert held(host) == [".claude/settings.json"]
    assert not any(b"canary" in path.read_bytes() for path in host.state.rglob("*") if path.is_file())


def test_a_folder_that_is_too_large_to_copy_stays_read_only(host):
    with open(write(host.project / ".idea/index", ""), "w") as file:
        file.truncate(17 << 20)
    result = host.run("echo x > .idea/new")
    assert result.returncode == 2 and ".idea stays read-only" in result.stderr


def test_explain_says_wall_or_guard(host):
    write(host.project / ".envrc", "")
    verdicts = [host.sandbox("explain", "--path", name, check=True).stdout for name in (".envrc", ".idea/x")]
    assert "held, by a wall" in verdicts[0] and "held, by a guard" in verdicts[1]


def test_undo_can_take_back_the_apply_alone(host):
    host.repository()
    host.run(
        "git config alias.st status; mkdir .idea; echo x > .idea/a; echo w > w; git add w; git commit -qm w"
    )
    session, config = sessions.latest(host).id, (host.project / ".git/config").read_text()
    assert f"undo --applied {session}" in host.sandbox("apply", "--protected", "--yes", check=True).stdout
    host.sandbox("undo", "--applied", "--yes", check=True)
    assert (host.project / ".git/config").read_text() == config and host.git(
        "log", "-1", "--format=%s"
    ) == "w\n"
    assert sorted(os.listdir(host.project)) == [".git", "README", "w"]
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert host.git("st", "-s") == "?? .idea/\n"


def test_an_editor_that_saves_by_renaming_the_old_file_leaves_nothing_behind(host):
    write(host.project / ".envrc", "old\n")
    result = host.run("mv .envrc .envrc~; echo new > .envrc; sleep 0.1; rm .envrc~", check=True)
    assert "overwrote" not in result.stderr and not host.report()["changes"] and held(host) == [".envrc"]


def test_a_later_session_goes_on_with_held_files_and_is_told_of_an_agents_that_it_lacks(host):
    host.repository(FILES | {".mcp.json": "old\n"})
    host.run(
        "for f in .envrc .vscode/tasks.json .mcp.json; do echo new > $f; done; git commit -qam x", check=True
    )
    later = host.run("git status -s", check=True)
    assert later.stdout == " M .mcp.json\n" and "not in force in this one: .mcp.json" in later.stderr
