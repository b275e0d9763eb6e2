"""The [agent] table of a profile. docs/agents/profiles.md explains each key."""

import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from sandbox.policy.hosts import parse_host_rule

_VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
_PLACEHOLDERS = ("url", "variable", "key", "key_tail")
_DOCUMENT_SUFFIXES = (".json", ".jsonc", ".toml", ".yaml", ".yml")


def _below_home(path: str) -> str:
    if "\0" in path or any(part in ("", ".", "..", "~") for part in path.split("/")):
        raise ValueError(f"{path!r} must be relative to the home, such as .config/tool/settings.json")
    return path


def _document(path: str) -> str:
    if not path.endswith(_DOCUMENT_SUFFIXES):
        raise ValueError(f"{path!r} must be a JSON, TOML or YAML file")
    return _below_home(path)


def _place(text: str) -> str:
    file, _, keys = text.partition("#")
    if keys:
        _document(file)
    elif not re.fullmatch(_VARIABLE, text):
        raise ValueError(f"{text!r} is neither a variable nor FILE#dotted.key")
    return text


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


def _wrapper(text: str) -> str:
    if not re.compile(_regex(text)).groupindex.keys() & {"command", "quoted"}:
        raise ValueError(f"{text!r} needs a group named command or quoted")
    return text


def _host(text: str) -> str:
    parse_host_rule(text)
    return text


def _has_prompt(arguments: str) -> str:
    if not any("{prompt}" in word for word in shlex.split(arguments)):
        raise ValueError("one argument must hold {prompt}")
    return arguments


def _no_nul(values: dict[str, Any]) -> dict[str, Any]:
    if any("\0" in value for value in values.values() if isinstance(value, str)):
        raise ValueError("a value cannot hold a NUL byte")
    return values


def _known_placeholders(values: dict[str, Any]) -> dict[str, Any]:
    for word in re.findall(r"(?<!\$)\{([a-z_]+)\}", str(list(values.values()))):
        if word not in _PLACEHOLDERS:
            raise ValueError(f"{{{word}}} is not one of {', '.join(f'{{{each}}}' for each in _PLACEHOLDERS)}")
    return values


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HomePath = Annotated[str, AfterValidator(_below_home)]
Document = Annotated[str, AfterValidator(_document)]
Place = Annotated[str, AfterValidator(_place)]
Values = Annotated[dict[Place, JsonValue], AfterValidator(_no_nul), AfterValidator(_known_placeholders)]
Host = Annotated[str, AfterValidator(_host)]
Regex = Annotated[str, AfterValidator(_regex)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Provider(_Table):
    url: Annotated[str, Field(pattern=r"^https?://[^/]")] | None = None
    base_url: list[Place] = []
    key: list[Place] = []
    key_name: list[Place] = []
    key_reference: str | None = None
    header: Header | None = None
    api: list[Place] = []
    headers: dict[str, Header] = {}
    hosts: list[Host] = []
    signed_in_as: list[str] = []
    set: Values = {}
    select: Values = {}
    default: Values = {}


class _SignIn(_Table):
    file: Document | None = None
    only: list[str] = []
    refuse: list[Regex] = []
    commands: list[str] = []
    ports: list[Annotated[int, Field(ge=1, le=65535)]] = []
    how: str | None = None


class _Auto(_Table):
    arguments: list[list[Word]] = []
    set: dict[Annotated[str, Field(pattern=f"^{_VARIABLE}$")], Word] = {}


class AgentSection(_Table):
    name: Name | None = None
    arguments: list[list[Word]] = []
    arguments_after: list[str] = []
    auto: _Auto | None = None
    headless: Annotated[Word, AfterValidator(_has_prompt)] | None = None
    state: dict[HomePath, str] = {}
    settings: list[HomePath] = []
    only: dict[Document, list[str]] = {}
    leave_out: list[Place] = []
    set: Values = {}
    files: dict[HomePath, str] = {}
    unneeded_hosts: list[Host] = []
    chosen_provider: list[Place] = []
    every_provider: _Provider | None = None
    providers: dict[Name, _Provider] = {}
    sign_in: _SignIn | None = None
    context: list[str] = []
    indexes_project: bool = False
    shell_tool: list[Annotated[str, AfterValidator(_wrapper)]] = []
    housekeeping: list[Regex] = []
