"""A no that lasts, and being told that a request waits."""

from tests.network.inside import fields
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import events, output_of
from tests.support.terminal import Pty, Tmux


def ask(session, line):
    session.stdin.write(f"{line} 2>/dev/null\n".encode())
    session.stdin.flush()
    return eventually(session.pending)


def test_a_no_lasts_for_the_session_until_a_grant(host, shell):
    session = shell(ask_rules=["touch", "mkdir"])
    ask(session, "touch a")
    assert "refused for this session (command touch)" in host.sandbox("reject", "--session").stdout
    assert "refused for this session" in output_of(session, "touch b")
    ask(session, "mkdir c")
    session.reject()
    output_of(session, "true")  # its search along PATH is over, or the new rules would have it ask again
    session.grant(commands=["touch"])
    assert output_of(session, "touch d; ls") == "d\n"
    ask(shell(ask_rules=["touch"]), "touch e")


def test_a_no_lasts_for_the_project_until_a_grant(host, shell):
    first = shell(ask_rules=["touch"])
    ask(first, "touch a")
    host.sandbox("reject", "--always", check=True)
    first.stop()
    second = shell(ask_rules=["touch"])
    assert "always refused in this project" in output_of(second, "touch b") and not second.pending()
    assert "no longer always refused" in host.sandbox("grant", "--allow", "touch").stdout
    ask(shell(ask_rules=["touch"]), "touch c")
    assert "only one" in host.sandbox("reject", "--session", "--always", refused=True).stderr


def test_a_key_at_the_prompt_makes_a_no_last(host):
    with Tmux(host) as tmux:
        tmux.start(SANDBOX, "run", "--ask", "touch", "sh", "-c", "touch a; touch b")
        assert "[d] don't ask again in this session" in tmux.wait_for("[n] no")
        tmux.type("d")
        tmux.wait_for("sh exited 126")
    assert fields(host.events(action="answer"), "by") == [("prompt",), ("an earlier answer",)]


def notifier(host, folder):
    log = host.home / "notified"
    write(
        folder / "notify-send",
        f'#!/bin/sh\nprintf "%s\\n" "$0" "$@" > {log}.new; mv {log}.new {log}\n',
        0o755,
    )
    host.env |= {"PATH": f"{folder}:{host.env['PATH']}", "DISPLAY": ":0"}
    return log


def test_a_request_that_waits_raises_a_desktop_notification(host, shell):
    notifier(host, host.root / "bin")
    log = notifier(host, host.project / "bin")
    session = shell(ask_rules=["touch"])
    ask(session, "touch '<b>\x1b[2J'")
    program, *_, title, body, advice = eventually(lambda: log.exists() and log.read_text()).splitlines()
    assert program == str(host.root / "bin/notify-send") and title == "sandbox: app waits for an answer"
    assert "&lt;b&gt;" in body and "\x1b" not in body and advice == f"sandbox pending {session.id}"
    session.reject()
    assert not events(session, action="gap")


def test_over_ssh_the_terminal_is_asked_to_notify(host):
    with Pty(host, SANDBOX, "run", "--ask", "touch", "touch", "a", env={"SSH_CONNECTION": "a"}) as terminal:
        terminal.expect("\x1b]9;sandbox: a request waits")
        terminal.answer("n")
        terminal.wait()
