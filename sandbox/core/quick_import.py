"""Imports msgspec without the parts that a launch never uses, which are most of its import time."""

import importlib
import sys
from types import ModuleType

_DEFERRED = ("textwrap", "msgspec.inspect", "msgspec.toml", "msgspec.yaml")


def import_msgspec() -> None:
    """For a process of our own, before anything else imports it. Later imports get the real modules."""
    stand_ins: dict[str, ModuleType | None] = {name: _deferred(name) for name in _DEFERRED}
    stand_ins["typing_extensions"] = None  # it is optional, and brings `inspect`
    stand_ins["platform"] = platform = _deferred("platform")
    vars(platform)["system"] = lambda: "Linux"  # all that `uuid` asks of it
    added = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(added)  # type: ignore[arg-type]
    try:
        import msgspec  # noqa: F401
    finally:
        for name, module in added.items():
            _withdraw(name, module)


def _deferred(name: str) -> ModuleType:
    """Stands for a module, and imports it when something in it is first used."""

    def look_up(attribute: str) -> object:
        if attribute.startswith("__"):  # the import system's own questions
            raise AttributeError(attribute)
        _withdraw(name, module)
        return getattr(importlib.import_module(name), attribute)

    module = ModuleType(name)
    vars(module)["__getattr__"] = look_up
    return module


def _withdraw(name: str, stand_in: ModuleType | None) -> None:
    if name in sys.modules and sys.modules[name] is stand_in:
        del sys.modules[name]
