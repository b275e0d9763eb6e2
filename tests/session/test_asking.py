"""Requests, at the prompt and from another terminal."""

import json
import subprocess

import pytest

from tests.rules.test_guard import PUSHES
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import events, latest, start, status_of
from tests.support.terminal import CHOICES, Pty, Tmux

QUESTION = "run this command?"


def run(host, script, **options):
    return Pty(host, SANDBOX, "run", "--ask", "touch", "sh", "-c", script, **options)


def made(host):
    return sorted(path.name for path in host.project.iterdir())


def test_seventy_pushes_cost_one_prompt(host, remote):
    with run(host, "for n in $(seq 70); do git push -q origin main:b$n || exit; done") as terminal:
        terminal.answer("s")
        assert terminal.wait() == 0
    assert len(remote()) == 70
    assert terminal.output.count(QUESTION.encode()) == 1
    (answer,) = events(latest(host), kind="policy", action="answer")
    assert (answer["answer"], answer["subject"]) == ("session", "git push -q origin main:b1")


def test_the_prompt_rings_and_says_what_who_and_why_and_no_refuses(host, remote):
    with run(host, "git push origin main") as terminal:
        terminal.answer("n")
        assert terminal.wait() == 126
    shown = terminal.output.partition(CHOICES.encode())[0].decode()
    assert all(part in shown for part in ("\a", "git push origin main", "sh (pid", "rule    git push"))
    assert remote() == []


@pytest.mark.parametrize(("key", "pushed"), [("n", 0), ("y", 7)])
def test_each_spelling_of_a_push_is_one_prompt_whose_answer_decides(host, remote, key, pushed):
    """tests/rules has many more spellings, refused with no terminal."""
    names = ["setting", "dashed", "link", "env", "xargs", "subprocess", "execveat"]
    lines = [PUSHES[name].replace("REF", f"HEAD:refs/heads/{name}") for name in names]
    with run(host, "\n".join(lines)) as terminal:
        for _ in names:
            terminal.answer(key)
        terminal.wait()
    assert len(remote()) == pushed


def test_once_asks_again_and_always_serves_the_next_session(host):
    with run(host, "touch one; touch two") as terminal:
        terminal.answer("y")
        terminal.answer("a")
        assert terminal.wait() == 0
    host.run("touch three", "--ask", "touch", check=True)
    assert made(host) == ["one", "three", "two"]
    other = host.home / "work" / "other"
    other.mkdir()
    assert host.run("touch four", "--ask", "touch", cwd=other).returncode == 126


def test_equal_requests_share_one_prompt_and_nothing_else_waits(host):
    script = "for n in 1 2 3; do touch same && echo through & done; seq 200000; echo > busy; wait"
    with run(host, script) as terminal:
        terminal.read_until((host.project / "busy").exists)
        terminal.read_until(lambda: [r.waiting for r in latest(host).pending()] == [3])
        terminal.answer("y")
        assert terminal.wait() == 0
    assert (terminal.output.count(QUESTION.encode()), terminal.output.count(b"through")) == (1, 3)
    assert b"\n200000\r" in terminal.output


def text_rows(screen):
    return [row.rstrip() for row in screen.splitlines()[:-1]]


def test_a_prompt_over_vim_is_answered_and_vim_is_intact(host, remote):
    write(host.project / "notes", "".join(f"line {n}\n" for n in range(60)))
    with Tmux(host) as tmux:
        tmux.shell().enter(SANDBOX, "run", "vim", "-u", "NONE", "-N", "-n", "notes")
        tmux.wait_for("line 22")
        tmux.type("10Gotyped\x1b")
        before = text_rows(tmux.wait_for("line 9\ntyped\nline 10"))
        tmux.type(":call system('git push origin main')\r")
        assert "line 22" not in tmux.wait_for(QUESTION)
        tmux.answer("y")
        eventually(lambda: remote() == ["main"])
        eventually(lambda: text_rows(tmux.screen()) == before)
        tmux.type("A more\x1b:wq\r")
        assert QUESTION not in tmux.wait_for("vim exited 0")
    assert "line 9\ntyped more\nline 10" in (host.project / "notes").read_text()


@pytest.mark.parametrize("enter", ["", r"\033[?1049h"], ids=["main screen", "alternate screen"])
def test_a_program_that_never_redraws_is_intact_too(host, enter):
    draw = rf"stty raw -echo; printf '{enter}\033[2J\033[5;9Hframe\033[?1000h'"
    with Tmux(host) as tmux:
        tmux.start(
            SANDBOX, "run", "--ask", "touch", "sh", "-c", f"{draw}; touch x; printf ' after'; sleep 600"
        )
        tmux.wait_for(QUESTION)
        assert tmux.flag("mouse_any_flag") == "0"
        tmux.answer("y")
        assert tmux.wait_for("after").rstrip() == "\n" * 4 + " " * 8 + "frame after"
        assert tmux.flag("mouse_any_flag") == "1"
        latest(host).stop()


def test_keys_typed_as_the_prompt_appears_do_not_answer_it(host):
    with run(host, "stty -icanon -echo; echo ready; head -c 1 >/dev/null; touch x") as terminal:
        terminal.expect("ready")
        while QUESTION.encode() not in terminal.output:
            terminal.type("y")
            terminal.read()
        terminal.type("y")
        terminal.answer("n")
        assert terminal.wait() == 126
    assert made(host) == []


def test_nothing_inside_answers_the_prompt(host):
    """The program writes answers to its terminal, and has the terminal send reports that hold an `a`."""
    colour = r"\033]11;rgb:aa/aa/aa\007"
    noise = rf"while :; do printf 'y\n{colour}\033]11;?\007\033[c\033[5n' >/dev/tty; sleep 0.05; done"
    with Tmux(host) as tmux:
        tmux.start(
            SANDBOX, "run", "--ask", "touch", "sh", "-c", f"({noise}) & sleep 0.2; touch x; echo $? > status"
        )
        tmux.wait_for(CHOICES)
        assert len(latest(host).pending()) == 1
        tmux.answer("n")
        latest(host).wait(60)
    assert (made(host), (host.project / "status").read_text()) == (["status"], "126\n")


def test_a_pasted_word_does_not_answer(host):
    with run(host, "touch x") as terminal:
        terminal.answer("yes always")
        terminal.answer("n")
        assert terminal.wait() == 126


def test_a_prompt_takes_the_keyboard_in_a_pipeline_and_gives_it_back(host):
    line = f"echo | {SANDBOX} run --ask touch sh -c 'touch x; echo done' | cat"
    with Pty(host, "sh", "-c", line) as terminal:
        terminal.answer("y")
        assert terminal.wait() == 0
        assert terminal.settings() == terminal.first_settings
    assert made(host) == ["x"]


def test_pending_approve_and_reject_from_another_terminal(host):
    with run(host, "touch a & touch b; wait; echo over; read line") as terminal:
        eventually(lambda: len(latest(host).pending()) == 2)
        listed = json.loads(host.sandbox("pending", "--json", check=True).stdout)
        number = {request["subject"]: request["number"] for request in listed}
        assert "touch b" in host.sandbox("pending", check=True).stdout
        assert "--request N" in host.sandbox("approve", refused=True).stderr
        host.sandbox("reject", "--request", number["touch a"], check=True)
        host.sandbox("approve", "--once", check=True)
        terminal.expect("over")
        assert "no request is waiting" in host.sandbox("approve", refused=True).stderr
        terminal.type("\r")
        assert terminal.wait() == 0
    assert made(host) == ["b"]


def test_a_request_made_while_detached_is_asked_on_attach(host):
    host.run("touch x", "-d", "--ask", "touch", check=True)
    eventually(latest(host).pending)
    with Pty(host, SANDBOX, "attach") as terminal:
        terminal.answer("y")
        assert terminal.wait() == 0
    assert made(host) == ["x"]


def test_a_detached_session_waits_for_the_stated_time_and_then_refuses(host):
    write(host.config / "config.toml", '[session]\nask_timeout = "1s"\n')
    assert "waits 1.0s" in host.run("touch x", "-d", "--ask", "touch", check=True).stderr
    assert latest(host).wait(60).status == 126
    assert events(latest(host), action="answer")[0]["message"] == "nobody answered within 1.0s"


def test_a_run_with_no_terminal_refuses_at_once(host):
    result = host.run("touch x", "--ask", "touch")
    assert (result.returncode, made(host)) == (126, [])
    assert "nobody is attached" in result.stderr


def test_a_request_goes_when_its_process_does(host):
    with start(host, "sh", ask_rules=["touch"]) as session:
        assert status_of(session, "touch x & true") == 0
        eventually(session.pending)
        status_of(session, "kill -9 $!")
        eventually(lambda: not session.pending())


def test_a_flood_of_requests_is_cut_off(host):
    script = "for n in $(seq 105); do touch $n 2>/dev/null || echo refused & done; wait"
    with start(host, script, stdin=subprocess.DEVNULL, ask_rules=["touch"]) as session:
        eventually(lambda: len(events(session, action="answer")) == 5)
        assert [session.stdout.readline() for _ in range(5)] == [b"refused\n"] * 5
        assert len(session.pending()) == 100
        session.approve(1, "session")
        session.wait(60)
    assert len(made(host)) == 100


def test_a_command_too_long_to_show_is_refused_and_not_asked_about(host):
    padding = "--time=mtime " * 4000
    with start(host, f"touch {padding} a & touch {padding} b; wait", ask_rules=["touch"]) as session:
        session.wait(60)
        assert session.stderr.read().count(b"characters cannot be shown") == 2
    assert not made(host) and not host.events(action="ask")


def test_an_answer_that_cannot_be_kept_is_asked_for_again(host):
    host.run("true", check=True)
    (next(host.state.glob("projects/*")) / "answers.lock").mkdir()
    with run(host, "touch x") as terminal:
        terminal.answer("a")
        terminal.expect("cannot change the answers")
        terminal.answer("y")
        assert terminal.wait() == 0
    assert made(host) == ["x"]


def test_a_yes_that_no_rule_can_keep_is_called_once(host):
    write(host.project / "a=b", "#!/bin/sh\n", 0o755)
    write(host.config / "config.toml", '[commands]\ndefault = "ask"\n')
    with start(host, "./a=b") as session:
        eventually(session.pending)
        assert host.sandbox("approve", "--always", check=True).stdout == "`./a=b`: allowed once\n"
        assert session.wait(60).status == 0
