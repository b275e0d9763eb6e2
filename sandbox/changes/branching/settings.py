"""The settings of git's that shape a commit. They are the host's, read as data; the stage's never count."""

import os
import re
import time
from typing import NamedTuple

from sandbox.core.folders import Folders
from sandbox.core.git import user
from sandbox.core.git.repository import Repository
from sandbox.core.globs import absolute


class CommitSettings(NamedTuple):
    hash_name: str
    people: bytes  # a commit's lines for its author and committer
    autocrlf: bool
    trusts_modes: bool
    excludes: bytes
    attributes: bytes


def commit_settings(repository: Repository) -> CommitSettings:
    home, environ = Folders.of().home, os.environ
    own = repository.settings(home)
    values = dict(user.settings_for(home, environ, repository.git_dir))
    values |= {key: value for entries in own.entries.values() for key, value in entries}

    def person(role: str) -> str:
        name, email = (
            environ.get(f"GIT_{role}_{part}".upper())
            or values.get(f"{role}.{part}")
            or values.get(f"user.{part}")
            for part in ("name", "email")
        )
        email = email or environ.get("EMAIL")
        name, email = (re.sub(r"[<>\n\0]", "", text or "").strip() for text in (name, email))
        return f"{role} {name or 'sandbox'} <{email or 'sandbox@localhost'}> {time.strftime('%s %z')}\n"

    autocrlf = values.get("core.autocrlf", "false")
    attributes = values.get("core.attributesfile") or f"{user.config_folder(home, environ)}/attributes"
    return CommitSettings(
        "sha256" if own.values.get("extensions.objectformat") == "sha256" else "sha1",
        os.fsencode(person("author") + person("committer")),
        autocrlf == "input" or user.is_true(autocrlf),
        user.is_true(values.get("core.filemode")),
        user.global_excludes(home, environ),
        user.read_rules(absolute(attributes, "/", home)),
    )
