"""The hooks that we give to an agent or a shell, so that it says when a prompt or a command line begins.

A hook reports by trying to execute `DOOR`, which does not exist. The observer reads the arguments of that
paused call, and lets it fail. So there is no socket, and with no observer a hook does nothing.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

DOOR = "/run/sandbox/door"
HOOK = "/run/sandbox/hook"
NOTICE_FILE = "/run/sandbox/notice"  # for an agent that reads a file, and not a hook's output
HISTORY_KNOCK, LINE_KNOCK = ":history", ":line"  # a shell's; no profile can give a hook such a name

# Builtins only, so that no command rule applies. Any status but 0 could block the prompt.
HOOK_SCRIPT = f"""#!/bin/sh
event=
while IFS= read -r line || [ -n "$line" ]; do event=$event$line; done
{DOOR} "$1" "$event" 2>/dev/null
exit 0
""".encode()

_HOOK_COMMAND = rf"{HOOK} [\w.-]{{1,64}}(?: > {NOTICE_FILE})?"

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "mksh", "zsh")
_TAKE_A_VALUE = ("--rcfile", "--init-file", "--emulate")

_BASH_HOOK = f'$({{ {DOOR} {HISTORY_KNOCK} "$(HISTTIMEFORMAT= builtin history 1)"; }} 2>/dev/null)'
_ZSH_FOLDER = "/run/sandbox/zsh"
# zsh has looked for a new user's files in our folder, so it is made to look again.
_ZSH_HOOK = f"""
[[ -o interactive ]] && zmodload -s zsh/newuser && zmodload -u zsh/newuser
_sandbox_checkpoint() {{ {{ local unused=$({DOOR} {LINE_KNOCK} "$1"); }} 2>/dev/null }}
preexec_functions+=(_sandbox_checkpoint)
[[ ! -r ${{ZDOTDIR:-$HOME}}/.zshenv ]] || source ${{ZDOTDIR:-$HOME}}/.zshenv
"""


class ShellHook(NamedTuple):
    variables: dict[str, str]
    files: dict[str, str]


def is_shell(program: str) -> bool:
    return program.rpartition("/")[2] in _SHELLS


def is_our_hook(argv: Sequence[str]) -> bool:
    """`HOOK`, or a shell that is to run it and nothing else."""
    if len(argv) == 3 and is_shell(argv[0]) and argv[1] in ("-c", "-lc"):
        return bool(re.fullmatch(_HOOK_COMMAND, argv[2]))
    return len(argv) == 2 and argv[0] == HOOK


def reads_commands(command: Sequence[str]) -> bool:
    """True for a shell that takes its commands from its standard input, and not from -c or a script."""
    if not command or not is_shell(command[0]):
        return False
    words, from_input = iter(command[1:]), False
    for word in words:
        if word in ("-", "--"):
            return from_input or next(words, None) is None
        if not word.startswith(("-", "+")):
            return from_input
        letters = "" if word.startswith("--") else word
        if "c" in letters:
            return False
        from_input = from_input or "s" in letters
        if word in _TAKE_A_VALUE or "o" in letters.lower():
            next(words, None)
    return True


def shell_hook(shell: str, environment: Mapping[str, str]) -> ShellHook:
    """What makes a shell at a terminal pass on each command line, beside any hook of the user's."""
    name = shell.rpartition("/")[2]
    if name == "bash":
        return ShellHook({"PS0": _BASH_HOOK + environment.get("PS0", "")}, {})
    if name == "zsh":
        users = environment.get("ZDOTDIR")
        restore = "unset ZDOTDIR" if users is None else f"ZDOTDIR={shlex.quote(users)}"
        return ShellHook({"ZDOTDIR": _ZSH_FOLDER}, {f"{_ZSH_FOLDER}/.zshenv": restore + _ZSH_HOOK})
    return ShellHook({}, {})
