"""Start-up time is mostly imports."""

import pytest

from tests.support.workers import altered

pytestmark = pytest.mark.new_interpreter

TOO_SLOW = {"pydantic", "typer", "rich", "jinja2", "wcmatch", "pyseccomp", "tomllib", "tomlkit", "yaml"}
TOO_SLOW |= {
    "dataclasses",
    "subprocess",
    "asyncio",
    "logging",
    "ssl",
    "h11",
    "tempfile",
    "shutil",
    "pyroute2",
}


@pytest.mark.parametrize("flags", [[], ["--allow-host", "example.com"]])
def test_a_warm_run_imports_only_what_it_needs(host, flags):
    host.repository()
    host.run("true", *flags, check=True)
    # Workers have no standard error and may open no file, so every process lists its imports in one.
    spy = (
        "import os, sys\n"
        f"log = os.open({str(host.root / 'imports')!r}, os.O_WRONLY | os.O_CREAT | os.O_APPEND)\n"
        "sys.addaudithook(lambda name, about: name == 'import' and os.write(log, f'{about[0]} '.encode()))\n"
        "from sandbox.core.linux import process\n"
        "process.close_all_but = lambda kept, close=process.close_all_but: close([*kept, log])\n"
    )
    host.run("true", *flags, under=altered(host, "", in_launcher=spy), check=True)
    imported = set((host.root / "imports").read_text().split())
    assert {"sandbox.core.guards.observer", "sandbox.record.recorder"} <= imported
    imported -= {"subprocess", "shutil"} if "psutil" in imported else set()  # a slow run gets a first sample
    assert imported & TOO_SLOW <= ({"asyncio", "subprocess", "logging", "ssl"} if flags else set())
