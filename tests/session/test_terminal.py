"""On a terminal, the command has a pseudo-terminal of its own, and job control works."""

import os
import signal

import pytest

from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import latest, start, survivors
from tests.support.terminal import Pty, Tmux


def run(host, script, *flags, **options):
    return Pty(host, SANDBOX, "run", "-q", *flags, "sh", "-c", script, **options)


def in_shell(host, line):
    return Pty(host, "bash", "-c", line.replace("RUN", f"{SANDBOX} run -q"))


def test_output_is_exact_and_the_terminal_is_restored(host):
    with run(host, "seq 50000; exit 3") as terminal:
        assert terminal.wait() == 3
        assert terminal.output == "".join(f"{n}\r\n" for n in range(1, 50001)).encode()
        assert terminal.settings() == terminal.first_settings


def test_no_descriptor_of_the_real_terminal_enters_the_sandbox(host):
    with run(host, "echo ready; read line") as terminal:
        terminal.expect("ready")
        real = os.fstat(terminal.slave)
        holders = {
            process.pid
            for process in survivors(host)
            if process.name() in ("sh", "bwrap", "sandbox") and _holds(process.pid, real)
        }
        client = terminal.process.pid
        # The supervisor has it too, to restore it if the client is killed.
        assert client in holders
        assert all(process.name() == "sandbox" for process in survivors(host) if process.pid in holders)
        terminal.type("\r")
        assert terminal.wait() == 0


def test_the_supervisor_lets_go_of_a_terminal_once_its_exec_has_ended(host):
    with (
        start(host, "cat"),
        Pty(host, SANDBOX, "exec", "--", "sh", "-c", "echo ready; read line") as terminal,
    ):
        terminal.expect("ready")
        real = os.fstat(terminal.slave)

        def holders():
            return [process for process in survivors(host) if _holds(process.pid, real)]

        eventually(lambda: len(holders()) == 2)
        terminal.type("\r")
        assert terminal.wait() == 0
        assert not holders()


def _holds(pid, terminal):
    folder = f"/proc/{pid}/fd"
    return os.access(folder, os.R_OK) and any(
        os.path.samestat(os.stat(f"{folder}/{fd}"), terminal) for fd in os.listdir(folder)
    )


def test_a_resize_reaches_the_command(host):
    script = "trap 'stty size' WINCH; stty size; until read line; do :; done"
    with run(host, script, rows=30, columns=90) as terminal:
        terminal.expect("30 90")
        terminal.resize(41, 132)
        terminal.expect("41 132")
        terminal.type("\r")
        assert terminal.wait() == 0


@pytest.mark.parametrize("line", ["exec RUN sh job", "exec RUN sh job </dev/null"])
def test_ctrl_c_is_delivered_once_and_the_sandbox_lives(host, line):
    write(
        host.project / "job",
        "trap 'echo caught' INT; echo ready; until test -e end; do sleep 0.05; done; true",
    )
    with in_shell(host, line) as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect("caught")
        write(host.project / "end", "")
        assert terminal.wait() == 0
        assert terminal.output.count(b"caught") == 1


def test_ctrl_c_ends_a_command_that_does_not_handle_it(host):
    with run(host, "echo ready; exec cat") as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        assert terminal.wait() == 130


def test_keys_typed_ahead_reach_the_command(host):
    with run(host, "cat > typed") as terminal:
        terminal.type("early\n\x04")
        assert terminal.wait() == 0
    assert (host.project / "typed").read_text() == "early\n"


@pytest.mark.parametrize("stop", ["", "kill -STOP $$;", "kill -TSTP 0;"])
def test_a_stopped_command_returns_to_the_shell_and_fg_resumes_it(host, stop):
    write(host.project / "job", f"echo ready; {stop} read line; echo got $line; exit 4")
    with Pty(host, "bash", "--norc", "-i", env={"PS1": "prompt> "}) as terminal:
        terminal.type(f"{SANDBOX} run -q sh job\r")
        terminal.expect("ready")
        terminal.type("" if stop else "\x1a")
        terminal.expect("Stopped")
        terminal.expect("prompt> ")
        terminal.type("fg; echo status $?\r")
        terminal.expect("sh job")
        terminal.type("more\n")
        terminal.expect("got more")
        terminal.expect("status 4")


def test_a_shell_inside_has_job_control(host):
    with Pty(host, SANDBOX, "run", "-q", "bash", "--norc", "-i") as terminal:
        terminal.type("sh -c 'echo ready$((1+1)); exec sleep 600'\r")
        terminal.expect("ready2")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("kill -9 %1; wait; exit 5\rexit 5\r")
        assert terminal.wait() == 5


def test_a_background_run_leaves_the_keyboard_to_the_shell(host):
    write(host.project / "job", "echo ready; read line; echo got $line")
    with Pty(host, "bash", "--norc", "-i") as terminal:
        terminal.type(f"{SANDBOX} run -q sh job &\r")
        terminal.expect("ready")
        terminal.type("jobs\r")
        terminal.expect("Running")
        terminal.type("fg\r")
        terminal.expect("sh job\r")
        terminal.type("more\n")
        terminal.expect("got more")


def test_redirected_streams_pass_untouched_beside_a_terminal(host):
    write(host.project / "job", "cat; for n in 0 1 2; do test -t $n && echo tty $n >&2; done; true")
    with in_shell(host, r"printf 'a\r\n\4b' | RUN sh job > out") as terminal:
        assert terminal.wait() == 0
        assert terminal.output == b"tty 2\r\n"
    assert (host.project / "out").read_bytes() == b"a\r\n\4b"


def test_a_neighbour_in_a_pipeline_keeps_the_keyboard(host):
    write(host.project / "job", "echo ready; until test -e end; do sleep 0.05; done")
    neighbour = "{ read word; echo $word; read keys </dev/tty; echo neighbour got $keys; touch end; }"
    with in_shell(host, f"RUN sh job | {neighbour}") as terminal:
        terminal.expect("ready")
        assert terminal.settings() == terminal.first_settings
        terminal.type("these\r")
        terminal.expect("neighbour got these")
        assert terminal.wait() == 0


@pytest.mark.parametrize(
    "line",
    [
        "RUN sh -c 'echo ready; read keys; echo got $keys' | cat",
        "echo | RUN sh -c 'echo ready; read keys </dev/tty; echo got $keys'",
        "RUN bash -c 'echo ready; until read -t 0; do sleep 0.05; done; read keys; echo got $keys' | cat",
    ],
)
def test_a_command_in_a_pipeline_gets_the_keyboard_when_it_reads(host, line):
    with in_shell(host, line) as terminal:
        terminal.expect("ready")
        terminal.type("these\r")
        terminal.expect("got these")
        assert terminal.wait() == 0
        assert terminal.settings() == terminal.first_settings


FULL_SCREEN = r"printf '\033[?1049h\033[?25l\033[?1000h\033[?1h\033[3;9rdrawn'; exec sleep 600"
FLAGS = ("alternate_on", "cursor_flag", "mouse_any_flag", "keypad_cursor_flag", "scroll_region_upper")


@pytest.mark.parametrize("leave", ["detach", "kill the command", "kill the client", "kill the supervisor"])
def test_leaving_restores_the_terminal_however_it_happens(host, leave):
    write(host.project / "job", FULL_SCREEN)
    # Not an interactive shell, which would repair the terminal's settings by itself.
    with Tmux(host) as tmux:
        tmux.start("sh", "-c", f"stty -g > before; {SANDBOX} run -q sh job; echo back; exec sleep 600")
        tmux.wait_for("drawn")
        assert [tmux.flag(name) for name in FLAGS] == ["1", "0", "1", "1", "2"]
        shell = next(p for p in survivors(host) if p.pid == int(tmux.flag("pane_pid")))
        client = shell.children()[0]
        {
            "detach": lambda: tmux.press("C-]"),
            "kill the command": lambda: latest(host).send_signal(signal.SIGKILL),
            "kill the client": client.kill,
            "kill the supervisor": client.children()[0].kill,
        }[leave]()
        eventually(lambda: [tmux.flag(name) for name in FLAGS] == ["0", "1", "0", "0", "0"])
        before = (host.project / "before").read_text()
        eventually(lambda: host.outside("stty", "-g", "-F", tmux.flag("pane_tty")).stdout == before)
