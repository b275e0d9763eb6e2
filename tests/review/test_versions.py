"""`sandbox versions`: every saved version of a file, with who wrote it."""

import json
import shutil

import pytest

from sandbox import api
from tests.review.test_undo import paused, resume
from tests.support.host import write


def listed(host, path, **options):
    return json.loads(host.sandbox("versions", path, "--json", check=True, **options).stdout)


def story(host, path):
    """Each version's content and author, through the API."""
    where = {"cwd": host.project, "env": host.env}
    return [
        (api.read_version(path, version["number"], **where).decode(), version["author"])
        for version in api.versions(path, **where)
    ]


def test_the_versions_of_several_sessions_with_the_users_edits_and_what_a_restore_displaced(host):
    file = write(host.project / "src/a", "first\n")
    session = paused(host, "sh -c 'echo agent > src/a'", "echo over > src/a")
    host.sandbox("checkpoint", check=True)
    file.write_text("mine\n")
    assert story(host, "src/a")[0] == ("first\n", "outside")
    resume(session)
    host.run("sed -i s/over/later/ src/a", check=True)
    file.write_text("mine again\n")
    host.sandbox("undo", "--force", "--yes", check=True)
    host.run("rm -r src", check=True)
    found = story(host, "src/a")
    assert [each for each in found if each[0] != "agent\n"] == [
        ("first\n", "outside"),
        ("mine\n", "outside"),
        ("over\n", "session"),
        ("later\n", "session"),
        ("mine again\n", "outside"),
    ]
    rows = listed(host, "src/a")
    _, second, first = (row["id"] for row in json.loads(host.sandbox("ls", "--json").stdout))
    assert [row["number"] for row in rows] == [*range(1, len(found) + 1)]
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    assert [row["session"] for row in rows[-3:]] == [first, second, second]
    assert rows[-2]["command"].startswith("sed -i") and rows[-3]["checkpoint"] >= 1
    assert "sed -i" in host.sandbox("versions", "src/a", check=True).stdout
    assert host.sandbox("versions", "src/a", "--show", len(rows), check=True).stdout == "mine again\n"


def test_each_checkpoint_leaves_a_version_and_any_spelling_of_the_path_finds_it(host):
    name = "odd \x1b\udcff\u00e9"
    (host.project / "sub").mkdir()
    (host.project / "link").symlink_to(name)
    session = paused(host, f"printf '\\0one' > '{name}'", f"printf '\\0two' > '{name}'")
    host.sandbox("checkpoint", check=True)
    resume(session)
    rows = listed(host, name)
    assert [(row["size"], row["author"]) for row in rows] == [(4, "session")] * 2
    assert listed(host, f"../{name}", cwd=host.project / "sub") == listed(host, "link") == rows
    assert "\x1b" not in host.sandbox("versions", name, check=True).stdout
    shutil.rmtree(host.project)
    shown = host.sandbox("versions", host.project / name, "--show", 1, cwd=host.home, check=True)
    assert shown.stdout == "\0one"


def test_a_stage_and_a_granted_folder_have_versions(host):
    write(host.project / "a", "old\n")
    write(host.project / "../lib/x", "library\n")
    host.run("echo staged > a", "--stage", check=True)
    host.sandbox("discard", "--yes", check=True)
    host.run("rm ../lib/x", "--write", "../lib", check=True)
    assert story(host, "a") == [("old\n", "outside"), ("staged\n", "session")]
    assert [row["staged"] for row in listed(host, "a")] == [False, True]
    assert story(host, "../lib/x") == [("library\n", "outside")]


@pytest.mark.parametrize("beside", ["", "touch $(printf 'not\\377utf8')"])
def test_a_staged_file_with_an_accent_has_versions(host, beside):
    host.run(f"echo staged > café; {beside}", "--stage", check=True)
    assert story(host, "café") == [("staged\n", "session")]


def test_a_damaged_session_is_named_and_hides_no_other(host):
    write(host.project / "a", "old\n")
    host.run("echo new > a", check=True)
    (damaged,) = host.state.glob("sessions/*")
    host.run("echo newer > a", check=True)
    write(damaged / "results", "junk\n")
    result = host.sandbox("versions", "a", "--json")
    assert result.returncode == 1 and damaged.name in result.stderr
    assert [row["size"] for row in json.loads(result.stdout)] == [4, 6]
    with pytest.warns(RuntimeWarning, match=damaged.name):
        api.versions("a", cwd=host.project, env=host.env)


def test_bad_input_gets_one_line(host):
    assert listed(host, "nothing") == []
    assert "No version of nothing" in host.sandbox("versions", "nothing", check=True).stdout
    for words, said in (
        (["."], "is a folder"),
        ([""], "cannot be empty"),
        (["a", "--show", "0"], "no version 0"),
        (["a", "--show", "1", "--json"], "only one of"),
    ):
        (line,) = host.sandbox("versions", *words, refused=True).stderr.splitlines()
        assert said in line
