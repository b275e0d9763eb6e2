"""cargo's registries. Its order: the user's file, those from the root down to the project's, variables."""

import json
import os
import re
from contextlib import suppress

import tomlkit

from sandbox.core.gateway.broker.masking import STAND_IN_ENDING
from sandbox.core.gateway.registries.found import Registries, without_login
from sandbox.core.gateway.registries.host_settings import HostSettings
from sandbox.core.gateway.registries.toml_files import (
    TomlTable,
    first_text,
    read_own,
    read_projects,
    table_at,
    texts,
)
from sandbox.core.gateway.urls import parse_url
from sandbox.core.linux.barriers import entries_of
from sandbox.core.policy.model import Rule

_FILE = "/.cargo/config.toml"  # cargo looks in every folder above the project, and a nearer file wins
_SPARSE = "sparse+"  # any other index is a git repository, whose login is git's matter
_USUAL = "crates-io"
_OF_A_SOURCE = ("replace-with", "registry")


def add(client: Rule, host: HostSettings, found: Registries) -> None:
    cargo = _Cargo(client, host, found)
    tables = {
        "registries": cargo.add_registries(),
        "source": cargo.add_sources(),
        "registry": cargo.default(),
    }
    cargo.add_projects()
    if carried := {name: table for name, table in tables.items() if table}:
        found.files[_FILE] = tomlkit.dumps(carried)
    if cargo.bundle:
        found.environment["CARGO_HTTP_CAINFO"] = cargo.bundle


class _Cargo:
    """A method that returns a table gives it as cargo inside gets it, with no login."""

    def __init__(self, client: Rule, host: HostSettings, found: Registries) -> None:
        self._client, self._host, self._found = client, host, found
        self._folder = folder = host.environ.get("CARGO_HOME") or f"{host.folders.home}/.cargo"
        self._settings = read_own(host, f"{folder}/config", f"{folder}/config.toml")
        self._secrets = read_own(host, f"{folder}/credentials", f"{folder}/credentials.toml")
        cainfo = first_text(table_at(self._settings, "http").get("cainfo"))
        self.bundle = host.environ.get("CARGO_HTTP_CAINFO") or cainfo

    def add_registries(self) -> TomlTable:
        tables = table_at(self._settings, "registries")
        indexes = {name: texts(table_at(table).get("index")) for name, table in tables.items()}
        carried = {name: {"index": without_login(each[0])} for name, each in indexes.items() if each}
        for variable, value in self._host.environ.items():
            if named := re.fullmatch("CARGO_REGISTRIES_(.+)_INDEX", variable):
                name = next((name for name in indexes if _upper(name) == named[1]), named[1].lower())
                indexes[name] = [value]
                self._found.environment[variable] = without_login(value)
        for name, each in indexes.items():
            for text in each:
                self._add_index(text, self._take_token(name) if text.startswith(_SPARSE) else None)
        return carried

    def add_sources(self) -> TomlTable:
        sources = {}
        for name, table in table_at(self._settings, "source").items():
            given = ((key, text) for key in _OF_A_SOURCE for text in texts(table_at(table).get(key)))
            if source := {key: without_login(text) for key, text in given}:
                sources[name] = source
        used = _used_before(self._host, self._folder)
        for text in (*(each["registry"] for each in sources.values() if "registry" in each), *used):
            self._add_index(text, None)
        if not used and "replace-with" not in sources.get(_USUAL, ()):
            self._found.notes.append(
                "cargo's usual registry is not opened: run `cargo fetch` once on the host"
            )
        return sources

    def default(self) -> TomlTable:
        return {key: name for key, name in table_at(self._settings, "registry").items() if key == "default"}

    def add_projects(self) -> None:
        path, found = f"{self._host.project}/.cargo/config.toml", self._found
        settings = read_projects(self._host, path) if self._host.project else {}
        for name, table in table_at(settings, "registries").items():
            for text in texts(table_at(table).get("index")):
                address = text.removeprefix(_SPARSE)
                if text.startswith(_SPARSE) and (token := self._take_token(name)):
                    found.add_projects_login(
                        self._client, path, address, token, self._host.trust_of(self.bundle), "index"
                    )
                else:
                    found.note_unopened(path, address)
        for table in table_at(settings, "source").values():
            for text in texts(table_at(table).get("registry")):
                found.note_unopened(path, text.removeprefix(_SPARSE))

    def _take_token(self, name: str) -> str | None:
        """If there is one, cargo inside gets a stand-in for it."""
        variable = f"CARGO_REGISTRIES_{_upper(name)}_TOKEN"
        saved = (table_at(each, "registries", name).get("token") for each in (self._secrets, self._settings))
        if token := next(filter(None, texts([self._host.environ.get(variable), *saved])), None):
            self._found.environment[variable] = STAND_IN_ENDING
            self._found.environment["CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS"] = "cargo:token"
        return token

    def _add_index(self, text: str, token: str | None) -> None:
        if (address := text.removeprefix(_SPARSE)).startswith(("https://", "http://")):
            url = self._found.parse(self._client, address)
            self._found.allow(self._client, url)
            if token:
                self._found.add_login(
                    self._client, url, token, self._host.trust_of(self.bundle), index="index"
                )


def _upper(name: str) -> str:
    return name.upper().replace("-", "_")


def _used_before(host: HostSettings, folder: str) -> list[str]:
    """cargo names its usual index nowhere but in its cache, and an index names the host of its files."""
    urls, cache = [], f"{folder}/registry/index"
    for entry in entries_of(cache) if os.access(cache, os.R_OK) else ():
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            files = parse_url(json.loads(host.read(f"{entry.path}/config.json"))["dl"].partition("{")[0])
            index = parse_url(f"https://{entry.name.rpartition('-')[0]}")
            urls += [each.origin for each in (index, files) if not each.is_loopback]
    return urls
