"""The rewind key, in real terminals."""

import time

from sandbox.terminal.prompt import QUIET_SECONDS
from tests.support.host import SANDBOX, eventually, write
from tests.support.terminal import Pty, Tmux

KEY = "\x1e"
LIST, ARMED, RETURN = "what changed after each", "[y] change", "[Enter] return"
SHELL = ("env", "PS1=in> ", "bash", "--norc", "--noprofile")

# A full-screen program under the kitty protocol, which never redraws, and logs the keys that it gets.
FULL_SCREEN = r"""
import os, tty
tty.setraw(0)
open("a", "w").write("wrecked\n")
os.write(1, b"\x1b[?1049h\x1b[>1u\x1b[?2004h\x1b[5;5Hthe program's screen")
while (keys := os.read(0, 100)) != b"x":
    os.write(1, b"\x1b[7;1Hgot " + repr(keys).encode())
"""


def run_inside(tmux, line):
    """The mark that follows is not in the line as it is typed."""
    run_inside.count = getattr(run_inside, "count", 0) + 1
    tmux.type(f"{line}; echo done$(({run_inside.count})).\r")
    tmux.wait_for(f"done{run_inside.count}.")


def test_it_lists_shows_a_diff_rewinds_and_gives_the_screen_back(host):
    a = write(host.project / "a", "first\n")
    with Tmux(host).start(SANDBOX, "run", *SHELL) as tmux:
        tmux.wait_for("in>")
        run_inside(tmux, "echo good > a")
        host.sandbox("checkpoint", "--label", "safe \x1b[2J here", check=True)
        run_inside(tmux, r"printf 'bad\033[2J\n' > a; echo > $'new\e[2J'")
        before = tmux.wait_for("in>")

        tmux.press("C-^")
        assert r"safe \x1b[2J here" in tmux.wait_for(LIST)
        choose(tmux, "safe")
        tmux.type("\r\t")
        assert "-good" in tmux.wait_for(r"+bad\x1b[2J")
        tmux.resize(6, 30)
        eventually(lambda: tmux.screen().splitlines()[-1].startswith(" [r] rewind"))
        tmux.resize(24, 100)
        tmux.type("ry")  # too soon to count
        assert r"new\x1b[2J" in tmux.wait_for(ARMED) and "bad" in a.read_text()
        tmux.type("y")
        tmux.wait_for(RETURN)
        assert [path.read_text() for path in host.project.iterdir()] == ["good\n"]
        tmux.press("Enter")
        eventually(lambda: tmux.screen().split() == before.split())
        assert (tmux.flag("alternate_on"), tmux.flag("cursor_flag"), tmux.flag("wrap_flag")) == (
            "0",
            "1",
            "1",
        )

        tmux.press("C-^")
        tmux.wait_for(LIST)
        tmux.type("u")
        tmux.wait_for(ARMED)
        tmux.type("y")
        tmux.wait_for(RETURN)
        assert "bad" in a.read_text()
        tmux.press("Escape")
        tmux.wait_for("in>")
        run_inside(tmux, "echo on > a")
        assert a.read_text() == "on\n"


def choose(tmux, label):
    """Moves the cursor to the first checkpoint whose row holds `label`."""
    rows = tmux.wait_for(label).splitlines()[1:]
    tmux.press("Home", *["Down"] * next(place for place, row in enumerate(rows) if label in row))
    eventually(lambda: any(row.startswith(">") and label in row for row in tmux.screen().splitlines()))


def test_under_attach_the_users_edit_is_refused_until_forced_and_read_only_has_no_key(host):
    a = write(host.project / "a", "first\n")
    write(host.config / "config.toml", '[session]\nrewind_key = "ctrl-g"\n')
    host.sandbox("run", "-d", "python3", "-c", FULL_SCREEN, check=True)
    with Pty(host, SANDBOX, "attach", "--read-only") as watcher, Pty(host, SANDBOX, "attach") as terminal:
        watcher.expect("the program's screen")
        watcher.type("\x07")
        terminal.expect("the program's screen")
        terminal.type(KEY)
        watcher.expect(r"got b'\x1e'")
        assert LIST.encode() not in watcher.output

        a.write_text("mine\n")
        terminal.type("\x1b[103;5u")
        terminal.expect("\x1b[<1u")
        terminal.expect(LIST)
        terminal.type("gr")
        terminal.expect("[f] overwrite")
        terminal.type("f")
        terminal.expect(ARMED)
        assert a.read_text() == "mine\n"
        terminal.type("y")
        terminal.expect(RETURN)
        assert a.read_text() == "first\n"
        terminal.type("\r")
        for restored in ("the program's screen", "\x1b[>1u", "\x1b[?2004h"):
            terminal.expect(restored)

        terminal.type("\x07")
        terminal.expect(LIST)
        terminal.type("\x1d")
        assert terminal.wait() == 0 and terminal.settings() == terminal.first_settings
        while watcher.read():
            pass
        assert watcher.output.count(b"got ") == 1


def test_a_session_with_no_way_back_says_so_and_the_key_can_be_left_to_the_program(host):
    with Pty(
        host, SANDBOX, "run", "--stage", "sh", "-c", "echo ready; read line; echo got $line"
    ) as terminal:
        terminal.expect("ready")
        terminal.type(KEY)
        terminal.expect("is staged")
        terminal.type("\r")
        terminal.expect("\x1b[?1049l")
        terminal.type("on\r")
        terminal.expect("got on")
        assert terminal.wait() == 0
    write(host.config / "config.toml", '[session]\nrewind_key = "none"\n')
    with Pty(host, SANDBOX, "run", "sh", "-c", "stty raw; echo ready; head -c 1 | od -c") as terminal:
        terminal.expect("ready")
        terminal.type(KEY)
        terminal.expect("036")


def test_nothing_inside_opens_or_answers_it(host):
    a = write(host.project / "a", "first\n")
    script = r"""
        echo wrecked > a; stty raw -echo; printf '\036\033[54;5ur y printed'
        python3 -c 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b"\x1e")' 2>/dev/null
        echo tried; head -c 21 > /tmp/sent; echo passed on
        until [ -e asked ]; do sleep 0.05; done
        printf 'y\033[2Jforged'; touch forged; head -c 6 | od -c; cat"""
    with Pty(host, SANDBOX, "run", "sh", "-c", script) as terminal:
        terminal.expect("tried")
        terminal.type(f"\x1b[200~{KEY}\x1b[201~\x1b]l{KEY}ry\x1b\\")
        terminal.expect("passed on")
        assert LIST.encode() not in terminal.output

        terminal.type(KEY)
        terminal.expect(LIST)
        terminal.type("gr")
        terminal.expect(ARMED)
        write(host.project / "asked", "")
        eventually((host.project / "forged").exists)
        terminal.type("\x1b]l")  # a title that the program chose, which comes in parts
        terminal.expect("...")
        terminal.type("y")
        terminal.type("\x1b\\")
        terminal.expect(ARMED)
        terminal.type("\x1b[200~y\x1b[201~")
        terminal.expect(ARMED)
        assert a.read_text() == "wrecked\n" and b"[2Jforged" not in terminal.output
        terminal.type("\x03")
        terminal.expect("forged")
        terminal.expect("033   ]   l   y")  # the program still gets its answer


def test_a_request_waits_behind_it_and_the_session_may_end_meanwhile(host):
    a = write(host.project / "a", "first\n")
    script = "echo wrecked > a; echo ready; until [ -e go ]; do sleep 0.05; done; "
    script += "/bin/echo asked; echo turned down; sleep 600"
    with Pty(host, SANDBOX, "run", "--ask", "echo asked", "sh", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.type(KEY)
        terminal.expect(LIST)
        write(host.project / "go", "")
        terminal.expect("1 request waiting")
        time.sleep(QUIET_SECONDS)
        terminal.type("y")
        terminal.type("q")
        terminal.answer("n")
        terminal.expect("turned down")

        terminal.type(KEY)
        terminal.expect(LIST)
        terminal.type("gr")
        terminal.expect(ARMED)
        host.sandbox("stop", check=True)
        terminal.expect("\x1b[?1049l")
        terminal.expect("the session has ended")
        assert terminal.wait() == 143 and terminal.settings() == terminal.first_settings
    assert a.read_text() == "wrecked\n"
