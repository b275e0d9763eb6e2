"""Grants and revocations, from the side of whoever asks for them."""

import os
from collections.abc import Mapping, Sequence

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import Grant, Notice, Revoke
from sandbox.core.ipc.events import Grantable
from sandbox.core.ipc.protocol import connect
from sandbox.core.ipc.requests import KINDS_OF_RULES
from sandbox.record.sessions import SessionFolder

# By the keywords of the API's `grant`.
SteeredRules = Mapping[str, Sequence[str | int | os.PathLike[str]]]


def steer(folder: SessionFolder, action: str, given: SteeredRules) -> list[str]:
    """Returns what the session has to say about it, such as the port that it has picked."""
    if any(isinstance(rules, str | int | os.PathLike) for rules in given.values()):
        raise SandboxError("hosts and commands are lists of rules, not one string")
    rules = [_spelled(KINDS_OF_RULES[name], rule) for name, each in given.items() for rule in each or ()]
    if not rules:
        raise SandboxError(f"nothing to {action}: give a path, a port, a host or a rule, as with --read PATH")
    with connect(folder) as connection:
        replies = connection.call((Grant if action == "grant" else Revoke)([], [], tuple(rules)))
    return [each.text for each in replies if isinstance(each, Notice)]


def _spelled(about: Grantable, rule: str | int | os.PathLike[str]) -> tuple[Grantable, str]:
    text = os.fspath(rule) if isinstance(rule, os.PathLike) else str(rule)
    if about not in ("read", "write"):
        return about, text
    if not text or "\0" in text:
        raise SandboxError(f"--{about}: a path cannot be empty, or hold a NUL byte")
    return about, text if text == "~" or text.startswith("~/") else os.path.join(os.getcwd(), text)
