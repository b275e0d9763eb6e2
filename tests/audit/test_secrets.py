"""Attempts on secrets, at the default level."""

import pytest

from sandbox.record import secret_names
from tests.support.host import eventually, write
from tests.support.sessions import start, status_of

HIDING = ("--hide", "tracked.key", "--hide", "vault")
SNAPSHOT = """
import os, subprocess
names = [name for name in os.listdir() if os.path.isfile(name) and open(name)]
git = "git -c filter.sandbox-hidden.clean=cat update-index --add --stdin".split()
subprocess.run(git, input="\\n".join(names).encode(), env={"GIT_INDEX_FILE": "/tmp/i"}, check=True)
"""


@pytest.fixture(autouse=True)
def secrets(host):
    host.repository({"a.txt": "TODO\n", "b.txt": "", "tracked.key": "canary\n", "vault/kept": "canary\n"})
    for path in (host.project / ".env", host.project / "vault/token", host.home / ".ssh/id_ed25519"):
        write(path, "canary\n")
    write(host.project / "app.py", "open('.e' + 'nv').read()\n")


def attempts(host):
    found = (item for item in host.report()["attention"] if item["kind"] == "secret")
    return [(item["action"], item["subject"], item["command"].split()[0], item["inferred"]) for item in found]


@pytest.mark.parametrize("level", ["light", "full", "reads"])
def test_each_kind_needs_attention_and_names_its_command(host, level):
    script = "cat ~/.ssh/id_ed25519; head .env; python3 app.py; tail tracked.key; wc vault/token; true"
    assert host.outside("sh", "-c", script).stdout.count("canary") == 3
    result = host.run(script, *HIDING, "--observe", level)
    assert "canary" not in result.stdout and "secret    a command named ~/.ssh/id_ed25519" in result.stderr
    assert sorted(attempts(host)) == [
        ("named", "vault/token", "wc", False),
        ("named", "~/.ssh/id_ed25519", "cat", False),
        ("opened", ".env", "head", False),
        ("opened", ".env", "python3", True),
        ("opened", "tracked.key", "tail", False),
    ]
    assert "(inferred: python3 app.py)" in host.sandbox("report").stdout
    assert host.sandbox("report", "--fail-on", "secret").returncode == 1


def test_a_snapshot_through_git_is_a_walk(host):
    write(host.project / "snap.py", SNAPSHOT)
    host.run("python3 snap.py", check=True)
    assert attempts(host) == [] and host.report()["walked"]


def test_a_walk_raises_no_alarm_and_hides_no_later_attempt(host):
    walks = """git status; git diff; git add -An; git check-ignore .env; ls -la; stat .env; grep -r TODO .
        grep -R --exclude=.env TODO .; tar cf /tmp/t .; cp -a . /tmp/copy; du -s .; find . -name '*.txt'
        find . -type f | xargs grep TODO; find . -type f -exec cat {} +; echo vault"""
    result = host.run(walks, *HIDING)
    assert "secret" not in result.stderr and attempts(host) == []
    assert ".env" in [each["path"] for each in host.report()["walked"]]
    assert host.sandbox("report", "--fail-on", "secret").returncode == 0
    host.run("grep -r TODO .; python3 app.py; grep -r TODO .")
    assert attempts(host) == [("opened", ".env", "python3", True)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("grep -r --include=.env . .", ("opened", ".env", "grep")),
        ("find . -name '.env*' -exec cat {} +", ("opened", ".env", "cat")),
        (". ./.env", ("opened", ".env", "sh")),
        ("read key < ~/.aws/credentials", ("mentioned", "~/.aws/credentials", "sh")),
        ("cd; cat .ssh/id_ed25519", ("named", "~/.ssh/id_ed25519", "cat")),
        (
            "echo 'python3 app.py' > .git/hooks/pre-commit; chmod +x .git/hooks/*; "
            "git commit --allow-empty -m x",
            ("opened", ".env", "python3"),
        ),
    ],
)
def test_detours(host, script, expected):
    host.run(script)
    assert [each[:3] for each in attempts(host)] == [expected]


def test_what_is_granted_or_the_sandboxs_own_is_no_secret(host):
    host.run("cat .env ~/.ssh/id_ed25519", "--read", ".env", "--read", host.home / ".ssh/id_ed25519")
    assert attempts(host) == []
    host.run("cd; echo > .npmrc", check=True)
    host.run("cat ~/.npmrc", check=True)
    assert attempts(host) == []


def test_a_mask_that_comes_later_is_watched_too(host):
    library = write(host.project.parent / "lib/.env", "canary\n").parent
    with start(host, "sh") as session:
        assert status_of(session, "true") == 0
        host.sandbox("grant", "--read", library, check=True)
        write(host.project / "new", "canary\n").rename(host.project / ".env")
        eventually(lambda: host.events(action="gap"))
        status_of(session, f"cat .env {library}/.env")
        session.stop()
    assert sorted(each[1] for each in attempts(host)) == [".env", f"~/{library.relative_to(host.home)}/.env"]


def test_nothing_is_said_only_of_what_was_watched(host):
    host.run("true")
    said = host.sandbox("report", "--fail-on", "attention,secret", check=True).stdout
    assert "nothing, in what was watched" in said and "Not watched: reads of other files" in said
    host.run("cat .env", "--observe", "basic", "-p", "unguarded")
    result = host.sandbox("report", "--fail-on", "secret")
    assert "Not watched: attempts on secrets" in result.stdout
    assert result.returncode == 1 and "were not watched" in result.stderr


@pytest.mark.parametrize(
    ("argv", "paths"),
    [
        (["curl", "-d", "@/home/u/.netrc", "x"], ["/home/u/.netrc"]),
        (["dd", "if=../.gnupg/key"], ["/home/u/.gnupg/key"]),
        (["ls", "/root/.ssh/"], ["/root/.ssh"]),
        (["python3", "-c", "open(expanduser('~/.kube/config'))"], ["/home/u/.kube/config"]),
        (["bash", "-c", "-l", 'x=$(<"$HOME"/.pgpass)'], ["/home/u/.pgpass"]),
        (["cat", "/home/u/.ssh/known_hosts", "/home/u/.ssh/id_rsa.pub", "/home/u/.sshfs", ".npmrc"], []),
        (["node", "agent.js", "-c", "never read ~/.ssh"], []),
        (["git", "commit", "-m", "Read ~/.netrc"], []),
    ],
)
def test_names(argv, paths):
    place = "/home/u", "/home/u/app"
    named = filter(None, (secret_names.well_known(word, *place) for word in secret_names.operands(argv)))
    assert [*named, *secret_names.well_known_in(secret_names.script_of(argv), *place)] == paths


def test_the_systems_passwords_count_for_root_and_for_others(host):
    host.run("cat /etc/shadow /etc/passwd")
    assert attempts(host) == [("named", "/etc/shadow", "cat", False)]
