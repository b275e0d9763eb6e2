import json
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox.record.parallel_reading import LONG_RECORD
from sandbox.report.bulk_log import log_lines
from sandbox.report.log import log_line
from tests.audit.records import Recording, with_writes
from tests.support.host import SANDBOX


def test_kind_and_blocked_choose_events(host):
    recording = Recording(host)
    recording.file("write", "a")
    recording.file("write", "/etc/b", "blocked", rule="outside the project")
    recording.add("network", "connect", "blocked", recording.root, host="::1", port=22, rule="off")
    recording.end()

    def actions(*flags):
        lines = host.sandbox("log", "--json", *flags, check=True).stdout.splitlines()
        return [json.loads(line)["action"] for line in lines]

    assert actions() == ["start", "exec", "write", "write", "connect", "end"]
    assert actions("--blocked") == ["write", "connect"]
    assert actions("--kind", "Network", "--kind", "process") == ["exec", "connect"]
    assert actions("--kind", "file", "--blocked") == ["write"]
    assert "[::1]:22 [blocked: off] (sh #2)" in host.sandbox("log", "--blocked").stdout
    refused = host.sandbox("log", "--kind", "files", refused=True)
    assert refused.returncode == 125
    assert "process, file, network" in refused.stderr


def test_odd_names_stay_one_inert_line_and_survive_in_json(host):
    name = "a\x1b[2J\n\u202e\udcffé"
    recording = Recording(host)
    recording.file("create", name)
    recording.end()
    text = host.sandbox("log", "--kind", "file", check=True).stdout
    assert text.endswith("create     a\\x1b[2J\\n\\u202e\\xffé (sh #2)\n")
    assert host.events(kind="file")[0]["path"] == f"{host.project}/{name}"


def test_follow_prints_events_as_they_come_and_ends_with_the_session(host):
    recording = Recording(host)
    recording.writer.commit()
    with host.start("log", "--json", "--follow", "--kind", "file") as follower:
        for name in ("first", "second"):
            recording.file("create", name)
            recording.writer.commit()
            assert json.loads(follower.stdout.readline())["path"].endswith(name)
        recording.file("create", "last")
        recording.end()
        assert json.loads(follower.stdout.read())["path"].endswith("last")
    assert follower.returncode == 0


def test_a_reader_that_leaves_early_causes_no_complaint(host):
    with_writes(host, LONG_RECORD)
    result = host.outside("sh", "-c", f"{SANDBOX} log | head -1")
    assert (result.stdout.count("\n"), result.stderr) == (1, "")


def test_a_ruined_page_costs_only_its_own_events(host):
    recording = with_writes(host, 3000)
    with open(recording.folder.store, "r+b") as file:
        file.seek(4096 * 60)
        file.write(b"\xff" * 4096)
    result = host.sandbox("log", "--json", refused=True)
    numbers = [json.loads(line)["seq"] for line in result.stdout.splitlines()]
    assert 2950 < len(numbers) < 3003
    assert numbers == sorted(set(numbers))
    assert numbers[-1] == 3003
    assert result.returncode == 125
    assert "events.db is damaged: database disk image is malformed" in result.stderr


def test_a_truncated_store_gives_its_start(host):
    recording = with_writes(host, 3000)
    os.truncate(recording.folder.store, os.path.getsize(recording.folder.store) // 2)
    result = host.sandbox("log", refused=True)
    assert 1000 < result.stdout.count("\n") < 2000
    assert "is damaged" in result.stderr
    report = host.sandbox("report", "--json", refused=True)
    assert report.returncode == 125
    assert json.loads(report.stdout)["attention"][0]["kind"] == "damaged"
    assert json.loads(report.stdout)["totals"]["events"] == result.stdout.count("\n")


def test_an_edited_event_is_not_shown_as_if_it_were_true(host):
    recording = with_writes(host, 3)
    recording.tamper("UPDATE events SET line = replace(line, 'file-1', 'other')")
    result = host.sandbox("log", refused=True)
    assert "other" not in result.stdout
    assert "file-0" in result.stdout
    assert "file-2" in result.stdout
    assert "1 event altered or removed" in result.stderr


def test_a_store_that_is_no_database_still_gives_the_sessions_outline(host):
    recording = with_writes(host, 3)
    subprocess.run(["cp", "/etc/passwd", recording.folder.store], check=True)
    for form in ((), ("--brief",), ("--html", "-")):
        result = host.sandbox("report", *form, refused=True)
        assert "exited 0" in result.stdout
        assert "file is not a database" in result.stderr


def test_a_newer_store_is_refused(host):
    with_writes(host, 1).tamper("PRAGMA user_version = 99")
    assert "written by a newer sandbox" in host.sandbox("log", refused=True).stderr


NAMES = st.sampled_from(["a", "d/e", ".", "/etc/x", "é", "a\nb", "\udcff", "it's", "x" * 2100])


@given(st.lists(st.tuples(NAMES, st.none() | NAMES, st.sampled_from(["done", "failed"]), st.booleans())))
@settings(deadline=None, derandomize=True, database=None)
def test_a_batch_is_worded_as_its_events_are_one_by_one(cases):
    events = []
    for number, (name, target, outcome, is_known) in enumerate(cases, 1):
        common = {"seq": number * 99_999, "time": f"2026-01-01T00:00:0{number % 2}.{number % 3}00000Z"}
        common |= {"outcome": outcome, "process": number if is_known else None, "program": target}
        paths = {"path": name, "target": target}
        paths = {key: os.path.normpath(os.path.join("/p", path)) for key, path in paths.items() if path}
        events += [
            common | {"kind": "file", "action": "rename"} | paths,
            common | {"kind": "network", "action": "connect"} | paths,
            common | {"kind": "process", "action": "exec", "argv": [name], "parent": target and 1},
            common | {"kind": "process", "action": "exit", "status": target and 0},
        ]
    lines = [json.dumps(event).encode() for event in events]
    assert log_lines(lines, "/p") == [log_line(event, "/p") for event in events]


@pytest.mark.parametrize("edited", [None, 1, 1000, 1001, 2000, 2500])
def test_a_record_that_helpers_share_is_checked_event_by_event(host, edited):
    recording = with_writes(host, LONG_RECORD)
    recording.tamper(f"UPDATE events SET line = replace(line, 'done', 'dune') WHERE seq = {edited or 0}")
    result = host.sandbox("log", refused=bool(edited))
    numbers = [int(line.split()[0]) for line in result.stdout.splitlines()]
    assert numbers == [seq for seq in range(1, LONG_RECORD + 4) if seq != edited]
