"""Private folders: the sandbox's own, kept for the project, and never the host's."""

import json
import os

import pytest

from sandbox import api
from tests.support.held import HOOK, held, paused, tree
from tests.support.host import write

TARGET = ("--private", "target")


def test_the_host_never_sees_it_and_the_next_session_does(host):
    session = paused(host, "echo built > build/out/x; read go", "--private", "build/out")
    assert tree(host.project) == {}
    assert "changed" not in session.communicate("\n")[1]
    assert not os.listdir(host.project) and not host.events(area="project")
    assert host.run("cat build/out/x", "--private", "build/out", check=True).stdout == "built\n"
    (other := host.home / "other").mkdir()
    assert host.run("ls build/out", "--private", "build/out", cwd=other, check=True).stdout == ""
    host.run("mkdir -p build/out; echo built > build/out/x", check=True)
    assert tree(host.project) == {"build/out/x": "built\n"}


@pytest.mark.parametrize("flags", [(), ("--observe", "light"), ("--stage",)], ids=["full", "light", "staged"])
def test_the_hosts_own_folder_is_covered_and_stays_as_it_is(host, flags):
    write(host.project / ".venv/python", "the host's\n")
    profile = write(host.root / "p.toml", '[filesystem]\nprivate = [".venv"]\n')
    assert host.run("ls .venv; echo evil > .venv/python", "-p", profile, *flags, check=True).stdout == ""
    assert tree(host.project) == {".venv/python": "the host's\n"} and not host.report()["changes"]


def test_nothing_in_it_is_guarded_or_saved(host):
    script = f"""set -e; cd target; git init -q; {HOOK(".git/hooks/pre-commit", "echo hooked")}
        git config core.fsmonitor false; git commit -q --allow-empty -m x 2>&1; echo ../x > .git/commondir
        echo x > .envrc; echo old > f"""
    assert host.run(script, *TARGET, check=True).stdout == "hooked\n"
    host.run("rm target/f; test -e target/.git/commondir", *TARGET, check=True)
    assert (
        not held(host)
        and not host.events(area="project")
        and not [*host.state.glob("sessions/*/originals/*")]
    )


def test_nothing_leaves_it_unguarded(host):
    host.run("mkdir target/d; echo evil > target/d/settings.json; mv target/d .claude", *TARGET, check=True)
    assert not os.listdir(host.project) and held(host) == [".claude/settings.json"]


@pytest.mark.parametrize("clean", ["rm -r target", "mv target old; rm -r old"])
def test_removing_it_inside_empties_it(host, clean):
    script = f"set -e; mkdir -p target/a; touch target/a/x; {clean}; mkdir target; ls target; touch target/y"
    assert host.run(script, *TARGET, check=True).stdout == ""
    assert host.run("ls target", *TARGET).stdout == "y\n" and not os.listdir(host.project)


def test_git_clean_on_the_host_lets_nothing_through(host):
    host.repository()
    session = paused(host, "touch target/x; read go; mkdir -p target; git init -q target; ls target", *TARGET)
    host.git("clean", "-fdq")
    assert session.communicate("\n")[0] == "x\n"
    assert sorted(os.listdir(host.project)) == [".git", "README"]


def test_a_mount_point_that_the_host_removes_is_no_change(host):
    host.repository()
    session = paused(host, "touch target/x; echo more >> README; read go", *TARGET)
    host.git("clean", "-fdq")
    session.communicate("\n")
    assert [row["path"] for row in json.loads(host.sandbox("diff", "--all", "--json").stdout)] == ["README"]


def test_the_mount_point_goes_with_its_last_session(host):
    first = paused(host, "read go; cat target/x", *TARGET)
    host.run("echo shared > target/x", *TARGET, check=True)
    assert os.listdir(host.project) == ["target"]
    assert "running session" in host.sandbox("private", "--remove", "target", "-y", refused=True).stderr
    assert first.communicate("\n")[0] == "shared\n" and not os.listdir(host.project)


def test_listing_and_removing(host):
    assert "No private folders" in host.sandbox("private", check=True).stdout
    command = ["sh", "-c", "head -c 100000 /dev/zero > target/x; mkdir target/shut; chmod 0 target/shut"]
    api.run(command, api.Options(private=["target", ".venv"]), cwd=host.project, env=host.env)
    sizes = {each["path"]: each["size"] for each in json.loads(host.sandbox("private", "--json").stdout)}
    assert sizes[f"{host.project}/target"] >= 100_000 > sizes[f"{host.project}/.venv"]
    assert "no private folder" in host.sandbox("private", "--remove", "other", refused=True).stderr
    assert host.sandbox("private", "--remove", "target", input="n\n").returncode == 1
    host.sandbox("private", "--remove", "target", input="y\n", check=True)
    assert [line.split()[0] for line in host.sandbox("private").stdout.splitlines()] == ["PATH", ".venv"]
    assert host.run("ls target", *TARGET).stdout == ""
    assert "the sandbox's own" in host.sandbox("explain", *TARGET, "--path", "target/x", check=True).stdout


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (".", "the project"),
        ("../other", "neither in the project"),
        ("README", "not a folder"),
        ("README/x", "not a folder"),
        ("src", "git tracks"),
        (".git/objects", "git's own"),
        (".claude", "protected"),
        ("link/x", "is a link"),
    ],
)
def test_a_bad_path_is_refused_before_the_launch(host, path, cause):
    host.repository({"README": "", "src/a": ""})
    (host.project / "link").symlink_to(host.home)
    before = sorted(os.listdir(host.project))
    assert cause in host.run("true", "--private", path, refused=True).stderr
    assert sorted(os.listdir(host.project)) == before


def test_git_inside_ignores_it(host):
    host.repository()
    assert host.run("touch target/x; git add -A; git status -s", *TARGET, check=True).stdout == ""
