"""Git's index in a restore. An editor's `git status` rewrites it all the time, and that is nobody's work."""

from contextlib import suppress

from sandbox.changes.restore.draft import RestoreDraft
from sandbox.changes.versions.state import FileState, is_file
from sandbox.changes.versions.tree import join
from sandbox.core.git import index, objects
from sandbox.core.git.errors import GitFormatError

# Whatever else changes the index also moves HEAD or logs a move: commit, switch, reset, stash.
_SIGNS_OF_WORK = ("HEAD", "logs/HEAD", "reftable/tables.list")


def shape_index(draft: RestoreDraft, folder: str, common: str) -> None:
    path = join(folder, "index")
    if path not in draft.requests:
        return
    request = draft.requests[path] = draft.requests[path]._replace(is_index=True)
    now = draft.now(path)
    if not (draft.is_undo and is_file(now) and is_file(request.expected)):
        return
    # Where the index as the session left it is at hand, the planner compares with that.
    if request.doubt or draft.read(path, request.expected, index.SIZE_LIMIT) is None:
        since = draft.span.started
        if any(draft.is_foreign(join(folder, name), since) for name in _SIGNS_OF_WORK):
            return
        staged = _blobs(draft, path, now) - _blobs(draft, path, request.wanted)
        loose = (join(common, f"objects/{blob[:2]}/{blob[2:]}") for blob in staged)
        if not any(blob not in draft.requests and draft.is_foreign(blob, since) for blob in loose):
            is_known = draft.read(path, request.expected, index.SIZE_LIMIT) is not None
            draft.requests[path] = request._replace(
                doubt=None, expected=request.expected if is_known else now
            )


def restored_blobs(draft: RestoreDraft, folder: str) -> set[str]:
    """Those that the restored index names and the present one does not."""
    request = draft.requests.get(path := join(folder, "index"))
    if request is None or not request.chosen:
        return set()
    return _blobs(draft, path, request.wanted) - _blobs(draft, path, draft.now(path))


def _blobs(draft: RestoreDraft, path: str, state: FileState | None) -> set[str]:
    data = draft.read(path, state, index.SIZE_LIMIT) or b""
    with suppress(GitFormatError):
        size = index.hash_size(data)
        files = (staged for _, staged in index.entries(data) if int.from_bytes(staged[:4]) != objects.GITLINK)
        return {staged[4 : 4 + size].hex() for staged in files}
    return set()
