"""`scripts/test-kernels` judges a guest by what pytest really prints."""

import runpy
import subprocess
import sys

import pytest

from tests.support.host import write
from tests.support.isolation import CHECKOUT


@pytest.mark.parametrize(
    ("body", "verdict", "counts"), [("pass", "ok", "1 passed"), ("pytest.skip()", "FAIL", "1 skipped")]
)
def test_a_skipped_test_fails_the_machine(tmp_path, monkeypatch, body, verdict, counts):
    monkeypatch.syspath_prepend(CHECKOUT / "scripts")
    judge = runpy.run_path(str(CHECKOUT / "scripts/test-kernels"))["judge"]
    write(tmp_path / "test_one.py", f"import pytest\ndef test_one(): {body}\n")
    guest = subprocess.run(
        [sys.executable, "-m", "pytest", "-v"],
        cwd=tmp_path,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    line = judge("6.1", guest.returncode, guest.stdout, 0)
    assert line.startswith(verdict) and counts in line
