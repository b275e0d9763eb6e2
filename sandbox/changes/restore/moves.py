"""The two ends of a move are one unit, and so are those of a conversion, such as `a` and `a.gz`.

No call says that one file was made from another, so a conversion is a guess from names, sizes and processes.
The guess is wider where the old file was not saved, because the new one may then be the only copy.
"""

from collections.abc import Iterator, Set
from itertools import takewhile

from sandbox.changes.restore.draft import RestoreDraft
from sandbox.changes.restore.plan import RestoreRequest
from sandbox.changes.versions.state import is_file, is_folder
from sandbox.changes.versions.tree import join, parents, split

_ARCHIVES = (".tar", ".tgz", ".tbz2", ".txz", ".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip", ".7z", ".cpio")
_MOST_SUFFIXES = 2  # as in `.tar.gz`


def shape_moves(draft: RestoreDraft, in_repositories: Set[str]) -> None:
    requests = draft.requests
    carried: dict[tuple[str, str], list[str]] = {}
    for path, request in requests.items():
        if request.partner in requests and path < request.partner:
            draft.join((path, request.partner), "move")
            if in_repositories:
                carried.setdefault(_moved_folders(path, request.partner), []).append(path)
    for paths in carried.values():
        if not in_repositories.isdisjoint(paths):  # a work tree stays with its repository
            draft.join(paths, "move")
    ends = [
        r for r in requests.values() if not r.partner and not r.untouched and r.path not in in_repositories
    ]
    going = {r.path: r for r in ends if is_file(r.expected) and not r.wanted}
    if going:
        processes = {entry.path: entry.process for entry in draft.span.entries}
        _join_conversions(draft, going, {r.path: r for r in ends if r.wanted and not r.expected}, processes)
        _keep_only_copies(draft, going, [r for r in ends if is_file(r.wanted) and r.unsaved], processes)


def _join_conversions(
    draft: RestoreDraft,
    going: dict[str, RestoreRequest],
    coming: dict[str, RestoreRequest],
    processes: dict[str, int | None],
) -> None:
    pairs = [(path, stem) for path in going for stem in _stems(path) if stem in coming] if coming else []
    pairs += [(stem, path) for path in coming for stem in _stems(path) if stem in going]
    # One command that takes `a.wav` and leaves `a.flac`.
    by_stem = {(stem, processes.get(path)): path for path in coming for stem in _stems(path)}
    for path in going if by_stem else ():
        key = (next(_stems(path), path), processes.get(path))
        if key[1] is not None and key in by_stem:
            pairs.append((path, by_stem[key]))
    packed = {old: [old] for _, old in pairs if is_folder(coming[old].wanted)}
    for path in coming if packed else ():
        for folder in filter(packed.__contains__, parents(path)):
            packed[folder].append(path)
    for new, old in pairs:
        if old in packed and not new.endswith(_ARCHIVES):
            continue
        members = [new, *packed.get(old, [old])]
        # Taking one file out of a folder that was packed harms nothing, but removing the archive would.
        if draft.is_undo and (draft.requests[new].chosen or old not in packed):
            draft.choose_all_or_none(members, "conversion")
        draft.join(members, "conversion")


def _keep_only_copies(
    draft: RestoreDraft,
    going: dict[str, RestoreRequest],
    unsaved: list[RestoreRequest],
    processes: dict[str, int | None],
) -> None:
    lost = [r for r in unsaved if r.wanted and not draft.review.contents.has(r.wanted)]
    by_size = {r.wanted.size: r.path for r in lost if r.wanted and r.wanted.size}
    by_name = {name: r.path for r in lost for name in _names(r.path)}
    deleted = [r.path for r in lost if not r.expected]
    by_process = {processes[path]: path for path in deleted if processes.get(path) is not None}
    for path, request in going.items() if lost else ():
        assert request.expected
        sources = [by_size.get(request.expected.size), *map(by_name.get, _names(path))]
        sources += deleted[:1] if path.endswith(_ARCHIVES) else []
        if source := next(filter(None, sources), None):
            draft.veto([path], f"it may be the only copy of {source}, which was not saved")
        elif source := by_process.get(processes.get(path)):
            doubt = f"its command deleted {source}, which was not saved"
            draft.requests[path] = draft.requests[path]._replace(doubt=doubt)


def _stems(path: str) -> Iterator[str]:
    """`a.tar`, then `a`, for `a.tar.gz`."""
    folder, name = split(path)
    for _ in range(_MOST_SUFFIXES):
        if name := name.rpartition(".")[0]:
            yield join(folder, name)


def _names(path: str) -> list[str]:
    return [split(known)[1] for known in (path, *_stems(path))]


def _moved_folders(one: str, other: str) -> tuple[str, str]:
    """What is left of both paths without their common ending."""
    first, second = one.split("/"), other.split("/")
    same = len(list(takewhile(bool, map(str.__eq__, reversed(first), reversed(second)))))
    return "/".join(first[: len(first) - same]), "/".join(second[: len(second) - same])
