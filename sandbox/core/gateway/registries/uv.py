"""uv's indexes. Its order: the system's file, the user's, the project's, variables. None of pip's."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import tomlkit

from sandbox.core.gateway.registries.found import Registries, without_login
from sandbox.core.gateway.registries.host_settings import HostSettings
from sandbox.core.gateway.registries.pip import (
    add_index,
    add_projects_index,
    default_index,
    is_exempt,
)
from sandbox.core.gateway.registries.toml_files import (
    TomlTable,
    first_text,
    read_own,
    read_projects,
    table_at,
    texts,
)
from sandbox.core.gateway.urls import basic_auth
from sandbox.core.ipc.messages import TlsTrust
from sandbox.core.policy.model import Rule
from sandbox.core.walls.mounts import OURS

_DEFAULTS = ("UV_INDEX_URL", "UV_DEFAULT_INDEX")
_INDEX_VARIABLES = (*_DEFAULTS, "UV_EXTRA_INDEX_URL", "UV_INDEX")
_VARIABLES = (*_INDEX_VARIABLES, "UV_INDEX_STRATEGY", "UV_INSECURE_HOST")
_INDEX_KEYS = ("index-url", "extra-index-url")
_KEYS = (*_INDEX_KEYS, "index-strategy", "allow-insecure-host")
_OF_AN_INDEX = ("name", "url", "default", "explicit", "format")
_CHOSEN_FILE = f"{OURS}/registries/uv.toml"


class _Index(NamedTuple):
    name: str | None
    url: str
    is_default: bool  # it takes the usual one's place


def add(client: Rule, host: HostSettings, found: Registries) -> None:
    environ, chosen = host.environ, host.environ.get("UV_CONFIG_FILE")
    system_files = (f"{folder}/uv/uv.toml" for folder in (*host.config_dirs, "/etc"))
    system = {} if chosen else read_own(host, *system_files)
    users = read_own(host, chosen or f"{host.config_home}/uv/uv.toml")

    indexes = [*_indexes_in(system), *_indexes_in(users), *_indexes_in_variables(environ)]
    if not any(index.is_default for index in indexes):
        indexes += [_Index(None, url, True) for url in default_index(host)[:1]]
    if not indexes:
        found.notes.append("no registry for uv: no index is set, and pip is not there to name the usual one")
    insecure = [*environ.get("UV_INSECURE_HOST", "").split(), *texts(users.get("allow-insecure-host"))]
    for index in indexes:
        trust = TlsTrust(verifies=not is_exempt(index.url, insecure))
        add_index(client, host, found, index.url, trust, _login_named(index.name, environ))
    if host.project:
        _add_projects(client, host, found)

    found.environment |= {name: without_login(environ[name]) for name in _VARIABLES if environ.get(name)}
    if carried := _carried(users):
        found.files[_CHOSEN_FILE if chosen else f"{host.folders.home}/.config/uv/uv.toml"] = tomlkit.dumps(
            carried
        )
        if chosen:
            found.environment["UV_CONFIG_FILE"] = _CHOSEN_FILE


def _add_projects(client: Rule, host: HostSettings, found: Registries) -> None:
    for file, keys in (("uv.toml", ()), ("pyproject.toml", ("tool", "uv"))):
        path = f"{host.project}/{file}"
        for index in _indexes_in(table_at(read_projects(host, path), *keys)):
            if login := _login_named(index.name, host.environ):
                found.add_projects_login(client, path, index.url, basic_auth(login), TlsTrust(), "simple")
            else:
                add_projects_index(client, host, found, path, index.url, TlsTrust())


def _login_named(name: str | None, environ: Mapping[str, str]) -> str | None:
    stem = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', (name or '').upper())}"
    user, password = (environ.get(f"{stem}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    return f"{user}:{password}" if name and (user or password) else None


def _listed(settings: TomlTable) -> list[TomlTable]:
    given = settings.get("index")
    return [each for each in given if texts(table_at(each).get("url"))] if isinstance(given, list) else []


def _indexes_in(settings: TomlTable) -> Iterator[_Index]:
    for each in _listed(settings):
        yield _Index(first_text(each.get("name")), texts(each["url"])[0], each.get("default") is True)
    for table in (settings, table_at(settings, "pip")):
        for key in _INDEX_KEYS:
            for url in texts(table.get(key)):
                yield _Index(None, url, key == "index-url" and table is settings)


def _indexes_in_variables(environ: Mapping[str, str]) -> Iterator[_Index]:
    for variable in _INDEX_VARIABLES:
        for word in environ.get(variable, "").split():
            if match := re.fullmatch(r"(?:([\w.-]+)=)?(.*)", word):  # [NAME=]URL
                yield _Index(match[1], match[2], variable in _DEFAULTS)


def _carried(settings: TomlTable) -> TomlTable:
    def cleaned(table: TomlTable, keys: tuple[str, ...]) -> TomlTable:
        return {key: clean(table[key]) for key in keys if key in table}

    def clean(value: object) -> object:
        if isinstance(value, list):
            return list(map(clean, value))
        return without_login(value) if isinstance(value, str) else value

    tables = {"index": [cleaned(each, _OF_AN_INDEX) for each in _listed(settings)]}
    both = cleaned(settings, _KEYS) | tables | {"pip": cleaned(table_at(settings, "pip"), _KEYS)}
    return {key: value for key, value in both.items() if value}
