"""Where a wall or a guard could give way: load, locked folders, and calls off the usual path."""

import errno
import os
import shutil
import socket
import textwrap

import psutil
import pytest

from tests.support.host import PYTHON, eventually, write
from tests.support.sessions import events, start, status_of
from tests.support.workers import altered

SYSTEM_PYTHON = os.path.realpath(PYTHON)


def python(host, code, *flags, **options):
    return host.sandbox("run", *flags, SYSTEM_PYTHON, "-c", textwrap.dedent(code), **options)


@pytest.mark.parametrize("load", ["", "while :; do : > beat; done &"], ids=["idle", "busy"])
def test_a_replaced_secret_is_hidden_again_every_time(host, load):
    write(host.project / ".env", "A=0")
    with start(host, "sh") as session:
        assert status_of(session, f"{load} true") == 0
        for round_ in range(1, 17):
            write(host.project / ".env.new", f"A={round_}").rename(host.project / ".env")
            eventually(lambda: status_of(session, "grep A= .env") == 1)
        eventually(lambda: len(events(session, action="gap")) >= 16)
    assert (host.project / ".env").read_text() == "A=16"


def test_a_secret_below_a_locked_folder_is_hidden_again_too(host):
    secret = write(host.project / "config/.env", "A=0")
    client = host.start("run", "sh", "-c", "echo ready; read line; chmod 755 config; cat config/.env")
    client.stdout.readline()
    (supervisor,) = psutil.Process(client.pid).children()
    supervisor.suspend()
    try:
        write(host.project / "new", "A=1").rename(secret)
        secret.parent.chmod(0)
    finally:
        supervisor.resume()
    eventually(lambda: host.events(action="gap"))
    assert client.communicate("\n")[0] == "" and secret.read_text() == "A=1"


def test_a_secret_that_the_host_replaces_with_a_link_is_hidden_where_that_leads(host):
    write(host.project / ".env", "A=0")
    with start(host, "sh") as session:
        write(host.project / "envs/prod", "A=1")
        (host.project / "new").symlink_to("envs/prod")
        assert status_of(session, "grep A= new") == 0
        (host.project / "new").rename(host.project / ".env")
        eventually(lambda: events(session, action="gap"))
        assert status_of(session, "grep A= .env envs/prod") == 1
    assert (host.project / ".env").read_text() == "A=1"


def test_a_hidden_folder_that_the_host_makes_again_is_not_committed_as_deleted(host):
    host.repository({"a": "", "secrets/key": "made up"})
    with start(host, "sh", hide=["secrets"]) as session:
        shutil.rmtree(host.project / "secrets")
        host.git("checkout", "secrets")
        eventually(lambda: events(session, action="gap"))
        assert status_of(session, "echo x > a; git commit -qam a 2>&1") == 0
    assert host.git("show", "--format=", "--name-only") == "a\n"


def test_an_open_for_a_new_folder_makes_no_protected_file(host):
    result = python(host, "import os; os.open('.envrc', os.O_CREAT | os.O_DIRECTORY)")
    assert "Invalid argument" in result.stderr and not (host.project / ".envrc").exists()


def test_a_burst_of_replacements_does_not_end_the_session(host):
    write(host.project / ".env", "A=0")
    with start(host, "sh") as session:
        for round_ in range(2000):
            write(host.project / "new", f"A={round_}").rename(host.project / ".env")
        eventually(lambda: status_of(session, "grep A= .env") == 1)
        assert session.poll() is None


def test_a_refusal_among_many_processes(host):
    script = "for n in $(seq 600); do sleep 600 & done; touch made; echo status $?"
    result = host.run(script, "--deny", "touch", check=True)
    assert result.stdout == "status 126\n" and "blocked `touch made`" in result.stderr
    assert not (host.project / "made").exists()


def test_a_caller_with_many_open_files(host):
    crowd = "import os, sys; [os.set_inheritable(os.open('/dev/null', 0), True) for _ in range(1100)]"
    under = ["prlimit", "--nofile=2048", PYTHON, "-c", f"{crowd}; os.execv(sys.argv[1], sys.argv[1:])"]
    assert host.run("echo ran", "--net", "allowlist", under=under, check=True).stdout == "ran\n"


SENDS = {
    "sendto": "client.sendto(b'x', address)",
    "sendmsg": "client.sendmsg([b'x'], [], 0, address)",
    # The second of two messages has the address.
    "sendmmsg": """
libc, data = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(b'x', 1)
vector = (ctypes.c_uint64 * 2)(ctypes.addressof(data), 1)
own = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); own.bind(b'\\0own')
names = [ctypes.create_string_buffer(b'\\1\\0' + name) for name in (b'\\0own', address.encode())]
at = ctypes.addressof
headers = b''.join(struct.pack('PIPN32x', at(name), len(name) - 1, at(vector), 1) for name in names)
assert libc.sendmmsg(client.fileno(), ctypes.create_string_buffer(headers), 2, 0) == 2""",
}


@pytest.mark.parametrize("call", SENDS)
def test_a_datagram_to_a_host_socket_is_refused_as_a_connection_is(host, call):
    (shown := host.root / "shown").mkdir()
    code = f"import ctypes, socket, struct\naddress = {str(shown / 's')!r}\n"
    code += f"client = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)\n{SENDS[call]}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as server:
        server.bind(str(shown / "s"))
        host.outside(PYTHON, "-c", code, check=True)
        assert server.recv(9) == b"x"
        assert python(host, code, "--read", shown).returncode == 1
        with pytest.raises(BlockingIOError):
            server.recv(9)
    assert host.events(action="connect", outcome="blocked", path=str(shown / "s"))


@pytest.mark.parametrize("net", ["none", "allowlist"])
@pytest.mark.parametrize(
    "send",
    [
        "socket(type=SOCK_DGRAM).sendto(b'x', address)",
        "socket(type=SOCK_DGRAM).sendmsg([b'x'], [], 0, address)",
        "socket().sendto(b'x', MSG_FASTOPEN, address)",
    ],
    ids=["udp", "udp by sendmsg", "fast open"],
)
def test_what_is_sent_out_with_no_connect_is_refused_and_recorded(host, net, send):
    result = python(host, f"from socket import *; address = ('192.88.99.7', 4000); {send}", "--net", net)
    assert result.returncode == 1
    (refusal,) = host.events(action="connect", outcome="blocked")
    assert (refusal["host"], refusal["port"], refusal["program"]) == ("192.88.99.7", 4000, SYSTEM_PYTHON)


def test_datagrams_and_descriptors_still_pass_inside(host):
    code = """
        from socket import *
        for family, address in ((AF_INET, ("127.0.0.1", 4000)), (AF_UNIX, "/tmp/s"), (AF_UNIX, "\\0s")):
            server = socket(family, SOCK_DGRAM); server.bind(address)
            socket(family, SOCK_DGRAM).sendto(b"x", address)
            assert server.recv(9) == b"x"
        left, right = socketpair()
        send_fds(left, [b"x"], [1])
        assert recv_fds(right, 9, 1)[1]
    """
    python(host, code, check=True)
    assert not host.events(outcome="blocked")


def test_inode_flags_are_refused_and_recorded(host):
    code = """
        import fcntl, os, struct, sys
        GET, SET, NO_DUMP = 0x80086601, 0x40086602, 0x40
        fd = os.open("file", os.O_RDONLY)
        flags = struct.unpack("l", fcntl.ioctl(fd, GET, bytes(8)))[0]
        print(bool(flags & NO_DUMP), flush=True)
        fcntl.ioctl(fd, SET, struct.pack("l", flags | NO_DUMP))
    """
    write(host.project / "file", "")
    assert "not supported" in python(host, code).stderr
    assert host.events(action="attributes", outcome="blocked", path=str(host.project / "file"))
    outside = [host.outside(PYTHON, "-c", textwrap.dedent(code), check=True).stdout for _ in range(2)]
    assert outside == ["False\n", "True\n"]


@pytest.mark.parametrize("start_from", ["./touch", "/proc/self/cwd/touch", "../inner/touch"])
def test_a_locked_folder_above_the_working_one_hides_no_command(host, start_from):
    script = "mkdir -p outer/top/inner; cd outer/top/inner; cp /usr/bin/touch .; chmod 0 ../..; "
    script += f"{start_from} {host.project}/made; chmod 755 {host.project}/outer"
    host.outside("sh", "-c", script, check=True)
    (host.project / "made").unlink()
    host.run(script, "--deny", "touch", check=True)
    assert not (host.project / "made").exists()
    assert host.events(action="gap") or host.events(action="exec", outcome="blocked")


@pytest.mark.parametrize("number", [errno.ENOENT, errno.ESRCH, errno.ENOTDIR, errno.EIO])
def test_a_call_whose_handler_fails_does_not_go_ahead(host, number):
    code = f"""
        from sandbox.core.guards import files
        def fail(*arguments):
            raise OSError({number}, "made up")
        files.Files.delete = fail
    """
    write(host.project / "kept", "")
    assert host.run("rm kept", under=altered(host, code)).returncode == 1
    assert (host.project / "kept").exists() and "made up" in host.events(action="gap")[0]["missed"]


def test_a_bad_descriptor_gets_the_kernels_own_answer(host):
    code = "import os; os.unlink('x', dir_fd=99)"
    assert python(host, code).stderr.startswith(host.outside(PYTHON, "-c", code).stderr)
    assert not host.events(action="gap")


def test_interpreters_past_the_depth_that_is_read_are_refused(host):
    write(host.project / "tool.py", "open('made', 'w')")
    nested = ["python3", "-m", "python3", "-m", "python3", "-m", "python3", "-m", "python3", "tool.py"]
    result = host.sandbox("run", "--deny", "tool.py", *nested, refused=True)
    assert result.returncode == 126 and "interpreters that run each other" in result.stderr


def test_a_call_that_was_interrupted_is_not_recorded(host):
    """Before Linux 5.19 a signal interrupts a call that the observer already has. That is asked for here."""
    before_5_19 = "from sandbox.core.linux import notify; notify._WAIT_KILLABLE_RECV = 0"
    code = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        for number in range(1500):
            while not os.path.exists(name := f"d{number}"):
                try:
                    os.mkdir(name)
                except InterruptedError:
                    print("interrupted")
                    # On a slow machine, every further try would be interrupted too.
                    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    result = python(host, code, under=altered(host, "", in_launcher=before_5_19), check=True)
    assert "interrupted" in result.stdout
    made = [(event["path"], event["outcome"]) for event in host.events(action="mkdir")]
    assert sorted(made) == sorted((f"{host.project}/d{number}", "done") for number in range(1500))
