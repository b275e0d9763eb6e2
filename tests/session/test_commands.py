"""What the commands other than `run` have in common, and their questions."""

import pytest

from tests.support.host import SANDBOX
from tests.support.terminal import Pty


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [(["ls", "--jsno"], 2, "--json"), (["reprot"], 2, "report"), (["report", "nope"], 125, "no session")],
)
def test_a_usage_error_exits_2_and_a_refusal_125(host, words, status, said):
    result = host.sandbox(*words, refused=True)
    assert (result.returncode, result.stdout, said in result.stderr) == (status, "", True)


@pytest.mark.parametrize(("name", "usage"), [("run", "[OPTIONS] COMMAND..."), ("log", "[OPTIONS] [SESSION]")])
def test_the_usage_line(host, name, usage):
    assert f"Usage: sandbox {name} {usage}" in host.sandbox(name, "--help", check=True).stdout


@pytest.mark.parametrize(("answer", "applied"), [("abort", []), ("All", ["a", "b"]), ("yes", ["a"])])
def test_only_the_words_on_offer_answer_a_question(host, answer, applied):
    host.run("touch a b", "--stage", check=True)
    host.sandbox("apply", "-i", input=f"{answer}\nn\n", check=True)
    assert sorted(path.name for path in host.project.iterdir()) == applied


def test_doctor_works_in_a_folder_above_the_home(host):
    assert "FAIL" not in host.sandbox("doctor", cwd=host.root, check=True).stdout


def test_the_pager_is_never_a_program_of_the_project(host):
    ran = host.root / "ran"
    host.run(f"printf '#!/bin/sh\\n: > {ran}' > cat; chmod +x cat", check=True)
    env = {"PATH": f".:{host.env['PATH']}", "PAGER": "cat -u"}
    with Pty(host, SANDBOX, "diff", env=env) as terminal:
        assert terminal.wait() == 0
    assert b"+#!/bin/sh" in terminal.output and not ran.exists()
    host.outside("sh", "-c", "$PAGER", env=env)
    assert ran.exists()


def test_ls_says_what_was_undone(host):
    host.run("touch a b", check=True)
    host.sandbox("undo", "--yes", "--path", "a", check=True)
    assert "ended (0), partly undone " in host.sandbox("ls").stdout
    host.sandbox("undo", "--yes", check=True)
    assert "ended (0), undone " in host.sandbox("ls").stdout
