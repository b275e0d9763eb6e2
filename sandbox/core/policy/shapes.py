"""Checks of single values, for profiles and flags alike. Each raises ValueError."""

import re

from sandbox.core.policy.units import parse_size

VARIABLE_NAME = "[A-Za-z_][A-Za-z0-9_]*"


def check_pattern(text: str) -> None:
    if not text or "\0" in text or len(text) > 4096:
        raise ValueError("a path needs 1 to 4,096 characters, none of them NUL")
    if text.startswith("!"):
        raise ValueError(f"{text!r}: a rule cannot be negated; for a name that starts with !, write ./{text}")
    if re.search(r"\{[^{,\n]*+,[^}\n]*+\}", text):
        raise ValueError(f"{text!r}: braces are not expanded; write one rule for each")
    if re.match(r"\$|~[^/]", text):
        raise ValueError(f"{text!r}: only ~/ is expanded; write the path out")


def check_grant(text: str) -> None:
    check_pattern(text)
    if "*" in text or "?" in text:
        raise ValueError(f"{text!r}: a grant is one mount, so it cannot be a glob; name the folder")


def check_variable(name: str) -> None:
    if not re.fullmatch(VARIABLE_NAME, name):
        raise ValueError(f"{name!r} is not a variable's name")


def check_port(port: int) -> None:
    if not 0 < port < 65536:
        raise ValueError(f"{port} is not a port from 1 to 65535")


def port_sides(published: int | str) -> tuple[int, int]:
    """On the host, where 0 is any free one, and inside. Raises ValueError."""
    if type(published) is int:
        check_port(published)
        return published, published
    if not (match := re.fullmatch("([0-9]{1,5}):([0-9]{1,5})", str(published))):
        raise ValueError(f"{published!r} is neither a port's number nor HOST:INSIDE, such as 8080:3000")
    check_port(int(match[1]) or 1)
    check_port(int(match[2]))
    return int(match[1]), int(match[2])


def check_count(number: int) -> None:
    if not 0 < number < 2**63:
        raise ValueError("the number is too large" if number > 0 else "must be above zero")


def check_upstream(url: str) -> None:
    from urllib.parse import urlsplit  # only profiles need it, and they are cached

    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not an address such as https://api.example.com")


def parse_memory(text: str) -> int:
    if (count := parse_size(text)) < 1_000_000:
        raise ValueError(f"{text} is under 1MB, too little for any command; give a unit, as in 512MB or 4GiB")
    return count
