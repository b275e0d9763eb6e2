"""Paths that are granted to a running session, and taken away again."""

import contextlib
import os
import re
from pathlib import Path

import psutil
import pytest

from sandbox import api
from tests.network.inside import fields
from tests.support.host import eventually, write
from tests.support.sessions import events, latest, output_of, status_of
from tests.support.workers import worker


def replace(path, text):
    """As editors save."""
    os.rename(write(path.with_name("new"), text), path)


@pytest.mark.parametrize("level", ["full", "basic"])
def test_a_folder_comes_and_goes_at_once(host, shell, sibling, level):
    session = shell(observe=level, profile=["unguarded"])
    assert status_of(session, "cat ../lib/code.py 2>&1")
    host.sandbox("grant", "--read", "../lib", check=True)
    assert output_of(session, "cat ../lib/code.py ../lib/.env") == "first\n"
    assert status_of(session, "touch ../lib/new 2>&1") and status_of(session, "touch ../beside 2>&1")
    host.sandbox("revoke", "--read", "../lib", check=True)
    assert output_of(session, "ls -A ../lib") == ""
    session.stop()
    assert not (sibling / "new").exists()
    changes = events(session, kind="policy")
    assert fields(changes, "action", "about", "subject") == [
        (action, "read", str(sibling)) for action in ("grant", "revoke")
    ]


def test_a_writable_one_is_recorded_saved_and_protected_like_the_project(host, shell, sibling):
    session = shell()
    session.grant(write=[sibling])
    script = """cd ../lib && echo second >> code.py && git commit -qam second &&
        mkdir build && touch build/a &&
        echo 'exit 1' > .git/hooks/pre-push && echo planted > .envrc && cat .envrc .env"""
    assert output_of(session, script) == "planted\n"
    assert status_of(session, "mv .git .away 2>&1") and status_of(session, "echo a 2>&1 > .env")
    assert status_of(session, "mkdir -p bare/hooks bare/objects && touch bare/HEAD bare/hooks/update") == 0
    summary = session.stop().summary
    assert host.git("log", "-1", "--format=%s", cwd=sibling) == "second\n"
    assert not any(
        (sibling / path).exists() for path in (".envrc", ".git/hooks/pre-push", "bare/hooks/update")
    )
    assert (
        "+second" in host.sandbox("diff").stdout and ".envrc" in summary and not events(session, action="gap")
    )
    changes = {each["path"]: each for each in host.report()["changes"]}
    assert (changes["../lib/code.py"]["added"], changes["../lib/build/a"]["ignored"]) == (1, True)
    assert events(session, action="write", path=str(sibling / "code.py"))[0]["process"]
    host.sandbox("undo", "--yes", check=True)
    assert (sibling / "code.py").read_text() == "first\n" and (
        sibling / ".env"
    ).read_text() == "SECRET=canary\n"
    assert host.git("log", "--format=%s", cwd=sibling) == "start\n"


@pytest.mark.parametrize("when", ["at the launch", "later"])
def test_revoking_lifts_no_mask_for_a_process_that_is_still_there(host, shell, sibling, when):
    options = {"hide": [str(sibling / ".env")]} | ({"write": [str(sibling)]} if when != "later" else {})
    session = shell(**options)
    session.grant(write=[sibling])
    assert status_of(session, "cd ../lib && exec 7>>code.py") == 0
    said = host.sandbox("revoke", "--write", sibling, check=True).stdout
    assert re.search(r"still in .*/lib, .*: sh \(pid \d\).* can read all there that is not hidden", said), (
        said
    )
    assert output_of(session, "cat code.py .env") == "first\n"
    attempts = [
        "echo a > new",
        "rm code.py",
        "echo a >> code.py",
        "echo a > .git/hooks/pre-push",
        "mv code.py b",
    ]
    for attempt in (*attempts, "chmod 0 code.py", f"ln code.py {host.project}/b", f"cat {sibling}/code.py"):
        assert status_of(session, f"({attempt}) 2>&1"), attempt
    replace(sibling / ".env", "SECRET=newer\n")
    eventually(lambda: events(session, action="gap"))
    assert output_of(session, "cat .env") == ""
    assert status_of(session, "echo last >&7") == 0
    session.stop()
    assert host.git("status", "--short", cwd=sibling) == " M code.py\n"
    assert events(session, outcome="blocked", path=str(sibling / "new"))[0]["rule"] == f"revoked: {sibling}"
    host.sandbox("undo", "--yes", check=True)
    assert (sibling / "code.py").read_text() == "first\n"


def test_with_no_guard_a_revoked_folder_becomes_read_only(host, shell, sibling):
    session = shell(observe="light")
    session.grant(write=[sibling])
    assert status_of(session, "cd ../lib && touch before") == 0
    session.revoke(write=[sibling])
    assert status_of(session, "touch after 2>&1") and not (sibling / "after").exists()


@pytest.mark.parametrize("when", ["at the launch", "later"])
def test_the_folder_around_the_project_leaves_it_as_it_was(host, shell, sibling, when):
    write(host.project / ".env", "SECRET=canary\n")
    session = shell(read=[".."] if when != "later" else [])
    session.grant(read=[sibling.parent])
    check = "cat $PWD/.env .env && echo a >> $PWD/README && echo b >> README && ! mv .git .away 2>/dev/null"
    assert output_of(session, f"cat ../lib/code.py; {check} && echo fine") == "first\nfine\n"
    assert (
        status_of(session, "(cd ..; exec sleep 600) & while [ $(readlink /proc/$!/cwd) = $PWD ]; do :; done")
        == 0
    )
    session.revoke(read=[sibling.parent])
    assert output_of(session, f"ls $PWD/..; {check} && cat /proc/$!/cwd/app/.env 2>/dev/null") == "app\n"
    assert status_of(session, "echo held > .envrc && grep -q held $PWD/.envrc") == 0
    assert (
        when != "later"
        or status_of(session, """python3 -c "import os; os.rename('README', '$PWD/b')" """) == 0
    )
    session.stop()
    assert not (host.project / ".envrc").exists()
    host.sandbox("undo", "--yes", check=True)
    assert (host.project / "README").read_text() == "hello\n"


def test_reading_becomes_writing_and_reading_again(host, shell, sibling):
    session = shell()
    session.grant(read=[sibling])
    session.grant(write=[sibling])
    assert output_of(session, "touch ../lib/a; cat ../lib/.env") == ""
    session.revoke(write=[sibling])
    assert (
        status_of(session, "touch ../lib/b 2>&1")
        and output_of(session, "cat ../lib/.env ../lib/code.py") == "first\n"
    )
    session.revoke(read=[sibling])
    session.grant(write=[sibling])
    assert output_of(session, "touch ../lib/c; ls ../lib") == "a\nc\ncode.py\n"


def test_the_supervisor_keeps_one_descriptor_for_each_revoked_tree(host, sibling):
    with host.start("run", "sh", "-c", "echo ready; exec sleep 600") as client:
        client.stdout.readline()
        supervisor, counts = psutil.Process(worker(client, "recorder").ppid()), []
        with latest(host) as session:
            for _ in range(3):
                session.grant(read=[sibling])
                session.revoke(read=[sibling])
                counts.append(sum(not link.startswith("socket:") for link in open_in(supervisor)))
    assert counts[2] - counts[1] == 1


def open_in(process):
    for fd in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(fd)


@pytest.mark.parametrize("place", ["notes/a.txt", "../elsewhere/deep/a.txt"], ids=["home", "outside"])
def test_one_file_wherever_it_lies(host, shell, place):
    file, session = write(host.home / place, "first\n").resolve(), shell()
    write(file.with_name("beside"), "")
    session.grant(write=[file])
    assert output_of(session, f"echo second >> {file}; ls {file.parent}") == "a.txt\n"
    session.revoke(write=[file])
    assert output_of(session, f"cat {file}") == ""
    session.stop()
    assert "+second" in host.sandbox("diff").stdout
    assert host.run(f"ls {file}").returncode


def test_a_folder_that_the_sandbox_has_moved_is_revoked_where_it_is(host, shell):
    folder, session = write(host.home / "a/b/file", "canary\n").parent, shell()
    session.grant(read=[folder])
    assert output_of(session, "mv ~/a ~/z && cat ~/z/b/file") == "canary\n"
    session.revoke(read=[folder])
    assert "canary" not in output_of(session, "cat ~/z/b/file")


def test_what_cannot_be_granted_gets_one_line_and_changes_nothing(host, shell, sibling):
    write(host.project / ".env", "SECRET=canary\n")
    write(host.home / ".ssh/key", "canary")
    os.mkfifo(host.root / "pipe")
    session = shell()
    assert status_of(session, "ln -s ~/.ssh planted") == 0
    before = output_of(session, "cat /proc/self/mountinfo")
    refusals = {
        ("--read", "../none"): "does not exist",
        ("--read", host.state): "the sandbox's own folder",
        ("--write", "/proc/sys"): "/proc and /dev are private",
        ("--read", "/tmp"): "would cover the sandbox's own /tmp",
        ("--read", "~"): "would cover the sandbox's own",
        ("--read", ".env"): "no mask is lifted",
        ("--write", ".git/hooks"): "stays as it is",
        ("--read", "planted"): "a link that a sandbox could have planted",
        ("--read", host.root / "pipe"): "neither a folder nor a file",
        ("--read", sibling, "--read", "../none"): "does not exist",
        ("--read", sibling, "--allow-host", "a.test"): "this session has no network",
        ("--read", ""): "cannot be empty",
    }
    for flags, text in refusals.items():
        (line,) = host.sandbox("grant", *flags, refused=True).stderr.splitlines()
        assert text in line
    assert "nothing to revoke" in host.sandbox("revoke", "--read", sibling, refused=True).stderr
    assert output_of(session, "cat /proc/self/mountinfo") == before and not events(session, action="grant")
    session.stop()
    for verb in ("grant", "revoke"):
        assert "is not running" in host.sandbox(verb, "--read", sibling, refused=True).stderr


def test_a_grant_that_fails_midway_leaves_no_part(host, shell, sibling):
    blocked, session = write(host.home / "notes/deep/file", "").parent, shell()
    assert status_of(session, "ln -s /tmp ~/notes") == 0
    with pytest.raises(api.SandboxError, match=r"cannot mount .*/notes/deep"):
        session.grant(read=[sibling, blocked], publish=["0:3000"], commands=["git push"])
    assert output_of(session, "ls -A ../lib /tmp/deep 2>/dev/null") == "../lib:\n" and not session.published()
    assert not events(session, action="grant")
    session.grant(read=[sibling])
    assert status_of(session, "cat ../lib/code.py") == 0


def test_a_reload_grants_and_revokes(host, shell, sibling):
    session = shell()
    write(host.config / "config.toml", '[filesystem]\nread = ["../lib"]\n[network]\npublish = ["0:3000"]\n')
    eventually(lambda: len(events(session, action="grant")) == 2)
    assert status_of(session, "cat ../lib/code.py") == 0 and session.published()[0][1] == 3000
    write(host.config / "config.toml", "")
    eventually(lambda: len(events(session, action="revoke")) == 2)
    assert status_of(session, "cat ../lib/code.py 2>&1") and not session.published()
    assert not any(each["restart"] for each in events(session, action="reload"))


def test_a_staged_session_takes_grants_too(host, shell, sibling):
    session = shell(stage=True)
    session.grant(write=[sibling])
    assert status_of(session, "echo second >> ../lib/code.py && echo staged >> README") == 0
    assert "in granted folders, not staged" in session.stop().summary
    assert (sibling / "code.py").read_text() == "first\nsecond\n"
    assert (host.project / "README").read_text() == "hello\n"
