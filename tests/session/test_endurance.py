"""Crowds of sessions, our own processes being killed, and a record that cannot go on."""

import contextlib
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from sandbox import api
from sandbox.core.linux import locks
from tests.session import crowds
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import events, latest, start, survivors
from tests.support.workers import altered

FOREVER = "echo ready; while :; do : > beat; rm beat; done"
VICTIMS = ["supervisor", "observer", "recorder", "gateway", "bubblewrap"]


def test_sessions_in_a_row_leave_nothing(host):
    assert crowds.in_a_row(host, 30) == []


def test_what_is_left_would_be_noticed(host):
    kept = []

    def litter():
        write(host.root / "tmp/forgotten", "")
        kept.append(subprocess.Popen(["cat"], cwd=host.project, stdin=subprocess.PIPE))

    left = crowds.left_by(host, litter)
    kept[0].communicate()
    assert [line.split()[0] for line in left] == ["descriptor", "file", "process"]


@pytest.mark.cold
def test_twenty_sessions_at_once(host):
    assert crowds.at_once(host, 20) == []


def test_launches_at_the_same_moment_cannot_share_a_name(host):
    host.run("true", check=True)
    launch = ("run", "--name", "job", "sh", "-c", "echo ready; cat")
    with open(locks.hold(f"{host.state}/names.lock")) as gate:
        clients = [host.start(*launch, unchecked=True) for _ in range(6)]
        waiter = re.compile(rf"-> FLOCK.*:{os.fstat(gate.fileno()).st_ino} ")
        eventually(lambda: len(waiter.findall(Path("/proc/locks").read_text())) == 6)
    started = [client.stdout.readline() for client in clients]
    refusals = [client.communicate()[1] for client in clients]
    assert sorted(started) == [""] * 5 + ["ready\n"]
    assert sum("is running as 'job'" in text for text in refusals) == 5
    assert len(list(host.state.glob("sessions/*/lock"))) == 2


def find(client, victim):
    """One of our processes, once it is there under its own name."""
    for supervisor in psutil.Process(client.pid).children():
        if victim == "supervisor":
            return supervisor
        name = "bwrap" if victim == "bubblewrap" else f"sandbox-{victim}"[:15]
        with contextlib.suppress(psutil.NoSuchProcess):  # the spawner, which ends early
            return next((child for child in supervisor.children() if child.name() == name), None)
    return None


def ends_naming(host, client, cause):
    _, errors = client.communicate(timeout=60)
    assert client.returncode == 125 and cause in errors, errors
    eventually(lambda: not survivors(host))
    assert not [path for path in host.state.rglob("*") if path.is_socket()]


def busy(host, *flags, **options):
    """A session that writes without end, and the events that it has stored so far."""
    client = host.start("run", *flags, "sh", "-c", FOREVER, **options)
    client.stdout.readline()
    eventually(lambda: events(latest(host), action="delete"))
    return client, events(latest(host))


@pytest.mark.parametrize("victim", VICTIMS)
def test_sigkill_of_any_of_our_processes(host, victim):
    client, stored = busy(host, "--net", "allowlist", aborted=True)
    time.sleep(random.Random(victim).random() / 10)
    find(client, victim).kill()
    ends_naming(host, client, "supervisor died" if victim == "supervisor" else f"{victim} was killed")
    assert host.report()["session"]["state"] == "interrupted"
    assert host.events()[: len(stored)] == stored


def test_sigkill_of_the_sandboxs_init_is_sigkill_of_the_command(host):
    client, stored = busy(host)
    find(client, "bubblewrap").children()[0].kill()
    assert "exited 137" in client.communicate(timeout=60)[1]
    assert not survivors(host)
    assert host.events()[: len(stored)] == stored


@pytest.mark.parametrize("victim", VICTIMS)
def test_sigkill_at_random_moments_of_the_launch(host, victim):
    chance = random.Random(victim)
    host.run("true", "--net", "allowlist", check=True)
    earlier, stored = latest(host), host.events()
    for longest in (0, 0.005, 0.02, 0.05, 0.1, 0.2):
        client = host.start("run", "--net", "allowlist", "sh", "-c", FOREVER, aborted=True)
        while not (process := find(client, victim)):
            assert client.poll() is None, client.communicate()
        time.sleep(chance.random() * longest)
        process.kill()
        ends_naming(host, client, "supervisor died" if victim == "supervisor" else f"{victim} was killed")
    assert events(earlier) == stored
    assert "running" not in host.sandbox("ls", check=True).stdout


def test_a_supervisor_killed_just_as_it_forks_for_bubblewrap_leaves_nothing(host):
    kill_first = """if True:
        import os, time
        from sandbox.core.linux import process

        def too_late(ask=process.die_with_parent):
            os.kill(supervisor := os.getppid(), 9)
            while os.getppid() == supervisor:
                time.sleep(0.01)
            ask()

        process.die_with_parent = too_late
    """
    result = host.outside(*altered(host, "", in_launcher=kill_first), SANDBOX, "run", "true", timeout=30)
    assert result.returncode == 125 and "the supervisor died" in result.stderr
    eventually(lambda: not survivors(host))


def test_a_full_disk_stops_the_session(host):
    (small := host.root / "small").mkdir()
    script = f"{SANDBOX} run sh -c '{FOREVER}'; echo status $?; {SANDBOX} log | grep -c delete"
    machine = ["bwrap", "--dev-bind", "/", "/", "--size", "3000000", "--tmpfs", small]
    result = host.outside(*machine, "sh", "-c", script, env={"XDG_STATE_HOME": str(small)})
    _, _, status, stored = result.stdout.split()
    assert status == "125" and "disk" in result.stderr and "full" in result.stderr and int(stored) > 0
    assert not survivors(host)


@pytest.mark.parametrize("script", ["sleep 600", "read line"], ids=["goes on", "ends at once"])
def test_a_deleted_state_folder_stops_the_session(host, script):
    client = host.start("run", "sh", "-c", f"echo ready; {script}", aborted=True)
    client.stdout.readline()
    shutil.rmtree(host.state)
    ends_naming(host, client, "its record was deleted")
    assert host.run("true").returncode == 0


def test_the_api_names_a_deleted_state_folder_too(host):
    session = start(host, "sleep 600")
    shutil.rmtree(host.state)
    ending = session.wait(60)
    assert ending.status == 125 and "its record was deleted" in ending.message
    eventually(lambda: not survivors(host))


@pytest.mark.parametrize("content", [b"", b"\xff" * 8192], ids=["emptied", "overwritten"])
def test_a_store_damaged_while_it_is_written_stops_the_session(host, content):
    host.run("true", check=True)
    earlier, stored = latest(host), host.events()
    client = host.start("run", "sh", "-c", "echo ready; sleep 600", aborted=True)
    client.stdout.readline()
    with open(latest(host).folder.store, "wb") as store:
        store.write(content)
    ends_naming(host, client, "its record was damaged")
    assert events(earlier) == stored
    assert "its record was damaged" in host.sandbox("report").stdout


def test_a_session_that_was_collected_unseen_costs_its_program_nothing(host):
    here = {"cwd": host.project, "env": host.env}
    api.run(["true"], **here)
    before = len(os.listdir("/proc/self/fd"))
    api.start(["true"], **here)
    eventually(lambda: not survivors(host))
    shutil.rmtree(host.state / "sessions")
    api.run(["true"], **here)
    assert len(os.listdir("/proc/self/fd")) == before
