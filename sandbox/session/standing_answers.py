"""Answers of "always": an ordinary profile, kept outside the project where the sandbox cannot reach it."""

import os

import tomlkit
from tomlkit.exceptions import TOMLKitError

from sandbox.errors import SandboxError
from sandbox.folders import Folders, project_key, write_atomically
from sandbox.linux import locks

_NEW_FILE = '# What you answered "always" to. Delete a rule to be asked again.\nversion = 1\n'


def remember(folders: Folders, project: str, about: str, rule: str) -> None:
    path = f"{folders.of_project(project)}/answers.toml"
    try:
        lock = locks.hold(f"{folders.made('projects', project_key(project))}/answers.lock")
        try:
            _add(path, "commands" if about == "command" else "network", rule)
        finally:
            os.close(lock)
    except (OSError, ValueError, AttributeError, TOMLKitError) as error:
        raise SandboxError(f"cannot keep the answer in {path}: {error}") from None


def _add(path: str, section: str, rule: str) -> None:
    try:
        with open(path, encoding="utf-8-sig") as file:
            document = tomlkit.parse(file.read())
    except FileNotFoundError:
        document = tomlkit.parse(_NEW_FILE)
    table = document.setdefault(section, tomlkit.table())
    rules = table.setdefault("allow", tomlkit.array().multiline(True))
    if rule not in rules:
        rules.append(rule)
        write_atomically(path, tomlkit.dumps(document).encode())
