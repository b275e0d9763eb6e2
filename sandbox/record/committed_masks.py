"""Finds a new commit that changes a hidden path, of which the sandbox saw only the mask."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from sandbox.core.git import refs, visits
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.known import refs_of
from sandbox.core.git.object_store import ObjectStore
from sandbox.core.ipc.events import MaskUsed
from sandbox.core.linux.beneath import read_file
from sandbox.core.walls.mounts import Mount

_MOST_COMMITS = 300


def committed_masks(
    common_dir: str, project: str, masks: Sequence[Mount], since_ns: int
) -> Iterator[MaskUsed]:
    pending, seen, left = list(_tips(common_dir, since_ns)), set[str](), list(masks)
    with ObjectStore(common_dir) as store:
        while pending and left and len(seen) < _MOST_COMMITS:
            with contextlib.suppress(OSError, GitFormatError):
                if (commit := pending.pop()) in seen or not _is_new(common_dir, commit, since_ns):
                    continue
                seen.add(commit)
                links = store.commit(commit)
                pending += links[1:]
                trees = [*links[:1], *(tree for parent in links[1:] for tree in store.commit(parent)[:1])]
                for mask in list(left) if trees else ():
                    own, *before = (
                        store.entry(tree, os.fsencode(mask.path[len(project) + 1 :])) for tree in trees
                    )
                    if own not in (before or [None]):
                        left.remove(mask)
                        yield MaskUsed(mask.path, "committed", mask.reason, commit)


def _tips(common_dir: str, since_ns: int) -> Iterator[str]:
    for path in visits.changed_files(common_dir, since_ns):
        with contextlib.suppress(OSError, GitFormatError):
            if "index" not in path:
                named = refs_of(path, read_file(f"{common_dir}/{path}", visits.LARGEST_REFS_FILE))
                yield from filter(refs.is_id, named.values())


def _is_new(common_dir: str, commit: str, since_ns: int) -> bool:
    """What is made here is loose, and what is fetched mostly comes in a pack."""
    return os.lstat(f"{common_dir}/objects/{commit[:2]}/{commit[2:]}").st_ctime_ns >= since_ns
