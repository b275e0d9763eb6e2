"""The product as pip installs it, from this checkout or from the released commit.

There may be no network, so the dependencies come from this environment and the build runs in it.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.support.isolation import CHECKOUT

RELEASE = "48c131d"


def install(source, venv):
    """Makes the virtual environment `venv` with `source` in it, compiled. Returns its `sandbox` command."""
    _run(sys.executable, "-m", "venv", "--clear", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    # Python does not read the .pth files of a folder that is added this way, so the checkout stays out.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "dependencies.pth").chmod(0o644)
    options = ["--ignore-installed", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    _run(venv / "bin/python", "-m", "pip", "install", *options, source)
    where = _run(venv / "bin/python", "-I", "-c", "import sandbox; print(sandbox.__file__)")
    if not Path(where).is_relative_to(packages):
        raise RuntimeError(f"{venv} imports {where}, and not its own copy")
    return venv / "bin/sandbox"


def install_release(venv):
    with tempfile.TemporaryDirectory() as source:
        archive = Path(source, "release.tar")
        try:
            # The checkout may belong to root while the tests run unprivileged.
            _run("git", "-c", "safe.directory=*", "-C", CHECKOUT, "archive", "-o", archive, RELEASE)
        except RuntimeError as error:
            advice = "in a shallow clone, run `git fetch --unshallow`"
            raise RuntimeError(f"cannot read the released commit {RELEASE}; {advice}\n{error}") from None
        _run("tar", "-C", source, "-xf", archive)
        return install(source, venv)


def _run(*argv):
    # The umask keeps the files readable by the unprivileged user.
    result = subprocess.run(argv, umask=0o022, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, argv))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()
