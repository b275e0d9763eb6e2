"""Walls on a file system that answers to several spellings of a name: NTFS, through FUSE."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from sandbox.core.policy.protection import Protection
from tests.support.host import eventually, write

PATH = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


@contextlib.contextmanager
def ntfs_at_project(host, *driver):
    """Yields the words that start a command in the mounted project, as this user."""
    with open(image := host.root / "ntfs", "wb") as file:
        file.truncate(8 << 20)
    host.outside("mkntfs", "--quiet", "--fast", "--force", image, env=PATH, check=True)
    is_ordinary = os.getuid() != 0
    unshare = ["unshare", "--mount", *["--map-current-user", "--keep-caps"] * is_ordinary]
    options = f"no_detach,uid={os.getuid()},gid={os.getgid()}"
    with subprocess.Popen(
        [*unshare, *driver, "-o", options, image, host.project],
        env=PATH,
        stdout=subprocess.DEVNULL,
    ) as server:
        try:
            mounts = Path(f"/proc/{server.pid}/mounts")
            eventually(lambda: server.poll() is not None or str(host.project) in mounts.read_text())
            assert server.poll() is None, "cannot mount with FUSE"
            enter = ["nsenter", f"--target={server.pid}", "--mount"]
            yield [*enter, *["--user", "--preserve-credentials"] * is_ordinary, "env", "-C", host.project]
        finally:
            server.send_signal(signal.SIGKILL)


@pytest.fixture
def ignoring_case(host):
    with ntfs_at_project(host, "lowntfs-3g", "-o", "ignore_case") as there:
        yield there


@pytest.mark.parametrize(
    ("name", "alias", "flags"),
    [(".env", ".ENV", []), ("a/key.pem", "a/KEY.PEM", ["--hide", "**/*.pem"]), ("é", "É", ["--hide", "é"])],
)
def test_a_file_that_cannot_be_hidden_refuses_the_launch(host, ignoring_case, name, alias, flags):
    utf8 = {"LC_ALL": "C.UTF-8"}
    script = f"mkdir a; echo canary > {name}; cat {alias}"
    assert host.outside(*ignoring_case, "sh", "-c", script, env=utf8).stdout == "canary\n"
    result = host.run(f"cat {alias}", *flags, under=ignoring_case, refused=True)
    assert f"{name} cannot be hidden" in result.stderr and alias in result.stderr


def test_the_way_out_that_the_refusal_names_works(host, ignoring_case):
    host.outside(*ignoring_case, "sh", "-c", "echo shown > .env", check=True)
    assert host.run("cat .env", "--read", ".env", under=ignoring_case).stdout == "shown\n"


def test_a_folder_has_one_entry_for_all_spellings_so_its_mask_holds(host, ignoring_case):
    script = "mkdir secrets; echo canary > secrets/key; cat SECRETS/KEY"
    assert host.outside(*ignoring_case, "sh", "-c", script).stdout == "canary\n"
    result = host.run(
        "cat SECRETS/KEY Secrets/key secrets/key; echo ran", "--hide", "secrets", under=ignoring_case
    )
    assert result.stdout == "ran\n"


def test_protected_paths_are_left_to_the_guard_and_the_launch_says_so(host, ignoring_case):
    host.outside(*ignoring_case, "sh", "-c", "echo mine > .envrc", check=True)
    result = host.run("echo x >> .ENVRC; echo x > .EXRC", under=ignoring_case)
    assert "have no wall here" in result.stderr and ".ENVRC, which no mount covers" in result.stderr
    assert host.outside(*ignoring_case, "sh", "-c", "cat .envrc; ls -A").stdout == "mine\n.envrc\n"


def test_a_short_name_is_another_spelling(host):
    with ntfs_at_project(host, "ntfs-3g") as there:
        host.outside(*there, "sh", "-c", "echo canary > .env", check=True)
        assert host.run("cat .env .ENV; echo ran", under=there).stdout == "ran\n"
        name_it = "import os; os.setxattr('.env', 'system.ntfs_dos_name', b'ENV~1')"
        host.outside(*there, "python3", "-c", name_it, check=True)
        assert host.outside(*there, "cat", "ENV~1").stdout == "canary\n"
        assert "ENV~1" in host.run("cat ENV~1", under=there, refused=True).stderr


def test_two_files_whose_names_differ_in_case_are_no_alias(host):
    write(host.project / "key", "canary")
    write(host.project / "KEY", "other")
    os.link(write(host.project / ".envrc", ""), host.project / ".ENVRC")
    result = host.run("cat key KEY", "--hide", "key")
    assert result.stdout == "other" and "no wall" not in result.stderr


@pytest.mark.parametrize(
    "path",
    [
        "/p/cafe\u0301/x",
        "/p/CAF\u00c9",
        "/p/.git/hook\u017f/pre-push",
        "/p/.g\u200cit/config",
        "/p/a/e\u0301.yml",
    ],
)
def test_the_guard_folds_unicode(path):
    protection = Protection(["/p/caf\u00e9", "/p/*/\u00e9.yml"], [])
    assert protection.reason_for(path) and protection.concerns(os.path.dirname(path))
    assert not protection.reason_for("/p/cafe")
