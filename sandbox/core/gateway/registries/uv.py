"""uv's indexes. Its order: the system's file, the user's, the project's, variables. None of pip's."""

import re
from collections.abc import Iterator, Mapping

from sandbox.core.gateway.registries.found import HostSettings, Registries
from sandbox.core.gateway.registries.pip import (
    add_index,
    add_projects_index,
    default_index,
    is_exempt,
    without_login,
)
from sandbox.core.gateway.registries.toml_files import (
    TomlTable,
    read_own,
    read_projects,
    spelled,
    table_at,
    texts,
)
from sandbox.core.gateway.urls import basic_auth
from sandbox.core.ipc.messages import TlsTrust
from sandbox.core.policy.model import Rule
from sandbox.core.walls.mounts import OURS

_DEFAULTS = ("UV_INDEX_URL", "UV_DEFAULT_INDEX")
_VARIABLES = (*_DEFAULTS, "UV_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_STRATEGY", "UV_INSECURE_HOST")
_KEYS = ("index-url", "extra-index-url", "index-strategy", "allow-insecure-host")
_OF_AN_INDEX = ("name", "url", "default", "explicit", "format")


def add(client: Rule, host: HostSettings, found: Registries) -> None:
    environ, home = host.environ, host.folders.home
    folders = [*environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc"]
    chosen, usual = (
        environ.get("UV_CONFIG_FILE"),
        f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/uv/uv.toml",
    )
    system = {} if chosen else read_own(host, *(f"{folder}/uv/uv.toml" for folder in folders))
    users = read_own(host, chosen or usual)
    variables = {name: environ[name] for name in _VARIABLES if environ.get(name)}

    indexes = [*_indexes_in(system), *_indexes_in(users)]
    for variable in _VARIABLES[:4]:
        named = (re.fullmatch(r"(?:([\w.-]+)=)?(.*)", word) for word in variables.get(variable, "").split())
        indexes += [(each[1], each[2], variable in _DEFAULTS) for each in named if each]
    if not any(is_default for _, _, is_default in indexes):
        indexes += [(None, url, True) for url in default_index(host)[:1]]
    if not indexes:
        found.notes.append("no registry for uv: no index is set, and pip is not there to name the usual one")
    insecure = [*variables.get("UV_INSECURE_HOST", "").split(), *texts(users.get("allow-insecure-host"))]
    for name, text, _ in indexes:
        trust = TlsTrust(verifies=not is_exempt(text, insecure))
        add_index(client, host, found, text, trust, _login_named(name, environ))
    for file, keys in (("uv.toml", ()), ("pyproject.toml", ("tool", "uv"))) if host.project else ():
        settings = table_at(read_projects(host, path := f"{host.project}/{file}"), *keys)
        for name, text, _ in _indexes_in(settings):
            if login := _login_named(name, environ):
                found.add_projects_login(client, path, text, basic_auth(login), TlsTrust(), "simple")
            else:
                add_projects_index(client, host, found, path, text, TlsTrust())

    found.environment |= {name: without_login(value) for name, value in variables.items()}
    if carried := _carried(users):
        found.files[path := f"{OURS}/registries/uv.toml" if chosen else f"{home}/.config/uv/uv.toml"] = (
            spelled(carried)
        )
        found.environment |= {"UV_CONFIG_FILE": path} if chosen else {}


def _login_named(name: str | None, environ: Mapping[str, str]) -> str | None:
    stem = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', (name or '').upper())}"
    user, password = (environ.get(f"{stem}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    return f"{user}:{password}" if name and (user or password) else None


def _listed(settings: TomlTable) -> list[TomlTable]:
    given = settings.get("index")
    return [each for each in given if texts(table_at(each).get("url"))] if isinstance(given, list) else []


def _indexes_in(settings: TomlTable) -> Iterator[tuple[str | None, str, bool]]:
    """Each one's name and URL, and whether it takes the usual one's place."""
    for each in _listed(settings):
        yield next(iter(texts(each.get("name"))), None), texts(each["url"])[0], each.get("default") is True
    for table in (settings, table_at(settings, "pip")):
        for key in _KEYS[:2]:
            yield from (
                (None, url, key == "index-url" and table is settings) for url in texts(table.get(key))
            )


def _carried(settings: TomlTable) -> TomlTable:
    def cleaned(table: TomlTable, keys: tuple[str, ...]) -> TomlTable:
        return {key: clean(table[key]) for key in keys if key in table}

    def clean(value: object) -> object:
        return (
            list(map(clean, value))
            if isinstance(value, list)
            else without_login(value)
            if isinstance(value, str)
            else value
        )

    tables = {"index": [cleaned(each, _OF_AN_INDEX) for each in _listed(settings)]}
    both = cleaned(settings, _KEYS) | tables | {"pip": cleaned(table_at(settings, "pip"), _KEYS)}
    return {key: value for key, value in both.items() if value}
