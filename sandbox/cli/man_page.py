"""Writes sandbox(1) from the declarations that `--help` prints. `make man` saves it as man/sandbox.1.

The page is kept in the repository, so that building the wheel needs none of our dependencies.
"""

import re
from collections.abc import Iterator
from typing import Any

import typer
from typer.core import TyperOption

from sandbox.cli.app import app
from sandbox.cli.topics import EXAMPLES, TOPICS

_DESCRIPTION = """\
`sandbox run` starts a command, such as a coding agent, with the project writable and the rest of your \
home absent. It asks before what cannot be taken back, and records what happens to files, processes and \
the network. Each run is a session, which the other commands show, change or undo."""

_SECTIONS = {
    "EXIT STATUS": {
        "1": "Part of the work was refused, or a check failed.",
        "2": "A mistyped command or option, except for `run`.",
        "124": "The time limit ended the command.",
        "125": "`sandbox` itself refused or failed.",
        "126, 127": "The command is denied or cannot run; it was not found.",
        "other": "For `run` and `exec`, the command's own status, or 128+N if signal N ended it.",
    },
    "FILES": {
        "/etc/sandbox/policy.toml": "A team's policy, whose restrictions no other profile or flag lifts.",
        "~/.config/sandbox/": "Your `config.toml` and named profiles. `XDG_CONFIG_HOME` moves it.",
        ".sandbox.toml": "The project's profile. It counts after `sandbox trust`.",
        "~/.local/state/sandbox/": "Records, saved versions and private homes. `XDG_STATE_HOME` moves it.",
    },
}


def render() -> str:
    return "".join(f"{line}\n" for line in _page(typer.main.get_command(app)))


def _page(group: Any) -> Iterator[str]:
    context = typer.Context(group, info_name="sandbox")
    yield r".\" Made by `make man` from the help texts in sandbox/cli. Do not edit."
    yield from ('.TH SANDBOX 1 "" sandbox "User Commands"', ".nh", ".ad l")
    yield from (".SH NAME", rf"sandbox \- {group.help[0].lower()}{group.help[1:].rstrip('.')}")
    yield from (".SH SYNOPSIS", _roff("`sandbox` COMMAND [OPTIONS] [ARGUMENTS]"))
    yield from (".SH DESCRIPTION", _roff(_DESCRIPTION))
    yield ".SH OPTIONS"
    yield from _parameters(group.params)
    for title, names in TOPICS.items():
        yield f".SH {title.upper()}"
        for name in names:
            yield from _command(name, group.get_command(context, name), context)
    for title, entries in _SECTIONS.items():
        yield f".SH {title}"
        for term, meaning in entries.items():
            yield from (".TP", _roff(f"`{term}`"), _roff(meaning))
    yield ".SH SEE ALSO"
    yield _roff("`bwrap`(1). The guides and the reference are in the `docs` folder of the source.")


def _command(name: str, command: Any, context: typer.Context) -> Iterator[str]:
    yield f'.SS "{_roff(" ".join(["sandbox", name, *command.collect_usage_pieces(context)]))}"'
    for paragraph in command.help.split("\n\n"):
        yield from (_roff(paragraph), ".PP")
    yield from (".RS 4", ".EX", *map(_roff, EXAMPLES[name]), ".EE", ".RE")
    yield from _parameters(command.params)


def _parameters(parameters: list[Any]) -> Iterator[str]:
    for parameter in parameters:
        term = parameter.metavar or ""
        if isinstance(parameter, TyperOption):
            term = ", ".join(f"`{name}`" for name in sorted(parameter.opts, key=len)) + f" {term}"
        yield from (".TP", _roff(term or parameter.name.upper()), _roff(parameter.help))


def _roff(text: str) -> str:
    """One line of text, with `code` in bold. Hyphens and quotes stay ASCII, so that they can be pasted."""
    escaped = text.translate(
        str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", '"': r"\(dq", "~": r"\(ti", "^": r"\(ha"})
    )
    line = re.sub(r"`(.*?)`", r"\\fB\1\\fR", " ".join(escaped.split()))
    return rf"\&{line}" if line.startswith(".") else line


if __name__ == "__main__":
    print(render(), end="")
