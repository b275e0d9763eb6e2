"""The [agent] table of a profile. docs/agents/profiles.md explains each key."""

# ruff: noqa: RUF012 (pydantic copies the defaults)

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue

from sandbox.core.policy.field_types import (
    HeaderName,
    HostRuleText,
    PortNumber,
    ProfileTable,
    TextWithoutNul,
    VariableName,
    checked_by,
)
from sandbox.core.policy.settings import KINDS
from sandbox.core.policy.shapes import VARIABLE_NAME, check_upstream

_PLACEHOLDERS = ("url", "variable", "key", "key_tail")
_DOCUMENT_SUFFIXES = (".json", ".jsonc", ".toml", ".yaml", ".yml")


def _check_below_home(path: str) -> None:
    if "\0" in path or any(part in ("", ".", "..", "~") for part in path.split("/")):
        raise ValueError(f"{path!r} must be relative to the home, such as .config/tool/settings.json")


def _check_document(path: str) -> None:
    if not path.lower().endswith(_DOCUMENT_SUFFIXES):
        raise ValueError(f"{path!r} must be a JSON, TOML or YAML file")
    _check_below_home(path)


def _check_place(text: str) -> None:
    file, _, keys = text.partition("#")
    if keys:
        _check_document(file)
    elif not re.fullmatch(VARIABLE_NAME, text):
        raise ValueError(f"{text!r} is neither a variable nor FILE#dotted.key")


def _compile(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def _check_wrapper(text: str) -> None:
    if not _compile(text).groupindex.keys() & {"command", "quoted"}:
        raise ValueError(f"{text!r} needs a group named command or quoted")


def _check_headless(arguments: str) -> None:
    if not any("{prompt}" in word for word in shlex.split(arguments)):
        raise ValueError("one argument must hold {prompt}")


def _check_reply(text: str) -> None:
    if text.count("{notice}") + text.count("{notice_json}") != 1:
        raise ValueError("it must hold {notice} or {notice_json}, once")


def _checked_values(values: dict[str, Any]) -> dict[str, Any]:
    KINDS["text"].checked("".join(map(str, values.values())))
    for word in re.findall(r"(?<!\$)\{([a-z_]+)\}", str(list(values.values()))):
        if word not in _PLACEHOLDERS:
            raise ValueError(f"{{{word}}} is not one of {', '.join(f'{{{each}}}' for each in _PLACEHOLDERS)}")
    return values


PlainName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
HomePath = Annotated[str, checked_by(_check_below_home)]
DocumentPath = Annotated[str, checked_by(_check_document)]
SettingPathText = Annotated[str, checked_by(_check_place)]
SettingValues = Annotated[dict[SettingPathText, JsonValue], AfterValidator(_checked_values)]
UrlPath = Annotated[str, Field(pattern=r"^(/[\w-]+)+/$")]
RegexText = Annotated[str, checked_by(_compile)]


class _TokensTable(ProfileTable):
    urls: list[Annotated[str, Field(pattern=r"^https://[^/?#@]+/[^?#]+$"), checked_by(check_upstream)]] = []
    hosts: list[Annotated[str, AfterValidator(KINDS["one host"].checked)]] = []
    saved: list[dict[Literal["access_token", "refresh_token", "id_token"], str]] = []


class _ProviderTable(ProfileTable):
    keeps_address: bool = False
    tokens: _TokensTable | None = None
    url: Annotated[str, Field(pattern=r"^https?://[^/]")] | None = None
    base_url: list[SettingPathText] = []
    key: list[SettingPathText] = []
    key_name: list[SettingPathText] = []
    key_reference: str | None = None
    header: HeaderName | None = None
    api: list[SettingPathText] = []
    headers: dict[str, HeaderName] = {}
    other_headers: list[HeaderName] = []
    prefixes: dict[PlainName, HeaderName] = {}
    paths: dict[UrlPath, UrlPath] = {}
    hosts: list[HostRuleText] = []
    signed_in_as: list[str] = []
    set: SettingValues = {}
    select: SettingValues = {}
    default: SettingValues = {}


class _SignInTable(ProfileTable):
    file: DocumentPath | None = None
    only: list[str] = []
    refuse: list[RegexText] = []
    commands: list[str] = []
    ports: list[PortNumber] = []
    how: str | None = None
    broker: bool = True
    prints_token: list[str] = []


class _AutoTable(ProfileTable):
    arguments: list[list[TextWithoutNul]] = []
    set: dict[VariableName, TextWithoutNul] = {}


class _HookTable(ProfileTable):
    prompt: str | None = None
    not_typed: list[RegexText] = []
    reply: Annotated[str, Field(max_length=250), checked_by(_check_reply)] | None = None
    skip_if: list[str] = []


class _InstructionsTable(ProfileTable):
    files: list[HomePath] = []
    imports: bool = False


class _KeptTable(ProfileTable):
    memory: list[HomePath] = []
    conversations: list[HomePath] = []
    separators: RegexText | None = None
    resume: list[str] = []


class AgentTable(ProfileTable):
    name: PlainName | None = None
    arguments: list[list[TextWithoutNul]] = []
    arguments_after: list[str] = []
    auto: _AutoTable | None = None
    headless: Annotated[TextWithoutNul, checked_by(_check_headless)] | None = None
    acp: list[TextWithoutNul] = []
    state: dict[HomePath, str] = {}
    settings: list[HomePath] = []
    project_settings: list[DocumentPath] = []
    instructions: _InstructionsTable | None = None
    kept: _KeptTable | None = None
    only: dict[DocumentPath, list[str]] = {}
    leave_out: list[SettingPathText] = []
    set: SettingValues = {}
    files: dict[HomePath, str] = {}
    unneeded_hosts: list[HostRuleText] = []
    chosen_provider: list[SettingPathText] = []
    every_provider: _ProviderTable | None = None
    providers: dict[PlainName, _ProviderTable] = {}
    sign_in: _SignInTable | None = None
    context: list[str] = []
    indexes_project: bool = False
    shell_tool: list[Annotated[str, checked_by(_check_wrapper)]] = []
    housekeeping: list[RegexText] = []
    detaches_commands: bool = False
    feeds_helpers: bool = False
    hooks: dict[PlainName, _HookTable] = {}
