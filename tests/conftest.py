import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, configuration, settings

from tests.support.host import Host
from tests.support.isolation import isolate

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--unprivileged", action="store_true", help="as root: run as an ordinary user instead")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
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


def _remove(folder):
    subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
    subprocess.run(["rm", "-rf", folder], check=True)


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """The shipped profiles and the filters, as the product cached them. Most tests need not pay for that."""
    first = Host(tmp_path_factory.mktemp("warm"))
    first.sandbox("profiles", check=True)
    first.run("true", check=True)
    return first.state / "cache"


@pytest.fixture
def host(tmp_path, request):
    host = Host(tmp_path)
    if not request.node.get_closest_marker("cold"):
        host.state.mkdir(0o700, parents=True)
        shutil.copytree(request.getfixturevalue("warm_cache"), host.state / "cache")
    return host
