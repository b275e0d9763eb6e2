"""Checkpoints, the diff of a span, and rewinds."""

import json
import os
import shlex
import threading

import pytest

from sandbox.core.errors import SandboxError
from tests.review.driven import DrivenSession
from tests.review.trees import exactly, snapshot
from tests.support.host import eventually, write


def texts(host):
    return {path.name: path.read_text() for path in host.project.iterdir() if path.is_file()}


def listed(host):
    return json.loads(host.sandbox("checkpoints", "--json", check=True).stdout)


def three_steps(host):
    """Leaves the session running, after checkpoint 2."""
    write(host.project / "a", "0\n")
    write(host.project / "gone", "gone\n")
    session = DrivenSession(host)
    session.sh("echo 1 > a")
    assert host.sandbox("checkpoint", "--label", "one", check=True).stdout == "1\n"
    session.sh("echo 2 > a; echo new > b; rm gone")
    assert session.checkpoint("two") == 2
    session.sh("echo 3 > a; mv b c")
    return session


def test_the_list_and_the_diff_of_any_span(host):
    with three_steps(host) as session:
        while_running = listed(host)
        assert "-2\n+3\n" in host.sandbox("diff", "--from", "two", check=True).stdout
        session.end()
    assert listed(host) == while_running == session.api.checkpoints()
    assert [(c["number"], c["kind"]) for c in while_running] == [(0, "start"), (1, "manual"), (2, "manual")]
    assert [{c["path"]: c["change"] for c in each["changes"]} for each in while_running] == [
        {"a": "modified"},
        {"a": "modified", "b": "created", "gone": "deleted"},
        {"a": "modified", "c": "renamed"},
    ]
    assert host.sandbox("checkpoints").stdout.splitlines()[2].split()[2:] == [
        "manual",
        "one",
        "a,",
        "+b,",
        "-gone",
    ]
    assert [(e["number"], e["label"]) for e in host.events(action="checkpoint")] == [(1, "one"), (2, "two")]

    for name in ("a", "c"):
        write(host.project / name, "the user's\n")
    patch = host.sandbox("diff", "--from", "1", "--to", "two", check=True).stdout
    assert "-1\n+2\n" in patch and "+new\n" in patch and "-gone\n" in patch and "+3" not in patch
    assert "-0\n+1\n" in host.sandbox("diff", "--to", "1").stdout
    assert host.sandbox("diff", "--from", "start").stdout == host.sandbox("diff").stdout
    assert "changed nothing" in host.sandbox("diff", "--from", "1", "--to", "1").stderr
    assert "mv b c" in host.sandbox("diff", "--from", "2", "--stat").stdout


def test_a_running_session_is_rewound_and_goes_on(host):
    with three_steps(host) as session:
        write(host.project / "mine", "mine\n")
        latest = texts(host)
        assert "revert   a" in host.sandbox("undo", "--to", "one", "-n", check=True).stdout
        assert host.sandbox("undo", "--to", "one", input="n\n").returncode == 1
        assert texts(host) == latest and len(listed(host)) == 3

        assert "back to checkpoint 1" in host.sandbox("undo", "--to", "one", "--yes", check=True).stdout
        assert texts(host) == {"a": "1\n", "gone": "gone\n", "mine": "mine\n"}
        assert "undo --to 1" in host.sandbox("undo", "--redo", "--yes", check=True).stdout
        assert texts(host) == latest
        host.sandbox("undo", "--to", "2", "--path", "a", "--yes", check=True)
        assert texts(host) == latest | {"a": "2\n"}
        session.sh("echo more >> a; echo more >> c")
        assert [c["label"] for c in listed(host)[3:]] == [
            "undo --to 1",
            "undo --redo",
            "undo --to 2 --path a",
        ]
        assert session.api.rewind(4) == {}  # to a moment between two rewinds
        assert texts(host) == {"a": "1\n", "gone": "gone\n", "mine": "mine\n"}
        session.sh("echo last >> a")
    report = host.report()
    assert [c["path"] for c in report["changes"] if c["process"]] == ["a"] and not report["session"]["undone"]
    host.sandbox("undo", "--yes", check=True)
    assert texts(host) == {"a": "0\n", "gone": "gone\n", "mine": "mine\n"}


def test_an_ended_session_goes_back_and_forth(host):
    three_steps(host).end()
    at = {0: {"a": "0\n", "gone": "gone\n"}, 1: {"a": "1\n", "gone": "gone\n"}, 2: {"a": "2\n", "b": "new\n"}}
    for number in (2, 1, 2, 0, 2):
        host.sandbox("undo", "--to", number, "--yes", check=True)
        assert texts(host) == at[number]
    assert "Nothing to undo" in host.sandbox("undo", "--to", "2", "--yes", check=True).stdout
    host.sandbox("undo", "--yes", check=True)
    assert texts(host) == at[0]
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert texts(host) == at[2]


def test_the_users_edits_stay_unless_forced(host):
    with DrivenSession(host) as session:
        session.sh("for f in before after plain; do echo 1 > $f; done")
        session.checkpoint()
        eventually(lambda: len(list(host.state.glob("sessions/*/contents/*"))) == 3)  # the recorder's copies
        write(host.project / "before", "mine\n")
        session.sh("for f in before after plain; do echo 2 >> $f; done")
        write(host.project / "after", "mine\n")
        result = host.sandbox("undo", "--to", "1", "--yes")
        assert (
            result.returncode == 1 and "after: something outside the session changed it too" in result.stdout
        )
        assert texts(host) == {"before": "mine\n", "after": "mine\n", "plain": "1\n"}
        host.sandbox("undo", "--to", "1", "--yes", "--force", check=True)
        assert texts(host) == {"before": "1\n", "after": "1\n", "plain": "1\n"}
        host.sandbox("undo", "--redo", "--yes", check=True)
        assert texts(host) == {"before": "mine\n", "after": "mine\n", "plain": "1\n"}
    assert host.sandbox("undo", "--yes").returncode == 1
    assert texts(host) == {"before": "mine\n", "after": "mine\n"}


def test_a_file_that_stays_open_has_a_version_at_each_checkpoint(host):
    with DrivenSession(host) as session:
        session.python("log = open('log', 'a', buffering=1); log.write('1\\n')")
        session.python(
            "with open('mapped', 'w+b') as f: f.truncate(2); m = mmap.mmap(f.fileno(), 0); m[:] = b'1\\n'"
        )
        session.checkpoint()
        session.python("log.write('2\\n'); m[:] = b'2\\n'")
        session.checkpoint()
        session.python("log.write('3\\n'); m[:] = b'3\\n'")
        assert session.api.rewind(2) == {}
        assert texts(host) == {"log": "1\n2\n", "mapped": "2\n"}
    assert session.api.rewind(1) == {}
    assert texts(host) == {"log": "1\n", "mapped": "1\n"}


def test_nothing_runs_during_a_rewind(host):
    write(host.project / "a", "old\n")
    with DrivenSession(host) as session:
        session.sh("echo new > a; (while echo >> $HOME/ticks; do :; done; ) > /dev/null 2>&1 &")
        (ticks,) = eventually(lambda: list(host.state.rglob("ticks")))
        undo = host.start("undo", "--to", "0")
        assert "To undo" in undo.stdout.readline()
        count = ticks.stat().st_size
        assert "has paused the session" in host.sandbox("undo", "--to", "0", "--yes", refused=True).stderr
        assert ticks.stat().st_size == count
        undo.kill()
        undo.communicate()
        eventually(lambda: ticks.stat().st_size > count)
        assert texts(host) == {"a": "new\n"}


def test_a_checkpoint_that_cannot_be_told_changes_nothing(host):
    with three_steps(host) as session:
        session.checkpoint("two")
        before = exactly(host.project)
        for arguments, message in [
            (("undo", "--yes", "--to", "9"), "no checkpoint 9: its last is 3"),
            (("undo", "--yes", "--to", "9" * 5000), "no checkpoint 999"),
            (("undo", "--yes", "--to", "-1"), "no checkpoint with the label '-1'"),
            (("undo", "--yes", "--to", "ON"), "part of the label of"),
            (("undo", "--yes", "--to", "two"), "several checkpoints have the label 'two': 2, 3"),
            (("undo", "--yes", "--to", ""), "cannot be empty"),
            (("undo", "--yes", "--to", "1", "--process", "1"), "only one of"),
            (("undo", "--yes", "--to", "2", "--path", "gone"), "changed nothing at gone"),
            (("diff", "--from", "2", "--to", "1"), "swap --from and --to"),
            (("checkpoint", "--label", "7"), "not a number"),
        ]:
            assert message in host.sandbox(*arguments, refused=True).stderr
        assert exactly(host.project) == before and len(listed(host)) == 4
    assert "is not running" in host.sandbox("checkpoint", refused=True).stderr


def test_a_label_is_redacted_and_stays_text(host):
    with DrivenSession(host, "--env", "MY_TOKEN", env={"MY_TOKEN": "made-up-secret"}) as session:
        session.checkpoint("use made-up-secret \x1b[2J\nnow \udcff")
    assert listed(host)[1]["label"] == "use [redacted MY_TOKEN] \x1b[2J\nnow \udcff"
    table = host.sandbox("checkpoints").stdout
    assert "\x1b" not in table and len(table.splitlines()) == 3
    assert not any(b"made-up-secret" in path.read_bytes() for path in host.state.rglob("*") if path.is_file())


def test_a_level_that_saves_nothing_has_no_checkpoints(host):
    with DrivenSession(host, "--observe", "light") as session:
        with pytest.raises(SandboxError, match="light pauses no file calls"):
            session.checkpoint()
        session.sh("touch a")
        assert "pauses no file calls" in host.sandbox("undo", "--to", "0", "--yes", refused=True).stderr
    assert [each["kind"] for each in listed(host)] == ["start"]


def test_checkpoints_under_a_busy_writer_lose_no_step(host):
    (host.project / "d").mkdir()
    write(host.project / "d/old", "old\n")
    before = snapshot(host.project)
    with DrivenSession(host) as session:
        script = "for i in $(seq 40); do echo $i >> d/old; echo $i > d/t; mv d/t d/$i; mv d e; mv e d; done"
        work = threading.Thread(target=session.sh, args=[script])
        work.start()
        while work.is_alive() and session.checkpoint() < 150:
            pass
        work.join()
    assert len(os.listdir(host.project / "d")) == 41
    host.sandbox("undo", "--yes", check=True)
    assert snapshot(host.project) == before


def test_the_report_lists_the_checkpoints_that_matter_as_text(host):
    host.sandbox("run", "bash", input="touch a\nls\nmv a '<b>\x1b'\n", check=True)
    report = host.report()
    assert [(each["number"], each["summary"]) for each in report["checkpoints"]] == [
        (0, ""),
        (1, "+a"),
        (2, ""),
        (3, "a -> <b>\\x1b"),
    ]
    section = host.sandbox("report", check=True).stdout.partition("Checkpoints\n")[2].partition("\n\n")[0]
    assert [line.split()[0] for line in section.splitlines()] == ["1", "3", "To"] and "\x1b" not in section
    page = host.sandbox("report", "--html", "-", check=True).stdout
    assert f"sandbox undo {report['session']['id']} --to 3" in page and "<b>\\x1b" not in page


def test_the_way_back_from_a_redo_keeps_the_undos_options(host):
    host.sandbox("run", "bash", input="touch 'a b'\ntouch c\n", check=True)
    host.sandbox("undo", "--to", "1", "--path", "a b", "--yes", check=True)
    hint = host.sandbox("undo", "--redo", "--yes", check=True).stdout.rpartition(": sandbox ")[2]
    host.sandbox(*shlex.split(hint), "--yes", cwd=host.home, check=True)
    assert [path.name for path in host.project.iterdir()] == ["c"]


def test_a_rewound_file_is_again_the_work_of_whoever_wrote_that_version(host):
    write(host.project / "a", "old\n")
    with DrivenSession(host) as session:
        session.sh("sed -i s/old/good/ a")
        number = session.checkpoint()
        session.sh("truncate -s 0 a")
        session.api.rewind(number)
        write(host.project / "mine", "mine\n")
        summary = session.end()
    assert "outside   1 path changed with no known process" in summary and "unsaved" not in summary
    assert [change["command"] for change in host.report()["changes"]] == ["sed -i s/old/good/ a", None]


def test_a_file_that_is_open_during_rewinds_never_counts_as_the_users(host):
    log = write(host.project / "log", "start\n")
    with DrivenSession(host) as session:
        for name in ("log", "new"):
            session.python(f"{name} = open({name!r}, 'a'); print('one', file={name}, flush=True)")
        middle = session.checkpoint()
        session.python("for file in (log, new): print('two', file=file, flush=True)")
        for number, text in [(middle, "start\none\n"), (0, "start\n"), (middle, "start\none\n")]:
            assert session.api.rewind(number) == {} and log.read_text() == text
    host.sandbox("undo", "--yes", check=True)
    assert [(path.name, path.read_text()) for path in host.project.iterdir()] == [("log", "start\n")]
