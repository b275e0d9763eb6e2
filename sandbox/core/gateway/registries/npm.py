"""npm's and pnpm's registries. The order: the global file, the user's, the project's, variables."""

import base64
import re
from contextlib import suppress

from sandbox.core.gateway.broker.masking import STAND_IN_ENDING
from sandbox.core.gateway.registries.found import HostSettings, Registries, trust_of
from sandbox.core.gateway.urls import Url, basic_auth, parse_url
from sandbox.core.policy.model import Rule
from sandbox.core.walls.mounts import OURS

_FILE = f"{OURS}/registries/npmrc"
_REGISTRY = r"(@[\w.-]+:)?registry"
_SECRET = r"(?i)//.*|_.*|.*(auth|token|password|username|email|key|cert|otp|proxy).*|cafile"
_NO_USER_FILE = "--userconfig=/dev/null"


def add(client: Rule, host: HostSettings, found: Registries) -> None:
    environ, home, npm = host.environ, host.folders.home, host.programs("npm")
    variables = {
        name[11:] if name[11:13] == "//" else name[11:].lower(): value
        for name, value in environ.items()
        if name.lower().startswith("npm_config_") and value
    }
    users = _parsed(host, host.read(variables.get("userconfig", f"{home}/.npmrc")))
    if client.text == "pnpm":
        users = (
            _parsed(host, host.read(f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/pnpm/rc")) | users
        )
    prefix = [f"--prefix={given}"] if (given := (users | variables).get("prefix")) else []
    named = (users | variables).get("globalconfig") or " ".join(
        host.ask(npm, "config", "get", "globalconfig", _NO_USER_FILE, *prefix)
    )
    installations = _parsed(host, host.read(named))
    settings = installations | users | variables
    trust = trust_of(settings.get("cafile"), settings.get("strict-ssl") != "false")

    urls = [found.parse(client, value) for key, value in settings.items() if re.fullmatch(_REGISTRY, key)]
    if "registry" not in settings:
        default = host.ask(npm, "config", "get", "registry", _NO_USER_FILE, "--globalconfig=/dev/null/none")
        urls += [found.parse(client, text) for text in default[:1]]
        if not default:
            found.notes.append(f"no registry for {client.text}: npm is not installed, and no registry is set")
    logins = _logins(settings)
    projects = (
        _parsed(host._replace(environ={}), host.read_in_project(path := f"{host.project}/.npmrc"))
        if host.project
        else {}
    )
    for text in (value for key, value in projects.items() if re.fullmatch(_REGISTRY, key)):
        with suppress(ValueError):
            if (url := parse_url(text)).scheme == "https" and any(
                _schemeless(url).startswith(each) for each in logins
            ):
                urls.append(url._replace(login=None))
            else:
                found.note_unopened(path, text)

    carried = {key: value for key, value in installations.items() if not re.fullmatch(_SECRET, key)}
    carried |= {key: value for key, value in settings.items() if re.fullmatch(f"{_REGISTRY}|strict-ssl", key)}
    for url in urls:
        found.allow(client, url)
        mine = {place: login for place, login in logins.items() if place.startswith(f"//{url.authority}/")}
        for place, login in (mine | ({_schemeless(url): basic_auth(url.login)} if url.login else {})).items():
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
    if "registry" in settings:  # they read neither that file nor that variable
        found.environment |= dict.fromkeys(("YARN_REGISTRY", "BUN_CONFIG_REGISTRY"), carried["registry"])
    if "cafile" in settings:
        found.environment["npm_config_cafile"] = settings["cafile"]


def _schemeless(url: Url) -> str:
    return f"//{url.authority}{url.path.rstrip('/')}/"


def _parsed(host: HostSettings, text: str) -> dict[str, str]:
    settings = {}
    for key, quoted, bare in re.findall(
        r"""(?m)^[ \t]*+([^\s=;#]++)[ \t]*+=[ \t]*+(?:["']([^\n]*)["']|([^\n;#]+))""", text
    ):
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
