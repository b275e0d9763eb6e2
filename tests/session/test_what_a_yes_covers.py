"""A yes covers what was shown, and no more."""

import json
from pathlib import Path

import pytest

from sandbox import api
from tests.support.host import eventually, write
from tests.support.sessions import events, start, status_of, survivors


def pending(session, count):
    return eventually(lambda: len(found := session.pending()) == count and found)


def test_one_command_in_two_folders_is_two_requests(host):
    for folder in "ab":
        write(host.project / folder / "x", "")
    with start(host, "(cd a; rm x) & (cd b; rm x); wait", ask_rules=["rm"]) as session:
        requests = {request.folder: request for request in pending(session, 2)}
        assert f"folder  {host.project}/a\n" in host.sandbox("pending").stdout
        assert {each["folder"] for each in json.loads(host.sandbox("pending", "--json").stdout)} == set(
            requests
        )
        session.approve(requests[f"{host.project}/a"].number)
        session.reject(requests[f"{host.project}/b"].number)
        session.wait(60)
    assert [path.parent.name for path in host.project.glob("*/x")] == ["b"]


def test_another_program_under_the_same_name_is_another_request(host):
    write(host.project / "bin/touch", "#!/bin/sh\n", 0o755)
    with start(host, "touch x & PATH=bin touch x; wait", ask_rules=["touch"]) as session:
        shown = {request.details()["runs"] for request in pending(session, 2)}
    assert shown == {"/usr/bin/touch", f"{host.project}/bin/touch"}


def test_arguments_that_are_redacted_alike_are_two_requests(host):
    with start(host, "touch A_TOKEN=first1 & touch A_TOKEN=second; wait", ask_rules=["touch"]) as session:
        assert {request.subject for request in pending(session, 2)} == {"touch 'A_TOKEN=[redacted]'"}


def test_once_does_not_cover_those_that_came_after_it_was_shown(host):
    script = "mktemp -p . & read line; mktemp -p . & read line; touch x; wait"
    with start(host, script, ask_rules=["mktemp", "touch"]) as session:
        (first,) = pending(session, 1)
        session.stdin.write(b"\n")
        session.stdin.flush()
        # Seen from outside, since listing the requests would show the second asker.
        eventually(lambda: len(paused_execs(host)) == 2)
        session.stdin.write(b"\n")
        session.stdin.flush()
        eventually(lambda: len(events(session, action="ask")) == 2)
        session.approve(first.number)
        eventually(lambda: list(host.project.glob("tmp.*")))
        assert sorted(request.subject for request in session.pending()) == ["mktemp -p .", "touch x"]
    assert len(list(host.project.glob("tmp.*"))) == 1


def paused_execs(host):
    return [p for p in survivors(host) if "seccomp" in Path(f"/proc/{p.pid}/wchan").read_text()]


def test_a_yes_does_not_carry_the_same_command_into_another_folder(host):
    write(host.project / "tool", "#!/bin/sh\n: > ran; cd sub 2>&- && ../tool\n", 0o755)
    (host.project / "sub").mkdir()
    with start(host, "./tool", ask_rules=["tool"]) as session:
        session.approve(pending(session, 1)[0].number)
        assert pending(session, 1)[0].folder == f"{host.project}/sub"
    assert [path.parent for path in host.project.rglob("ran")] == [host.project]


def test_approve_does_not_pass_from_a_listed_request_to_a_new_one(host):
    script = "touch harmless & read line; kill -KILL $!; read line; touch other"
    with start(host, script, ask_rules=["touch"]) as session:
        pending(session, 1)
        for action, count in (("answer", 1), ("ask", 2)):
            session.stdin.write(b"\n")
            session.stdin.flush()
            eventually(lambda: len(events(session, action=action)) == count)  # noqa: B023
        with pytest.raises(api.SandboxError, match="`touch other` is new"):
            session.approve()
        assert not (host.project / "other").exists()
        session.approve(2)
        session.wait(60)
    assert (host.project / "other").exists()


def test_a_revocation_counts_for_the_very_next_command(host):
    with start(host, "sh", ask=False, ask_rules=["touch"]) as session:
        assert status_of(session, "while :; do : > beat; done & true") == 0  # keeps the observer in its loop
        for _ in range(30):
            session.grant(commands=["touch"])
            assert status_of(session, "touch granted") == 0
            session.revoke(commands=["touch"])
            assert status_of(session, "touch revoked 2>&-") == 126
    assert not (host.project / "revoked").exists()


def test_a_grant_reaches_a_process_that_was_refused_before(host):
    script = "bash -c 'shopt -s execfail; exec touch made; echo refused; read line; exec touch made'"
    with start(host, script, ask=False, ask_rules=["touch"]) as session:
        assert session.stdout.readline() == b"refused\n"
        session.grant(commands=["touch"])
        session.stdin.close()
        assert session.wait(60).status == 0
    assert (host.project / "made").exists()
