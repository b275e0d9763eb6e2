"""Prints the public Python interface of the installed version, as JSON."""

import inspect
import json
import typing

from sandbox import api, plugins, text


def describe(thing):
    if typing.get_origin(thing) is typing.Literal:
        return {"values": dict.fromkeys(typing.get_args(thing), True)}
    if inspect.isfunction(thing):
        return describe_function(thing)
    if not inspect.isclass(thing):
        return {}
    members = {
        name: describe_function(member) if inspect.isfunction(member) else {}
        for name, member in inspect.getmembers(thing)
        if not name.startswith("_") or name in ("__enter__", "__exit__")
    }
    found = {
        "members": members,
        "bases": {b.__name__: True for b in thing.__mro__ if b.__module__ == "builtins"},
    }
    if hasattr(thing, "_fields"):
        # By position, since a program may pass or unpack them that way.
        found["fields"] = dict(enumerate(thing._fields))
        found["defaults"] = {name: repr(value) for name, value in thing._field_defaults.items()}
        found["required"] = len(thing._fields) - len(thing._field_defaults)
    elif thing in (api.SandboxError, plugins.Plugin):
        found["init"] = describe_function(thing.__init__)
    return found


def describe_function(function):
    parameters = list(inspect.signature(function).parameters.values())
    return {
        "coroutine": inspect.iscoroutinefunction(function),
        "async generator": inspect.isasyncgenfunction(function),
        "required": [each.name for each in parameters if each.default is each.empty],
        "parameters": {
            each.name: {
                "kind": each.kind.name,
                "place": None if each.kind is each.KEYWORD_ONLY else place,
                "default": "Options()" if each.default == api.Options() else repr(each.default),
            }
            for place, each in enumerate(parameters)
        },
    }


surface = {
    module.__name__: {name: describe(getattr(module, name)) for name in module.__all__}
    for module in (api, plugins)
}
print(json.dumps(surface | {"sandbox.text": {"printable": describe(text.printable)}}))
