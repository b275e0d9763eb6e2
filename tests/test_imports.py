"""Start-up time is mostly imports."""

import pytest

from tests.support.host import PYTHON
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
    assert not {"sandbox.core.guards.marking", "sandbox.core.policy.hooks", "sandbox.acp"} & imported
    assert not {"sandbox.core.policy.floor", "sandbox.core.walls.floor"} & imported
    on_demand = ("live_policy", "live_ports", "limits", "steering", "exec_commands", "pausing", "desktop")
    assert not {f"sandbox.core.supervisor.{name}" for name in on_demand} & imported
    imported -= {"subprocess", "shutil"} if "psutil" in imported else set()  # a slow run gets a first sample
    assert imported & TOO_SLOW <= ({"asyncio", "subprocess", "logging", "ssl"} if flags else set())


def test_what_the_quick_import_left_out_still_works(host):
    program = """if True:
        import sys
        from sandbox.core.quick_import import import_msgspec
        import_msgspec()
        import sandbox.cli.run_options, sandbox.session.launch, sandbox.session.supervise
        left_out = {"hashlib", "platform", "textwrap", "typing_extensions", "msgspec.inspect"}
        assert not left_out & set(sys.modules), left_out & set(sys.modules)
        import msgspec, platform, typing_extensions, uuid
        assert msgspec.json.schema(int) == {"type": "integer"}
        assert msgspec.toml.decode("a = 1") == {"a": 1}
        assert platform.machine() and uuid.uuid4().version == 4
    """
    host.outside(PYTHON, "-c", program, check=True)


@pytest.mark.parametrize("missing", [[], ["_sha2", "_sha256", "_sha3"]])
def test_a_launch_s_digests_are_those_of_hashlib(host, missing):
    program = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys({missing}))
        from sandbox.core import digests
        assert ("hashlib" in sys.modules) == {bool(missing)}
        import hashlib
        assert digests.sha256(b"a").digest() == hashlib.sha256(b"a").digest()
        assert digests.shake_128(b"a").digest(9) == hashlib.shake_128(b"a").digest(9)
        assert digests.blake2b(b"a", key=b"k").digest() == hashlib.blake2b(b"a", key=b"k").digest()
    """
    host.outside(PYTHON, "-c", program, check=True)


@pytest.mark.parametrize("words", ["ls", "log --all --host example.com", "report", "undo --dry-run"])
def test_the_everyday_commands_leave_pydantic_out(host, words):
    host.run("touch a", check=True)
    imported = host.outside(PYTHON, "-X", "importtime", "-m", "sandbox", *words.split()).stderr
    assert "sandbox.cli.app" in imported and "pydantic" not in imported
