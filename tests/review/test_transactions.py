"""Whatever stops an undo or an apply, each unit is whole or untouched, and nothing is left lying about."""

import itertools
import os
import signal
import tempfile

import pytest

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore import runner
from sandbox.changes.restore.ordering import units_in_order
from sandbox.changes.restore.rewind import rewind
from sandbox.changes.restore.switching import Switch
from sandbox.changes.restore.undo import plan_redo, plan_undo
from sandbox.changes.versions import transactions
from sandbox.changes.versions.state import FileState
from sandbox.changes.versions.transactions import RestoreStep
from sandbox.cli.apply_flow import ApplyOptions, apply
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.record import sessions
from sandbox.session.interrupted import settle_restores
from tests.review.driven import DrivenSession
from tests.review.faults import KILLED, NOT_REACHED, with_fault
from tests.review.trees import exactly, snapshot
from tests.support.host import SANDBOX, write

# Each folder at the top is a unit.
FILES = ("plain/edited", "plain/gone/file", "types/file", "types/folder/file", "moves/one", "moves/closed/a")
WORK = """set -e
cd plain; echo new > edited; rm -r gone; ln -s edited link
cd ../types; rm -r file folder; mkdir file; echo new | tee folder file/inner >/dev/null
cd ../moves; mv one two; chmod +x two; echo new > closed/a; chmod 500 closed
"""


def restore(folder, redo=False, progress=lambda *_: None):
    try:
        with SessionReview(folder, progress) as review:
            review.claim()
            plan, reverses = plan_redo(review, False) if redo else (plan_undo(review, bool, False), None)
            assert not plan.refusals
            plan = plan._replace(steps=[step._replace(unit=step.path.split("/")[0]) for step in plan.steps])
            return len(runner.carry_out(review, "redo" if redo else "undo", plan, reverses=reverses)) and 1
    except SandboxError as error:
        return error.status


def by_unit(tree):
    groups = itertools.groupby(sorted(tree.items()), key=lambda item: item[0].split("/")[0])
    return {unit: dict(items) for unit, items in groups}


def latest_folder(host):
    return sessions.every(Folders.of(host.env))[0][0]


def assert_no_litter(folder):
    assert not os.path.lexists(folder.restoring)
    for number in transactions.numbers(folder):
        assert os.listdir(f"{folder.path}/edits/{number}") == ["plan.json"]
    assert not [name for _, _, names in os.walk(folder.path) for name in names if name.endswith(".tmp")]


@pytest.fixture
def disks(host, request, monkeypatch):
    monkeypatch.setattr(
        os, "fsync", lambda fd: None
    )  # a kill does not need it, and it takes most of the time
    with tempfile.TemporaryDirectory(dir="/dev/shm") as state:
        if request.param == 2:
            host.env["XDG_STATE_HOME"] = state
        yield


@pytest.mark.parametrize(
    ("fault", "disks"), [("kill", 1), ("kill", 2), ("full once", 1), ("full", 2)], indirect=["disks"]
)
def test_a_fault_at_every_step(host, disks, fault):
    for name in FILES:
        write(host.project / name, f"{name}\n")
    before = exactly(host.project)
    host.run(WORK, check=True)
    after, folder, folders = exactly(host.project), latest_folder(host), Folders.of(host.env)
    counts = set()
    for nth in itertools.count():
        status = with_fault(fault, nth, lambda: restore(folder))
        if status == NOT_REACHED:
            break
        assert status in ((KILLED,) if fault == "kill" else (0, 1))
        was_marked = os.path.lexists(folder.restoring)
        assert len(settle_restores(folders, str(host.project))) == was_marked
        now = by_unit(exactly(host.project))
        undone = {unit for unit in now if now[unit] != by_unit(after).get(unit)}
        assert now == by_unit(after) | {unit: by_unit(before).get(unit) for unit in undone}, nth
        assert status or now == by_unit(before)
        assert_no_litter(folder)
        counts.add(len(undone))
        assert (len(undone) == 3 or restore(folder) == 0) and exactly(host.project) == before, nth
        assert restore(folder, redo=True) == 0 and exactly(host.project) == after, nth
    assert counts >= ({0, 3} if fault == "full once" else {0, 1, 2, 3})


def kill_at_second_unit(folder, act=restore):
    def progress(label, done, total):
        if (label, done) == ("writing", 1):
            os.kill(os.getpid(), signal.SIGKILL)

    assert with_fault("kill", 10**6, lambda: act(folder, progress=progress)) == KILLED


@pytest.mark.parametrize("command", ["run -q true", "diff", "ls", "report", "gc", "undo -n"])
def test_the_next_command_says_what_happened(host, command):
    host.run("touch a b c", check=True)
    folder = latest_folder(host)
    kill_at_second_unit(folder)
    result = host.sandbox(*command.split(), check=True)
    said = result.stdout + result.stderr
    assert f"the interrupted undo of session {folder.id} changed 1 of 3 paths" in said
    assert f"run it again: `sandbox undo {folder.id}`" in said
    assert sorted(os.listdir(host.project)) == ["b", "c"]
    assert_no_litter(folder)


def test_a_redo_that_was_cut_short_is_gone_on_with(host):
    host.run("touch a b c", check=True)
    folder = latest_folder(host)
    assert restore(folder) == 0
    kill_at_second_unit(folder, lambda folder, progress: restore(folder, True, progress))
    assert "interrupted redo" in host.sandbox("undo", "--redo", "--yes", check=True).stdout
    assert sorted(os.listdir(host.project)) == ["a", "b", "c"]
    assert transactions.undo_to_take_back(folder) is None


def test_an_apply_that_was_killed_and_discarded_is_taken_back(host):
    def apply_all(folder, progress):
        with SessionReview(folder, progress) as review:
            return apply(review, ApplyOptions(yes=True))

    write(host.project / "a", "old\n")
    before = exactly(host.project)
    host.run("echo new | tee a b c", "--stage", check=True)
    kill_at_second_unit(latest_folder(host), apply_all)
    assert "changed 1 of 3 paths" in host.sandbox("discard", "--yes", check=True).stdout
    assert os.listdir(host.project) == ["a"] and exactly(host.project) != before
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before


@pytest.mark.parametrize("edited", ["a", "b"])
def test_an_edit_between_the_kill_and_the_next_command_is_kept(host, edited):
    for name in "ab":
        write(host.project / "unit" / name, "old\n")
    host.run("echo new | tee unit/*", check=True)
    folder = latest_folder(host)

    def die_between_the_two():
        def rename(*arguments, real=os.rename, **folders):
            real(*arguments, **folders)
            if arguments[1] == "a":
                os.kill(os.getpid(), signal.SIGKILL)

        os.rename = rename
        return restore(folder)

    assert with_fault("kill", 10**6, die_between_the_two) == KILLED
    write(host.project / "unit" / edited, "the user's\n")
    settle_restores(Folders.of(host.env), None)
    texts = [(host.project / "unit" / name).read_text() for name in "ab"]
    assert texts == (["the user's\n", "old\n"] if edited == "a" else ["new\n", "the user's\n"])


def on_a_small_disk(host, script, holds):
    """`holds` is what lies on the disk of 50 MB: the project, the state folder or both."""
    (small := host.root / "small").mkdir()
    project = small / "app" if holds != "state" else host.project
    env = {"XDG_STATE_HOME": str(small if holds != "project" else host.root / "state"), "S": SANDBOX}
    machine = ["bwrap", "--dev-bind", "/", "/", "--size", "50000000", "--tmpfs", small]
    script = f"mkdir -p {project}; cd {project}; {script}; find {small} . -name '*.tmp' -o -name 'work-*' >&2"
    result = host.outside(*machine, "sh", "-exc", script, env=env | {"SMALL": str(small)}, check=True)
    assert result.stderr.splitlines()[-1].startswith("+ find")
    return result.stdout


def test_a_deleted_file_comes_back_where_there_is_no_room_for_a_copy(host):
    script = """head -c 30M /dev/urandom > big; sum=$(cksum big); $S run -q rm big
        for round in 1 2; do
            $S undo -y; test "$(cksum big)" = "$sum"; test $(stat -c %h big) = 1
            $S undo -y --redo; test ! -e big
        done"""
    on_a_small_disk(host, script, "both")


def test_what_the_session_filled_the_disk_with_goes_first(host):
    script = """head -c 30M /dev/urandom > big; sum=$(cksum big)
        $S run -q sh -c 'rm big; cat /dev/zero > junk || true'
        $S undo -y; test "$(cksum *)" = "$sum" """
    on_a_small_disk(host, script, "project")


def test_a_file_that_has_no_room_is_left_and_the_others_go_ahead(host):
    script = """head -c 30M /dev/urandom > big; echo a > small; sum=$(cksum big); $S run -q rm big small
        head -c 30M /dev/zero > own; $S undo -y || echo status $?; test "$(echo $(ls -A))" = "own small"
        rm own; $S undo -y; test "$(cksum big)" = "$sum" """
    said = on_a_small_disk(host, script, "project")
    assert "big: no space: it needs 31" in said and "status 1" in said


def test_a_full_state_disk_changes_nothing(host):
    script = """echo old > a; $S run -q sh -c 'echo new > a'; cat /dev/zero > $SMALL/junk || true
        $S undo -y 2>&1 || echo status $?; grep new a; rm $SMALL/junk; $S undo -y; grep old a"""
    said = on_a_small_disk(host, script, "state")
    assert "No space left" in said and "changed nothing" in said and "status 1" in said


def test_a_saved_version_stays_saved_once_it_is_back(host):
    file = write(host.project / "a", "old\n")
    host.run("rm a", check=True)
    host.sandbox("undo", "--yes", check=True)
    file.write_text("own\n")
    host.sandbox("undo", "--yes", "--force", check=True)
    assert snapshot(host.project)["a"][1] == b"old\n"


FOLDER, FILE = FileState(0o40755, 0, 0, 0, 1, 0, 0), FileState(0o100644, 0, 0, 0, 1, 0, 0)


def test_units_that_wait_for_each_other_become_one():
    steps = [
        RestoreStep("from", FOLDER, None, unit="x"),
        RestoreStep("from/a", FILE.holding("1"), None),
        RestoreStep("to", None, FOLDER, unit="x"),
        RestoreStep("to/a", None, FILE.holding("1")),
        RestoreStep("to/b", None, FILE.holding("2")),
        RestoreStep("z", FOLDER, None),
        RestoreStep("z/c", FILE.holding("3"), None),
    ]
    order = [[step.path for step in unit] for unit in units_in_order(steps)]
    assert order == [["from", "from/a", "to", "to/a"], ["z/c"], ["to/b"], ["z"]]


def test_a_running_session_does_not_wake_up_in_half_a_unit(host):
    host.repository()
    before = snapshot(host.project / ".git")
    with DrivenSession(host) as session:
        session.sh("echo more >> README; git add -A; git commit -qm more")
        after, folder = snapshot(host.project / ".git"), session.api.folder

        def rewind_and_die():
            renames, advance = itertools.count(), Switch.advance

            def dying(switch):
                if switch.site.path.startswith(".git/") and next(renames) == 3:
                    os.kill(os.getpid(), signal.SIGKILL)
                advance(switch)

            Switch.advance = dying
            rewind(folder, 0)

        assert with_fault("kill", 10**6, rewind_and_die) == KILLED
        session.sh("cp -a .git ~/seen")
        (seen,) = host.state.rglob("seen")
        assert snapshot(seen) == before != after
        assert "the interrupted undo" in host.sandbox("ls", check=True).stderr
