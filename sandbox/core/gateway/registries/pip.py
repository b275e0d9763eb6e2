"""pip's indexes. Its order: system files, the user's, the environment's own, PIP_CONFIG_FILE, variables."""

import configparser
import os
import sys
from contextlib import suppress

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.registries.found import Registries, without_login
from sandbox.core.gateway.registries.host_settings import HostSettings
from sandbox.core.gateway.urls import basic_auth, parse_url
from sandbox.core.ipc.messages import TlsTrust
from sandbox.core.policy.hosts import parse_host, split_port
from sandbox.core.policy.model import Rule
from sandbox.core.walls.mounts import OURS

# pip keeps its default index, and the host that serves that index's files, in this object.
_ASK_PIP = "from pip._internal.models.index import PyPI as p; print(p.simple_url, p.file_storage_domain)"
_CHOSEN_FILE = f"{OURS}/registries/pip.conf"
_INDEXES = ("index-url", "extra-index-url")
_SECTIONS = ("global", "install")  # the later wins, whichever file it is in

PipSettings = dict[str, dict[str, str]]  # by section


def default_index(host: HostSettings) -> list[str]:
    """Its URL, and the host of its files."""
    return host.ask([*host.programs("python3"), sys.executable], "-I", "-c", _ASK_PIP)


def is_exempt(index: str, entries: list[str]) -> bool:
    """From the check of its certificate. Each entry is [SCHEME://]HOST[:PORT], and names just that host."""
    for entry in entries:
        with suppress(ValueError):
            url, (scheme, _, authority) = parse_url(index), entry.rstrip("/").rpartition("://")
            host, port = split_port(authority)
            if scheme in ("", url.scheme) and parse_host(host) == url.host and port in (None, str(url.port)):
                return True
    return False


def add_index(
    client: Rule, host: HostSettings, found: Registries, text: str, trust: TlsTrust, login: str | None = None
) -> None:
    """`login` counts unless the URL has a whole one of its own."""
    if "://" not in text or text.startswith("file:"):
        return
    found.allow(client, url := found.parse(client, text))
    has_password = url.login and not url.login.endswith(":")
    if login := url.login if has_password else login or host.netrc_login(url) or url.login:
        found.add_login(client, url, basic_auth(login), trust, index="simple")
    if (default := default_index(host)) and parse_url(default[0]).host == url.host:
        found.allow(client, parse_url(f"https://{default[1]}"))


def add_projects_index(
    client: Rule, host: HostSettings, found: Registries, path: str, text: str, trust: TlsTrust
) -> None:
    with suppress(ValueError):
        url = parse_url(text)
        if url.scheme == "https" and url.path.strip("/") and host.netrc_login(url):
            add_index(client, host, found, str(url), trust)
        else:
            found.note_unopened(path, text)


def add(client: Rule, host: HostSettings, found: Registries) -> None:
    chosen = host.environ.get("PIP_CONFIG_FILE", "")
    users, above = _read(host, _usual_files(host, chosen)), _read(host, [chosen])
    variables = {
        _key(name[4:]): value for name, value in host.environ.items() if name.startswith("PIP_") and value
    }
    final = {key: value for name in _SECTIONS for each in (users, above) for key, value in each[name].items()}
    final |= variables
    if "index-url" not in final:
        if default := default_index(host):
            final["index-url"] = default[0]
        else:
            found.notes.append("no registry for pip: it is not installed, and no index is set")
    bundle, unverified = final.get("cert"), final.get("trusted-host", "").split()
    for text in _indexes_of(final):
        add_index(client, host, found, text, host.trust_of(bundle, not is_exempt(text, unverified)))
    for path in _in_the_project(host):
        for text in _indexes_in(host, path):
            add_projects_index(client, host, found, path, text, host.trust_of(bundle))

    if text := _as_ini(users):  # `pip config set` writes the newer file, which outranks this older one
        found.files[f"{host.folders.home}/.pip/pip.conf"] = text
    if text := _as_ini(above):
        found.files[_CHOSEN_FILE] = text
        found.environment["PIP_CONFIG_FILE"] = _CHOSEN_FILE
    for key, value in _carried(variables).items():
        found.environment[f"PIP_{key.upper().replace('-', '_')}"] = value
    if bundle:
        found.environment["PIP_CERT"] = bundle


def _usual_files(host: HostSettings, chosen: str) -> list[str]:
    """As in pip, a chosen file replaces the user's own, and /dev/null replaces all."""
    if chosen == os.devnull:
        return []
    files = [*(f"{folder}/pip/pip.conf" for folder in host.config_dirs), "/etc/pip.conf"]
    if not os.path.exists(chosen):
        files += [f"{host.folders.home}/.pip/pip.conf", f"{host.config_home}/pip/pip.conf"]
    environments = filter(None, map(host.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    return files + [f"{folder}/pip.conf" for folder in environments]


def _indexes_of(values: dict[str, str]) -> list[str]:
    return [text for key in _INDEXES for text in values.get(key, "").split()]


def _key(name: str) -> str:
    return name.lower().replace("_", "-")


def _read(host: HostSettings, paths: list[str]) -> PipSettings:
    settings: PipSettings = {name: {} for name in _SECTIONS}
    for path in paths:
        try:
            for name, values in _parsed(host.read(path)).items():
                settings[name] |= values
        except configparser.Error:
            raise SandboxError(f"network.registries: {path} is not a valid pip configuration") from None
    return settings


def _parsed(text: str) -> PipSettings:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return {
        name: {_key(key): value for key, value in parser.items(name) if value}
        for name in _SECTIONS
        if name in parser
    }


def _in_the_project(host: HostSettings) -> list[str]:
    folders = [host.environ.get("VIRTUAL_ENV", ""), *(f"{host.project}/{name}" for name in (".venv", "venv"))]
    paths = (f"{folder}/pip.conf" for folder in dict.fromkeys(folders) if folder and host.project)
    return [path for path in paths if not host.is_outside_project(path)]


def _indexes_in(host: HostSettings, path: str) -> list[str]:
    with suppress(configparser.Error):
        sections = _parsed(host.read_in_project(path)).values()
        return [text for values in sections for text in _indexes_of(values)]
    return []


def _carried(values: dict[str, str]) -> dict[str, str]:
    return {key: without_login(values[key]) for key in (*_INDEXES, "trusted-host") if key in values}


def _as_ini(settings: PipSettings) -> str:
    sections = {name: carried for name in _SECTIONS if (carried := _carried(settings[name]))}
    lines = (
        [f"[{name}]", *(f"{key} = {value}" for key, value in each.items())] for name, each in sections.items()
    )
    return "".join(f"{line}\n" for section in lines for line in section)
