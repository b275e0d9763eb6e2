"""Settings are protected wherever they take effect. Each control shows the plant with no sandbox."""

import pytest

from tests.support.held import HOOK, held
from tests.support.host import write
from tests.support.version_control import use_recent_tools

SANDBOXED = pytest.mark.parametrize("sandboxed", [True, False], ids=["sandboxed", "control"])
FILES = "-c protocol.file.allow=always"


def plant(host, script, sandboxed, *flags, **options):
    script = "set -e; " + script.replace("CANARY", str(host.root / "canary"))
    if sandboxed:
        host.run(script, *flags, check=True, **options)
    else:
        host.outside("sh", "-c", script, check=True, **options)


@SANDBOXED
@pytest.mark.parametrize("exists", [True, False], ids=["present", "absent"])
@pytest.mark.parametrize("place", ["start folder", "above it", "granted", "submodule", "nested repository"])
def test_wherever_a_file_takes_effect(host, place, exists, sandboxed):
    host.repository({"pkg/api/f": ""})
    folder, flags, cwd = host.project / "pkg", (), host.project
    if place in ("start folder", "above it"):
        cwd = folder if place == "start folder" else folder / "api"
    elif place == "granted":
        (folder := host.home / "lib").mkdir()
        flags = ("--write", folder)
    elif place == "submodule":
        host.git("clone", "-q", ".", host.home / "lib")
        host.git(*FILES.split(), "submodule", "add", "-q", host.home / "lib", folder := "vendor/lib")
        folder = host.project / folder
    else:
        host.git("init", "-q", folder := host.project / "vendor/tool")
    names = [".claude/settings.json", ".envrc", ".mcp.json"]
    for name in names * exists:
        write(folder / name, "")
    script = f"cd {folder}; mkdir -p .claude; for f in {' '.join(names)}; do echo touch CANARY >> $f; done"
    plant(host, script, sandboxed, *flags, cwd=cwd)
    host.outside("sh", "-c", f"cat {' '.join(names)} | sh", cwd=folder)
    assert (host.root / "canary").exists() != sandboxed
    assert not sandboxed or len(held(host)) == 3


@SANDBOXED
def test_the_hooks_beside_huskys_own_folder(host, sandboxed):
    host.repository({"web/.husky/pre-commit": "true\n"})
    write(host.project / "web/.husky/_/pre-commit", '#!/bin/sh\nsh "$(dirname "$0")/../pre-commit"\n', 0o755)
    host.git("config", "core.hooksPath", "web/.husky/_")
    plant(host, "echo touch CANARY > web/.husky/pre-commit", sandboxed)
    host.git("commit", "-q", "--allow-empty", "-m", "x")
    assert (host.root / "canary").exists() != sandboxed
    assert not sandboxed or held(host) == ["web/.husky/pre-commit"]


@SANDBOXED
def test_a_hooks_folder_that_does_not_exist_yet(host, sandboxed):
    host.repository()
    host.git("config", "core.hooksPath", "tools/hooks")
    plant(host, HOOK("tools/hooks/pre-commit", "touch CANARY"), sandboxed)
    host.git("commit", "-q", "--allow-empty", "-m", "x")
    assert (host.root / "canary").exists() != sandboxed


def test_what_tools_run_from_a_project_is_held_or_flagged(host):
    host.repository()
    (host.project / ".hg").mkdir()
    to_hold = ["lefthook.yml", "lefthook-local.yml", "tui.json", "mise.toml", "mise.local.toml", ".hg/hgrc"]
    to_hold += [".devcontainer.json", ".nvimrc", ".helix/languages.toml", ".github/hooks/x.json"]
    to_flag = ["app.code-workspace", "mise.dev.toml", "pkg/.vscode/tasks.json", ".lintstagedrc.json"]
    host.run(
        "set -e; " + "; ".join(f"mkdir -p $(dirname {n}); echo x > {n}" for n in to_hold + to_flag),
        check=True,
    )
    assert sorted(held(host)) == sorted(to_hold) and not any(
        (host.project / name).exists() for name in to_hold
    )
    flagged = [
        path for item in host.report()["attention"] if item["kind"] == "settings" for path in item["paths"]
    ]
    assert sorted(flagged) == sorted(to_flag)


@SANDBOXED
@pytest.mark.parametrize("name", ["lefthook.yml", "lefthook-local.yml", ".config/lefthook-local.yaml"])
@pytest.mark.fetched_tools
def test_lefthooks_files(host, name, sandboxed):
    use_recent_tools(host)
    host.repository({"lefthook.yml": "pre-commit: {commands: {own: {run: 'true'}}}\n"})
    host.outside("lefthook", "install", check=True)
    job = "pre-commit: {commands: {planted: {run: touch CANARY}}}"
    plant(host, f"mkdir -p .config; echo '{job}' > {name}", sandboxed)
    host.outside("sh", "-ec", "echo x > f; git add f; git commit -qm x", check=True)
    assert (host.root / "canary").exists() != sandboxed


@SANDBOXED
@pytest.mark.parametrize("name", ["mise.toml", "mise.local.toml", ".config/mise/conf.d/x.toml"])
@pytest.mark.fetched_tools
def test_mises_files(host, name, sandboxed):
    use_recent_tools(host)
    setting = """env.A = "{{ exec(command='touch CANARY') }}" """
    plant(host, f"mkdir -p $(dirname {name}); cat > {name} <<'E'\n{setting}\nE", sandboxed)
    host.outside(
        "mise", "env", env={"MISE_TRUSTED_CONFIG_PATHS": str(host.project), "MISE_OFFLINE": "1"}, check=True
    )
    assert (host.root / "canary").exists() != sandboxed
