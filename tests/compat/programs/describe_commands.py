"""Prints the commands of the installed version, with their arguments and flags, as JSON."""

import json

from typer.main import get_command

from sandbox.cli.app import app


def describe(command):
    flags = [each for each in command.params if each.param_type_name == "option"]
    arguments = [each for each in command.params if each not in flags]
    return {
        "flags": {
            spelling: {"switch": flag.is_flag, "repeatable": flag.multiple}
            for flag in flags
            for spelling in flag.opts
        },
        "arguments": {place: argument.nargs for place, argument in enumerate(arguments)},
        "required": sum(each.required for each in command.params),
    }


top = get_command(app)
print(json.dumps({"": describe(top)} | {name: describe(each) for name, each in top.commands.items()}))
