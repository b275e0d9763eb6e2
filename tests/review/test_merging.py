"""`apply` merges a stage with a project that has changed too."""

import json
import os
import re

import pytest

from sandbox.changes.diff.merging import merge
from tests.review.test_undo import paused, resume
from tests.review.trees import exactly, snapshot
from tests.support.host import eventually, write

TEXT = "a\nb\nc\nd\ne\n"


def stage(host, name, script, *flags):
    host.run(f"set -e; {script}", "--name", name, *(flags or ["--stage"]), check=True)


def apply(host, name, *flags):
    return host.sandbox("apply", name, "--yes", *flags, check=True).stdout


def text(host, name="f"):
    return (host.project / name).read_bytes().decode().replace("\n", "")


def reasons(result):
    return dict(re.findall(r"^  (\S+): (?:.*, and )?(.*)", result.stdout, re.MULTILINE))


def let_git_vouch(host):
    """The index must be younger than the files, by the file system's coarse clock."""

    def is_younger():
        (host.project / ".git/index").touch()
        return (host.project / ".git/index").stat().st_mtime_ns > (host.project / "f").stat().st_mtime_ns

    host.git("update-index", "--refresh")
    eventually(is_younger)


def test_the_diff_of_a_stage_does_not_revert_an_edit_made_during_the_run(host):
    host.repository({"f": TEXT})
    let_git_vouch(host)
    session = paused(host, "sed -i s/a/A/ f", "", "--stage")
    write(host.project / "f", TEXT.replace("e", "E"))
    resume(session)
    assert re.findall(r"^[-+]\w$", host.sandbox("diff", check=True).stdout, re.MULTILINE) == ["-a", "+A"]
    assert "1 file changed (+1 -1)" in host.sandbox("diff", "--stat", check=True).stdout
    (row,) = json.loads(host.sandbox("diff", "--json", check=True).stdout)
    assert (row["added"], row["removed"]) == (1, 1)
    assert "+2" not in host.sandbox("report", check=True).stdout
    host.sandbox("apply", "--yes", check=True)
    assert text(host) == "AbcdE" and "+A" in host.sandbox("diff", check=True).stdout


@pytest.mark.parametrize(
    ("script", "counts"), [("rm f", "+0 -5"), ("sed s/a/A/ f > g; rm f", "+1 -1"), ("echo > f", "+1 -5")]
)
def test_a_stage_is_not_credited_with_lines_that_the_user_added(host, script, counts):
    host.repository({"f": TEXT})
    let_git_vouch(host)
    session = paused(host, script, "", "--stage")
    write(host.project / "f", TEXT + "mine\n")
    resume(session)
    assert f"1 file changed ({counts})" in host.sandbox("diff", "--stat", check=True).stdout


def test_two_stages_land_in_one_file_and_undo_loses_neither(host):
    host.repository({"f": TEXT})
    stage(host, "one", "sed -i s/a/A/ f; touch f; git status")
    stage(host, "two", "sed -i s/b/B/ f; git status")
    apply(host, "one")
    assert "merge    f" in apply(host, "two", "--dry-run") and text(host) == "Abcde"
    apply(host, "two")
    assert text(host) == "ABcde" and not os.listdir(host.state / "stages")
    assert not list(host.state.glob("sessions/*/baseline"))
    assert host.sandbox("undo", "one", "--yes").returncode == 1 and text(host) == "ABcde"
    for command, expected in [("two", "Abcde"), ("--redo two", "ABcde"), ("--since one", "abcde")]:
        host.sandbox("undo", "--yes", *command.split(), check=True)
        assert text(host) == expected
    assert "-b\n+B\n" in host.sandbox("diff", "two").stdout


@pytest.mark.parametrize("kind", ["no repository", "committed", "edited", "crlf"])
def test_the_base_is_what_the_run_began_with_though_the_project_changes_under_it(host, kind):
    ending = "\r" * (kind == "crlf")
    write(host.project / "f", TEXT.replace("\n", f"{ending}\n"))
    if kind != "no repository":
        host.repository({".gitattributes": "f eol=crlf\n" if ending else ""})
        let_git_vouch(host)
    if kind == "edited":
        write(host.project / "f", TEXT + "dirty\n")
    # It writes back what it read before the user's edit, as an agent does.
    session = paused(host, "cp f /tmp/read", "sed '/dirty/d; s/e/E/' /tmp/read > f", "--stage")
    (baseline,) = host.state.glob("sessions/*/baseline")
    assert (f"c{ending}\nd".encode() in baseline.read_bytes()) == (kind in ("no repository", "edited"))
    with open(host.project / "f", "r+") as file:
        file.write("A")
    resume(session)
    host.sandbox("apply", "--yes", check=True)
    assert text(host) == "".join(letter + ending for letter in "AbcdE")


def test_hidden_and_ignored_files_are_not_copied_and_a_missing_base_is_a_conflict(host):
    host.repository({".gitignore": "out\n"})
    for name in (".env", "out", "f"):
        write(host.project / name, f"{TEXT}only in {name}\n")
    session = paused(host, "sed -i s/a/A/ f out", "", "--stage")
    (baseline,) = host.state.glob("sessions/*/baseline")
    assert re.findall(rb"only in (\S+)", baseline.read_bytes()) == [b"f"]
    host.outside("sed", "-i", "s/e/E/", "f", "out", check=True)
    resume(session)
    baseline.unlink()
    found = reasons(host.sandbox("apply", "--yes"))
    assert set(found) == {"f", "out"} and found["f"] == "no earlier version is known to merge from"


@pytest.mark.parametrize("when", ["during", "after"])
def test_modes_renames_and_endings_merge_and_real_conflicts_say_why(host, when):
    names = ("mode", "theirs", "moved", "line", "deleted", "gone", "clash", "both")
    host.repository(
        {name: f"{name}\n{TEXT}" for name in names}
        | {"touched": "x", "open": "a\nb\nc", "blob": "\0\na\nb\n"}
    )
    script = """set -e; chmod +x mode; sed -i s/^a/A/ theirs line gone open blob moved; mv moved there
        rm touched deleted both; echo new > new; chmod 600 clash"""
    session = paused(host, script, "", "--stage")
    if when == "after":
        resume(session)
    users = """sed -i s/^c$/C/ mode moved deleted open; chmod +x theirs clash; touch touched; rm gone both
        sed -i s/^a/X/ line; sed -i s/b/B/ blob; echo 2 > new"""
    host.outside("sh", "-ec", users, check=True)
    if when == "during":
        resume(session)
    before, users_own = exactly(host.project), snapshot(host.project)
    result = host.sandbox("apply", "--yes")
    assert result.returncode == 1 and exactly(host.project) == before and "--branch NAME" in result.stdout
    found = reasons(result)
    assert found.pop("new") and found == {
        "line": "both changed the same lines",
        "deleted": "the stage deletes it",
        "gone": "the project has deleted or moved it",
        "blob": "a binary file cannot be merged",
        "clash": "their modes or attributes differ",
    }
    host.sandbox("apply", "--yes", "--skip-conflicts")
    merged = ["modeabCde", "theirsAbcde", "movedAbCde", "AbC", "lineXbcde"]
    assert [text(host, name) for name in ("mode", "theirs", "there", "open", "line")] == merged
    assert all((host.project / name).stat().st_mode & 0o100 for name in ("mode", "theirs"))
    assert not any((host.project / name).exists() for name in ("moved", "touched"))
    host.sandbox("apply", "--yes", "--force", check=True)
    assert (text(host, "line"), text(host, "there")) == ("lineAbcde", "movedAbCde")
    assert not os.listdir(host.state / "stages")
    host.sandbox("undo", "--yes", check=True)
    assert snapshot(host.project) == users_own


@pytest.mark.parametrize("undone", [False, True])
def test_a_later_run_in_a_merged_stage_keeps_the_projects_lines(host, undone):
    write(host.project / "f", TEXT)
    stage(host, "one", "sed -i s/a/A/ f; touch rest")
    host.outside("sed", "-i", "s/e/E/", "f", check=True)
    assert "Still in the stage: 1 path" in apply(host, "one", "--path", "f")
    if undone:
        host.sandbox("undo", "one", "--yes", check=True)
    stage(host, "two", "sed -i s/A/AA/ f", "--in-stage", "one")
    apply(host, "two")
    assert text(host) == "AAbcdE"


def test_of_two_stages_with_commits_the_second_becomes_a_branch(host):
    host.repository({"f": TEXT})
    stage(host, "one", "sed -i s/a/A/ f; git commit -qam one")
    stage(host, "two", "sed -i s/e/E/ f; git commit -qam two")
    stage(host, "three", "sed -i s/c/C/ f; touch -d 2001-01-01 f; git stash -q; git stash pop -q; git status")
    apply(host, "one")
    before = exactly(host.project)
    result = host.sandbox("apply", "two", "--yes")
    assert result.returncode == 1 and exactly(host.project) == before and "--branch NAME" in result.stdout
    apply(host, "two", "--branch", "two")
    host.git("merge", "-q", "two")
    apply(host, "three")
    host.git("fsck", "--strict")
    assert text(host) == "AbCdE" and host.git("status", "--short") == " M f\n"
    assert {"one", "two"} <= set(host.git("log", "--format=%s").split())


def test_lines_that_both_sides_added_never_come_out_twice():
    for other in (b"a\nnew\nB\n", b"A\nnew\nb\n"):
        assert merge(b"a\nb\n", b"a\nnew\nb\n", other, is_wary=True) is None
