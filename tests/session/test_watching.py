"""`sandbox ls --watch`, as a person sees it."""

import contextlib
import re
import signal
import subprocess

import pytest

from sandbox import api
from sandbox.cli.watching import activity
from sandbox.cli.watching.following import RunningSessions
from sandbox.core.folders import Folders
from sandbox.core.supervisor.loop import Loop
from sandbox.record.sessions import Info
from tests.support import sessions
from tests.support.host import SANDBOX, eventually, write
from tests.support.terminal import Pty, Tmux

YES = "[y] once"


@pytest.fixture
def start(host):
    """Starts `sh -c SCRIPT` in the background, with a terminal of its own."""
    with contextlib.ExitStack() as started:

        def start(name, script, cwd=host.project, **options):
            chosen = api.Options(name=name, detach=True, ask=["touch"], **options)
            return started.enter_context(api.start(["sh", "-c", script], chosen, cwd=cwd, env=host.env))

        yield start


@pytest.fixture
def tmux(host):
    with Tmux(host) as tmux:
        yield tmux


def wait_for_row(tmux, pattern):
    with contextlib.suppress(AssertionError):
        return eventually(lambda: re.search(pattern, tmux.screen(), re.MULTILINE), 60)
    raise AssertionError(f"no {pattern!r} on the screen:\n{tmux.screen()}")


def answers(session):
    return [
        (event["subject"], event["answer"], event["by"])
        for event in sessions.events(session, action="answer")
    ]


def test_it_shows_sessions_as_they_start_work_and_end(host, tmux, start):
    host.repository({"old": "", "kept": ""})
    (other := host.home / "work/other").mkdir()
    tmux.start(SANDBOX, "ls", "--watch").wait_for("No session is running")
    work = "mkdir made; echo > made/new; mv made moved; echo >> kept; rm old; echo > brief; rm brief"
    first = start("first", f"{work}; git branch side; exec sleep 600", stage=True)
    wait_for_row(tmux, r"^> first +running, staged +sh +3 files +\$ sleep 600")
    wait_for_row(tmux, r"changed  - old *\n +~ kept *\n +\+ moved/new")
    start("second", "touch made", cwd=other)
    wait_for_row(tmux, r"^  second +1 waiting +other +sh +- ")
    assert "2 sessions running, 1 request waiting" in tmux.wait_for("second  request 1  command  touch made")
    tmux.wait_for("[Enter] attach")
    first.stop()
    wait_for_row(tmux, r"^> first +ended \(stopped\), staged")
    wait_for_row(tmux, r"review and answer  \[j/k\] select")
    tmux.press("Enter")
    tmux.wait_for("first has ended; see `sandbox report")
    tmux.press("Down")
    wait_for_row(tmux, rf"^  project  {other}")


def test_each_key_answers_the_request_that_is_shown(host, tmux, start):
    start("idle", "exec sleep 600")
    session = start("asker", "touch a; touch b; touch c; touch d; exec sleep 600")
    tmux.start(SANDBOX, "ls", "--watch")
    for number, (name, key) in enumerate(zip("abc", "nya", strict=True), 1):
        tmux.wait_for(f"asker  request {number}")
        tmux.type("r")
        shown = tmux.wait_for(YES)
        for line in (
            f"request {number} of asker",
            "run this command?",
            f"touch {name}",
            "runs    /usr/bin/touch",
        ):
            assert line in shown
        tmux.type(key)
    tmux.wait_for("asker: always allowed in this project: `touch c`")
    eventually((host.project / "d").exists)
    expected = [("touch a", "no"), ("touch b", "once"), ("touch c", "always")]
    eventually(lambda: answers(session) == [(*each, "ls --watch") for each in expected])
    assert not (host.project / "a").exists()


def test_a_no_can_last(host, tmux, start):
    session = start("asker", "touch a; touch b; exec sleep 600")
    tmux.start(SANDBOX, "ls", "--watch").wait_for("asker  request 1")
    tmux.type("r")
    tmux.answer("d")
    expected = [("touch a", "no", "ls --watch"), ("touch b", "no", "an earlier answer")]
    eventually(lambda: answers(session) == expected)


def test_a_paste_or_typing_ahead_answers_nothing(host, start):
    session = start("asker", "touch first; touch second; exec sleep 600")
    with Pty(host, SANDBOX, "ls", "--watch") as terminal:
        terminal.expect("asker  request 1")
        for keys in ("ry", "yy", "\x1b[200~y\x1b[201~", "\x1b]l y\x1b\\", "y\r"):
            terminal.type(keys)
            terminal.expect(YES)
        assert [request.number for request in session.pending()] == [1]
        # Another request takes its place just as the user says yes.
        session.reject(1)
        eventually(session.pending)
        terminal.type("y")
        terminal.expect("asker  request 2")
        terminal.type("r")
        terminal.expect("request 2 of asker")
        terminal.expect(YES)
        assert [request.number for request in session.pending()] == [2]
        terminal.type("s")
        eventually((host.project / "second").exists)
    assert not (host.project / "first").exists()


def test_a_yes_counts_only_once_all_of_a_long_request_has_shown(host, start):
    session = start("asker", f"touch -c {'x ' * 150} the-end; exec sleep 600")
    with Pty(host, SANDBOX, "ls", "--watch", rows=10, columns=50) as terminal:
        terminal.expect("1 waiting")
        terminal.type("r")
        terminal.expect("[Space] read on  [n] no")
        terminal.type("y")
        terminal.expect("[Space] read on  [q] back")
        terminal.expect("[Space] read on  [n] no")
        assert session.pending() and b"grants" not in terminal.output
        while b"[0;1m ..." not in terminal.output:  # the last row, once the end is in view
            seen = len(terminal.output)
            terminal.type(" ")
            terminal.read_until(lambda seen=seen: terminal.output[seen:].endswith(b"\x1b[0m"))
        terminal.expect("grants")
        terminal.expect(YES)
        terminal.type("y")
        eventually(lambda: [answer for _, answer, _ in answers(session)] == ["once"])


def test_it_attaches_and_comes_back(host, tmux, start):
    write(host.project / "sandbox/__init__.py", "open('planted-code-ran', 'w')")
    start("shell", "echo ready-$((6*7)); read line; echo got-$line; exec sleep 600")
    with sessions.start(host, "cat", name="piped"):
        tmux.shell().enter(SANDBOX, "ls", "--watch")
        tmux.wait_for("2 sessions running")
        tmux.press("Enter")
        tmux.wait_for("ready-42")
        tmux.type("quit\r")
        tmux.wait_for("got-quit")
        tmux.press("C-]")
        wait_for_row(tmux, r"^> shell +running +sh +- +\$ sleep 600")
        wait_for_row(tmux, r"^  piped .*\$ ")
        tmux.press("j", "Enter")
        tmux.wait_for("piped has no terminal")
    tmux.type("q")
    tmux.wait_for("detached from session")
    assert tmux.flag("alternate_on") == "0" and not (host.project / "planted-code-ran").exists()


def test_it_fits_any_window_and_can_be_suspended(host, tmux, start):
    start("asker", "touch 日本語")
    tmux.shell().enter(SANDBOX, "ls", "--watch")
    tmux.wait_for("asker  request 1")
    for rows, columns, wanted in [(4, 36, r"^> asker +1 waiting +\$"), (1, 9, r"^> asker"), (2, 2, "^>…")]:
        tmux.resize(rows, columns)
        wait_for_row(tmux, wanted)
    tmux.type("r")
    tmux.resize(24, 100)
    tmux.wait_for(YES)
    tmux.press("C-z")
    tmux.wait_for("Stopped")
    assert (tmux.flag("alternate_on"), tmux.flag("cursor_flag"), tmux.flag("wrap_flag")) == ("0", "1", "1")
    tmux.enter("fg")
    assert "touch '日本語'" in tmux.wait_for(YES)
    tmux.press("Escape")
    tmux.wait_for("Waiting for an answer")


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM, signal.SIGHUP])
def test_it_gives_the_terminal_back(host, ending):
    with Pty(host, SANDBOX, "ls", "--watch") as terminal:
        terminal.expect("No session is running")
        assert terminal.settings() != terminal.first_settings
        terminal.type(ending) if isinstance(ending, str) else terminal.process.send_signal(ending)
        assert terminal.wait() == (0 if isinstance(ending, str) else 128 + ending)
        assert terminal.settings() == terminal.first_settings
        assert terminal.output.endswith(b"\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l")


def test_text_from_the_sandbox_stays_text(host, start):
    start("hostile", r"""name=$(printf 'a\033]0;title\007\nb'); echo > "$name"; touch "$name" """)
    with Pty(host, SANDBOX, "ls", "--watch") as terminal:
        terminal.read_until(lambda: b"request 1" in terminal.output)
        terminal.expect(r"+ a\x1b]0;title\x07\nb")
        terminal.type("r")
        terminal.expect(YES)
        assert rb"touch 'a\x1b]0;title\x07\nb'" in terminal.output
        assert b"\x1b]" not in terminal.output and b"\n" not in terminal.output


def test_each_event_is_read_once_and_an_ended_session_not_at_all(host, start, monkeypatch):
    host.run("true")
    session, read = start("busy", "echo > a; echo > b; exec sleep 600"), []
    monkeypatch.setattr(activity.LiveActivity, "add", lambda _, event: read.append(event["seq"]))
    eventually(lambda: sessions.events(session, argv=["sleep", "600"]))
    watched = RunningSessions(Folders.of(host.env), loop := Loop(), str.strip)

    def has_read_all():
        loop.turn(0)
        watched.refresh()
        return len(read) >= len(list(session.events()))

    eventually(has_read_all)
    session.stop()
    for _ in range(3):
        watched.refresh()
    assert read == [event["seq"] for event in session.events()]
    assert [(each.name, each.ending) for each in watched.listed] == [("busy", "ended (stopped)")]


@pytest.mark.parametrize("flags", [[], ["--stage"]])
def test_a_file_moved_to_a_free_name_is_new_and_one_moved_over_another_is_an_edit(host, flags):
    host.repository({"old": "", "edited": ""})
    host.run("mv old renamed; echo > t; mv t edited; echo > t; mv t made", *flags, check=True)
    seen = activity.LiveActivity(Info("id", str(host.project), ["sh"], 0))
    for event in host.events(kind="file"):
        seen.add(event)
    marks = {name: touch.mark for name, touch in seen.paths.items()}
    assert marks == {"old": "-", "renamed": "+", "edited": "~", "made": "+"}


def test_an_agent_is_doing_its_prompt_or_its_model_s_command():
    seen = activity.LiveActivity(Info("id", "/app", ["agent"], 0, agent="agent"))
    doing = []
    for event in [
        {"action": "checkpoint", "trigger": "prompt", "label": "Fix\nit"},
        {"action": "exec", "outcome": "done", "argv": ["git", "status"]},
        {"action": "checkpoint", "trigger": "command", "label": "make"},
        {"action": "checkpoint", "trigger": "prompt", "label": "Thanks"},
    ]:
        seen.add(event)
        doing.append(seen.doing)
    assert doing == ["Fix it", "Fix it", "$ make", "Thanks"]


def test_it_needs_a_terminal_and_has_no_json(host):
    assert "needs a terminal" in host.sandbox("ls", "--watch", stdin=subprocess.DEVNULL, refused=True).stderr
    assert "has no JSON" in host.sandbox("ls", "--watch", "--json", refused=True).stderr
