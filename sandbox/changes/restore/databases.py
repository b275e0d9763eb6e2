"""A SQLite database is one unit with its `-wal`, `-journal` and `-shm`.

Committed rows may lie in the log alone, and SQLite replays a log onto whatever file has the name. So it is
restored only if each of them goes back to the same moment, and no process holds pages of it in memory.
"""

from contextlib import suppress

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.state import FileState, is_file
from sandbox.changes.versions.tree import FileTree, split
from sandbox.core.linux.leases import has_record_locks, has_writers

_WAL, _SHARED_MEMORY = "-wal", "-shm"
_SUFFIXES = (_WAL, "-journal", _SHARED_MEMORY)
_MAGIC = b"SQLite format 3\0"
_SMALLEST_PAGE = 512
_FOSSIL_CHECKOUTS, _FOSSIL_REPOSITORIES = (".fslckout", "_FOSSIL_"), (".fossil", ".fsl")


def shape_databases(draft: RestoreDraft, paths: list[str]) -> None:
    names = {_database_of(path) for path in paths if _may_be_part(draft, path)}
    databases = sorted(name for name in names if _is_database(draft, name))
    # Fossil's checkout names rows of its repository, and both are databases.
    checkouts = [name for name in databases if split(name)[1] in _FOSSIL_CHECKOUTS]
    fossil = checkouts and checkouts + [name for name in databases if name.endswith(_FOSSIL_REPOSITORIES)]
    for group in [fossil, *([name] for name in databases if name not in fossil)]:
        members = [path for name in group for path in _parts(name) if path in draft.requests]
        try:
            draft.choose_all_or_none(members, "database")
            if any(draft.requests[path].chosen and draft.is_pending(path) for path in members):
                for name in group:
                    _shape(draft, name)
        except PermissionError:
            draft.veto(members, "its folder cannot be read")
        except UnsoundError as error:
            draft.veto(members, str(error))
        draft.join(members, "database")


def companions_of(path: str) -> list[str]:
    """The other files of its database, if it is part of one."""
    return [part for part in _parts(_database_of(path)) if part != path]


def is_in_use(project: FileTree, path: str) -> bool:
    """By any process. Locks tell of a reader, and of a writer where the kernel grants us no lease."""
    with suppress(OSError), FileSlice(project.open(path), 0) as file:
        return bool(has_writers(file.fd)) or has_record_locks(file.fd)
    return False


def _shape(draft: RestoreDraft, name: str) -> None:
    if any(is_in_use(draft.project, path) for path in _parts(name)):
        raise UnsoundError("a process has this database open; stop it, and run this again")
    for path in _parts(name):
        request = draft.requests.get(path)
        if path == name + _SHARED_MEMORY:
            if request:  # the first process to open the database builds it anew
                draft.requests[path] = request._replace(optional=True, fresh=False)
        elif request and (draft.is_undo or not request.untouched):
            # One that the session left as it was must still be so.
            is_foreign = draft.is_foreign(path, draft.span.started)
            draft.requests[path] = request._replace(
                chosen=request.chosen or is_foreign, untouched=request.untouched and not is_foreign
            )
            if is_foreign and not request.chosen and not draft.is_undo:
                raise UnsoundError(f"{path} has changed since, and would not fit the rest of its database")
        elif path == name:
            if draft.is_foreign(path, draft.span.started) or not draft.now(path):
                raise UnsoundError(
                    f"{name} has changed since and was not saved, so this log would not fit it"
                )
        elif _holds_pages(draft, path) and draft.is_foreign(path, draft.span.started):
            raise UnsoundError(
                f"someone else's changes lie in {path}; "
                "SQLite takes them in when it next opens and closes the database, and then --force works"
            )


def _parts(name: str) -> list[str]:
    return [name + suffix for suffix in ("", *_SUFFIXES)]


def _database_of(path: str) -> str:
    return path.rpartition("-")[0] if path.endswith(_SUFFIXES) else path


def _may_be_part(draft: RestoreDraft, path: str) -> bool:
    """It rules out nearly every file with no system call."""
    request = draft.requests[path]
    return path != _database_of(path) or any(_has_pages(s) for s in (request.expected, request.wanted))


def _has_pages(state: FileState | None) -> bool:
    return state is not None and is_file(state) and state.size > 0 and state.size % _SMALLEST_PAGE == 0


def _is_database(draft: RestoreDraft, name: str) -> bool:
    """An encrypted one has no magic, but the same companions."""
    states = list(filter(_has_pages, draft.states(name)))
    if not states:
        return bool(draft.states(name + _WAL) and draft.states(name + _SHARED_MEMORY))
    if _head(draft.project, name) == _MAGIC or any(draft.states(path) for path in _parts(name)[1:]):
        return True
    # With pages in one version alone and nothing beside it, there is nothing to mix up.
    for state in states if len(states) > 1 else ():
        if content := state.content_id and draft.review.contents.open(state):
            with content:
                if next(content.chunks(), b"").startswith(_MAGIC):
                    return True
    return False


def _holds_pages(draft: RestoreDraft, log: str) -> bool:
    """A journal that is done with may stay, empty or with zeros for a header."""
    return is_file(draft.now(log)) and _head(draft.project, log).strip(b"\0") != b""


def _head(project: FileTree, path: str) -> bytes:
    try:
        with FileSlice(project.open(path), len(_MAGIC)) as file:
            return file.read()
    except OSError as error:
        return b"unreadable" if isinstance(error, PermissionError) else b""
