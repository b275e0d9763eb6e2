"""Takes features from a guest's kernel, as its root, and checks what its ordinary user is then told."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

if "test-kernels" not in Path("/proc/cmdline").read_text().split():
    raise RuntimeError("this damages the running kernel's settings; use scripts/test-kernels --unfit")

MODPROBE_RULES = Path("/etc/modprobe.d/unfit.conf")


@pytest.fixture
def project():
    with tempfile.TemporaryDirectory(dir="/home/user") as folder:
        shutil.chown(folder, "user")
        yield Path(folder)


def as_root(*command):
    subprocess.run(command, check=True)


def sandbox(project, *arguments):
    return subprocess.run(
        ["/checkout/.venv/bin/sandbox", *arguments],
        cwd=project,
        env={"HOME": "/home/user", "PATH": "/usr/bin"},
        user="user",
        group="user",
        extra_groups=[],
        capture_output=True,
        text=True,
    )


def refusal(project, *flags):
    result = sandbox(project, "run", *flags, "touch", "ran")
    assert result.returncode == 125 and not (project / "ran").exists(), result
    return result.stderr.splitlines()[-1].removeprefix("sandbox: ")


def runs(project, *flags):
    (project / "ran").unlink(missing_ok=True)
    return sandbox(project, "run", *flags, "touch", "ran").returncode == 0 and (project / "ran").exists()


def doctors_refusal(project):
    result = sandbox(project, "doctor")
    assert result.returncode == 1, result
    return result.stdout


class TestTooOld:
    def test_no_mount_setattr(self, project):
        said = refusal(project)
        assert "has no mount_setattr" in said and said in doctors_refusal(project)
        assert refusal(project, "--observe", "basic", "-p", "unguarded") == said


class TestSupported:
    """In this order: Yama's scope cannot be lowered from 3."""

    def test_missing_modules(self, project):
        MODPROBE_RULES.parent.mkdir(exist_ok=True)
        MODPROBE_RULES.write_text("install overlay /bin/false\ninstall veth /bin/false\n")
        try:
            as_root("modprobe", "--remove", "--all", "--wait=30000", "overlay", "veth")
            stage, network = refusal(project, "--stage"), refusal(project, "--allow-host", "example.com")
            assert "modprobe overlay" in stage and "modprobe veth" in network
            said = doctors_refusal(project)
            assert stage in said and network in said
            assert "FAIL  staged runs" in said and "FAIL  the network gateway" in said
            assert runs(project)
        finally:
            MODPROBE_RULES.unlink()

    @pytest.mark.parametrize("setting", ["kernel.unprivileged_userns_clone", "user.max_user_namespaces"])
    def test_no_user_namespaces(self, project, setting):
        before = subprocess.check_output(["sysctl", "-n", setting], text=True).strip()
        as_root("sysctl", f"{setting}=0")
        try:
            said = refusal(project)
            assert f"sudo sysctl {setting}=" in said and said in doctors_refusal(project)
        finally:
            as_root("sysctl", f"{setting}={before}")

    def test_yama_at_2_takes_nothing_from_the_owner_of_a_user_namespace(self, project):
        as_root("sysctl", "kernel.yama.ptrace_scope=2")
        result = sandbox(project, "doctor")
        assert result.returncode == 0 and all(line[:2] == "ok" for line in result.stdout.splitlines()), result
        guarded = sandbox(project, "run", "--deny", "mkdir", "sh", "-c", "mkdir refused; touch ran")
        assert [path.name for path in project.iterdir()] == ["ran"], guarded

    def test_yama_at_3(self, project):
        as_root("sysctl", "kernel.yama.ptrace_scope=3")
        said = refusal(project)
        assert "ptrace_scope is 3" in said and said in doctors_refusal(project)
        assert runs(project, *said.rpartition("add: ")[2].split())
