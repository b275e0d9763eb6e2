"""Finds the commits of a push, in whichever repository inside has them.

Each object is checked against its id, so where it was found does not matter.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice

from sandbox.core.git import pointers
from sandbox.core.git.ancestry import Ancestry, ancestry
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.object_store import ObjectStore
from sandbox.core.git.pushes import RefUpdate
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.process import read_proc

SECONDS = 10.0  # for one push, after which the rest counts as forced

_MOST_PROCESSES = 4000
_MOST_REPOSITORIES = 16


def read_ancestries(init_pid: int, project: str, updates: Sequence[RefUpdate]) -> list[Ancestry]:
    root, deadline = f"/proc/{init_pid}/root", time.monotonic() + SECONDS
    folders = dict.fromkeys(_common_dir(root, each) for each in (*_git_dirs(root), f"{project}/.git"))
    with ExitStack() as opened:
        found = (root + each for each in folders if os.path.isdir(f"{root}{each}/objects"))
        stores = [opened.enter_context(ObjectStore(each)) for each in islice(found, _MOST_REPOSITORIES)]

        def read(object_id: str) -> tuple[bytes, bytes]:
            for store in stores if time.monotonic() < deadline else ():
                with suppress(OSError, GitFormatError):
                    return store.read(object_id)
            raise GitFormatError(f"object {object_id} cannot be read")

        return [
            ancestry(read, None if each.creates else each.old, None if each.deletes else each.new, deadline)
            for each in updates
        ]


def _git_dirs(root: str) -> Iterator[str]:
    """Of the git processes inside, the newest first."""
    pids = sorted(map(int, filter(str.isdecimal, os.listdir(f"{root}/proc"))), reverse=True)
    for process in (f"{root}/proc/{pid}" for pid in pids[:_MOST_PROCESSES]):
        with suppress(OSError):
            if read_proc(f"{process}/comm").startswith(b"git"):
                variables = os.fsdecode(read_proc(f"{process}/environ")).split("\0")
                named = [each[len("GIT_DIR=") :] for each in variables if each.startswith("GIT_DIR=")]
                cwd = os.readlink(f"{process}/cwd")
                yield from (os.path.normpath(os.path.join(cwd, each)) for each in (*named, ".git", "."))


def _common_dir(root: str, git_dir: str) -> str:
    for name in ("", "/commondir"):
        with suppress(OSError, ValueError, GitFormatError):
            git_dir = (
                pointers.parse(read_file(root + git_dir + name, pointers.SIZE_LIMIT), git_dir + name)
                or git_dir
            )
    return os.path.normpath(git_dir)
