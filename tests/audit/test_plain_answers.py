"""What the commands say where a vaguer answer would mislead."""

import os
import re
import shlex
import subprocess
from datetime import datetime, timedelta

import pytest

from sandbox.core.folders import Folders
from sandbox.core.supervisor.standing_answers import remember
from sandbox.core.text import command_line
from sandbox.report.log import detail
from tests.audit.records import Recording
from tests.support import sessions
from tests.support.host import SANDBOX, write


def test_deleted_files_that_git_ignores_are_called_deleted_and_counted_alike(host):
    host.repository({".gitignore": "out\n"})
    for name in ("out/a", "out/deep/b"):
        write(host.project / name, "")
    assert "2 ignored by git (all deleted)" in host.run("rm -r out").stderr
    assert "left out 2 files and 2 folders" in host.sandbox("diff").stderr
    host.run("rm -r .git/objects", check=True)
    assert "3 in .git (all deleted)" in host.sandbox("report").stdout
    assert ".git/ (3 files and " in host.sandbox("undo", "--yes").stdout


def test_a_granted_folder_is_one_item(host):
    one, two = host.root / "one", host.root / "two"
    one.mkdir(), two.mkdir()
    host.run(f"mkdir -p {one}/a/b; touch {one}/a/b/c {two}/d", "--write", one, "--write", two, check=True)
    subjects = [item["subject"] for item in host.report()["attention"] if item["kind"] == "outside"]
    assert subjects == [f"{one}/a", f"{two}/d"]


def test_so_is_a_folder_that_was_granted_while_the_session_ran(host):
    (late := host.root / "late").mkdir()
    (later := host.root / "later").mkdir()
    with sessions.start(host, "sh") as session:
        session.grant(write=[str(late), str(later)])
        assert sessions.status_of(session, f"mkdir -p {late}/a/b; touch {late}/a/b/c {later}/d") == 0
    subjects = [item["subject"] for item in host.report()["attention"] if item["kind"] == "outside"]
    assert subjects == [f"{late}/a", f"{later}/d"]


def test_one_rule_can_hold_changes_in_the_project_and_in_a_granted_folder(host):
    host.repository()
    host.git("init", "-q", str(other := host.root / "other"))
    host.run(f"echo > .git/hooks/pre-push; echo > {other}/.git/hooks/pre-push", "--write", other)
    held = [path for item in host.report()["attention"] if item["held"] for path in item["paths"]]
    assert sorted(held) == [".git/hooks/pre-push", f"{other}/.git/hooks/pre-push"]


@pytest.mark.parametrize(
    "line", ["cd src && git push", "ls;npm publish", "A=1 git push", 'echo "$(git push)"']
)
def test_explain_refuses_shell_syntax(host, line):
    result = host.sandbox("explain", "--command", line, refused=True)
    assert result.returncode == 125 and "shell syntax" in result.stderr


def test_explain_takes_quoted_punctuation(host):
    assert ": ask" in host.sandbox("explain", "--command", """git push 'a;b' "c|d" \\&""").stdout


def test_a_closed_pipe_ends_a_command_quietly(host):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer):
        result = subprocess.run(
            [SANDBOX, "ls", "--json"], env=host.env, stdout=writer, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_name_is_taken_only_while_its_session_runs(host):
    running = Recording(host, name="nightly")
    assert (
        f"session {running.id} is running as" in host.run("touch a", "--name", "nightly", refused=True).stderr
    )
    assert not (host.project / "a").exists()
    running.end()
    host.run("true", "--name", "nightly", check=True)


def test_revoke_takes_back_a_standing_answer_with_no_session(host):
    remember(Folders.of(host.env), str(host.project), "command", "git push")
    assert (
        "'git push'" in host.sandbox("revoke", "--allow", "git push", "--allow", "other", refused=True).stderr
    )
    assert ": allow" in host.sandbox("explain", "--command", "git push").stdout
    host.sandbox("revoke", "--allow", "git push", check=True)
    assert ": ask" in host.sandbox("explain", "--command", "git push").stdout


def test_flags_that_cannot_be_meant(host):
    said = host.run("true", "--env", "NOPE", "--env", "HOME", check=True).stderr
    assert "--env NOPE passes nothing" in said and "--env HOME" not in said
    assert "under 1MB" in host.run("true", "--memory", "1", refused=True).stderr


def test_the_log_has_local_times(host):
    Recording(host).end()
    there = datetime.fromisoformat(host.events()[0]["time"]) + timedelta(hours=3)
    assert host.sandbox("log", env={"TZ": "EAST-3"}).stdout.split()[1].startswith(f"{there:%H:%M:%S}")


def test_an_answer_is_said_once():
    record = {"kind": "policy", "action": "answer", "subject": "git push"}
    assert detail(record | {"answer": "once", "message": "allowed once"}, "/") == "git push, allowed once"
    assert detail(record | {"answer": "no", "message": "too late"}, "/") == "git push, refused: too late"


def test_quotes_are_shown_the_shorter_way():
    argv = ["sh", "-c", "echo 'a' \"b\"", "c d"]
    assert command_line(argv) == """sh -c "echo 'a' \\"b\\"" 'c d'"""
    assert shlex.split(command_line(argv)) == argv


def test_help_starts_with_run_and_names_no_python_types(host):
    pages = [host.sandbox(*words, "--help", check=True).stdout for words in ([], ["explain"], ["undo"])]
    assert pages[0].index(" run  ") < pages[0].index(" report  ") < pages[0].index(" doctor  ")
    assert not re.search(r"<(bool|str|list)|\[\[", "".join(pages))
    assert re.fullmatch(r"sandbox \d+\.\d+\S*\n", host.sandbox("--version", check=True).stdout)
