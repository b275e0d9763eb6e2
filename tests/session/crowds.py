"""Many sessions, in a row or at once. The tests and bench/sessions.py run these at different sizes."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path

from sandbox import api
from tests.support.host import eventually
from tests.support.sessions import survivors

UNTIDY = "sleep 600 & mktemp"


def held(host):
    """Every process, descriptor, mount and file that sessions could leave, apart from their records."""
    records = re.compile(r"/sessions/\w+(/(events\.db|session\.json|ledger|lock))?$")
    files = (str(path) for path in host.root.rglob("*") if not records.search(str(path)))
    return Counter(
        [
            *(f"process {process.pid}" for process in survivors(host)),
            *("descriptor" for _ in os.listdir("/proc/self/fd")),
            *(f"mount {line.split()[4]}" for line in Path("/proc/self/mountinfo").read_text().splitlines()),
            *(f"file {file}" for file in files),
        ]
    )


def left_by(host, work):
    """What `work` leaves that one session before it did not. Each item is a line of text."""
    (temporary := host.root / "tmp").mkdir()
    host.env["TMPDIR"] = str(temporary)
    host.run(UNTIDY, check=True)
    before = held(host)
    work()
    with contextlib.suppress(AssertionError):  # the API does not wait for its supervisor to exit
        eventually(lambda: not survivors(host), 3)
    return sorted((held(host) - before).elements())


def in_a_row(host, count):
    """By the command and the API in turn. Returns what they left."""

    def work():
        for number in range(count):
            if number % 2:
                result = api.run(["sh", "-c", UNTIDY], cwd=host.project, env=host.env)
                status, made = result.status, result.stdout.decode()
            else:
                result = host.run(UNTIDY)
                status, made = result.returncode, result.stdout
            assert status == 0, f"session {number} exited {status}: {result.stderr}"
            assert not os.path.exists(made.strip()), f"{made.strip()} is on the host"

    return left_by(host, work)


def at_once(host, count):
    """None writes until all run. Returns the sessions that failed, or whose record has the wrong files."""
    host.repository()
    script = "echo ready; read go; echo > $0"
    clients = {
        name: host.start("run", "--name", name, "sh", "-c", script, name)
        for name in (f"s{number}" for number in range(count))
    }
    for client in clients.values():
        client.stdout.readline()
    for client in clients.values():
        with contextlib.suppress(BrokenPipeError):
            os.write(client.stdin.fileno(), b"\n")
    wrong = []
    for name, client in clients.items():
        _, errors = client.communicate(timeout=120)
        if client.returncode:
            wrong.append(f"{name} exited {client.returncode}: {errors}")
            continue
        events = api.find(name, cwd=host.project, env=host.env).events()
        own = {event["path"] for event in events if event["kind"] == "file" and event["process"]}
        if own != {str(host.project / name)}:
            wrong.append(f"{name} recorded {sorted(own)}")
    return wrong
