"""pip's indexes. Its order: system files, the user's, the environment's own, PIP_CONFIG_FILE, variables."""

import configparser
import os
import re
import sys
from contextlib import suppress

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.registries.found import HostSettings, Registries, trust_of
from sandbox.core.gateway.urls import basic_auth, parse_url
from sandbox.core.ipc.messages import TlsTrust
from sandbox.core.policy.hosts import parse_host, split_port
from sandbox.core.policy.model import Rule
from sandbox.core.walls.mounts import OURS

# pip keeps its default index, and the host that serves that index's files, in this object.
_ASK_PIP = "from pip._internal.models.index import PyPI as p; print(p.simple_url, p.file_storage_domain)"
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
) -> str:
    """Returns it without its login."""
    if "://" not in text or text.startswith("file:"):
        return text
    found.allow(client, url := found.parse(client, text))
    if login := (
        url.login
        if url.login and not url.login.endswith(":")
        else login or host.netrc_login(url) or url.login
    ):
        found.add_login(client, url, basic_auth(login), trust, index="simple")
    if (default := default_index(host)) and parse_url(default[0]).host == url.host:
        found.allow(client, parse_url(f"https://{default[1]}"))
    return str(url)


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
    environ, home = host.environ, host.folders.home
    files = [f"{folder}/pip/pip.conf" for folder in environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    files.append("/etc/pip.conf")
    if not os.path.exists(chosen := environ.get("PIP_CONFIG_FILE", "")):
        files += [
            f"{home}/.pip/pip.conf",
            f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/pip/pip.conf",
        ]
    environments = filter(None, map(environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    files += [f"{folder}/pip.conf" for folder in environments]
    users = _read(host, [] if chosen == os.devnull else files)
    above = _read(host, [chosen])
    variables = {
        _key(name[4:]): value for name, value in environ.items() if name.startswith("PIP_") and value
    }
    final = {
        key: value for name in _SECTIONS for each in (users, above) for key, value in each[name].items()
    } | variables

    def trust_for(text: str) -> TlsTrust:
        return trust_of(final.get("cert"), not is_exempt(text, final.get("trusted-host", "").split()))

    if (
        "index-url" not in final
        and not (final := {"index-url": "".join(default_index(host)[:1])} | final)["index-url"]
    ):
        found.notes.append("no registry for pip: it is not installed, and no index is set")
    for text in (text for key in _INDEXES for text in final.get(key, "").split()):
        add_index(client, host, found, text, trust_for(text))
    for path in _in_the_project(host):
        for text in _indexes_in(host, path):
            add_projects_index(client, host, found, path, text, trust_of(final.get("cert")))

    # `pip config set` writes the user's newer file, which outranks this older one.
    found.files |= {f"{home}/.pip/pip.conf": spelled} if (spelled := _spelled(users)) else {}
    if spelled := _spelled(above):
        found.files[path := f"{OURS}/registries/pip.conf"] = spelled
        found.environment["PIP_CONFIG_FILE"] = path
    found.environment |= {
        f"PIP_{key.upper().replace('-', '_')}": value for key, value in _carried(variables).items()
    }
    found.environment |= {"PIP_CERT": final["cert"]} if "cert" in final else {}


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
        return [text for values in sections for key in _INDEXES for text in values.get(key, "").split()]
    return []


def without_login(text: str) -> str:
    return " ".join(re.sub(r"(?<=://)[^/]*@", "", word, count=1) for word in text.split())


def _carried(values: dict[str, str]) -> dict[str, str]:
    return {key: without_login(values[key]) for key in (*_INDEXES, "trusted-host") if key in values}


def _spelled(settings: PipSettings) -> str:
    sections = {name: carried for name in _SECTIONS if (carried := _carried(settings[name]))}
    lines = (
        [f"[{name}]", *(f"{key} = {value}" for key, value in each.items())] for name, each in sections.items()
    )
    return "".join(f"{line}\n" for section in lines for line in section)
