"""A cached result is used only while it is whole, and all that computed it is unchanged."""

import os
import shutil

import pytest

from sandbox.core.folders import PACKAGE, Folders
from sandbox.core.policy.cache import remembered
from tests.support.host import PYTHON, write

PROGRAM = """
import ctypes
from sandbox.core.folders import Folders
from sandbox.core.policy.cache import remembered
def compute():
    ctypes.CDLL("libseccomp.so.2")
    print("computed")
remembered(Folders.of(), b"question", compute)
"""


def computes(host):
    env = {"PYTHONPATH": str(host.root / "lib"), "LD_LIBRARY_PATH": str(host.root / "lib")}
    return host.outside(PYTHON, "-c", PROGRAM, env=env, check=True).stdout == "computed\n"


def upgrade(path):
    shutil.copy(path, f"{path}.new")
    os.replace(f"{path}.new", path)


@pytest.mark.parametrize(
    "file", ["core/globs.py", "core/gateway/broker/broker.py", "core/policy/programs.json"]
)
def test_a_change_anywhere_in_the_core_is_noticed(host, file):
    shutil.copytree(PACKAGE, host.root / "lib/sandbox")
    assert computes(host) and not computes(host)
    upgrade(host.root / "lib/sandbox" / file)
    assert computes(host) and not computes(host)


@pytest.mark.parametrize(
    "file", ["pydantic/__init__.py", "pydantic_core/__init__.py", "pyroute2/__init__.py", "pyseccomp.py"]
)
def test_an_upgrade_of_a_python_library_is_noticed_without_importing_it(host, file):
    library = write(host.root / "lib" / file, "raise ImportError")
    assert computes(host) and not computes(host)
    upgrade(library)
    assert computes(host) and not computes(host)


def test_an_upgrade_of_libseccomp_is_noticed(host):
    maps = "import ctypes; ctypes.CDLL('libseccomp.so.2'); print(open('/proc/self/maps').read())"
    real = next(word for word in host.outside(PYTHON, "-c", maps).stdout.split() if "libseccomp" in word)
    (host.root / "lib").mkdir()
    library = shutil.copy(real, host.root / "lib/libseccomp.so.2")
    assert computes(host) and not computes(host)
    upgrade(library)
    assert computes(host) and not computes(host)


DAMAGE = {
    "empty": lambda entry, other: b"",
    "cut short": lambda entry, other: entry[:-1],
    "one value changed": lambda entry, other: entry.replace(b"curl", b"cork"),
    "valid JSON of another shape": lambda entry, other: b"{}",
    "nested deeply": lambda entry, other: b"[" * 100_000,
    "another question's answer": lambda entry, other: other,
}


@pytest.mark.cold
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_computed_again_and_replaced(host, damage):
    folders = Folders.of(host.env)
    remembered(folders, b"other", dict)
    (other,) = host.state.glob("cache/*")
    remembered(folders, b"rules", lambda: {"deny": ["curl"]})
    (entry,) = set(host.state.glob("cache/*")) - {other}
    entry.write_bytes(DAMAGE[damage](entry.read_bytes(), other.read_bytes()))
    assert remembered(folders, b"rules", lambda: {"deny": ["curl"]}) == {"deny": ["curl"]}
    assert remembered(folders, b"rules", pytest.fail) == {"deny": ["curl"]}


@pytest.mark.cold
def test_rules_outlast_a_cache_full_of_empty_tables(host):
    write(host.config / "config.toml", '[commands]\ndeny = ["touch"]')
    host.run("true", check=True)
    for entry in host.state.glob("cache/*"):
        entry.write_text("{}")
    result = host.run("echo ran; touch made")
    assert result.stdout == "ran\n" and not (host.project / "made").exists()
