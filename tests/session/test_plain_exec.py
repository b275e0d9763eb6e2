"""With no terminal, `sandbox run` behaves as the command alone would."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest

from sandbox.core.folders import Folders
from sandbox.record import sessions
from tests.support.host import SANDBOX, eventually
from tests.support.sessions import latest, survivors

pytestmark = pytest.mark.new_interpreter

ODD_WORDS = ["", " a b ", "--help", "-q", "$HOME", "*", "new\nline", "caf\udce9", "'\"", "--"]


def test_input_output_and_arguments_pass_untouched(host):
    data = bytes(range(256)) * 4000
    script = 'printf "[%s]" "$@" >&2; cat; exit 7'
    options = {"input": data, "errors": None}
    inside = host.sandbox("run", "-q", "sh", "-c", script, "sh", *ODD_WORDS, **options)
    outside = host.outside("sh", "-c", script, "sh", *ODD_WORDS, **options)
    assert (inside.returncode, inside.stdout, inside.stderr) == (7, data, outside.stderr)


def test_input_that_the_command_does_not_read_is_left_for_the_next_reader(host):
    script = f"{SANDBOX} run -q sh -c 'read first; echo in $first'; cat"
    assert host.outside("sh", "-c", script, input="1\n2\n").stdout == "in 1\n2\n"


def test_the_summary_goes_to_standard_error(host):
    result = host.run("echo out")
    assert result.stdout == "out\n"
    assert result.stderr.startswith("sandbox: sh exited 0")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["sh", "-c", "kill -TERM $$"], 143, "143"),
        (["no-such-command"], 127, "no-such-command"),
        (["/etc/passwd"], 126, "/etc/passwd"),
        (["--alow", "ls", "true"], 125, "did you mean --allow?"),
        (["--publish", "web", "true"], 125, "--publish: 'web'"),
        (["--timeout"], 125, "--timeout needs a value"),
        ([], 125, "needs a command"),
    ],
)
def test_exit_statuses(host, words, status, said):
    result = host.sandbox("run", *words, refused=status in (125, 126, 127))
    assert (result.returncode, result.stdout) == (status, "")
    assert said in result.stderr


def test_closed_standard_streams_are_no_obstacle(host):
    host.outside("sh", "-c", f"{SANDBOX} run touch made <&- >&- 2>&-", check=True)
    assert (host.project / "made").exists()


def test_a_reader_that_leaves_ends_the_writer_by_sigpipe(host):
    result = host.outside("bash", "-c", f"{SANDBOX} run -q yes | head -1; echo ${{PIPESTATUS[0]}}")
    assert (result.stdout, result.stderr) == ("y\n141\n", "")


def test_neither_client_nor_supervisor_holds_a_pipe_of_the_callers(host):
    reader, writer = os.pipe()
    client = host.start("run", "sh", "-c", "echo ready; read line", pass_fds=[writer])
    os.close(writer)
    assert client.stdout.readline() == "ready\n"
    assert os.read(reader, 1) == b""
    pipes = {os.readlink(f"/proc/self/fd/{stream.fileno()}") for stream in (client.stdin, client.stdout)}
    for pid in (client.pid, psutil.Process(client.pid).children()[0].pid):
        assert not pipes & {os.readlink(f"/proc/{pid}/fd/{fd}") for fd in range(3)}
    client.communicate("\n")


def test_a_double_forked_child_ends_and_the_pipe_closes(host):
    result = host.run("(setsid sleep 600 &); echo started", "-q")
    assert result.stdout == "started\n"
    assert survivors(host) == []
    assert not (host.state / "sessions" / latest(host).id / "control").exists()


def test_signals_to_the_client_reach_the_command(host):
    names = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2"]
    traps = "".join(f"trap 'echo {name}' {name}; " for name in names)
    client = host.start("run", "-q", "sh", "-c", f"{traps} echo ready; until read line; do :; done; exit 3")
    assert client.stdout.readline() == "ready\n"
    for name in names:
        client.send_signal(signal.Signals[f"SIG{name}"])
        assert client.stdout.readline() == f"{name}\n"
    assert client.communicate("\n") == ("", "")
    assert client.returncode == 3


def test_stopping_the_client_stops_the_command_until_it_goes_on(host):
    client = host.start("run", "-q", "cat", process_group=0)
    print("ready", file=client.stdin, flush=True)
    client.stdout.readline()
    (cat,) = [process for process in survivors(host) if process.name() == "cat"]
    client.send_signal(signal.SIGTSTP)
    eventually(lambda: cat.status() == psutil.Process(client.pid).status() == psutil.STATUS_STOPPED)
    client.send_signal(signal.SIGCONT)
    assert client.communicate("again\n")[0] == "again\n"


def test_a_run_with_no_terminal_ends_with_its_caller(host):
    client = host.start("run", "sh", "-c", "trap '' TERM HUP; echo ready; sleep 600")
    client.stdout.readline()
    assert survivors(host)
    client.kill()
    client.communicate()
    assert latest(host).wait().reason == "hangup"
    eventually(lambda: not survivors(host))


def test_a_killed_supervisor_takes_the_tree_with_it(host):
    client = host.start("run", "sh", "-c", "echo ready; sleep 600", aborted=True)
    client.stdout.readline()
    psutil.Process(client.pid).children()[0].kill()
    assert "supervisor died" in client.communicate()[1]
    assert client.returncode == 125
    eventually(lambda: not survivors(host))


def test_a_launcher_killed_as_it_starts_leaves_no_survivor_and_no_litter(host):
    """200 kills come 0 to 50 ms after the start, and 30 more are spread over a whole launch."""
    began = time.monotonic()
    host.sandbox("run", "true", check=True)
    whole_launch = min(time.monotonic() - began, 0.5)
    for delay in [0.05 * n / 200 for n in range(200)] + [whole_launch * n / 25 for n in range(30)]:
        client = host.start("run", "sleep", "600", stdin=subprocess.DEVNULL)
        time.sleep(delay)
        client.kill()
        client.communicate(timeout=60)
    eventually(lambda: not survivors(host))
    assert os.listdir(host.project) == []
    assert list(host.state.glob("sessions/*/control")) == []
    assert {folder.state() for folder, _ in sessions.every(Folders.of(host.env))} == {"ended"}


def test_a_long_state_path_does_not_break_the_control_socket(host):
    host.env["XDG_STATE_HOME"] = str(host.root / ("long" * 40))
    session = host.sandbox("run", "-d", "sleep", "600", check=True).stdout.strip()
    assert json.loads(host.sandbox("pending", session, "--json", check=True).stdout) == []
    assert "status 143" in host.sandbox("stop", check=True).stdout
