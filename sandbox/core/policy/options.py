"""The options of `run`, as model.py declares them: their one check, and the layers that they make."""

import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from sandbox.core.errors import SandboxError
from sandbox.core.policy.model import Flag, Options
from sandbox.core.policy.profiles import Layer
from sandbox.core.policy.settings import KINDS, SECTIONS, Setting, ValueKind, item_type, settings_of
from sandbox.core.typecheck import has_type

__all__ = ["RUN_OPTIONS", "Options", "RunOption", "checked_options", "flag_layers", "given_options"]


class RunOption(NamedTuple):
    """One field of `Options`, with all that follows from its declaration."""

    field: str
    flag: Flag
    type: type  # of one value; `bool` for a switch
    default: Any

    @property
    def name(self) -> str:
        return "--" + self.field.replace("_", "-")

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.flag.short]), self.name]

    @property
    def repeatable(self) -> bool:
        return bool(self.default == ())

    @property
    def setting(self) -> Setting | None:
        section, _, key = self.flag.sets.partition(".")
        return settings_of(SECTIONS[section])[key] if key else None

    @property
    def kind(self) -> ValueKind:
        return setting.kind if (setting := self.setting) else KINDS[self.flag.kind]

    @property
    def choices(self) -> tuple[str, ...]:
        hint = (setting := self.setting) and setting.hint
        return get_args(hint) if get_origin(hint) is Literal else ()

    @property
    def metavar(self) -> str:
        return self.flag.metavar or "|".join(self.choices)

    @property
    def help(self) -> str:
        default = setting.default if (setting := self.setting) else self.default
        said = self.flag.help.format(default=default, example=self.kind.example)
        return said + " Repeatable." * self.repeatable


RUN_OPTIONS = tuple(
    RunOption(field, hint.__metadata__[0], item_type(hint.__origin__), Options._field_defaults[field])
    for field, hint in Options.__annotations__.items()
)


def checked_options(options: Options) -> Options:
    """Refuses a value of the wrong type, or a bad one. In what it returns, paths are strings."""
    if not isinstance(options, Options):
        raise SandboxError(f"the options are an api.Options, not {type(options).__name__}")
    options = Options(*map(_plain, options))
    for option, given in given_options(options):
        _values(option, given)
    return options


def given_options(options: Options) -> Iterator[tuple[RunOption, Any]]:
    return (pair for pair in zip(RUN_OPTIONS, options, strict=True) if pair[1] is not pair[0].default)


def flag_layers(options: Options, cwd: str, home: str) -> Iterator[Layer]:
    for option, given in given_options(options):
        values = _values(option, given)
        if absolute := option.kind.absolute:
            values = [absolute(path, cwd, home) for path in values]
        if option.flag.sets:
            section, _, key = option.flag.sets.partition(".")
            yield Layer(option.name, None, {section: {key: values if option.repeatable else values[0]}})
    for name, is_set, value in (assignment.partition("=") for assignment in options.env):
        yield Layer("--env", None, {"environment": {"set": {name: value}} if is_set else {"pass": [name]}})


def _values(option: RunOption, given: Any) -> list[Any]:
    values = list(given) if option.repeatable and isinstance(given, list | tuple) else [given]
    if any(type(value) is int and not has_type(value, int) for value in values):
        raise SandboxError(f"{option.name}: the number is too large")
    if option.repeatable != isinstance(given, list | tuple) or not all(
        has_type(value, str if option.kind.may_be_pair and ":" in str(value) else option.type)
        for value in values
    ):
        wanted, example = option.type.__name__, option.kind.example
        if option.repeatable:
            wanted = f"a list of {wanted}"
        such_as = f", such as {[example] if option.repeatable else example!r}" if example else ""
        raise SandboxError(f"Options.{option.field} takes {wanted}{such_as}")
    try:
        return [option.kind.checked(value) for value in values]
    except ValueError as error:
        raise SandboxError(f"{option.name}: {error}") from None


def _plain(given: Any) -> Any:
    def plain(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return tuple(map(plain, given)) if isinstance(given, list | tuple) else plain(given)
