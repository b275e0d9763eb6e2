"""The address of a repository, in the one spelling that is judged, shown and dialled. No I/O.

An address may come from a sandbox and end up among ssh's arguments, so few characters are permitted.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

_HOST = r"(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}|\[[0-9A-Fa-f:.]{2,45}\])"
_URL = rf"(?s)(?P<scheme>[A-Za-z+]+)://(?:(?P<user>[^/]*)@)?{_HOST}(?::(?P<port>[0-9]{{0,5}}))?(?P<path>/.*)"
_SHORT = rf"(?s)(?:(?P<user>[^/:]*)@)?{_HOST}:(?!:|//)(?P<path>.+)"  # as scp takes it
_SCHEMES = {"https": "https", "http": "http", "ssh": "ssh", "git+ssh": "ssh", "ssh+git": "ssh"}
_WEB_PORTS = {"https": 443, "http": 80}
_LONGEST_PATH = 1024


class RemoteAddress(NamedTuple):
    scheme: str  # https, http or ssh
    user: str  # ssh's. A web address may have a token there, so it keeps none
    host: str  # for ssh, perhaps an alias
    port: int | None  # None where ssh's own settings choose it
    path: str

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _WEB_PORTS.get(self.scheme) else f":{self.port}"
        return f"{self.scheme}://{self.user and f'{self.user}@'}{host}{port}"

    @property
    def key(self) -> str:
        """Servers take a repository's path with or without `.git`."""
        return str(self).rstrip("/").removesuffix(".git").rstrip("/")

    def __str__(self) -> str:
        if self.scheme != "ssh":
            return self.origin + self.path
        if self.port is None and not self.path.startswith("/"):
            return f"{self.origin.removeprefix('ssh://')}:{self.path}"
        return f"{self.origin}/{self.path.removeprefix('/').replace('%', '%25')}"


def parse_remote(text: str) -> RemoteAddress | None:
    """None for a local path, another transport, or an address that `checked` refuses."""
    if match := re.fullmatch(_URL, text):
        if not (scheme := _SCHEMES.get(match["scheme"].lower())):
            return None
        path, port = match["path"], int(match["port"]) if match["port"] else _WEB_PORTS.get(scheme)
        if scheme == "ssh":
            path = re.sub("%([2-7][0-9A-Fa-f])", lambda code: chr(int(code[1], 16)), path)
            path = path[1:] if path.startswith("/~") else path
    elif match := re.fullmatch(_SHORT, text):
        scheme, path, port = "ssh", match["path"], None
    else:
        return None
    user = (match["user"] or "") if scheme == "ssh" else ""
    return checked(RemoteAddress(scheme, user, match["host"].strip("[]"), port, path))


def checked(address: RemoteAddress) -> RemoteAddress | None:
    """With its host normalised. None if some part could pass for an option, or lead to another path."""
    scheme, user, host, port, path = address
    if scheme == "ssh":
        # A port and a path from the home cannot be spelled together, except as ~/path.
        is_plain = path.isprintable() and (port is None or path.startswith(("/", "~")))
        is_plain = is_plain and not re.search(r"\A[-:]|\A//|\A/~|['*\\]", path)
    else:
        is_plain = bool(
            re.fullmatch(r"(?:/(?:[\w~+@=,:.-]|%(?!2[EF5]|[01]|5C|3[BF]|23)\w\w)+)+/?", path, re.I | re.A)
        )
        host = host.lower().removesuffix(".")
    is_fit = (
        is_plain
        and 0 < len(path) <= _LONGEST_PATH
        and not {".", ".."} & set(path.removeprefix("./").split("/"))
        and re.fullmatch(r"(?:[A-Za-z0-9_][A-Za-z0-9_.+@-]{0,127})?", user)
        and re.fullmatch(_HOST, f"[{host}]" if ":" in host else host)
        and (port is None or 0 < port < 65536)
    )
    return address._replace(host=host) if is_fit else None


def rewritten(url: str, settings: Iterable[tuple[str, str | None]], name: str = "insteadof") -> str:
    """By the longest of git's `url.BASE.insteadOf` that fits."""
    fitting = [
        (len(start), key[len("url.") : -len(name) - 1] + url[len(start) :])
        for key, start in settings
        if start and key.startswith("url.") and key.endswith(f".{name}") and url.startswith(start)
    ]
    return max(fitting, key=lambda each: each[0], default=(0, url))[1]


def remote_urls(settings: Iterable[tuple[str, str | None]]) -> dict[str, list[str]]:
    """As they are written, by the name of each remote and submodule."""
    found: dict[str, list[str]] = {}
    for key, url in settings:
        section, _, rest = key.partition(".")
        name, _, field = rest.rpartition(".")
        if url and name and section in ("remote", "submodule") and field in ("url", "pushurl"):
            found.setdefault(name, []).append(url)
    return found
