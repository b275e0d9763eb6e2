"""The keys of a profile, as model.py declares them, and the one check of each key's values."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from sandbox.core import globs, text
from sandbox.core.policy import shapes
from sandbox.core.policy.command_pattern import parse_command_rule
from sandbox.core.policy.model import Policy, ProfileKey, Rules
from sandbox.core.policy.units import parse_duration, parse_size


class ValueKind(NamedTuple):
    check: Callable[[Any], object] = lambda _: None  # raises ValueError
    has_unit: bool = False  # then the policy holds what `check` returns: seconds or bytes
    show: Callable[[Any], str] = str
    absolute: Callable[[str, str, str], str] | None = None  # a flag's path starts at the current folder
    example: str = ""
    may_be_empty: bool = False
    may_be_pair: bool = False  # a number, or the text A:B

    def checked(self, value: Any) -> Any:
        """What the policy holds for one value, be it from a flag, the API or a profile."""
        value = str(value) if self.has_unit else value
        if value == "" and not self.may_be_empty:
            raise ValueError("cannot be empty")
        try:
            result = self.check(value)
        except ValueError as error:
            raise ValueError(str(error).replace(str(value), text.shorten(str(value), 100))) from None
        if isinstance(value, str) and b"\0" in os.fsencode(value):
            raise ValueError("a value cannot hold a NUL byte")
        return result if self.has_unit else value


def _check_host(rule: str, denying: bool = False) -> None:
    from sandbox.core.policy.hosts import parse_host_rule  # a launch with no network does without it

    parse_host_rule(rule, denying)


def _check_one_host(text: str) -> None:
    from sandbox.core.policy.hosts import parse_host, split_port

    host, port = split_port(text)
    if "*" in host or "/" in text or not re.fullmatch("[0-9]{1,5}", port or "443"):
        raise ValueError(f"{text!r} is not one host, such as api.example.com or api.example.com:8443")
    shapes.check_port(int(port or 443))
    parse_host(host)


def _check_git_rule(rule: str, is_push: bool = False) -> None:
    from sandbox.core.policy import remotes

    (remotes.check_push_rule if is_push else remotes.check_remote_rule)(rule)


def _check_request(rule: str, with_origin: bool = False) -> None:
    from sandbox.core.policy.request_rules import parse_request_rule

    parse_request_rule(rule, with_origin)


def _one_of(*choices: str) -> ValueKind:
    def check(word: str) -> None:
        if word not in choices:
            raise ValueError(f"{word!r} is not one of {', '.join(choices)}")

    return ValueKind(check, example=choices[0])


def _matching(pattern: str, what: str) -> ValueKind:
    def check(word: str) -> None:
        if not re.fullmatch(pattern, word):
            raise ValueError(f"{word!r} is not {what}")

    return ValueKind(check)


KINDS = {
    "": ValueKind(),
    "text": ValueKind(may_be_empty=True),
    "grant": ValueKind(shapes.check_grant, absolute=globs.absolute),
    "project folder": ValueKind(shapes.check_grant, absolute=globs.absolute),
    "glob": ValueKind(shapes.check_pattern, absolute=globs.absolute_pattern),
    "host": ValueKind(_check_host),
    "denied host": ValueKind(functools.partial(_check_host, denying=True)),
    "port": ValueKind(shapes.check_port),
    "published port": ValueKind(shapes.port_sides, may_be_pair=True),
    "refusal": _matching(r"(?s)(command|host|remote|push|request|link) .+", "a kind of request and its rule"),
    "one host": ValueKind(_check_one_host),
    "remote": ValueKind(_check_git_rule),
    "push": ValueKind(functools.partial(_check_git_rule, is_push=True)),
    "request": ValueKind(functools.partial(_check_request, with_origin=True)),
    "credential's request": ValueKind(_check_request),
    "registry": _one_of("pip", "uv", "npm", "pnpm", "cargo"),
    "cache": _one_of("pip", "uv", "npm", "pnpm", "yarn", "cargo", "go", "maven", "gradle", "pre-commit"),
    "upstream": ValueKind(shapes.check_upstream),
    "header": _matching("[A-Za-z0-9_-]+", "a header's name"),
    "command": ValueKind(parse_command_rule),
    "variable": ValueKind(shapes.check_variable),
    "variables": ValueKind(lambda name: shapes.check_variable(name.removesuffix("*"))),
    "assignment": ValueKind(
        lambda word: shapes.check_variable(word.partition("=")[0]),
        show=lambda word: word.partition("=")[0],  # the value may be secret
        example="NAME=value",
    ),
    "count": ValueKind(shapes.check_count),
    "duration": ValueKind(parse_duration, has_unit=True, show=text.duration, example="90s"),
    "size": ValueKind(parse_size, has_unit=True, show=text.size),
    "memory": ValueKind(shapes.parse_memory, has_unit=True, show=text.size, example="4GiB"),
    "control key": _matching(r"(?i)ctrl-[a-z\\\]^_]", "a key such as ctrl-]"),
    "control key or none": _matching(r"(?i)ctrl-[a-z\\\]^_]|none", "a key such as ctrl-^, or none"),
}

# The tables of a profile that are sections of the policy, by name.
SECTIONS: dict[str, Any] = {
    name: type(default) for name, default in Policy._field_defaults.items() if hasattr(default, "_fields")
}


class Setting(NamedTuple):
    """One key of a profile, and the field of a section that holds it."""

    key: str
    field: str
    hint: Any
    default: Any
    kind: ValueKind

    @property
    def holds_rules(self) -> bool:
        """Each of its values keeps the name of the layer that gave it."""
        return bool(self.hint == Rules)


@functools.cache
def settings_of(section: Any) -> Mapping[str, Setting]:
    """By key."""
    found = []
    for field, annotation in section.__annotations__.items():
        if isinstance(declared := getattr(annotation, "__metadata__", [None])[0], ProfileKey):
            hint = annotation.__origin__
            kind = _one_of(*get_args(hint)) if get_origin(hint) is Literal else KINDS[declared.kind]
            default = section._field_defaults.get(field)
            found.append(Setting(declared.spelled or field, field, hint, default, kind))
    return {setting.key: setting for setting in found}


def item_type(hint: Any) -> type:
    """The type of one value, as it is written: `int` for a list of ports."""
    members = [hint, *get_args(hint), *(each for inner in get_args(hint) for each in get_args(inner))]
    return next((each for each in (bool, int) if each in members), str)
