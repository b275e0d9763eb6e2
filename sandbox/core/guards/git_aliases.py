"""Finds what a git alias stands for, without running git.

An alias that is missed here (from an included file, one that starts with `!`, or one past the limits below)
is still judged, because git executes what it stands for as a new command.
"""

import os
import shlex
from collections.abc import Callable, Iterator

from sandbox.core.git import config as gitconfig
from sandbox.core.git import pointers, user
from sandbox.core.git.errors import GitFormatError
from sandbox.core.policy.invocation import Invocation, read_command

MAX_CHAIN = 8  # of aliases for aliases
MAX_SIZE = 16384  # an alias's characters, and the arguments that follow it
MAX_LEVELS = 64  # of folders searched for the repository

Read = Callable[[str], bytes | None]  # a file as the sandbox sees it


def expand_alias(command: Invocation, cwd: str, environ: dict[str, str], read: Read) -> list[Invocation]:
    settings = {key.lower(): value for key, value in settings_seen_by(command, cwd, environ, read)}
    readings: list[Invocation] = []
    for _ in range(MAX_CHAIN):
        if not command.rest or command.rest[0] in command.program.builtins.split():
            break
        meaning = settings.get(f"alias.{command.rest[0].lower()}")
        if not meaning or meaning.startswith("!") or len(meaning) + len(command.rest) > MAX_SIZE:
            break
        try:
            arguments = [*shlex.split(meaning), *command.rest[1:]]
        except ValueError:
            break
        expanded = read_command(command.path, arguments, command.depth, command.via)
        readings += expanded
        command = expanded[0]
    return readings


def settings_seen_by(
    command: Invocation, cwd: str, environ: dict[str, str], read: Read
) -> Iterator[tuple[str, str | None]]:
    """In git's order: a later one wins."""
    git_dir = dict(command.leading).get("--git-dir", environ.get("GIT_DIR"))
    cwd = _working_folder(cwd, [value for option, value in command.leading if option == "-C"])
    files = user.config_files(environ.get("HOME", "/"), environ)
    contents = [read(os.path.join(cwd, path)) for path in files]
    contents.append(_config_in(os.path.join(cwd, git_dir), read) if git_dir else _nearest_config(cwd, read))
    for content in filter(None, contents):
        try:
            yield from gitconfig.parse(content)
        except GitFormatError:
            continue  # git refuses to run with it
    yield from user.settings_in(environ)
    for option, value in command.leading:
        key, _, setting = value.partition("=")
        if option in ("-c", "--config-env"):
            yield key, setting if option == "-c" else environ.get(setting)


def _working_folder(cwd: str, changes: list[str]) -> str:
    """Joined once: step by step, 300,000 of them would take minutes."""
    steps = [cwd]
    for change in changes:
        if os.path.isabs(change):
            steps.clear()
        steps.append(change)
    return os.path.normpath("/" + "/".join(steps).lstrip("/"))


def _nearest_config(folder: str, read: Read) -> bytes | None:
    for _ in range(MAX_LEVELS):
        git_dir = _pointed_at(os.path.join(folder, ".git"), read) or os.path.join(folder, ".git")
        if (config := _config_in(git_dir, read)) is not None or folder == "/":
            return config
        folder = os.path.dirname(folder)
    return None


def _config_in(git_dir: str, read: Read) -> bytes | None:
    return read(f"{_pointed_at(f'{git_dir}/commondir', read) or git_dir}/config")


def _pointed_at(pointer: str, read: Read) -> str | None:
    try:
        return pointers.parse(read(pointer) or b"", pointer)
    except GitFormatError:
        return None
