"""Answers of "always": an ordinary profile, kept outside the project where the sandbox cannot reach it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import tomlkit
from tomlkit.exceptions import TOMLKitError

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, project_key, write_atomically
from sandbox.core.gateway.git_plan import by_name, named_remotes
from sandbox.core.git.repository import find_repository
from sandbox.core.git.user import settings_for
from sandbox.core.ipc.events import About
from sandbox.core.ipc.requests import GRANTED_IN
from sandbox.core.linux import locks
from sandbox.core.policy.remotes import spellings

_NEW_FILE = "# Your lasting answers. Delete a rule to be asked again.\nversion = 1\n"


def remember(folders: Folders, project: str, about: About | None, rule: str) -> None:
    """With no `about`, it is a refusal."""
    with _edited(folders, project) as document:
        section, key = GRANTED_IN[about] if about else ("session", "refuse")
        rules = document.setdefault(section, tomlkit.table()).setdefault(key, tomlkit.array().multiline(True))
        if rule not in rules:
            rules.append(rule)


def forget_refusals(folders: Folders, project: str, refusals: list[str]) -> list[str]:
    """Returns those that were answers."""
    with _edited(folders, project) as document:
        kept = document.get("session", {}).get("refuse", [])
        forgotten = [each for each in dict.fromkeys(refusals) if each in kept]
        for each in forgotten:
            kept.remove(each)
    return forgotten


def forget(folders: Folders, project: str, rules: list[tuple[About, str]], must_exist: bool) -> list[str]:
    """`rules` are (about, rule). Returns those that were answers; an error leaves them all."""
    forgotten = []
    with _edited(folders, project) as document:
        kept = {about: document.get(section, {}).get(key, []) for about, (section, key) in GRANTED_IN.items()}
        listed = ", ".join(repr(str(rule)) for each in kept.values() for rule in each) or "none"
        for about, rule in dict.fromkeys(rules):
            if found := [each for each in _spellings(folders, project, about, rule) if each in kept[about]]:
                kept[about].remove(found[0])
                forgotten.append(found[0])
            elif must_exist:
                raise SandboxError(
                    f'nothing to revoke: the session is not running, and {rule!r} is not an "always" answer '
                    f"(this project's: {listed})"
                )
    return forgotten


def _spellings(folders: Folders, project: str, about: About, rule: str) -> list[str]:
    if about not in ("remote", "push"):
        return [rule]
    repository = find_repository(project)
    entries = (
        [each for file in repository.settings(folders.home).entries.values() for each in file]
        if repository
        else []
    )
    user = settings_for(folders.home, os.environ, repository.git_dir if repository else "", [])
    try:
        return spellings(rule, about == "push", by_name(named_remotes(entries, user)))
    except ValueError as error:
        raise SandboxError(str(error)) from None


@contextmanager
def _edited(folders: Folders, project: str) -> Iterator[tomlkit.TOMLDocument]:
    path = f"{folders.of_project(project)}/answers.toml"
    try:
        with open(locks.hold(f"{folders.made('projects', project_key(project))}/answers.lock")):
            text = _NEW_FILE
            if os.path.exists(path):
                with open(path, encoding="utf-8-sig") as file:
                    text = file.read()
            document = tomlkit.parse(text)
            yield document
            if (edited := tomlkit.dumps(document)) != text:
                write_atomically(path, edited.encode())
    except (OSError, ValueError, AttributeError, TOMLKitError) as error:
        raise SandboxError(f"cannot change the answers in {path}: {error}") from None
