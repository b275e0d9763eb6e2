"""The product as a user gets it: outside the checkout, with no compiler.

These tests have no network, so the dependencies come from this environment and the build runs in it.
"""

import json
import shutil
import sysconfig

import pytest

from tests.support.host import PYTHON, SANDBOX, write
from tests.support.isolation import CHECKOUT

pytestmark = pytest.mark.new_interpreter

PARTS = ["pyproject.toml", "README.md", ".gitignore", "sandbox", "profiles", "bwrap", "man"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(host, source):
    (copy := host.root / "copy").mkdir()
    for part in PARTS:
        (shutil.copytree if (CHECKOUT / part).is_dir() else shutil.copy)(CHECKOUT / part, copy / part)
    host.outside("sh", "-c", "git init -q && git add -A && git commit -qm copy", cwd=copy, check=True)
    wanted = f"git+file://{copy}"
    if source == "wheel":
        host.outside(PYTHON, "-m", "build", "-nw", "-o", host.root / "dist", copy, check=True)
        (wanted,) = (host.root / "dist").glob("sandbox_supervisor-*-py3-none-any.whl")

    venv = host.root / "venv"
    host.outside(PYTHON, "-m", "venv", "--without-pip", venv, check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    write(packages / "dependencies.pth", sysconfig.get_path("purelib"))
    install = [
        venv / "bin/python",
        "-m",
        "pip",
        "install",
        "-I",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    host.outside(*install, wanted, env={"CC": "false"}, check=True)
    shutil.rmtree(copy)

    where = host.outside(venv / "bin/python", "-c", "import sandbox; print(sandbox.__file__)").stdout
    assert where.startswith(str(packages))
    host.outside(venv / "bin/sandbox", "run", "sh", "-c", "echo x > made; echo x > ../not; true", check=True)
    report = json.loads(host.outside(venv / "bin/sandbox", "report", "--json", check=True).stdout)
    assert [change["path"] for change in report["changes"]] == ["made"] and report["totals"]["blocked"] == 1
    host.outside(venv / "bin/sandbox", "report", "--html", host.root / "page.html", check=True)
    assert (venv / "share/man/man1/sandbox.1").read_text() == (CHECKOUT / "man/sandbox.1").read_text()


def test_the_demo(host):
    shown = host.outside(CHECKOUT / "scripts/demo", SANDBOX, check=True).stdout
    assert "a made-up key" not in shown and ".env holds 0 bytes" in shown
    assert all(words in shown for words in ("Needs attention", ".git/hooks/pre-push", "rm NOTES.md"))
