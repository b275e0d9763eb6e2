"""The options of `run`, as layers. They are checked here so that no flag needs pydantic."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

from sandbox.core import globs
from sandbox.core.errors import SandboxError
from sandbox.core.policy.commands import parse_command_rule
from sandbox.core.policy.model import Level, NetworkMode
from sandbox.core.policy.options import Options
from sandbox.core.policy.profiles import Layer
from sandbox.core.policy.shapes import check_grant, check_pattern, check_variable
from sandbox.core.policy.units import parse_duration, parse_size


def flag_layers(options: Options, cwd: str, home: str) -> Iterator[Layer]:
    def grant(text: str) -> str:
        check_grant(text)
        return globs.absolute(text, cwd, home)

    def pattern(text: str) -> str:
        check_pattern(text)
        return globs.absolute_pattern(text, cwd, home)

    flags: list[tuple[str, str, str, Callable[[Any], object]]] = [
        ("read", "filesystem", "read", grant),
        ("write", "filesystem", "write", grant),
        ("hide", "filesystem", "hide", pattern),
        ("allow_host", "network", "allow", _host),
        ("host_port", "network", "host_ports", _port),
        ("publish", "network", "publish", _port),
        ("net", "network", "mode", _one_of(get_args(NetworkMode))),
        ("allow", "commands", "allow", _command),
        ("ask", "commands", "ask", _command),
        ("deny", "commands", "deny", _command),
        ("observe", "session", "observe", _one_of(get_args(Level))),
        ("timeout", "limits", "timeout", parse_duration),
        ("memory", "limits", "memory", _memory),
        ("max_processes", "limits", "processes", _positive),
    ]
    for field, given in options._asdict().items():
        if isinstance(given, str) and Options._field_defaults[field] == ():
            raise SandboxError(f"{_flag(field)}: takes a list, not one string")
    flag = "--env"
    try:
        for assignment in options.env:
            name, is_set, value = assignment.partition("=")
            check_variable(name)
            yield Layer(flag, None, {"environment": {"set": {name: value}} if is_set else {"pass": [name]}})
        for field, section, key, convert in flags:
            flag, given = _flag(field), getattr(options, field)
            repeated = Options._field_defaults[field] == ()
            if given if repeated else given is not None:
                converted = [convert(each) for each in given] if repeated else convert(given)
                yield Layer(flag, None, {section: {key: converted}})
    except ValueError as error:
        raise SandboxError(f"{flag}: {error}") from None


def _flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _host(text: str) -> str:
    from sandbox.core.policy.hosts import parse_host_rule

    parse_host_rule(text)
    return text


def _command(text: str) -> str:
    parse_command_rule(text)
    return text


def _port(port: int) -> int:
    if not 0 < port < 65536:
        raise ValueError(f"{port} is not a port from 1 to 65535")
    return port


def _memory(text: str) -> int:
    if (count := parse_size(text)) < 1_000_000:
        raise ValueError(f"{text} is under 1MB, too little for any command; give a unit, as in 512MB or 4GiB")
    return count


def _positive(number: int) -> int:
    if number <= 0:
        raise ValueError("must be above zero")
    return number


def _one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return choose
