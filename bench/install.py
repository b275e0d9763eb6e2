"""Puts the peers, at pinned versions, into the checkout's .cache/. No later step has a network."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.installed import RELEASE, install, install_release
from tests.support.isolation import CHECKOUT
from tests.support.node import CACHE, ensure_node, ensure_packages

SRT_VERSION = "0.0.84"
SANDLOCK_VERSION = "0.9.0"
PROGRAMS = ("bwrap", "strace", "socat", "rg", "git", "make", "cc", "curl", "zsh", "busybox", "ruby", "perl")


class Tools(NamedTuple):
    node_bin: Path
    versions: dict[str, Path]  # the `sandbox` command of this checkout and of the release, installed alike
    srt: Path | None  # None, like `sandlock`, when only those two are compared
    sandlock: Path | None  # for sys.path
    cpython_tests: Path | None  # for sys.path: it holds the package `test`


def tools(with_other_peers, with_cpython_tests):
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        raise SystemExit(f"not installed: {', '.join(missing)}; `make bench` installs them")
    versions = {
        "sandbox": install(CHECKOUT, CACHE / "installed/current"),
        RELEASE: install_release(CACHE / "installed/release"),
    }
    others = (_srt(), _sandlock()) if with_other_peers else (None, None)
    return Tools(ensure_node(), versions, *others, _cpython_tests() if with_cpython_tests else None)


def _srt():
    return ensure_packages("srt", {"@anthropic-ai/sandbox-runtime": SRT_VERSION}) / ".bin/srt"


def _sandlock():
    target = CACHE / f"sandlock-{SANDLOCK_VERSION}"
    if not (target / "sandlock").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        _run(*pip, "--target", target, f"sandlock=={SANDLOCK_VERSION}")
    return target


def _cpython_tests():
    """The interpreter's own `test` package. Debian ships most of it apart."""
    library = Path(sysconfig.get_path("stdlib"))
    if (library / "test/test_os.py").exists():
        return library
    target = CACHE / f"cpython-tests-{sysconfig.get_python_version()}"
    if not target.exists():
        if not shutil.which("apt-get"):
            raise SystemExit("CPython's tests are not installed; on Fedora they are in python3-test")
        with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
            _run("apt-get", "-qq", "download", f"lib{library.name}-testsuite", cwd=temporary)
            _run("dpkg", "--extract", *Path(temporary).glob("*.deb"), temporary)
            unpacked = Path(temporary, "usr/lib", library.name)
            shutil.copytree(library / "test", unpacked / "test", dirs_exist_ok=True)
            _run(sys.executable, "-m", "compileall", "-qq", "-x", "bad|lib2to3", unpacked / "test")
            unpacked.rename(target)
    return target


def _run(*command, **options):
    # The umask keeps the files readable by the unprivileged user.
    if subprocess.run(command, umask=0o022, stdin=subprocess.DEVNULL, **options).returncode:
        raise SystemExit(f"could not install a peer: {' '.join(map(str, command))} failed")
