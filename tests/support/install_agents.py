"""Installs the five real agents, at pinned versions: `python -m tests.support.install_agents`."""

import platform

from tests.support.node import CACHE, NODE_BIN, ensure_packages

AGENT_BIN = CACHE / "agents" / "node_modules" / ".bin"
AGENTS = ("claude", "codex", "opencode", "pi", "goose")

_GOOSE = f"@aaif/goose-binary-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"
VERSIONS = {
    "@anthropic-ai/claude-code": "2.1.358",
    "@openai/codex": "0.177.3",
    "opencode-ai": "1.19.5",
    "@earendil-works/pi-coding-agent": "1.10.0",
    _GOOSE: "1.52.0",
}


def install():
    modules = ensure_packages("agents", VERSIONS)
    # Goose's package declares no command.
    if not (AGENT_BIN / "goose").exists():
        (modules / _GOOSE / "bin" / "goose").chmod(0o755)
        (AGENT_BIN / "goose").symlink_to(f"../{_GOOSE}/bin/goose")


def agents_path():
    """A PATH on which each agent's name leads to the copy installed here, never to one of the user's own."""
    missing = [name for name in AGENTS if not (AGENT_BIN / name).exists()]
    assert not missing, f"{missing} not installed; run: .venv/bin/python -m tests.support.install_agents"
    return f"{AGENT_BIN}:{NODE_BIN}:/usr/bin:/bin"


if __name__ == "__main__":
    install()
