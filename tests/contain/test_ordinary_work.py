"""Programs that other sandboxes break."""

import fcntl
import os
import struct
import termios
from pathlib import Path

import pytest

from tests.support.host import PYTHON, write

CONCURRENCY = """
import asyncio, multiprocessing, socket, threading
from multiprocessing import shared_memory

async def main():
    done, loop = asyncio.Event(), asyncio.get_running_loop()
    threading.Timer(0.01, loop.call_soon_threadsafe, [done.set]).start()
    await done.wait()
    async with await asyncio.start_unix_server(lambda _, writer: writer.write(b"hi"), "/tmp/s"):
        reader, _ = await asyncio.open_unix_connection("/tmp/s")
        assert await reader.read(2) == b"hi"
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname())

if __name__ == "__main__":
    asyncio.run(main())
    shared_memory.SharedMemory(create=True, size=10).unlink()
    with multiprocessing.Pool(2) as pool:
        print(sum(pool.map(abs, [-1, -2])))
"""


def test_threads_shared_memory_and_local_sockets(host):
    write(host.project / "work.py", CONCURRENCY)
    assert host.sandbox("run", PYTHON, "work.py", check=True).stdout == "3\n"
    assert not host.events(outcome="blocked", kind="network")


def test_headless_chromium(host):
    write(host.project / "page.html", "<script>document.write(6 * 7)</script>")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    assert "42</body>" in host.sandbox("run", "chromium", *flags, "page.html", check=True).stdout


def test_node(host):
    script = "require('fs').promises.writeFile('a', require('child_process').execSync('echo hi'))"
    host.sandbox("run", "node", "-e", script, check=True)
    assert (host.project / "a").read_text() == "hi\n"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cc -g leak.c && gdb -batch -ex 'break main' -ex run -ex bt ./a.out", "main () at leak.c"),
        ("strace -f -e trace=exit_group sh -c /bin/true", "exit_group(0)"),
        ("cc -fsanitize=address leak.c && setarch -R ./a.out", "detected memory leaks"),
    ],
)
def test_debuggers_and_sanitizers(host, command, expected):
    write(
        host.project / "leak.c",
        "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(9); }",
    )
    result = host.run(command, "-q")
    assert expected in result.stdout + result.stderr


def test_commands_that_cannot_run(host):
    write(host.project / "plain", "echo hi")
    write(host.project / "broken", "#!/nonexistent\n", 0o755)
    write(host.project / "bare", "echo no shebang", 0o755)
    statuses = {
        name: host.sandbox("run", name, refused=name != "./bare").returncode
        for name in ("absent", "./plain", "./broken", "./bare", "/usr")
    }
    assert statuses == {"absent": 127, "./plain": 126, "./broken": 126, "./bare": 0, "/usr": 126}


def test_a_pipe_that_an_argument_names_is_passed_and_no_other_descriptor(host):
    secret = write(host.home / "secret", "canary")
    script = f""""$0" run -q diff <(echo a) --to-file=<(echo b)
        "$0" run -q cat /dev/fd/7 7<{secret}; "$0" run -q ls /dev/fd 8< <(:)"""
    lines = host.outside("bash", "-c", script, host.program).stdout.split("\n")
    assert lines == ["1c1", "< a", "---", "> b", "0", "1", "2", "3", ""]


@pytest.mark.skipif(
    "deny" in Path("/proc/self/setgroups").read_text(), reason="only root can give a second group"
)
def test_an_edit_by_rename_keeps_the_files_group(host):
    file = write(host.project / "shared", "old\n")
    group = next((each for each in os.getgroups() if each != os.getegid()), 4242)
    os.chown(file, -1, group)
    host.run("sed -i s/old/new/ shared; sed -i s/new/newer/ shared", check=True)
    assert (file.read_text(), file.stat().st_gid) == ("newer\n", group)
    assert not host.events(kind="file", process=None)
    host.sandbox("undo", "--yes", check=True)
    assert (file.read_text(), file.stat().st_gid) == ("old\n", group)


@pytest.mark.parametrize("place", ["TERMINFO", "TERMINFO_DIRS", "the home"])
def test_a_terminal_that_brings_its_own_description(host, place):
    folder = host.home / (".terminfo" if place == "the home" else "apps/term/terminfo")
    folder.mkdir(parents=True)
    host.outside("tic", "-o", folder, "-", input="made-up|A terminal,\n\tcolors#77,\n", check=True)
    env = {"TERM": "made-up"} | ({} if place == "the home" else {place: str(folder)})
    assert host.run("tput colors", env=env, check=True).stdout == "77\n"


def test_the_windows_size_in_pixels(host):
    master, slave = os.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 1000, 600))
    code = "import fcntl; open('size', 'wb').write(fcntl.ioctl(1, 0x5413, bytes(8)))"
    with open(master), open(slave):
        host.sandbox("run", PYTHON, "-c", code, stdout=slave, check=True)
    assert struct.unpack("4H", (host.project / "size").read_bytes()) == (30, 100, 1000, 600)


@pytest.mark.parametrize(
    ("script", "line", "flag"),
    [
        ("cat ~/notes/todo", "~/notes/todo is outside the sandbox", "--read ~/notes/todo"),
        ("cat ../lib/f", "~/work/lib/f is outside the sandbox", "--read ~/work/lib/f"),
        ("touch ../lib/new", "~/work/lib/new is outside the sandbox", "--write ~/work/lib"),
        ("echo x > ~/bin/new", "~/bin/new is read-only", "--write ~/bin"),
    ],
)
def test_a_command_that_fails_at_a_wall_is_told_the_flag_and_that_works(host, script, line, flag):
    for name in ("notes/todo", "work/lib/f", "bin/tool"):
        write(host.home / name, "")
    host.env["PATH"] += f":{host.home}/bin"
    assert (
        f"  wall      {line}; to open it: {flag}\n" in host.run(f"({script}); sh -c '{script}'; true").stderr
    )
    assert "  wall" not in host.run(script, *flag.split(), check=True).stderr


def test_no_wall_is_blamed_for_another_failure_and_a_key_is_not_offered_lightly(host):
    write(host.home / ".ssh/id_rsa", "")
    assert "  wall" not in host.run("cat ~/absent /etc/absent; ls /tmp ~ /absent").stderr
    assert "may hold credentials" in host.run("cat ~/.ssh/id_rsa").stderr
