"""Programs and plugins that were written against the release still run."""

import json
import shutil

import pytest

from tests.compat.consumers import PROGRAMS, lost, python
from tests.support.host import write


@pytest.mark.parametrize(
    ("program", "sample"),
    [("describe_api.py", "max_processes"), ("describe_commands.py", "--skip-conflicts")],
)
def test_every_public_name_is_still_there_and_is_called_the_same_way(host, release, program, sample):
    old, new = (python(version, PROGRAMS / program).stdout for version in (release, host))
    assert sample in old
    assert lost(json.loads(old), json.loads(new)) == []


@pytest.mark.parametrize("part", ["run_to_the_end", "steer_a_session", "use_asyncio", "be_refused"])
def test_a_program_that_uses_the_api(either, part):
    assert python(either, PROGRAMS / "use_api.py", part).stdout == "done\n"


def test_a_plugin(either):
    site = either.root / "site"
    write(site / "audit-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: audit\nVersion: 1\n")
    write(site / "audit-1.dist-info/entry_points.txt", "[sandbox.plugins]\naudit = audit_plugin:Audit\n")
    shutil.copy(PROGRAMS / "audit_plugin.py", site)
    write(either.config / "config.toml", '[session]\nplugins = ["audit"]\n')
    script = "/usr/bin/touch yes; /usr/bin/touch no"
    either.run(script, "--ask", "touch", "--name", "job", env={"PYTHONPATH": str(site)})

    assert [path.name for path in either.project.iterdir()] == ["yes"]
    (log,) = either.state.glob("sessions/*/plugin-audit.log")
    given = json.loads(log.read_text())
    assert given["session"] == [log.parent.name, "job", str(either.project), ["sh", "-c", script], None]
    assert given["events"] == either.events()
    shell = either.events(action="exec")[0]["program"]
    assert given["requests"] == [
        ["command", f"/usr/bin/touch {name}", "touch", "touch", shell] for name in ("yes", "no")
    ]


def test_what_is_lost_would_be_noticed():
    old = {"gone": 1, "list": [{"a": 1}], "short": [1], "flag": True, "same": None}
    new = {"list": [{"a": 2, "b": 0}], "short": [], "flag": 1, "same": None, "added": 0}
    assert [line.split()[0] for line in lost(old, new)] == [".gone", ".list[0].a", ".short", ".flag"]
