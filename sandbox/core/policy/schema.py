"""Checks a profile against the keys that model.py declares. Imported only if the cache lacks the result."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AfterValidator, BaseModel, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from sandbox.core.errors import SandboxError
from sandbox.core.policy.agent_schema import AgentTable
from sandbox.core.policy.field_types import ProfileTable, VariableName
from sandbox.core.policy.model import CredentialSettings
from sandbox.core.policy.settings import KINDS, SECTIONS, Setting, item_type, settings_of
from sandbox.core.typecheck import check_bounds

_MOST_ERRORS = 10
# tomllib takes quadratic time and memory for a.b.c… A host name has at most 127 parts.
_ENDLESS_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){200}"""


def _written_type(setting: Setting) -> Any:
    written = Any if setting.kind.has_unit or setting.kind.may_be_pair else item_type(setting.hint)
    one: Any = Annotated[written, AfterValidator(setting.kind.checked)]
    containers: dict[Any, Any] = {tuple: list[one], Mapping: dict[VariableName, one]}
    return containers.get(get_origin(setting.hint), one)


def _table_of(section: Any, **more: Any) -> Any:
    settings = settings_of(section).values()
    fields: dict[str, Any] = {s.field: (_written_type(s), Field(None, alias=s.key)) for s in settings}
    return create_model(section.__name__, __base__=ProfileTable, **fields, **more)


_CredentialTable: Any = _table_of(CredentialSettings)
_TOP_LEVEL: dict[str, Any] = {
    "version": Literal[1],
    "description": str,
    "extends": list[Annotated[str, AfterValidator(KINDS[""].checked)]],
    **{name: _table_of(section) for name, section in SECTIONS.items()},
    "commands": _table_of(SECTIONS["commands"], inherit=(bool, True)),  # about layers, as `extends` is
    "credentials": dict[VariableName, _CredentialTable],
    "agent": AgentTable,
}
_FIELDS: dict[str, Any] = {key: (hint, None) for key, hint in _TOP_LEVEL.items()}
Profile = create_model("Profile", __base__=ProfileTable, **_FIELDS)


def validate(text: str, name: str) -> dict[str, Any]:
    """The keys that the profile sets, with durations in seconds and sizes in bytes."""
    try:
        return Profile.model_validate(_parse(text)).model_dump(exclude_unset=True, by_alias=True)
    except ValidationError as error:
        lines = [_describe(each) for each in error.errors()[:_MOST_ERRORS]]
        if more := error.error_count() - len(lines):
            lines.append(f"and {more:,} more")
        raise SandboxError("\n".join(f"{name}: {line}" for line in lines)) from None
    except ValueError as error:
        raise SandboxError(f"{name}: {error}") from None


def _parse(text: str) -> dict[str, Any]:
    if re.search(_ENDLESS_KEY, text):
        raise ValueError("nested too deeply")
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {error}") from None
    except ValueError:  # from int()
        raise ValueError("holds a number that is too large") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    check_bounds(document)
    return document


def _describe(error: ErrorDetails) -> str:
    location = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    key = ".".join(location)
    if error["type"] == "value_error":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}"
    if error["type"] != "extra_forbidden":
        reason = "Input should be a table" if error["type"] == "model_type" else error["msg"]
        return f"{key}: {reason}, not {error['input']!r:.60}"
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
