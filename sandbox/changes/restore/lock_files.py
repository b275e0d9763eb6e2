"""The lock files of version control: an old one is never brought back, and a live one stops the restore."""

import time
from collections.abc import Iterable
from contextlib import suppress

from sandbox.changes.restore.databases import is_in_use
from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import split
from sandbox.record.store import DamagedError, Store

_TIMEOUT, _POLL_INTERVAL = 1.0, 0.02  # seconds; an editor's `git status` holds the index for a moment


def is_lock(path: str) -> bool:
    folder, name = split(path)
    # To git, `lock` is a fine name for a branch.
    return name.endswith(".lock") or (name in ("lock", "wlock", "gc.pid") and "/refs/" not in f"/{folder}/")


def drop_stale_locks(draft: RestoreDraft, paths: list[str]) -> None:
    """Whoever held such a lock has moved on, and nobody would remove it."""
    for request in map(draft.requests.__getitem__, filter(is_lock, paths)):
        if request.wanted and not is_folder(request.wanted) and not request.untouched:
            draft.requests[request.path] = request._replace(wanted=None, partner=None)


def refuse_live_locks(draft: RestoreDraft, locks: Iterable[str]) -> None:
    """Git closes a lock while it waits for an editor, so only the session's own are known to be stale."""
    deadline = time.monotonic() + _TIMEOUT
    for path in locks:
        if _was_left_behind(draft, path):
            continue
        while draft.project.status(path):
            if time.monotonic() > deadline:
                raise UnsoundError(
                    f"a command is at work in its repository; wait for it or, if none is, remove {path}"
                )
            time.sleep(_POLL_INTERVAL)


def _was_left_behind(draft: RestoreDraft, path: str) -> bool:
    if path not in draft.requests or draft.requests[path].untouched:
        return False
    if draft.is_foreign(path, draft.span.started) or is_in_use(draft.project, path):
        return False
    if not draft.review.running:
        return True
    maker = next((entry.process for entry in draft.span.entries if entry.path == path), None)
    with suppress(DamagedError), Store(draft.review.folder) as store:
        events = store.events(after=maker) if maker is not None else ()
        return any(event["action"] == "exit" and event.get("process") == maker for event in events)
    return False
