"""Which requests may carry a credential, such as `GET /repos/**` or `mutation addComment`. No I/O."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sandbox.core.policy.invocation import fits

OPERATIONS = ("query", "mutation")  # of GraphQL
THIS_REPOSITORY = "{repository}"


class RequestRule(NamedTuple):
    method: str  # `*` for any, or one of OPERATIONS
    origin: str  # in `network.requests`, without its scheme's default port; else empty
    path: str  # for an operation, the name of a field


def parse_request_rule(text: str, with_origin: bool = False) -> RequestRule:
    """Raises ValueError."""
    match = re.fullmatch(r"(\*|[A-Za-z]+) +(https?://[^/\s*]+)?([!-~]+)", text.strip())
    if match and match[1] in OPERATIONS and not with_origin and re.fullmatch(r"\w+", match[3]):
        return RequestRule(match[1], "", match[3])
    if not match or bool(match[2]) != with_origin or not re.fullmatch("/[^?#]*", match[3]):
        example = "POST https://api.example.com/v1/jobs" if with_origin else "GET /repos/**"
        raise ValueError(f"{text!r} is not a method and a path without a query, such as '{example}'")
    if "**" in match[3].removesuffix("/**"):
        raise ValueError(f"{text!r}: ** stands only at the end, as in /repos/**")
    origin = (match[2] or "").lower()
    default_port = ":443" if origin.startswith("https:") else ":80"
    return RequestRule(match[1].upper(), origin.removesuffix(default_port), match[3])


def permits(rule: RequestRule, method: str, path: str, repositories: Iterable[str] = ()) -> bool:
    """A server may or may not decode a path before it routes it, so both readings must fit."""
    from urllib.parse import unquote

    if rule.method not in ("*", method, "GET" if method == "HEAD" else method):
        return False
    patterns = [rule.path]
    if THIS_REPOSITORY in rule.path:  # whose name has no letter case
        patterns = [rule.path.replace(THIS_REPOSITORY, each).lower() for each in repositories]
        path = path.lower()
    return any(_fits(each, path) and _fits(unquote(each), unquote(path)) for each in patterns)


def _fits(pattern: str, path: str) -> bool:
    wanted, given = pattern.removesuffix("/**").split("/"), path.split("/")
    given = given[: len(wanted)] if pattern.endswith("/**") else given
    return len(wanted) == len(given) and all(
        fits(one, other) and not ("*" in one and re.search(r"\A\Z|[?#;\0]", other))
        for one, other in zip(wanted, given, strict=True)
    )
