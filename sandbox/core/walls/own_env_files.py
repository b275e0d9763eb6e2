"""The `.env` files that a sandbox made. Each stays visible while it holds just what the sandbox wrote."""

import contextlib
from collections.abc import Iterable, Sequence

from sandbox.core import versioned
from sandbox.core.digests import sha256
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux.beneath import read_file
from sandbox.core.walls.plan import MountPlan

VERSION = 1
LARGEST = 1 << 20


def still_own(folders: Folders, project: str, paths: Iterable[str]) -> list[str]:
    digests, found = _recall(folders, project), []
    for path in filter(digests.__contains__, paths):
        with contextlib.suppress(OSError):
            if sha256(read_file(path, LARGEST)).hexdigest() == digests[path]:
                found.append(path)
    return found


def remember_own(folders: Folders, plan: MountPlan, written: Sequence[tuple[str, str, bool]]) -> None:
    """`written` has each file's path, its digest, and whether the session created it.

    A file of the user's, which --read showed and the session edited, stays theirs.
    """
    digests = _recall(folders, plan.project)
    digests = {path: digests[path] for path in still_own(folders, plan.project, digests)}
    digests |= {path: digest for path, digest, is_new in written if is_new or path in plan.own_env_files}
    with contextlib.suppress(OSError):
        versioned.save(_stored(folders, plan.project), VERSION, {"digests": digests})


def _recall(folders: Folders, project: str) -> dict[str, str]:
    with contextlib.suppress(SandboxError):  # then they are hidden
        return versioned.load_if_any(_stored(folders, project), VERSION, lambda digests: dict(digests)) or {}
    return {}


def _stored(folders: Folders, project: str) -> str:
    return f"{folders.of_project(project)}/own-env-files.json"
