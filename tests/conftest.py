import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, configuration, settings

from tests.support.host import Host
from tests.support.isolation import CHECKOUT, isolate, prepare_for_workers
from tests.support.preloaded import Preloaded
from tests.support.servers import Internet

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--unprivileged", action="store_true", help="as root: run as an ordinary user instead")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.getoption("numprocesses") and not hasattr(config, "workerinput"):
        prepare_for_workers()
    else:
        isolate(config.getoption("unprivileged"))
    # A shell's background job ignores these, and every command that a test starts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (
        signal.SIGQUIT,
        signal.SIGHUP,
        signal.SIGTERM,
        signal.SIGTSTP,
        signal.SIGTTIN,
        signal.SIGTTOU,
    ):
        signal.signal(number, signal.SIG_DFL)
    scratch = tempfile.mkdtemp(prefix="sandbox-tests-", dir="/var/tmp")
    config.add_cleanup(lambda: _remove(scratch))
    config.option.basetemp = f"{scratch}/t"
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = f"{scratch}/hypothesis"
    configuration.set_hypothesis_home_dir(Path(scratch, "hypothesis"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests of `make check`, and gives each promise a real launch: see docs/testing.md."""
    promises = set(re.findall(r"`(\S+\.py::\w+)`", (CHECKOUT / "docs/threat-model.md").read_text()))
    for item in items:
        name = item.nodeid.removeprefix("tests/").partition("[")[0]
        is_sample = name in promises  # only its first case
        promises.discard(name)
        if is_sample:
            item.add_marker("new_interpreter")
        if (is_sample or "host" not in item.fixturenames) and not item.get_closest_marker("slow"):
            item.add_marker("quick")


def _remove(folder):
    subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
    subprocess.run(["rm", "-rf", folder], check=True)


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """The shipped profiles and the filters, as the product cached them. Most tests need not pay for that."""
    first = Host(tmp_path_factory.mktemp("warm"))
    first.sandbox("profiles", check=True)
    first.run("true", "--net", "allowlist", check=True)
    return first.state / "cache"


@pytest.fixture(scope="session")
def preloaded():
    with contextlib.closing(Preloaded()) as interpreter:
        yield interpreter


@pytest.fixture
def host(tmp_path, request):
    host = Host(tmp_path)
    if not request.node.get_closest_marker("cold"):
        host.state.mkdir(0o700, parents=True)
        shutil.copytree(request.getfixturevalue("warm_cache"), host.state / "cache")
        if not request.node.get_closest_marker("new_interpreter"):
            host.preloaded = request.getfixturevalue("preloaded")
    return host


@pytest.fixture
def internet(host):
    """Servers of the test's own, whose certificates the host's variables trust."""
    with Internet(host.root) as made:
        host.env |= made.env
        yield made
