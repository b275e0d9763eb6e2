"""The released code itself makes each store here, and today's code opens it."""

import json
import os
import signal

import psutil
import pytest

from tests.compat.consumers import PROGRAMS, lost, printed_json, python
from tests.review.trees import exactly
from tests.support.host import eventually, write
from tests.support.servers import Internet
from tests.support.sessions import latest, survivors

pytestmark = pytest.mark.cold

WORK = """set -e
    echo more >> edited; rm deleted caf*; mv folder moved; chmod 600 mode; ln -sf mode link
    mkdir -p new/empty; printf '\\0\\1' > new/binary
    git add -A; git commit -qm work; echo last > uncommitted"""


@pytest.fixture
def before(host):
    host.repository({name: f"{name}\n" for name in ("edited", "deleted", "folder/a", "mode", "caf\xe9")})
    (host.project / "link").symlink_to("edited")
    return exactly(host.project)


def same_answers(release, host, *commands):
    for command in commands:
        old, new = (version.sandbox(*command.split(), check=True).stdout for version in (release, host))
        assert old and new == old, command


def assert_applied(host):
    assert (host.project / "edited").read_text() == "edited\nmore\n"
    assert (host.project / "uncommitted").read_text() == "last\n"
    assert host.git("log", "--format=%s") == "work\nstart\n"
    assert host.git("status", "--short") == "?? uncommitted\n"
    host.git("fsck")
    assert not os.listdir(host.state / "stages")


def test_a_record_reads_and_verifies_as_it_did(host, release, before):
    script = f"curl -s a.test b.test; echo x > ../outside; echo x > .git/hooks/pre-push; git push; {WORK}"
    with Internet(host.root) as internet:
        internet.web("a.test", ports=[80])
        summary = release.run(script, "--allow-host", "a.test", "--name", "job", check=True).stderr
    for command in ("log", "report", "ls"):
        assert lost(printed_json(release, command), printed_json(host, command)) == []
    head = summary.partition(", head ")[2].split()[0]
    same_answers(release, host, f"verify job --head {head}", "log", "diff --all", "diff --stat", "learn")
    assert "git push" in host.sandbox("report", check=True).stdout
    assert "uncommitted" in host.sandbox("report", "--html", "-", check=True).stdout
    assert "removed 1 session" in host.sandbox("gc", "--max-size", "1B", check=True).stdout


def test_versions_lists_what_a_session_and_its_undo_saved(host, release, before):
    release.run("sh -c 'echo more >> edited'; true", check=True)
    write(host.project / "edited", "mine\n")
    release.sandbox("undo", "--force", "--yes", check=True)
    rows = json.loads(host.sandbox("versions", "edited", "--json", check=True).stdout)
    assert [row["author"] for row in rows] == ["outside", "session", "outside"]
    assert "echo more" in rows[1]["command"]
    shown = [host.sandbox("versions", "edited", "--show", row["number"]).stdout for row in rows]
    assert shown == ["edited\n", "edited\nmore\n", "mine\n"]


def test_saved_originals_undo_and_redo(host, release, before):
    os.link(host.project / "deleted", host.project / "its other name")
    before = exactly(host.project)
    release.run(WORK, check=True)
    after, session = exactly(host.project), latest(host).id
    host.run("true")  # which also collects old sessions, by the release's index of them
    host.sandbox("undo", session, "--yes", check=True)
    assert exactly(host.project) == before != after
    host.sandbox("undo", session, "--redo", "--yes", check=True)
    assert exactly(host.project) == after


def test_one_commands_changes_are_undone(host, release, before):
    release.run("rm deleted; touch made", check=True)
    (removal,) = host.events(action="exec", argv=["rm", "deleted"])
    host.sandbox("undo", "--process", removal["seq"], "--yes", check=True)
    assert (host.project / "deleted").read_text() == "deleted\n" and (host.project / "made").exists()


def test_an_interrupted_session_is_undone(host, release, before):
    with release.start("run", "sh", "-c", f"{WORK}; echo ready; /bin/sleep 600", aborted=True) as client:
        assert client.stdout.readline() == "ready\n"
        eventually(lambda: host.events(action="exec", argv=["/bin/sleep", "600"]))
        # All at once, as in a crash, so that none of them closes the record.
        ours = psutil.Process(client.pid).children(recursive=True)
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in reversed(ours):
                act(process)
    eventually(lambda: not survivors(host))
    assert latest(host).state() == "interrupted" and not list(host.state.glob("sessions/*/ledger"))
    assert "+more" in host.sandbox("diff", check=True).stdout
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before


def test_a_finished_undo_is_known_and_is_taken_back(host, release, before):
    release.run(WORK, check=True)
    after = exactly(host.project)
    release.sandbox("undo", "--yes", check=True)
    assert host.report()["session"]["undone"] == "all"
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert exactly(host.project) == after


def test_a_half_finished_undo_is_finished(host, release, before):
    release.run(WORK, check=True)
    after = exactly(host.project)
    killed = python(release, PROGRAMS / "killed_midway.py", "undo", "--yes", check=False)
    assert killed.returncode == -signal.SIGKILL and exactly(host.project) not in (before, after)
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert exactly(host.project) == after


def test_a_stage_is_shown_applied_and_undone(host, release, before):
    release.run(WORK, "--stage", check=True)
    assert exactly(host.project) == before and printed_json(host, "ls")[0]["unapplied"]
    same_answers(release, host, "diff --all")
    host.sandbox("apply", "--yes", check=True)
    assert_applied(host)
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before


def test_a_half_applied_stage_is_finished(host, release, before):
    release.run(WORK, "--stage", check=True)
    killed = python(release, PROGRAMS / "killed_midway.py", "apply", "--yes", check=False)
    assert killed.returncode == -signal.SIGKILL and exactly(host.project) != before
    host.sandbox("apply", "--yes", check=True)
    assert_applied(host)


def test_a_stage_is_gone_on_in_and_discarded(host, release, before):
    release.run(WORK, "--stage", "--name", "first", check=True)
    assert (
        host.run("cat uncommitted; test ! -e deleted", "--in-stage", "first", check=True).stdout == "last\n"
    )
    host.sandbox("discard", "--yes", check=True)
    assert exactly(host.project) == before and not os.listdir(host.state / "stages")


def test_a_trust_record_covers_the_same_content_and_no_other(host, release):
    profile = write(host.project / ".sandbox.toml", '[environment]\nset = { A = "trusted" }\n')
    host.run("true", refused=True)
    release.sandbox("trust", check=True)
    assert host.run("echo $A").stdout == "trusted\n"
    profile.write_text("")
    assert "has changed since it was trusted" in host.run("true", refused=True).stderr


def test_always_answers_and_the_private_home_still_count(host, release):
    write(
        host.config / "config.toml",
        '[commands]\nask = ["tee"]\n[network]\nmode = "allowlist"\nunlisted = "ask"\n',
    )
    script = "curl -s a.test | /usr/bin/tee -a ~/kept; cat ~/kept"
    with Internet(host.root) as internet:
        internet.web("a.test", lambda request: b"x", ports=[80])
        assert host.run(script).stdout == ""
        release.sandbox("run", "-d", "sh", "-c", script, check=True)
        for _ in range(2):
            request = eventually(lambda: printed_json(release, "pending"))[0]
            release.sandbox("approve", "--always", "--request", request["number"], check=True)
        latest(host).wait(60)
        assert host.run(script).stdout == "x" + "xx"
        host.sandbox("revoke", "--allow", "tee", check=True)
        assert host.run(script).stdout == "xx"


def test_a_record_is_searched(host, release):
    release.run("touch found", check=True)
    result = host.sandbox("log", "--all", "--json", "--path", "found", "--program", "touch", check=True)
    assert json.loads(result.stdout.splitlines()[0])["action"] == "create"
