import json
import os
import re

import pytest

from sandbox.changes.stage import stages
from sandbox.changes.versions import ledger
from sandbox.core.folders import Folders
from sandbox.record.sessions import SessionFolder
from tests.review.test_undo import paused, resume
from tests.review.trees import exactly, snapshot
from tests.support.host import write


def files(host):
    return {path: os.fsdecode(content) for path, (_, content) in snapshot(host.project).items() if content}


def latest(host):
    return host.report()["session"]["id"]


def test_discard_leaves_the_project_as_it_was_and_the_diff_readable(host):
    write(host.project / "a", "old\n")
    before = exactly(host.project)
    host.run("echo new > a; mkdir -m 0 closed", "--stage", check=True)
    assert "nothing was applied" in host.sandbox("undo", "--yes", refused=True).stderr
    assert host.sandbox("discard", input="n\n").returncode == 1
    host.sandbox("discard", "--yes", check=True)
    assert exactly(host.project) == before and not os.listdir(host.state / "stages")
    assert "-old\n+new\n" in host.sandbox("diff").stdout
    assert "already applied or discarded" in host.sandbox("apply", "--yes", refused=True).stderr


def test_a_direct_session_has_nothing_to_apply(host):
    host.run("touch a", check=True)
    assert "was not staged" in host.sandbox("apply", "--yes", refused=True).stderr
    assert "was not staged" in host.run("true", "--in-stage", latest(host), refused=True).stderr


def test_some_paths_then_file_by_file_then_the_rest(host):
    for name in ("a", "b", "d/x", "r/old"):
        write(host.project / name, "old\n")
    host.run("echo new | tee a b; rm -r d r; mkdir r n; echo new | tee r/new n/y", "--stage", check=True)
    host.sandbox("apply", "--yes", "--path", "n/y", check=True)
    write(host.project / "n/y", "edited\n")
    asked = host.sandbox("apply", "-i", input="n\ny\ny\nq\n", check=True).stdout
    assert re.findall(r"Apply (\S+) \(", asked) == ["a", "b", "d/x", "r/new"] and "-old\n+new\n" in asked
    assert files(host) == {"a": "old\n", "b": "new\n", "r/old": "old\n", "n/y": "edited\n"}
    assert not (host.project / "d").exists()
    host.sandbox("apply", "--yes", check=True)
    assert files(host) == {"a": "new\n", "b": "new\n", "r/new": "new\n", "n/y": "edited\n"}
    assert not os.listdir(host.state / "stages")


@pytest.mark.parametrize("when", ["during", "after"])
def test_conflicts_are_found_before_anything_is_written(host, when):
    for name in ("edited", "deleted", "clean", "d/x"):
        write(host.project / name, "old\n")
    session = paused(host, "echo new | tee edited clean created >/dev/null; rm -r deleted d", "", "--stage")
    if when == "after":
        resume(session)
    for name in ("edited", "deleted", "created", "d/own"):
        write(host.project / name, "user\n")
    if when == "during":
        resume(session)
    before = files(host)
    result = host.sandbox("apply", "--yes")
    assert result.returncode == 1 and files(host) == before
    assert {"edited", "deleted", "created", "d"} <= set(
        re.findall(r"^  (\S+): ", result.stdout, re.MULTILINE)
    )
    host.sandbox("apply", "--yes", "--skip-conflicts")
    del before["d/x"]
    assert files(host) == before | {"clean": "new\n"}
    host.sandbox("apply", "--yes", "--force", "--path", "edited", check=True)
    assert files(host)["edited"] == "new\n"
    host.sandbox("undo", "--yes", "--path", "edited", check=True)
    assert files(host)["edited"] == "user\n"


def test_a_later_run_goes_on_in_the_stage(host):
    for name in ("a", "b", "c"):
        write(host.project / name, "old\n")
    host.run("echo one >> a; echo one >> b; rm c", "--stage", check=True)
    first = latest(host)
    host.sandbox("apply", "--yes", "--path", "a", check=True)
    write(host.project / "b", "user\n")
    assert host.run("echo two >> a; cat a; ls", "--in-stage", first).stdout == "old\none\ntwo\na\nb\n"
    assert f"went on in session {latest(host)}" in host.sandbox("apply", first, "--yes", refused=True).stderr
    assert "b: it changed in the project" in host.sandbox("apply", "--yes", "--skip-conflicts").stdout
    assert files(host) == {"a": "old\none\ntwo\n", "b": "user\n"}


def test_two_runs_do_not_share_a_stage_at_once(host):
    session = paused(host, "touch a", "", "--stage")
    assert "is running in that stage" in host.run("true", "--in-stage", latest(host), refused=True).stderr
    (name,) = os.listdir(host.state / "stages")
    for command in ("apply", "discard"):
        assert "still running" in host.sandbox(command, name, "--yes", refused=True).stderr
    resume(session)


def test_a_stage_kept_apart_is_copied_for_a_later_run(host):
    for name in ("gone", "d/old"):
        write(host.project / name, "old\n")
    host.run("rm -r gone d; mkdir d; echo new > d/new", "--stage", check=True)
    first = latest(host)
    stages.keep_apart(Folders.of(host.env), first)
    assert (
        host.run("find . -type f; echo check > d/new; touch litter", "--in-stage", first).stdout
        == "./d/new\n"
    )
    host.sandbox("apply", first, "--yes", check=True)
    assert sorted(snapshot(host.project)) == [".", "d", "d/new"] and files(host) == {"d/new": "new\n"}


PROTECTED = [".git/hooks/pre-commit", ".git/config", ".git/commondir", ".envrc", "sub/.git", ".sandbox.toml"]


def test_protected_paths_need_a_yes_of_their_own(host):
    host.repository()
    before = files(host)
    host.run(
        f"mkdir sub; for f in plain {' '.join(PROTECTED)}; do echo '# x' >> $f; done", "--stage", check=True
    )
    result = host.sandbox("apply", "--yes", "--force")
    assert result.returncode == 1 and all(f"  {path} (" in result.stdout for path in PROTECTED)
    assert files(host) == before | {"plain": "# x\n"}
    assert "+# x" in host.sandbox("apply", input="n\n").stdout
    assert files(host) == before | {"plain": "# x\n"}
    host.sandbox("apply", "--yes", "--protected", check=True)
    assert all(files(host)[path].endswith("# x\n") for path in PROTECTED)


def test_links_do_not_carry_a_protected_path_past_the_question(host):
    host.repository()
    script = "mkdir d; echo x > d/tasks.json; ln -s d .vscode; ln .git/config innocent"
    host.run(script, "--stage", check=True)
    host.sandbox("apply", "--yes")
    assert not os.path.lexists(host.project / ".vscode")
    assert not (host.project / "innocent").samefile(host.project / ".git/config")


@pytest.mark.parametrize("flags", [(), ("--protected",)])
def test_a_link_in_place_of_a_protected_paths_folder_needs_the_yes_too(host, flags):
    write(host.config / "config.toml", '[filesystem]\nprotect = ["ci/jobs"]\n')
    host.run("mkdir -p d/jobs; touch d/jobs/mine; ln -s d ci", "--stage", check=True)
    host.sandbox("apply", "--yes", *flags)
    assert (host.project / "ci/jobs/mine").exists() == bool(flags)


@pytest.mark.parametrize("flags", [(), ("--hide", "secret")])
def test_what_was_hidden_from_the_last_run_is_not_applied(host, flags):
    secret = write(host.project / "secret", "old\n")
    host.run("echo new > secret", "--stage", check=True)
    host.run("true", "--in-stage", latest(host), *flags, check=True)
    host.sandbox("apply", "--yes", "--force")
    assert secret.read_text() == ("old\n" if flags else "new\n")


@pytest.mark.parametrize("when", ["during", "after", "between"])
@pytest.mark.parametrize("users", ["status", "add b", "update-index --chmod=+x a"])
def test_a_refreshed_index_is_no_conflict_but_a_changed_one_is(host, when, users):
    host.repository({"a": "1\n", "b": "1\n"})
    session = paused(host, "echo 3 >> a; git commit -qm staged a", "", "--stage")
    if when != "during":
        resume(session)
    index = (host.project / ".git/index").read_bytes()
    write(host.project / "b", "1\n" if users == "status" else "2\n")
    os.utime(host.project / "b", (1, 1))
    host.git(*users.split())
    assert (host.project / ".git/index").read_bytes() != index
    if when == "during":
        resume(session)
    if when == "between":
        host.run("true", "--in-stage", latest(host), check=True)
    result = host.sandbox("apply", "--yes")
    assert (result.returncode == 0) == (users == "status") == ("staged" in host.git("log")), result.stdout
    assert "undo would" not in result.stdout


def test_an_inherited_change_names_no_process_of_the_later_run(host):
    host.run("echo 1 > a", "--stage", "--name", "one", check=True)
    host.run("echo 2 > b", "--in-stage", "one", check=True)
    assert [(c["path"], c["command"]) for c in host.report()["changes"]] == [
        ("a", None),
        ("b", "sh -c 'echo 2 > b'"),
    ]


def test_apply_and_discard_find_the_waiting_stage(host):
    host.run("echo 1 > a", "--stage", check=True)
    host.run("echo 2 > b", "--stage", "--name", "two", check=True)
    host.run("true", check=True)
    assert "discarded" not in host.sandbox("report", "two").stdout
    host.sandbox("discard", "--yes", check=True)
    assert "Staged changes, since discarded: 1 file" in host.sandbox("report", "two").stdout
    host.sandbox("apply", "--yes", check=True)
    assert files(host) == {"a": "1\n"}


def conflicts(result):
    return set(re.findall(r"^  (\S+): ", result.stdout, re.MULTILINE))


@pytest.mark.parametrize("meanwhile", ["true", "mkdir app"])
def test_a_project_that_was_away_when_the_run_ended_is_applied_once_it_is_back(host, meanwhile):
    for name in ("edited", "deleted"):
        write(host.project / name, "old\n")
    session = paused(host, "echo new | tee edited made >/dev/null; rm deleted", "", "--stage")
    host.outside("sh", "-ec", f"mv app away; {meanwhile}", cwd=host.project.parent, check=True)
    assert re.search(r"staged +[23] files", session.communicate("\n")[1])
    (name,) = os.listdir(host.state / "stages")
    host.sandbox("report", name, cwd=host.home, check=True)
    host.outside("sh", "-ec", "rm -df app; mv away app", cwd=host.project.parent, check=True)
    host.sandbox("apply", "--yes", check=True)
    assert files(host) == {"edited": "new\n", "made": "new\n"}
    assert {c["change"] for c in host.report()["changes"]} == {"modified", "created", "deleted"}


def test_a_stage_outlasts_a_ledger_that_lacks_part_of_it(host):
    host.run("echo 1 > a; echo 2 > b", "--stage", check=True)
    folder = SessionFolder(str(next(host.state.glob("sessions/*"))))
    entries = ledger.read(folder)
    ledger.write(folder, [])
    assert "+2" in host.sandbox("diff", check=True).stdout
    ledger.write(folder, [[entry for entry in entries if entry.path != "b"]])
    assert "the stage also holds b" in host.sandbox("apply", "--yes").stderr
    host.run("true", "--in-stage", folder.id, check=True)
    host.sandbox("apply", "--yes", check=True)
    assert files(host) == {"a": "1\n", "b": "2\n"} and not os.listdir(host.state / "stages")


@pytest.mark.parametrize(("level", "later"), [("full", False), ("full", True), ("light", False)])
def test_what_the_host_moves_in_or_deletes_during_a_run_is_a_conflict(host, level, later):
    gone = ["sed", "appended", "remade", "renamed", "chmod"]
    names = (*gone, "clean", "out/old", "fresh/old", "swapped/same", "src/a", "calm/x", "calm/y")
    for count, name in enumerate(names):
        write(host.project / name, f"old{count * '.'}\n")
    for name in ("results/deep/r", "more/m", "other/same"):
        write(host.home / name, "own\n")
    script = """set -e; rm -r out fresh calm/y; mkdir fresh; echo new | tee src/b swapped/same made >/dev/null
        sed -i s/old/new/ sed clean; echo new >> appended; rm remade; echo new > remade; chmod +x chmod
        mv renamed its-new-name; mv calm/x calm/z; mkdir t; echo 1 > t/f; mv t u; sed -i s/1/2/ u/f"""
    session = paused(host, script, "", "--stage", "--observe", level)
    users = f"""mv ~/results out/; touch out/results/late; mkdir out/empty; mv ~/more fresh/
        rm -r swapped src {" ".join(gone)}; mv ~/other swapped"""
    host.outside("sh", "-ec", users, check=True)
    resume(session)
    if later:
        host.run("true", "--in-stage", latest(host), check=True)
    expected = {"out", "out/results/deep/r", "out/empty", "fresh/more/m", "swapped/same", "src/b"}
    expected |= {"appended", "chmod", "its-new-name", *(["sed", "remade"] if level == "full" else [])}
    found = conflicts(host.sandbox("apply", "--dry-run"))
    assert expected <= found and found.isdisjoint({"clean", "made", "calm/y", "calm/z", "u/f"})
    host.sandbox("apply", "--yes", "--skip-conflicts")
    now = files(host)
    assert [now[path] for path in ("out/results/deep/r", "fresh/more/m", "swapped/same")] == ["own\n"] * 3
    assert "out/old" not in now and ("sed" in now) == (level == "light")
    assert (now["clean"], now["u/f"], now["calm/z"]) == ("new.....\n", "2\n", "old..........\n")


def test_the_users_other_work_beside_a_stage_is_no_conflict(host):
    for name in ("src/edited", "src/moved", "src/grown", "src/gone", "src/own", "old/deep/x"):
        write(host.project / name, f"{name}\n")
    script = """set -e; rm -r old; cd src; sed -i s/e/E/ edited; mv moved here; mv grown big; echo 1 >> big
        rm gone; echo 1 > temporary; mv temporary made"""
    session = paused(host, script, "", "--stage")
    host.outside("sh", "-ec", "sed -i s/o/O/ src/own; touch new", check=True)
    resume(session)
    host.sandbox("apply", "--yes", check=True)
    assert set(files(host)) == {f"src/{name}" for name in ("edited", "here", "big", "made", "own")}


def test_a_granted_folder_is_not_staged_and_can_be_undone(host):
    lib = write(host.project.parent / "lib/x", "old\n").parent
    write(lib / "y", "y\n")
    before = exactly(lib)
    said = host.run("echo new | tee a ../lib/x; rm ../lib/y", "--stage", "--write", lib, check=True).stderr
    assert re.search(
        r"staged +1 file .*\n +changed +1 file .* 1 deleted in granted folders, not staged", said
    )
    assert "-old\n+new\n" in host.sandbox("diff", check=True).stdout
    listed = host.sandbox("checkpoints", "--json", check=True)
    assert "a stage keeps only its latest state" in listed.stderr
    assert {change["path"] for change in json.loads(listed.stdout)[0]["changes"]} == {"../lib/x", "../lib/y"}
    host.sandbox("undo", "--yes", check=True)
    assert exactly(lib) == before and not files(host)
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert "Applied 1 path" in host.sandbox("apply", "--yes", check=True).stdout
    assert not os.listdir(host.state / "stages")
    host.sandbox("undo", "--yes", check=True)
    assert exactly(lib) == before and not files(host)
