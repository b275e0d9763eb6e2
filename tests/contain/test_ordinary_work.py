"""Programs that other sandboxes break."""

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
