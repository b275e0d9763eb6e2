"""A project's `.sandbox.toml` counts only while its content is what the user trusted."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from sandbox.core import versioned
from sandbox.core.digests import sha256
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, project_key

PROJECT_FILE = ".sandbox.toml"
TRUST_VERSION = 1


class _TrustRecord(NamedTuple):
    project: str
    sha256: str


def record_path(folders: Folders, project: str) -> str:
    return f"{folders.of_project(project)}/trust.json"


def trust(folders: Folders, project: str, content: bytes) -> None:
    folders.made("projects", project_key(project))
    record = _TrustRecord(project, _digest(content))
    versioned.save(record_path(folders, project), TRUST_VERSION, record._asdict())


def forget(folders: Folders, project: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(record_path(folders, project))


def require_trust(folders: Folders, project: str, content: bytes | None) -> None:
    """`content` is None for a missing file: losing a trusted one could drop its restrictions."""
    path = f"{project}/{PROJECT_FILE}"
    advice = "run `sandbox trust` again, or `sandbox trust --forget`"
    trusted = versioned.load_if_any(record_path(folders, project), TRUST_VERSION, _TrustRecord, advice)
    if content is None:
        if trusted:
            raise SandboxError(f"{path} was trusted and is gone. Restore it, or run `sandbox trust --forget`")
    elif not trusted or trusted.sha256 not in map(_digest, _saved_forms(content)):
        state = "has changed since it was trusted" if trusted else "is not trusted yet"
        raise SandboxError(f"{path} {state}. Read it, then run `sandbox trust` in the project")


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()


def _saved_forms(content: bytes) -> Iterator[bytes]:
    """An editor or a checkout may change the line ends or the byte-order mark, and neither changes a rule."""
    yield content
    mark = "\ufeff".encode()
    clean = content.removeprefix(mark).replace(b"\r\n", b"\n")
    for text in (clean, clean.replace(b"\n", b"\r\n")):
        yield from (text, mark + text)
