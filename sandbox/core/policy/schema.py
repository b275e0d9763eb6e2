"""What a profile may hold. Imported only when a profile is not in the cache."""

# ruff: noqa: RUF012 (pydantic copies the defaults)

import difflib
import re
import tomllib
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from sandbox.core.errors import SandboxError
from sandbox.core.policy.agent_schema import AgentSection
from sandbox.core.policy.commands import parse_command_rule
from sandbox.core.policy.field_types import Header, HostRule, Port, Table, Variable, Word, checked_by
from sandbox.core.policy.hosts import parse_host_rule
from sandbox.core.policy.model import Decision, Level, NetworkMode
from sandbox.core.policy.shapes import check_grant, check_pattern, check_variable
from sandbox.core.policy.units import parse_duration, parse_size


def _check_upstream(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not an address such as https://api.example.com")


Grant = Annotated[str, checked_by(check_grant)]
Pattern = Annotated[str, checked_by(check_pattern)]
CommandRule = Annotated[str, checked_by(parse_command_rule)]
VariablePattern = Annotated[str, checked_by(lambda name: check_variable(name.removesuffix("*")))]
Duration = Annotated[float, BeforeValidator(lambda value: parse_duration(str(value)))]
Size = Annotated[int, BeforeValidator(lambda value: parse_size(str(value)))]


class _Filesystem(Table):
    project: Literal["write", "read"] | None = None
    read: list[Grant] = []
    write: list[Grant] = []
    hide: list[Pattern] = []
    protect: list[Pattern] = []
    unprotect: list[Pattern] = []
    hide_env_files: bool | None = None
    gpu: bool | None = None
    ssh_agent: bool | None = None


class _Network(Table):
    mode: NetworkMode | None = None
    allow: list[HostRule] = []
    deny: list[Annotated[str, checked_by(lambda text: parse_host_rule(text, denying=True))]] = []
    unlisted: Literal["ask", "deny"] | None = None
    host_ports: list[Port] = []
    publish: list[Port] = []
    registries: list[Literal["pip", "npm"]] = []


class _Commands(Table):
    default: Decision | None = None
    allow: list[CommandRule] = []
    shallow: list[CommandRule] = []
    ask: list[CommandRule] = []
    deny: list[CommandRule] = []
    inherit: bool | None = None


class _Environment(Table):
    passed: list[VariablePattern] = Field([], alias="pass")
    set: dict[Variable, Word] = {}


class _Credential(Table):
    upstream: Annotated[str, checked_by(_check_upstream)] | None = None
    header: Header | None = None
    base_url_variable: Variable | None = None


class _Limits(Table):
    timeout: Duration | None = None
    memory: Annotated[Size, Field(gt=0)] | None = None
    processes: Annotated[int, Field(gt=0)] | None = None


class _Session(Table):
    observe: Level | None = None
    ask_timeout: Duration | None = None
    stop_grace: Duration | None = None
    end_with_last_client: bool | None = None
    detach_key: Annotated[str, Field(pattern=r"(?i)^ctrl-[a-z\\\]^_]$")] | None = None
    plugins: list[str] = []


class _History(Table):
    originals_budget: Size | None = None
    max_age: Duration | None = None
    max_size: Size | None = None


class Profile(Table):
    version: Literal[1] = 1
    description: str = ""
    extends: list[str] = []
    filesystem: _Filesystem | None = None
    network: _Network | None = None
    commands: _Commands | None = None
    environment: _Environment | None = None
    credentials: dict[Variable, _Credential] = {}
    limits: _Limits | None = None
    session: _Session | None = None
    history: _History | None = None
    agent: AgentSection | None = None


def validate(text: str, name: str) -> dict[str, Any]:
    """The keys that the profile sets, with durations in seconds and sizes in bytes."""
    try:
        return Profile.model_validate(tomllib.loads(text)).model_dump(exclude_unset=True, by_alias=True)
    except tomllib.TOMLDecodeError as error:
        raise SandboxError(f"{name}: not valid TOML: {error}") from None
    except RecursionError:
        raise SandboxError(f"{name}: nested too deeply") from None
    except ValidationError as error:
        raise SandboxError("\n".join(f"{name}: {_describe(each)}" for each in error.errors()[:10])) from None


def _describe(error: ErrorDetails) -> str:
    location = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    key = ".".join(location)
    if error["type"] != "extra_forbidden":
        reason = re.sub("^Value error, ", "", error["msg"])
        if error["type"] == "model_type":
            reason = "Input should be a table"
        return f"{key}: {reason}" + (
            "" if error["type"] == "value_error" else f", not {error['input']!r:.60}"
        )
    wrong = location[-1].lower()
    valid = _keys_at(Profile, location[:-1])
    if nearest := difflib.get_close_matches(wrong, valid, 1, 0.5):
        return f'unknown key {key} (did you mean "{nearest[0]}"?)'
    return f"unknown key {key} (valid here: {', '.join(valid)})"


def _keys_at(model: type[BaseModel], location: list[str]) -> list[str]:
    for part in location:
        # A part that is no field is a name in a map, such as a credential's.
        if field := model.model_fields.get(part):
            model = _model_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
