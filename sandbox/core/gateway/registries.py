"""`network.registries`: the hosts that the user's own package clients are set to use."""

import configparser
import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.globs import within
from sandbox.core.linux.links import real_path
from sandbox.core.policy.cache import remembered
from sandbox.core.policy.hosts import join_port, parse_host_rule
from sandbox.core.policy.model import Rule, Rules

# pip keeps its default index, and the host that serves that index's files, in this object.
_ASK_PIP = "from pip._internal.models.index import PyPI as p; print(p.simple_url, p.file_storage_domain)"


class Registries(NamedTuple):
    rules: list[Rule]
    host_ports: list[int]  # of mirrors on the host's loopback
    environment: dict[str, str]  # the private home has none of the user's settings
    notes: list[str]

    def allow(self, client: Rule, text: str) -> Url:
        try:
            url = parse_url(text)
            if url.is_loopback:
                self.host_ports.append(url.port)
            else:
                rule = join_port(url.host, url.port)
                parse_host_rule(rule)
                self.rules.append(Rule(rule, f"{client.text}'s registry, {client.source}"))
        except ValueError as error:
            raise SandboxError(f"network.registries: {client.text}'s registry {error}") from None
        if url.login:
            self.notes.append(f"the login for {url.authority} stays outside")
        return url


class HostSettings(NamedTuple):
    """Reads files and runs programs, but none in the project, which a sandbox can write."""

    environ: Mapping[str, str]
    folders: Folders
    project: str | None

    def is_outside_project(self, path: str) -> bool:
        try:
            spellings = (os.path.normpath(path), real_path(os.path.dirname(path)), real_path(path))
        except OSError:
            return False
        inside = self.project and any(within(each, self.project) for each in spellings)
        return os.path.isabs(path) and not inside

    def read(self, path: str) -> str:
        if not (self.is_outside_project(path) and os.path.isfile(path)):
            return ""
        try:
            with open(path, encoding="utf-8-sig") as file:
                return file.read()
        except (OSError, UnicodeError) as error:
            raise SandboxError(f"network.registries: cannot read {path}: {error}") from None

    def search_path(self) -> list[str]:
        return list(filter(self.is_outside_project, self.environ.get("PATH", "").split(":")))

    def programs(self, name: str) -> list[str]:
        paths = (f"{folder}/{name}" for folder in self.search_path())
        return [path for path in paths if os.access(path, os.X_OK) and self.is_outside_project(path)]

    def ask(self, programs: list[str], *arguments: str) -> list[str]:
        """The words that the first working program prints. Clients start slowly, so they are kept."""

        def first_answer() -> list[str]:
            for program in programs:
                if output := self._run(program, *arguments):
                    return os.fsdecode(output).split()
            raise LookupError  # which is not kept: the client may be installed later

        identity = [(path, os.stat(path).st_ctime_ns) for path in programs], arguments
        try:
            return list(remembered(self.folders, f"registry {identity!r}".encode(), first_answer))
        except LookupError:
            return []

    def _run(self, *argv: str) -> bytes:
        import subprocess

        environ = {"HOME": self.folders.home, "PATH": ":".join(self.search_path())}
        try:
            return subprocess.run(
                argv, cwd="/", env=environ, input=b"", capture_output=True, timeout=30, check=True
            ).stdout.strip()
        except (OSError, subprocess.SubprocessError):
            return b""


def find_registries(
    clients: Rules, environ: Mapping[str, str], folders: Folders, project: str | None
) -> Registries:
    found = Registries([], [], {}, [])
    for client in {client.text: client for client in clients}.values():
        if client.text not in CLIENTS:
            known = " and ".join(CLIENTS)
            raise SandboxError(f"{client.source}: network.registries knows {known}, not {client.text!r}")
        CLIENTS[client.text](client, HostSettings(environ, folders, project), found)
    return found


def _add_pip(client: Rule, host: HostSettings, found: Registries) -> None:
    settings = _pip_settings(host)
    default = host.ask([*host.programs("python3"), sys.executable], "-I", "-c", _ASK_PIP)
    if not (index := settings.get("index-url") or "".join(default[:1])):
        found.notes.append("no registry for pip: it is not installed, and no index is set")
        return
    indexes = [index, *settings.get("extra-index-url", "").split()]
    urls = [found.allow(client, text) for text in indexes if not text.startswith(("file:", "/"))]
    if default and parse_url(default[0]).host in {url.host for url in urls}:
        found.allow(client, f"https://{default[1]}")
    if urls and {"index-url", "extra-index-url"} & settings.keys():
        found.environment["PIP_INDEX_URL"] = str(urls[0])
        found.environment["PIP_EXTRA_INDEX_URL"] = " ".join(map(str, urls[1:]))
    for key, variable in (("trusted-host", "PIP_TRUSTED_HOST"), ("cert", "PIP_CERT")):
        if key in settings:
            found.environment[variable] = settings[key]


def _pip_settings(host: HostSettings) -> dict[str, str]:
    """In pip's own order: system files, the user's, PIP_CONFIG_FILE; [install] over [global]; variables."""
    environ, home = host.environ, host.folders.home
    files = [f"{folder}/pip/pip.conf" for folder in environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    files.append("/etc/pip.conf")
    chosen = environ.get("PIP_CONFIG_FILE", "")
    if not os.path.exists(chosen):
        user_folder = environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
        files += [f"{home}/.pip/pip.conf", f"{user_folder}/pip/pip.conf"]
    parser = configparser.RawConfigParser()
    for path in [] if chosen == os.devnull else [*files, chosen]:
        try:
            parser.read_string(host.read(path))
        except configparser.Error:
            raise SandboxError(f"network.registries: {path} is not a valid pip configuration") from None
    items = [item for name in ("global", "install") if name in parser for item in parser.items(name)]
    items += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in items if value}


def _add_npm(client: Rule, host: HostSettings, found: Registries) -> None:
    settings = _npm_settings(host)
    for key, value in settings.items():
        if re.fullmatch(r"(@[\w.-]+:)?registry", key):
            found.environment[f"npm_config_{key}"] = str(found.allow(client, value))
    if "cafile" in settings:
        found.environment["npm_config_cafile"] = settings["cafile"]
    if "registry" in settings:
        return
    without_files = ("--userconfig=/dev/null", "--globalconfig=/dev/null/none")
    if default := host.ask(host.programs("npm"), "config", "get", "registry", *without_files):
        found.allow(client, default[0])
    else:
        found.notes.append("no registry for npm: it is not installed, and no registry is set")


def _npm_settings(host: HostSettings) -> dict[str, str]:
    """In npm's own order: the installation's file, the user's, variables."""
    variables = {
        name[11:].lower(): value
        for name, value in host.environ.items()
        if name.lower().startswith("npm_config_") and value
    }
    prefixes = [os.path.dirname(os.path.dirname(real_path(node))) for node in host.programs("node")]
    installation = ["/etc/npmrc", *(f"{prefix}/etc/npmrc" for prefix in prefixes[:1])]
    files = [variables["globalconfig"]] if "globalconfig" in variables else installation
    settings = {}
    for path in (*files, variables.get("userconfig", f"{host.folders.home}/.npmrc")):
        for key, value in re.findall(
            r"""(?m)^\s*([^\s=;#]+)[ \t]*=[ \t]*["']?([^\n"';#]+)""", host.read(path)
        ):
            settings[key] = re.sub(r"\$\{(\w+)\}", lambda name: host.environ.get(name[1], ""), value.strip())
    return settings | variables


CLIENTS = {"pip": _add_pip, "npm": _add_npm}
