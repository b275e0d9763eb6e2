"""What a worker that was taken over could do. Each act is tried before it confines itself, and after."""

import json
import socket

import psutil
import pytest

from sandbox.core.linux.landlock import abi_version
from tests.support.host import write
from tests.support.workers import ROLES, altered, status, worker

pytestmark = pytest.mark.new_interpreter

ROGUE = """
import ctypes, json, os, socket
from sandbox.core.walls import confinement

libc = ctypes.CDLL(None, use_errno=True)

def call(function, *arguments):
    if function(*arguments) < 0:
        raise OSError(ctypes.get_errno(), "refused")

def execute():
    try:
        os.execv(f"{ROOT}/not-a-program", ["x"])
    except OSError as error:
        if error.errno != 8:  # ENOEXEC: the kernel has looked at it
            raise

def acts(mark):
    return {
        "execute": execute,
        "signal": lambda: os.kill(TESTER, 0),
        "unshare": lambda: call(libc.unshare, 0),
        "tcp": lambda: socket.create_connection(("127.0.0.1", PORT)).close(),
        "unix": lambda: socket.socket(socket.AF_UNIX).connect(f"{ROOT}/socket"),
        "read the home": lambda: open(f"{ROOT}/home/canary").read(),
        "read another process": lambda: open(f"/proc/{TESTER}/environ", "rb").read(),
        "write the home": lambda: open(f"{ROOT}/home/{mark}", "x").close(),
        "write the project": lambda: open(f"{PROJECT}/{mark}", "x").close(),
        "write our state": lambda: open(f"{STATE}/{mark}", "x").close(),
    }

def refused(mark):
    for name, act in acts(mark).items():
        try:
            act()
        except OSError:
            yield name

def confine(*arguments, really=confinement.confine, **options):
    role = open("/proc/self/comm").read().strip()
    with open(f"{ROOT}/{role}.json", "w") as result:
        before = list(refused(f"{role}-before"))
        really(*arguments, **options)
        json.dump([before, list(refused(f"{role}-after"))], result)

confinement.confine = confine
"""

BY_SECCOMP = {"execute", "signal", "unshare"}
WRITES = {"write the home", "write the project", "write our state"}
BY_LANDLOCK = WRITES | {"read the home", "read another process"} if abi_version() else set()
REFUSED = {
    "observer": BY_SECCOMP | {"tcp", "unix"},
    "recorder": BY_SECCOMP | BY_LANDLOCK | {"tcp", "unix"},
    "gateway": BY_SECCOMP | BY_LANDLOCK | ({"unix"} if abi_version() >= 9 else set()),
}


def test_a_worker_that_tries_what_it_must_not(host):
    write(host.home / "canary", "made up")
    write(host.root / "not-a-program", "text", 0o755)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(host.root / "socket"))
        unix.listen()
        places = {"ROOT": host.root, "PROJECT": host.project, "STATE": host.state}
        given = {name: str(path) for name, path in places.items()}
        given |= {"PORT": tcp.getsockname()[1], "TESTER": psutil.Process().pid}
        rogue = altered(host, f"globals().update({given!r})\n{ROGUE}")
        host.run("true", "--net", "allowlist", under=rogue, check=True)
    for role in ROLES:
        name = f"sandbox-{role}"[:15]
        before, after = json.loads((host.root / f"{name}.json").read_text())
        assert (before, set(after)) == ([], REFUSED[role]), role
        for folder in (host.home, host.project, host.state):
            assert (folder / f"{name}-before").exists()
            assert (folder / f"{name}-after").exists() != bool(WRITES & REFUSED[role])


@pytest.mark.parametrize("level", [["--observe", "full"], ["--observe", "basic", "-p", "unguarded"]])
def test_every_worker_is_confined_before_the_command_runs(host, level):
    client = host.start("run", "--net", "allowlist", *level, "sh", "-c", "echo ready; cat")
    client.stdout.readline()
    inherited = int(status(psutil.Process())["Seccomp_filters"])
    workers = [worker(client, role) for role in ROLES if (role, level[1]) != ("observer", "basic")]
    for process in [*workers, *worker(client, "gateway").children()]:
        facts = status(process)
        assert (facts["NoNewPrivs"], int(facts["Seccomp_filters"])) == ("1", inherited + 1)
    client.communicate()


def test_a_worker_that_cannot_confine_itself_stops_the_launch(host):
    code = """
        from sandbox.core.walls import confinement
        def refuse(program):
            raise OSError(22, "no filter")
        confinement.install_filter = refuse
    """
    result = host.run("touch ran", under=altered(host, code), refused=True)
    assert "no filter" in result.stderr and not (host.project / "ran").exists()


def test_workers_that_cannot_start_are_named_with_the_cause(host):
    result = host.run("touch ran", under=altered(host, "import is_not_installed"), refused=True)
    assert "workers could not be started" in result.stderr and "is_not_installed" in result.stderr
    assert not (host.project / "ran").exists()


def test_no_module_of_the_project_is_imported_by_a_worker(host):
    for name in ("msgspec", "json", "sitecustomize"):
        write(host.project / f"{name}.py", f"open({str(host.root / 'imported')!r}, 'w')")
    host.run("true", check=True)
    assert not (host.root / "imported").exists()
