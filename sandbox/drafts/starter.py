"""A project's first `.sandbox.toml`. Only the names of its files are looked at, never their content."""

import json
import os
from typing import NamedTuple


class _Toolchain(NamedTuple):
    signs: tuple[str, ...]
    test: str
    registry: str | None = None


_TOOLCHAINS = (
    _Toolchain(("pyproject.toml", "requirements.txt", "setup.py"), "pytest", "pip"),
    _Toolchain(("package.json",), "npm test", "npm"),
    _Toolchain(("Cargo.toml",), "cargo test"),
    _Toolchain(("go.mod",), "go test"),
    _Toolchain(("Makefile",), "make test"),
)
_CI_FILES = (".github/workflows", ".gitlab-ci.yml", ".circleci", "Jenkinsfile")
_SECRET_FOLDERS = ("secrets", ".secrets")


def starter_profile(project: str) -> str:
    def present(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if os.path.lexists(f"{project}/{name}")]

    toolchains = [toolchain for toolchain in _TOOLCHAINS if present(toolchain.signs)]
    registries = [toolchain.registry for toolchain in toolchains if toolchain.registry]
    tests = [toolchain.test for toolchain in toolchains]
    lines = [
        "# What `sandbox run` may do in this project, on top of the default profile.",
        "# After an edit, run `sandbox trust`. `sandbox explain` shows the result.",
        "",
        "[filesystem]",
        _setting("hide", present(_SECRET_FOLDERS), "**/*.pem", "unreadable, as untracked .env files are"),
        _setting("protect", present(_CI_FILES), "deploy", "visible, not writable"),
        _setting("read", [], "../shared", "outside the project; `write` works the same way"),
        "",
        "[network]",
        "# Nothing is reachable but the agent's own hosts, and what is listed here.",
        _setting("allow", [], "api.example.com", "ports 80 and 443, or HOST:PORT"),
        *([f"# registries = {json.dumps(registries)}  # as your own clients are set"] if registries else []),
        "# host_ports = [5432]  # a server on this machine's loopback",
        "",
        "[commands]",
        "# Pushing and publishing already ask.",
        _setting("deny", [], "git push --force", "never, and no question"),
        f"# allow = {json.dumps(tests or ['make test'])}  # needs no answer under --profile strict",
    ]
    return "\n".join(lines) + "\n"


def _setting(key: str, found: list[str], example: str, meaning: str) -> str:
    return f"{'' if found else '# '}{key} = {json.dumps(found or [example])}  # {meaning}"
