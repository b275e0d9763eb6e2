"""Which module knows each client. Only those in use are imported."""

from collections.abc import Mapping
from importlib import import_module

from sandbox.core.folders import Folders
from sandbox.core.gateway.registries.found import Registries
from sandbox.core.gateway.registries.host_settings import HostSettings
from sandbox.core.policy.model import Rules

_MODULES = {"pip": "pip", "uv": "uv", "npm": "npm", "pnpm": "npm", "cargo": "cargo"}


def find_registries(
    clients: Rules, environ: Mapping[str, str], folders: Folders, project: str | None
) -> Registries:
    found, by_name = Registries(), {client.text: client for client in clients}
    host = HostSettings(environ, folders, project, found.notes)
    if "pnpm" in by_name:  # it reads all of npm's settings too
        by_name.pop("npm", None)
    for name, client in by_name.items():
        import_module(f"{__package__}.{_MODULES[name]}").add(client, host, found)
    return found
