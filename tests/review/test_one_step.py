"""`undo --only`: what came after one checkpoint."""

import pytest

from tests.agents.test_marking import robo  # noqa: F401
from tests.review.trees import snapshot
from tests.support.host import write
from tests.support.sessions import latest

# The agent writes by itself too, as with a tool for editing.
WORK = """
say prompt '{"text": "good"}'; echo d >> f
say prompt '{"text": "bad"}'; mkdir new; echo > new/bad; echo 1 > out; echo e >> f; echo e >> g
sh -c 'sed -i s/a/BAD/ f; mv old moved; git commit -qam bad'
say prompt '{"text": "later"}'; echo > new/kept; echo 2 > out
sh -c 'sed -i s/c/C/ f; git commit -qam later'
"""


@pytest.fixture
def worked(host, robo):  # noqa: F811
    host.repository({"f": "a\nb\nc\nx\n", "g": "g\n", "old": "old\n", ".gitignore": "out\n"})
    robo(WORK)
    host.sandbox("run", "robo", check=True)


def state(host):
    files = (path for path in host.project.rglob("*") if path.is_file() and ".git" not in str(path))
    return {str(path.relative_to(host.project)): "".join(path.read_text().split()) for path in files}


def test_a_prompts_whole_turn_goes_and_the_later_work_stays(host, worked):
    before, commits = snapshot(host.project), host.git("log", "--oneline")
    said = host.sandbox("undo", "--only", "bad", "--yes", check=True).stdout
    assert "only what came after checkpoint 2 (prompt: bad)" in said
    assert state(host) == {"f": "abCxd", "g": "g", "old": "old", "new/kept": "", "out": "2"}
    assert host.git("log", "--oneline") == commits
    assert "already undone" in host.sandbox("undo", "--only", "bad", "--yes", check=True).stdout
    said = host.sandbox("undo", "--only", "0", "--yes", check=True).stdout
    assert "left no file" in said and "--redo" not in said
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert snapshot(host.project) == before
    (host.project / "new/bad").chmod(0o755)
    assert "To take back only" in host.sandbox("undo", "--only", "bad", "-n", "--force", check=True).stdout


def test_one_commands_edit_of_one_file(host, worked):
    before = state(host)
    write(host.project / "f", (host.project / "f").read_text() + "mine\n")
    assert latest(host).undo_only(3, ["f"]) == {}
    assert state(host) == before | {"f": "abCxdemine"}
    host.sandbox("undo", "--only", "3", "--path", "moved", "--yes", check=True)
    assert "old" in state(host) and "moved" not in state(host)


@pytest.mark.parametrize(("edit", "why"), [("s/BAD/mine/ f", "the same lines"), ("s/e/mine/ g", "exactly")])
def test_it_is_exact_or_changes_nothing(host, worked, edit, why):
    host.outside("sed", "-i", *edit.split(), check=True)
    before = snapshot(host.project)
    result = host.sandbox("undo", "--only", "bad", "--yes")
    assert result.returncode == 1 and why in result.stderr and snapshot(host.project) == before


def test_bad_input(host):
    host.run("touch a", "--stage")
    for words, why in {"0": "is staged", "9": "no checkpoint 9", "0 --to 0": "goes with none"}.items():
        assert why in host.sandbox("undo", "--only", *words.split(), "--yes", refused=True).stderr


def test_the_api_takes_a_step_back_only_once(host, robo):  # noqa: F811
    write(host.project / "f", "a\n")
    robo("""
say prompt '{"text": "one"}'; echo x >> f
say prompt '{"text": "two"}'; echo x >> f
""")
    host.sandbox("run", "robo", check=True)
    for _ in range(2):
        assert latest(host).undo_only("one") == {}
        assert (host.project / "f").read_text() == "a\nx\n"


def test_a_files_name_cannot_add_a_line_to_the_refusal(host, robo):  # noqa: F811
    robo("""
name=$(printf 'a\\nforged')
say prompt '{"text": "one"}'; echo 1 > "$name"
say prompt '{"text": "two"}'; echo 2 > "$name"
""")
    host.sandbox("run", "robo", check=True)
    assert "\n  a\\nforged: it was made then" in host.sandbox("undo", "--only", "one", "--yes").stderr
