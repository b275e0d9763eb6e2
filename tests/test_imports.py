"""Start-up time is mostly imports."""

import pytest

from tests.support.host import PYTHON, SANDBOX

TOO_SLOW = {"pydantic", "typer", "rich", "jinja2", "wcmatch", "pyseccomp", "tomllib", "tomlkit", "yaml"}
TOO_SLOW |= {"dataclasses", "subprocess", "asyncio", "logging", "ssl", "h11", "tempfile", "shutil"}


@pytest.mark.parametrize("flags", [[], ["--allow-host", "example.com"]])
def test_a_warm_run_imports_only_what_it_needs(host, flags):
    host.repository()
    host.run("true", *flags, check=True)
    # Workers have no standard error, so every process lists its imports in a file.
    spy = (
        "import sys\n"
        "def note(event, arguments):\n"
        "    if event == 'import':\n"
        f"        with open({str(host.root / 'imports')!r}, 'a') as file: print(arguments[0], file=file)\n"
        "sys.addaudithook(note)\n"
        "sys.argv.pop(0)\n"
        "exec(open(sys.argv[0]).read())"
    )
    host.outside(PYTHON, "-c", spy, SANDBOX, "run", *flags, "true", check=True)
    imported = set((host.root / "imports").read_text().split())
    assert {"sandbox.core.guards.observer", "sandbox.record.recorder"} <= imported
    assert imported & TOO_SLOW <= ({"asyncio", "subprocess", "logging", "ssl"} if flags else set())
