"""`log --all` and the filters."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sandbox import api
from sandbox.search import index
from tests.audit.records import Recording, rechain, with_writes

DAY = 86400


def logged(host, *flags, **options):
    result = host.sandbox("log", "--json", *flags, check=True, **options)
    return [json.loads(line) for line in result.stdout.splitlines()]


def search(host, *session, **filters):
    return list(api.search(*session, **{"cwd": host.project, "env": host.env} | filters))


def busy_session(host):
    """Still running. Returns it, and the number of each event by a name."""
    recording, seqs = Recording(host), {}

    def note(name, _=None):
        seqs[name] = recording.writer.count

    for path in ("src/a.py", "src/deep/b.py", "src2/a.py", "app/[id]/c", "caf\udce9", "x\ny"):
        note(path, recording.file("write", path))
    note("key", recording.file("read", str(host.home / ".ssh/id_rsa"), "blocked", rule="hidden: keys"))
    note("rename", recording.file("rename", "old.txt", target=f"{host.project}/new.txt"))
    note("move", recording.file("rename", "lib", target=f"{host.project}/vendor", folder=True))
    note("exec", python := recording.exec("python3", program="/usr/bin/python3.11"))
    note("api", recording.add("network", "connect", by=python, host="API.example.com", port=443))
    note("v6", recording.add("network", "connect", "blocked", recording.root, host="::1", port=22))
    note("request", recording.add("network", "request", host="example.com", port=80, path="/src/a.py"))
    recording.writer.commit()
    return recording, seqs


CASES = [
    ({"paths": ["src/a.py"]}, ["src/a.py"]),
    ({"paths": ["a.py"]}, ["src/a.py", "src2/a.py"]),
    ({"paths": ["./a.py"]}, []),
    ({"paths": ["*.py"]}, ["src/a.py", "src/deep/b.py", "src2/a.py"]),
    ({"paths": ["src/*.py"]}, ["src/a.py"]),
    ({"paths": ["src/**/*.py"]}, ["src/a.py", "src/deep/b.py"]),
    ({"paths": ["**/de[a-f]p"]}, ["src/deep/b.py"]),
    ({"paths": ["src/"]}, ["src/a.py", "src/deep/b.py"]),
    ({"paths": ["../app/src2"]}, ["src2/a.py"]),
    ({"paths": ["app/[id]"]}, ["app/[id]/c"]),
    ({"paths": ["work"]}, []),
    ({"paths": ["caf\udce9", "x?y"]}, ["caf\udce9", "x\ny"]),
    ({"paths": ["~/.ssh"]}, ["key"]),
    ({"paths": [".ssh/id_*"]}, ["key"]),
    ({"paths": ["~/link/src/*.py"]}, ["src/a.py"]),
    ({"paths": ["old.txt"]}, ["rename"]),
    ({"paths": ["new.txt"]}, ["rename"]),
    ({"paths": ["lib/inner/file.c"]}, ["move"]),
    ({"paths": ["./vendor/*.c"]}, ["move"]),
    ({"paths": ["/"], "blocked": True}, ["key"]),
    ({"paths": ["'; DROP TABLE events; --%"]}, []),
    ({"hosts": ["api.EXAMPLE.com."]}, ["api"]),
    ({"hosts": ["example.com"]}, ["request"]),
    ({"hosts": ["*.example.com:443", "[::1]"]}, ["api", "v6"]),
    ({"programs": ["python3"]}, ["exec", "api"]),
    ({"programs": ["/usr/bin/python3.*"], "kinds": ["network"]}, ["api"]),
    ({"programs": ["python"]}, []),
    ({"programs": ["sh"], "hosts": ["*"]}, ["v6"]),
]


@pytest.mark.parametrize(("filters", "expected"), CASES, ids=lambda value: ascii(value))
def test_a_filter_finds_the_same_in_a_running_session_and_through_the_index(
    host, monkeypatch, filters, expected
):
    monkeypatch.setattr(index, "_SEGMENT_EVENTS", 4)
    (host.home / "link").symlink_to(host.project)
    recording, seqs = busy_session(host)
    running = search(host, **filters)
    assert [event["seq"] for event in running] == [seqs[name] for name in expected]
    recording.end()
    assert search(host, **filters) == search(host, **filters) == running


def test_all_covers_every_project_oldest_first(host):
    ours, here = with_writes(host, 2, age=10), host.project
    host.project = host.home / "other"
    theirs = with_writes(host, 2, age=20)
    host.project = here
    found = logged(host, "--all", "--path", "file-1")
    assert [event.pop("session") for event in found] == [theirs.id, ours.id]
    assert found[1:] == logged(host, "--path", "file-1")
    assert [event["session"] for event in logged(host, "--all", "--path", "./file-1")] == [ours.id]
    assert [event["session"] for event in search(host, theirs.id, paths=["file-1"])] == [theirs.id]
    first, second = host.sandbox("log", "--all", "--path", "file-1").stdout.splitlines()
    assert first.startswith(theirs.id) and f" {host.home}/other/file-1 " in first and " file-1 " in second
    assert len(logged(host, "--all")) == 10


def test_a_real_run_is_found_by_the_name_that_it_called(host):
    host.run("mkdir d; : > d/a; mv d e", check=True)
    assert [event["action"] for event in logged(host, "--all", "--path", "e/a")] == ["rename"]
    assert [event["action"] for event in logged(host, "--program", "sh", "--path", "d")] == ["create"]


def test_since_takes_durations_dates_and_exact_moments(host):
    old, new = with_writes(host, 3, age=9 * DAY), with_writes(host, 3, age=3 * DAY)
    week_ago = time.time() - 7 * DAY
    for since in ("7d", time.strftime("%Y-%m-%d", time.localtime(week_ago))):
        assert {event["session"] for event in logged(host, "--all", "--since", since)} == {new.id}
    assert len(search(host, since=datetime.fromtimestamp(week_ago, UTC))) == 6
    assert search(host, since="yesterday") == [] and len(search(host, since="999999d")) == 12
    moment = host.events(old.id)[3]["time"]
    assert [event["seq"] for event in logged(host, old.id, "--since", moment)] == [4, 5, 6]
    tokyo = {"TZ": "JST-9"}
    assert len(logged(host, old.id, "--since", moment.removesuffix("Z"), env=tokyo)) == 6


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "last week"], "not a time"),
        (["--since", "2026-13-01"], "not a time"),
        (["--since", "5"], "not a time"),
        (["--since", "0001-01-01"], "not a time"),
        (["--path", "src/[a"], "not closed"),
        (["--program", "[z-a]"], "backwards"),
        (["--host", "https://example.test/\x1b"], "give a name"),
        (["some-session"], "not both"),
    ],
)
def test_bad_input_gets_one_line(host, flags, cause):
    (line,) = host.sandbox("log", "--all", *flags, refused=True).stderr.splitlines()
    assert cause in line and line.isprintable()


def test_the_api_refuses_at_the_call(host):
    for filters in ({"paths": "a"}, {"hosts": [1]}, {"paths": ["a\0"]}, {"since": 5}, {"kinds": ["x"]}):
        with pytest.raises(api.SandboxError):
            api.search(env=host.env, **filters)


def test_no_match_says_so(host):
    assert "no event matches in 0 sessions" in host.sandbox("log", "--all", check=True).stderr
    with_writes(host, 1)
    for scope in (["--all"], []):
        result = host.sandbox("log", *scope, "--json", "--host", "absent", check=True)
        assert result.stdout == "" and "no event matches" in result.stderr


DAMAGE = {
    "edited": lambda r: r.tamper("UPDATE events SET line = replace(line, 'file-1', 'file-x')"),
    "cut": lambda r: r.tamper("DELETE FROM events WHERE seq > 3"),
    "newer": lambda r: r.tamper("PRAGMA user_version = 99"),
    "no events": lambda r: rechain(r.folder, '"kind"', "kind"),
    "ruined": lambda r: Path(r.folder.store).write_text("no database"),
    "missing": lambda r: os.unlink(r.folder.store),
    "no info": lambda r: Path(r.folder.path, "session.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_session_is_named_and_skipped_though_it_was_indexed(host, damage):
    damaged = with_writes(host, 2)
    assert search(host, paths=["file-0"])
    sound = with_writes(host, 2)
    host.sandbox("ls", check=True)  # and so the coarse clock of file times moves on
    DAMAGE[damage](damaged)
    result = host.sandbox("log", "--all", "--path", "file-0", check=True)
    assert [line.split()[0] for line in result.stdout.splitlines()] == [sound.id]
    assert result.stderr.startswith(f"sandbox: skipped session {damaged.id}: ")
    with pytest.warns(RuntimeWarning, match=damaged.id):
        assert search(host, hosts=["absent"]) == []


def test_the_index_is_only_a_cache_and_goes_with_its_session(host):
    recording = with_writes(host, 2, age=40 * DAY)
    before = os.stat(recording.folder.path).st_mtime_ns
    found = search(host, paths=["file-1"])
    assert os.stat(recording.folder.path).st_mtime_ns == before  # history goes by it
    (cached,) = (host.state / "cache/search").iterdir()
    for content in (cached.read_bytes().replace(b"file-1", b"file-x"), b""):
        cached.write_bytes(content)
        assert search(host, paths=["file-1"]) == found != []
    host.sandbox("gc", check=True)
    assert not cached.exists()
    cached.parent.rmdir()
    cached.parent.write_text("in the way")
    with_writes(host, 2)
    assert search(host, paths=["file-1"])


def test_follow_takes_in_new_sessions_and_ends_with_the_last(host):
    ended, first = with_writes(host, 1), Recording(host)
    with host.start("log", "--all", "--json", "--follow", "--path", "file-*") as follower:
        assert json.loads(follower.stdout.readline())["session"] == ended.id
        second = Recording(host)
        for recording in (second, first):
            recording.file("write", "unwanted")
            recording.file("write", "file-9")
            recording.writer.commit()
            assert json.loads(follower.stdout.readline())["session"] == recording.id
        first.end()
        second.end()
        assert follower.stdout.read() == follower.stderr.read() == ""
    assert follower.returncode == 0
