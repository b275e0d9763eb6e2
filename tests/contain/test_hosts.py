"""Hosts that are laid out differently, or that cannot run a sandbox. An outer bubblewrap plays the host."""

import os
import shutil

import pytest

from sandbox.core.walls.diagnosis import advice
from tests.support.host import PYTHON, SANDBOX, write

pytestmark = pytest.mark.cold

BWRAP = shutil.which("bwrap")
MACHINE = [BWRAP, "--unshare-user", "--dev-bind", "/", "/"]


def refused(host, *launcher, env=None):
    result = host.sandbox("run", "/usr/bin/touch", "ran", under=launcher, env=env, refused=True)
    assert result.returncode == 125 and not (host.project / "ran").exists(), result.stderr
    assert "Traceback" not in result.stderr
    doctor = host.outside(*launcher, SANDBOX, "doctor", env=env)
    assert (
        doctor.returncode == 1 and result.stderr.splitlines()[-1].removeprefix("sandbox: ") in doctor.stdout
    )
    return result.stderr


def fake_bwrap(host, script):
    return {"PATH": f"{write(host.root / 'bin/bwrap', script, 0o755).parent}:/usr/bin:/bin"}


def test_doctor_passes_here(host):
    lines = host.sandbox("doctor", check=True).stdout.splitlines()
    assert len(lines) > 5 and all(line.startswith("ok") for line in lines if "landlock" not in line.lower())
    assert not list(host.state.glob("doctor*"))


def test_bubblewrap_missing(host):
    assert "apt install bubblewrap" in refused(host, env={"PATH": "/nonexistent"})


def test_bubblewrap_too_old(host):
    assert "too old: it lacks --perms" in refused(
        host, env=fake_bwrap(host, f"#!/bin/sh\n{BWRAP} --help | grep -v perms")
    )


def test_a_bubblewrap_without_the_newer_options(host):
    older = f'#!/bin/sh\n[ "$1" = --help ] || exec {BWRAP} "$@"\n'
    older += f"{BWRAP} --help | grep -v -e overlay -e disable-userns"
    env = fake_bwrap(host, older)
    assert "--disable-userns" not in host.outside("bwrap", "--help", env=env).stdout
    assert host.run("unshare -U true || echo refused", env=env).stdout == "refused\n"


def test_a_grant_that_is_swapped_during_the_launch_stops_it(host):
    write(host.home / "granted/file", "shown")
    write(host.home / "secret/file", "canary")
    swap = f"cd {host.home} && /bin/mv granted aside && /bin/ln -s secret granted"
    env = fake_bwrap(host, f'#!/bin/sh\n[ "$1" = --help ] || {{ {swap}; }}\nexec {BWRAP} "$@"')
    script = f"cat {host.home}/granted/file > copy"
    result = host.run(script, "--read", str(host.home / "granted"), env=env, refused=True)
    assert result.returncode == 125 and "changed during the launch" in result.stderr
    assert not (host.project / "copy").exists()
    assert host.outside("sh", "-c", f"{script}; cat copy").stdout == "canary"


def test_user_namespaces_off(host):
    assert "Fix" in refused(host, *MACHINE, "--disable-userns")


def test_a_containers_masked_proc(host):
    assert "systempaths=unconfined" in refused(host, *MACHINE, "--ro-bind", "/dev/null", "/proc/uptime")


@pytest.mark.parametrize(
    ("said", "setting", "value", "fix"),
    [
        (
            "setting up uid map: Permission denied",
            "kernel.apparmor_restrict_unprivileged_userns",
            "1",
            "apparmor_parser",
        ),
        (
            "loopback: Failed RTM_NEWADDR",
            "kernel.apparmor_restrict_unprivileged_userns",
            "1",
            "apparmor_parser",
        ),
        ("No permissions to create new namespace", "kernel.unprivileged_userns_clone", "0", "userns_clone=1"),
        ("Creating new namespace failed", "user.max_user_namespaces", "0", "max_user_namespaces="),
    ],
)
def test_the_narrowest_fix(said, setting, value, fix, monkeypatch):
    # In the user namespace of an ordinary user's test run, no file is root's.
    monkeypatch.setattr("sandbox.core.walls.diagnosis._is_open_to_users", lambda _: False)
    assert fix in advice(said, {setting: value}.get)
    assert fix not in advice(said, {}.get)


HOLD_THE_LISTENER = """
import os, sys, pyseccomp
held = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
held.add_rule(pyseccomp.NOTIFY, "acct")
held.load()
sys.exit(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))
"""


def test_another_supervisor_holds_the_listener(host):
    launcher = [PYTHON, "-c", HOLD_THE_LISTENER]
    assert "--observe basic" in refused(host, *launcher)
    host.outside(
        *launcher, SANDBOX, "run", "--observe", "basic", "-p", "unguarded", "touch", "ran", check=True
    )
    assert host.events(action="create")[0]["path"] == str(host.project / "ran")


def test_a_path_that_runs_through_run_current_system(host):
    """As on NixOS: no /bin/true, no /bin/bash, and tools behind links."""
    tools = host.root / "store/system/sw/bin"
    tools.mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tools / "busybox")
    shutil.copy(BWRAP, tools / "bwrap")
    (tools / "echo").symlink_to("busybox")
    nixos = ["--tmpfs", "/run", "--symlink", host.root / "store/system", "/run/current-system"]
    python = os.path.realpath(PYTHON)
    nixos += ["--tmpfs", "/usr/bin", "--ro-bind", python, python, "--symlink", python, "/usr/bin/python3"]
    result = host.outside(
        *MACHINE, *nixos, SANDBOX, "run", "echo", "found", env={"PATH": "/run/current-system/sw/bin"}
    )
    assert result.stdout == "found\n", result.stderr
