"""Kernels on which a wall cannot work. A seccomp filter around the launch takes one call away."""

import errno
import shutil
import subprocess
import sys

import pytest

from sandbox.core.linux.landlock import abi_version
from sandbox.core.walls.diagnosis import advice
from tests.support.host import PYTHON, SANDBOX
from tests.support.isolation import CHECKOUT

WITHOUT = """
import os, sys, pyseccomp
call, answer, first_argument, *command = sys.argv[1:]
conditions = [pyseccomp.Arg(0, pyseccomp.EQ, int(first_argument))] if first_argument else []
lacking = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
lacking.add_rule(pyseccomp.ERRNO(int(answer)), call, *conditions)
lacking.load()
os.execv(command[0], command)
"""
PR_SET_SECCOMP = 22


def without(call, answer=errno.ENOSYS, first_argument=""):
    return [PYTHON, "-c", WITHOUT, call, answer, first_argument]


def refusal(host, launcher):
    """What `run` says, once `doctor` has said the same."""
    result = host.outside(*launcher, SANDBOX, "run", "touch", "ran")
    assert result.returncode == 125 and not (host.project / "ran").exists(), result.stderr
    (line,) = result.stderr.splitlines()
    doctor = host.outside(*launcher, SANDBOX, "doctor")
    assert doctor.returncode == 1 and line.removeprefix("sandbox: ") in doctor.stdout, doctor
    return line


def test_a_filter_that_takes_nothing_we_need_stops_nothing(host):
    host.outside(*without("acct"), SANDBOX, "run", "touch", "ran", check=True)
    assert (host.project / "ran").exists()


@pytest.mark.parametrize(
    "call",
    [
        "mount_setattr",
        "move_mount",
        "open_tree",
        "openat2",
        "pidfd_open",
        "pidfd_getfd",
        "pidfd_send_signal",
        "inotify_init1",
    ],
)
def test_a_missing_call_is_named(host, call):
    said = refusal(host, without(call))
    assert f"has no {call}" in said and "Linux 5.12" in said


def test_a_forbidden_call_is_not_blamed_on_the_kernels_age(host):
    said = refusal(host, without("mount_setattr", errno.EPERM))
    assert "mount_setattr is refused" in said and "seccomp=unconfined" in said and "5.12" not in said


def test_no_seccomp_filters(host):
    assert "CONFIG_SECCOMP_FILTER" in refusal(host, without("prctl", errno.EINVAL, PR_SET_SECCOMP))


@pytest.mark.parametrize(
    ("answer", "fix"), [(errno.ENOSYS, "CONFIG_CROSS_MEMORY_ATTACH"), (errno.EPERM, "deny_ptrace")]
)
def test_unreadable_memory_stops_only_a_launch_that_pauses_calls(host, answer, fix):
    launcher = without("process_vm_readv", answer)
    said = refusal(host, launcher)
    assert fix in said
    host.outside(*launcher, SANDBOX, "run", *said.rpartition("add: ")[2].split(), "touch", "ran", check=True)
    assert (host.project / "ran").exists()


def test_doctor_really_puts_a_wall_back(host):
    """No probe can tell this refusal from the kernel's own, which an unprivileged caller always gets."""
    doctor = host.outside(*without("move_mount", errno.EPERM), SANDBOX, "doctor")
    assert doctor.returncode == 1 and "FAIL  putting a wall back" in doctor.stdout, doctor.stdout


def test_doctor_tells_of_landlock_and_passes_without_it(host):
    lacking = host.outside(*without("landlock_create_ruleset"), SANDBOX, "doctor", check=True).stdout
    assert "note  Landlock: not available" in lacking
    found = f"ok    Landlock: ABI {abi_version()}\n" if abi_version() else "note  Landlock"
    assert found in host.sandbox("doctor", check=True).stdout


def test_no_overlay_module(host):
    listing = host.root / "filesystems"
    listing.write_text("nodev\ttmpfs\n\text4\n")
    said = "Can't make overlay mount on /newroot/app: No such device"
    script = f"from sandbox.core.walls.diagnosis import advice; print(advice({said!r}, dict().get))"
    machine = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", listing, "/proc/filesystems"]
    assert "modprobe overlay" in host.outside(*machine, PYTHON, "-c", script, check=True).stdout
    listing.write_text("nodev\toverlay\n")
    assert "XDG_STATE_HOME" in host.outside(*machine, PYTHON, "-c", script, check=True).stdout


def apparmor_advice(host, bwrap, *layout):
    """On a machine whose root we are, so that we can make folders that are root's."""
    machine = ["bwrap", "--unshare-user", "--uid", "0", "--perms", "755", "--tmpfs", "/"]
    for folder in {"/usr", "/lib", "/lib64", CHECKOUT, sys.prefix, sys.base_prefix}:
        machine += ["--ro-bind-try", folder, folder]
    script = f"from sandbox.core.walls.diagnosis import apparmor_fix; print(apparmor_fix({bwrap!r}))"
    return host.outside(*machine, *layout, PYTHON, "-c", script, input="", check=True).stdout


def program(path, mode="755", folder_mode="755"):
    folder = path.rpartition("/")[0]
    return ["--perms", folder_mode, "--dir", folder, "--perms", mode, "--file", "0", path]


def test_the_apparmor_profile_is_for_the_bubblewrap_that_was_found(host):
    said = apparmor_advice(host, "/tools/bin/bwrap", *program("/tools/bin/bwrap"))
    making, _, installing = said.partition(" alone: ")[2].partition(" | sudo ")
    profile = subprocess.check_output(making, shell=True, text=True)
    assert "profile sandbox-bwrap /tools/bin/bwrap flags" in profile and "/usr/bin" not in profile
    assert "apparmor_parser -r" in installing


@pytest.mark.parametrize(
    ("path", "layout", "objection"),
    [
        ("/tools/bwrap", {"mode": "757"}, "not only root can change /tools/bwrap,"),
        ("/tools/bwrap", {"folder_mode": "775"}, "not only root can change /tools,"),
        ("/tools/bwrap", {"folder_mode": "1777"}, "not only root can change /tools,"),
        ("/to*ls/bwrap", {}, "pattern"),
        ("/it's|here/bwrap", {}, "pattern"),
    ],
)
def test_no_apparmor_profile_for_a_path_that_others_could_take(host, path, layout, objection):
    said = apparmor_advice(host, path, *program(path, **layout))
    assert objection in said and "apparmor_parser" not in said


def test_no_apparmor_profile_for_the_users_own_bubblewrap(host):
    own = shutil.copy(shutil.which("bwrap"), host.home / "bwrap")
    restricted = {"kernel.apparmor_restrict_unprivileged_userns": "1"}
    said = advice("setting up uid map: Permission denied", restricted.get, str(own))
    assert f"No profile is offered for {own}" in said and "apparmor_parser" not in said
