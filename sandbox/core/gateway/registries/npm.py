"""npm's and pnpm's registries. The order: the global file, the user's, the project's, variables."""

import base64
import re
from contextlib import suppress

from sandbox.core.gateway.broker.masking import STAND_IN_ENDING
from sandbox.core.gateway.registries.found import Registries
from sandbox.core.gateway.registries.host_settings import HostSettings
from sandbox.core.gateway.urls import Url, basic_auth, parse_url
from sandbox.core.policy.model import Rule
from sandbox.core.walls.mounts import OURS

_FILE = f"{OURS}/registries/npmrc"
_REGISTRY = r"(@[\w.-]+:)?registry"
_SECRET = r"(?i)//.*|_.*|.*(auth|token|password|username|email|key|cert|otp|proxy).*|cafile"
_PREFIX = "npm_config_"
_SETTING = r"""(?m)^[ \t]*+([^\s=;#]++)[ \t]*+=[ \t]*+(?:["']([^\n]*)["']|([^\n;#]+))"""


def add(client: Rule, host: HostSettings, found: Registries) -> None:
    variables = _variables(host)
    users = _parsed(host, host.read(variables.get("userconfig", f"{host.folders.home}/.npmrc")))
    if client.text == "pnpm":
        users = _parsed(host, host.read(f"{host.config_home}/pnpm/rc")) | users
    installations = _parsed(host, host.read(_global_file(host, users | variables)))
    settings = installations | users | variables
    trust = host.trust_of(settings.get("cafile"), settings.get("strict-ssl") != "false")
    logins = _logins(settings)

    carried = {key: value for key, value in installations.items() if not re.fullmatch(_SECRET, key)}
    carried |= {key: value for key, value in settings.items() if re.fullmatch(f"{_REGISTRY}|strict-ssl", key)}
    for url in [
        *_users_registries(client, host, found, settings),
        *_projects_registries(host, found, logins),
    ]:
        found.allow(client, url)
        mine = {place: login for place, login in logins.items() if place.startswith(f"//{url.authority}/")}
        if url.login:
            mine[_schemeless(url)] = basic_auth(url.login)
        for place, login in mine.items():
            found.add_login(client, parse_url(f"{url.scheme}:{place}"), login, trust)
            # With a token set, `npm publish` gets as far as the broker, which asks.
            carried[f"{place}:_authToken"] = STAND_IN_ENDING
    carried = {key: re.sub(r"(?<=://)[^/]*@", "", value) for key, value in carried.items()}

    # As a file, because a shell such as dash drops a variable whose name has a scope in it.
    found.files[_FILE] = "".join(f"{key}={value}\n" for key, value in carried.items())
    found.environment["npm_config_globalconfig"] = _FILE
    found.environment |= {
        f"npm_config_{key}": carried[key] for key in variables if re.fullmatch(_REGISTRY, key)
    }
    if "registry" in settings:  # yarn and bun read neither that file nor npm's variable
        found.environment |= dict.fromkeys(("YARN_REGISTRY", "BUN_CONFIG_REGISTRY"), carried["registry"])
    if "cafile" in settings:
        found.environment["npm_config_cafile"] = settings["cafile"]


def _variables(host: HostSettings) -> dict[str, str]:
    """By npm's keys, of which only those for a URL keep their case."""
    variables = {}
    for name, value in host.environ.items():
        if name.lower().startswith(_PREFIX) and value:
            key = name[len(_PREFIX) :]
            variables[key if key.startswith("//") else key.lower()] = value
    return variables


def _global_file(host: HostSettings, settings: dict[str, str]) -> str:
    prefix = [f"--prefix={given}"] if (given := settings.get("prefix")) else []
    return settings.get("globalconfig") or " ".join(_ask_npm(host, "globalconfig", *prefix))


def _ask_npm(host: HostSettings, key: str, *flags: str) -> list[str]:
    return host.ask(host.programs("npm"), "config", "get", key, "--userconfig=/dev/null", *flags)


def _users_registries(
    client: Rule, host: HostSettings, found: Registries, settings: dict[str, str]
) -> list[Url]:
    texts = _registries_in(settings)
    if "registry" not in settings:
        texts += (default := _ask_npm(host, "registry", "--globalconfig=/dev/null/none")[:1])
        if not default:
            found.notes.append(f"no registry for {client.text}: npm is not installed, and no registry is set")
    return [found.parse(client, text) for text in texts]


def _projects_registries(host: HostSettings, found: Registries, logins: dict[str, str]) -> list[Url]:
    """Those that the user has a login for. The host's variables are not expanded in the project's file."""
    path, urls = f"{host.project}/.npmrc", []
    settings = _parsed(host._replace(environ={}), host.read_in_project(path)) if host.project else {}
    for text in _registries_in(settings):
        with suppress(ValueError):
            url = parse_url(text)
            if url.scheme == "https" and _schemeless(url).startswith(tuple(logins)):
                urls.append(url._replace(login=None))
            else:
                found.note_unopened(path, text)
    return urls


def _registries_in(settings: dict[str, str]) -> list[str]:
    return [value for key, value in settings.items() if re.fullmatch(_REGISTRY, key)]


def _schemeless(url: Url) -> str:
    return f"//{url.authority}{url.path.rstrip('/')}/"


def _parsed(host: HostSettings, text: str) -> dict[str, str]:
    settings = {}
    for key, quoted, bare in re.findall(_SETTING, text):
        value = re.sub(r"\$\{(\w+)\??\}", lambda name: host.environ.get(name[1], ""), quoted or bare.strip())
        settings[key] = host.folders.home + value[1:] if value.startswith("~/") else value
    return settings


def _logins(settings: dict[str, str]) -> dict[str, str]:
    """The Authorization header for each `//HOST/PATH/`."""
    logins = {}
    for place in {key.rpartition(":")[0] for key in settings if key.startswith("//")}:
        token, both, user, password = (
            settings.get(f"{place}:{name}") for name in ("_authToken", "_auth", "username", "_password")
        )
        with suppress(ValueError):
            key = _schemeless(parse_url(f"https:{place}"))
            if token or both:
                logins[key] = f"Bearer {token}" if token else f"Basic {both}"
            elif user and password:
                logins[key] = basic_auth(f"{user}:{base64.b64decode(password).decode()}")
    return logins
