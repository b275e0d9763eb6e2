"""Merges a stage's files with those of a project that has changed too.

    base  a b c        project  A b c        stage  a b C        written  A b C

Content and mode are merged apart. A merge becomes an ordinary request that expects the project's present
file, so that file is saved for `undo`, and an edit to it at the last moment is noticed. What cannot be merged
stays a conflict, and gains the reason.
"""

from typing import TypeVar

from msgspec.structs import replace

from sandbox.changes.diff import lines
from sandbox.changes.diff.merging import merge
from sandbox.changes.diff.stage_bases import MergeSide, StageBases, side_of
from sandbox.changes.restore.draft import RestoreDraft, composed
from sandbox.changes.restore.plan import CHANGED_SINCE, RestoreRequest, is_as_expected
from sandbox.changes.restore.repositories import named_repository
from sandbox.changes.versions.state import FileState, found_id, is_file
from sandbox.core.git import index

T = TypeVar("T")


class UnmergeableError(Exception):
    """The message says why, of one path."""


def merge_with_project(draft: RestoreDraft, bases: StageBases) -> None:
    ignored = {entry.path for entry in draft.review.entries if entry.ignored}
    for request in [each for each in draft.requests.values() if _is_contested(draft, each)]:
        try:
            if request.path == index.PATH:
                _drop_if_only_refreshed(draft, request, bases)
            elif request.path not in ignored and not named_repository(request.path):
                _merge_file(draft, request, bases)
        except UnmergeableError as why:
            doubt = f"{request.doubt or CHANGED_SINCE}, and {why}"
            draft.requests[request.path] = request._replace(doubt=doubt)


def _is_contested(draft: RestoreDraft, request: RestoreRequest) -> bool:
    if not request.chosen or request.veto or not (is_file(request.expected) or is_file(request.wanted)):
        return False
    try:
        is_unchanged = is_as_expected(request, draft.comparer) and not request.doubt
        return not is_unchanged and draft.is_pending(request.path)
    except PermissionError:  # the planner says so
        return False


def _drop_if_only_refreshed(draft: RestoreDraft, request: RestoreRequest, bases: StageBases) -> None:
    """Nearly every agent runs `git status`, which rewrites the index and stages nothing."""
    staged = draft.read(request.path, request.wanted, index.SIZE_LIMIT)
    present = draft.project.read(request.path, index.SIZE_LIMIT)
    if index.lists_the_same(staged, bases.first_index()) or index.lists_the_same(staged, present):
        draft.requests[request.path] = request._replace(untouched=True)


def _merge_file(draft: RestoreDraft, request: RestoreRequest, bases: StageBases) -> None:
    path, now = request.path, draft.now(request.path)
    if now is None:
        if (base := bases.of(path)) and base == side_of(request.wanted, draft.review.contents):
            draft.requests[path] = request._replace(untouched=True)
        elif request.expected or base:
            raise UnmergeableError("the project has deleted or moved it")
        return
    if not is_file(now) or not (request.wanted is None or is_file(request.wanted)):
        return
    if request.expected is None:
        raise UnmergeableError("both have made a file of that name")
    if (data := draft.project.read(path, lines.LARGEST_TEXT)) is None:
        raise UnmergeableError("only readable files of up to 4 MiB are merged")
    if (base := bases.of(path)) is None:
        raise UnmergeableError("no earlier version is known to merge from")
    ours, now = MergeSide(now.mode, data), now.holding(found_id(now))
    settled = request._replace(expected=now, doubt=None)
    if request.wanted:
        wanted = _merged_state(draft, request, base, ours, now)
        draft.requests[path] = settled._replace(wanted=wanted, untouched=wanted == now)
    elif ours == base:
        draft.requests[path] = settled
    elif (target := draft.requests.get(request.partner or "")) and _is_free_to_land(draft, target):
        # The stage has renamed it, and the project's edits go along.
        draft.requests[target.path] = target._replace(wanted=_merged_state(draft, target, base, ours, None))
        draft.requests[path] = settled
    else:
        raise UnmergeableError("the stage deletes it")


def _is_free_to_land(draft: RestoreDraft, target: RestoreRequest) -> bool:
    return target.chosen and not (target.veto or target.doubt or draft.now(target.path))


def _merged_state(
    draft: RestoreDraft, request: RestoreRequest, base: MergeSide, ours: MergeSide, now: FileState | None
) -> FileState:
    """`now` is the project's version, if that lies at the request's own path."""
    staged = request.wanted
    if staged is None or (theirs := side_of(staged, draft.review.contents)) is None:
        raise UnmergeableError("only readable files of up to 4 MiB are merged")
    mode = _only_change(base.mode, ours.mode, theirs.mode)
    if mode is None or (now and now.attributes != staged.attributes):
        raise UnmergeableError("their modes or attributes differ")
    if (data := _only_change(base.data, ours.data, theirs.data)) is None:
        if not all(lines.is_text(side.data) for side in (base, ours, theirs)):
            raise UnmergeableError("a binary file cannot be merged")
        if (data := merge(base.data, ours.data, theirs.data, is_wary=True)) is None:
            raise UnmergeableError("both changed the same lines")
    if now and data == ours.data:
        return replace(now, mode=mode)
    if MergeSide(mode, data) == theirs:
        return staged
    return composed(draft.review, request.path, data, replace(staged, mode=mode), "text")


def _only_change(base: T, one: T, other: T) -> T | None:
    """None if both changed it, in different ways."""
    return other if one in (base, other) else one if other == base else None
