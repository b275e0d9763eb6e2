"""Which links a sandbox may ask to have opened. No I/O."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from sandbox.core.policy.hosts import apparent_scope, parse_host

LONGEST_LINK = 8000

# No user's name, which could pass for the host, and nothing that an opener's shell code might act on.
_LINK = re.compile(r"https://([A-Za-z0-9.-]+)(?::[0-9]{1,5})?(?:[/?#][\w.~:/?#\[\]@!&()*+,;=%-]*)?", re.ASCII)
_CALLBACK = re.compile(r"http://(?:localhost|127\.0\.0\.1|\[::1\]):([1-9][0-9]{3,4})(?:/.*)?")


class Link(NamedTuple):
    url: str
    host: str
    callback: int | None  # the port on localhost to which its sign-in returns


def parse_link(url: str) -> Link:
    """Raises ValueError."""
    if len(url) > LONGEST_LINK or not (match := _LINK.fullmatch(url)):
        raise ValueError("only a plain https:// link can be opened")
    host = parse_host(match[1])
    if not isinstance(host, str) or "." not in host or apparent_scope(host) == "loopback":
        raise ValueError("only a link to a public name can be opened")
    returns = (
        value for name, value in parse_qsl(urlsplit(url).query) if name in ("redirect_uri", "callback_url")
    )
    ports = [int(match[1]) for match in map(_CALLBACK.fullmatch, returns) if match]
    return Link(url, host, next((port for port in ports if 1023 < port < 65536), None))
