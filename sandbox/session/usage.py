"""What a session's folder takes of the disk, and whether anything in it exists nowhere else."""

import os
from contextlib import ExitStack, suppress
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.linux import locks
from sandbox.record.sessions import SessionFolder

SharedFiles = dict[int, int]  # bytes by inode, of the files that have several names

_CONTENT_FOLDERS = ("originals", "contents", "pieces", "held")


class DiskUsage(NamedTuple):
    size: int  # each file once, however many names it has
    shared: SharedFiles
    has_only_copies: bool  # of what the session or a restore destroyed, or of what was quarantined or held
    litter: list[str]  # half-written files, unless they are being written now


def measure(folder: SessionFolder) -> DiskUsage:
    """It follows no link, and passes over what vanishes or cannot be opened."""
    own, shared, litter = 0, SharedFiles(), list[str]()
    kept: dict[str, list[str]] = {}  # the names in each kind of folder
    pending = [""]
    while pending:
        below = pending.pop()
        kind = _kind_of_folder(below)
        with suppress(OSError), os.scandir(folder.path + below) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{below}/{entry.name}")
                elif status.st_nlink > 1:
                    shared[status.st_ino] = status.st_blocks * 512
                own += 0 if status.st_ino in shared else status.st_blocks * 512
                if (
                    kind in _CONTENT_FOLDERS
                    and entry.name.endswith(".tmp")
                    and entry.is_file(follow_symlinks=False)
                ):
                    litter.append(entry.path)
                elif kind:
                    kept.setdefault(kind, []).append(entry.name)
    return DiskUsage(own + sum(shared.values()), shared, _has_only_copies(folder, kept), litter)


def remove_litter(folder: SessionFolder, litter: list[str]) -> bool:
    """Of a session that is over. False if another command is saving for it, whose files these may be."""
    try:
        with ExitStack() as held:
            for name in ("edits.lock", "ledger.lock"):
                if os.path.exists(lock := f"{folder.path}/{name}"):
                    held.callback(os.close, locks.hold(lock, wait=False))
            with suppress(FileNotFoundError):
                held.callback(os.close, locks.hold_folder(f"{folder.path}/pieces", alone=True))
            for path in litter:
                with suppress(FileNotFoundError):
                    os.unlink(path)
    except OSError:
        return False
    return True


def _kind_of_folder(below: str) -> str | None:
    match below.split("/")[1:]:
        case [name] if name in (*_CONTENT_FOLDERS, "quarantine", "edits", "waiting", "copies"):
            return name
        case ["edits", _, "held"]:
            return "held"
    return None


def _has_only_copies(folder: SessionFolder, kept: dict[str, list[str]]) -> bool:
    """What a session left is in the project too, until it is undone."""
    if (
        not kept.keys().isdisjoint(("originals", "held", "quarantine", "copies"))
        or len(kept.get("waiting", ())) > 1
    ):
        return True
    if "edits" in kept:
        return "contents" in kept or os.path.exists(f"{folder.path}/results")
    if "contents" not in kept:
        return False
    from sandbox.changes.versions.results import PackReader

    try:
        results = PackReader(folder).stored
    except (OSError, SandboxError):
        return True
    return any(name.partition(".")[0] not in results for name in kept["contents"])
