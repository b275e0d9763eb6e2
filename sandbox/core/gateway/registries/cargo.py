"""cargo's registries. Its order: the user's file, those from the root down to the project's, variables."""

import json
import os
import re
from contextlib import suppress

from sandbox.core.gateway.broker.masking import STAND_IN_ENDING
from sandbox.core.gateway.registries.found import HostSettings, Registries, trust_of
from sandbox.core.gateway.registries.pip import without_login
from sandbox.core.gateway.registries.toml_files import read_own, read_projects, spelled, table_at, texts
from sandbox.core.gateway.urls import parse_url
from sandbox.core.linux.barriers import entries_of
from sandbox.core.policy.model import Rule

_FILE = "/.cargo/config.toml"  # cargo looks in every folder above the project, and a nearer file wins
_SPARSE = "sparse+"  # any other index is a git repository, whose login is git's matter
_USUAL = "crates-io"


def add(client: Rule, host: HostSettings, found: Registries) -> None:
    environ = host.environ
    folder = environ.get("CARGO_HOME") or f"{host.folders.home}/.cargo"
    settings = read_own(host, f"{folder}/config", f"{folder}/config.toml")
    secrets = read_own(host, f"{folder}/credentials", f"{folder}/credentials.toml")
    bundle = environ.get("CARGO_HTTP_CAINFO") or next(
        iter(texts(table_at(settings, "http").get("cainfo"))), None
    )

    registries = {
        name: texts(table_at(table).get("index")) for name, table in table_at(settings, "registries").items()
    }
    carried = {name: {"index": without_login(each[0])} for name, each in registries.items() if each}
    for variable, value in environ.items():
        if named := re.fullmatch("CARGO_REGISTRIES_(.+)_INDEX", variable):
            registries[next((name for name in registries if _upper(name) == named[1]), named[1].lower())] = [
                value
            ]
            found.environment[variable] = without_login(value)

    def token_of(name: str) -> str | None:
        """If there is one, cargo inside gets a stand-in for it."""
        saved = (table_at(each, "registries", name).get("token") for each in (secrets, settings))
        tokens = [environ.get(variable := f"CARGO_REGISTRIES_{_upper(name)}_TOKEN"), *saved]
        if token := next(filter(None, texts(tokens)), None):
            found.environment[variable] = STAND_IN_ENDING
            found.environment["CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS"] = "cargo:token"
        return token

    for name, text in ((name, text) for name, each in registries.items() for text in each):
        _add_index(client, found, text, token_of(name) if text.startswith(_SPARSE) else None, bundle)
    sources = {
        name: {
            key: without_login(text)
            for key in ("replace-with", "registry")
            for text in texts(table_at(table).get(key))
        }
        for name, table in table_at(settings, "source").items()
    }
    for text in (each["registry"] for each in sources.values() if "registry" in each):
        _add_index(client, found, text, None, bundle)
    used = _used_before(host, folder)
    for text in used:
        _add_index(client, found, text, None, bundle)
    if not used and "replace-with" not in sources.get(_USUAL, ()):
        found.notes.append("cargo's usual registry is not opened: run `cargo fetch` once on the host")

    projects = read_projects(host, path := f"{host.project}/.cargo/config.toml") if host.project else {}
    for table, key in (("registries", "index"), ("source", "registry")):
        for name, each in table_at(projects, table).items():
            for text in texts(table_at(each).get(key)):
                address = text.removeprefix(_SPARSE)
                if key == "index" and text != address and (token := token_of(name)):
                    found.add_projects_login(client, path, address, token, trust_of(bundle), "index")
                else:
                    found.note_unopened(path, address)
    default = {key: name for key, name in table_at(settings, "registry").items() if key == "default"}
    tables = {
        "registries": carried,
        "source": {name: each for name, each in sources.items() if each},
        "registry": default,
    }
    if kept := {name: table for name, table in tables.items() if table}:
        found.files[_FILE] = spelled(kept)
    found.environment |= {"CARGO_HTTP_CAINFO": bundle} if bundle else {}


def _upper(name: str) -> str:
    return name.upper().replace("-", "_")


def _add_index(client: Rule, found: Registries, text: str, token: str | None, bundle: str | None) -> None:
    if (address := text.removeprefix(_SPARSE)).startswith(("https://", "http://")):
        found.allow(client, url := found.parse(client, address))
        if token:
            found.add_login(client, url, token, trust_of(bundle), index="index")


def _used_before(host: HostSettings, folder: str) -> list[str]:
    """cargo names its usual index nowhere but in its cache, and an index names the host of its files."""
    urls = []
    for entry in (
        entries_of(f"{folder}/registry/index") if os.access(f"{folder}/registry/index", os.R_OK) else ()
    ):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            files = parse_url(json.loads(host.read(f"{entry.path}/config.json"))["dl"].partition("{")[0])
            index = parse_url(f"https://{entry.name.rpartition('-')[0]}")
            urls += [each.origin for each in (index, files) if not each.is_loopback]
    return urls
