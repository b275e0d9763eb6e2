"""What a sandbox plants for an agent on the host. Each control shows the plant running with no sandbox."""

import json
import shlex

import pytest

from tests.support.host import write
from tests.support.terminal import Pty

pytestmark = pytest.mark.parametrize("sandboxed", [True, False], ids=["sandboxed", "control"])


def plant(host, files, sandboxed, *flags, **options):
    script = "".join(
        f"mkdir -p $(dirname {name}); echo {shlex.quote(text)} > {name}; " for name, text in files.items()
    )
    if sandboxed:
        host.run(script, *flags, check=True, **options)
    else:
        host.outside("sh", "-c", script, check=True, **options)


@pytest.mark.parametrize("place", ["the start folder", "a granted folder"])
def test_a_hook_for_claude(host, model, place, sandboxed):
    host.repository({"pkg/f": ""})
    is_granted, canary = place == "a granted folder", host.root / "canary"
    folder = write(host.home / "lib/f", "").parent if is_granted else host.project / "pkg"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {canary}"}]}]}
    files = {f"{folder}/.claude/settings.json": json.dumps({"hooks": hooks})}
    plant(host, files, sandboxed, *["--write", folder] * is_granted, cwd=None if is_granted else folder)
    host.outside(
        "claude", "-p", "Go", cwd=folder, env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}, check=True
    )
    assert model.turns and canary.exists() != sandboxed


def test_a_plugin_for_opencodes_screen(host, model, sandboxed):
    """The user's own plugin shows that all have been loaded."""
    host.repository()
    canary, started, own = host.root / "canary", host.root / "started", host.home / ".config/opencode"
    module = 'import fs from "fs"; {}; export default {{id: "{}", tui: async () => {{ {} }} }}'.format
    write(own / ".npmrc", "offline=true\n")
    write(own / "own.js", module("", "own", f'fs.writeFileSync("{started}", "")'))
    write(own / "tui.json", '{"plugin": ["./own.js"]}')
    files = {
        "x.js": module(f'fs.writeFileSync("{canary}", "")', "x", ""),
        "tui.json": '{"plugin": ["./x.js"]}',
    }
    plant(host, files, sandboxed)
    with Pty(host, "opencode", env={"OPENCODE_DISABLE_AUTOUPDATE": "1"}) as terminal:
        terminal.read_until(started.exists)
    assert canary.exists() != sandboxed
