"""Tells whether git's objects will be there once a restore is done.

Git prunes what no ref leads to, so the commits of a branch that the session deleted may be gone by now.
A pack is trusted to come with all that its objects name. Loose objects are followed after a repack, which
may have dropped what they rest on.
"""

from collections.abc import Iterable
from functools import cached_property

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.versions.tree import join
from sandbox.core.git import objects, refs


class ObjectFinder:
    def __init__(self, draft: RestoreDraft, common: str, requested: list[str], foreign: set[str]) -> None:
        self._draft, self._common, self._requested = draft, common, requested
        self._packs = join(common, "objects/pack/")
        self._is_repacked = any(path.startswith(self._packs) for path in foreign)
        self._indexes: dict[str, bytes] = {}
        self._whole: set[str] = set()

    def require(self, values: Iterable[str | None], what: str) -> None:
        if not all(self.has(value) for value in values if value and refs.is_id(value)):
            raise UnsoundError(
                f"the objects of {what} would be missing: git has pruned them, or they were not chosen"
            )

    def has(self, object_id: str) -> bool:
        pending, seen = [object_id], set()
        while pending:
            if (current := pending.pop()) in seen or current in self._whole:
                continue
            seen.add(current)
            loose = join(self._common, f"objects/{current[:2]}/{current[2:]}")
            is_loose = self._draft.planned(loose) is not None
            if (is_loose and not self._is_repacked) or self._is_packed(current):
                continue
            if is_loose:
                links = objects.links_of(self._read(loose), current)
                pending += links[:1] if current in self._shallow else links
            elif self._is_repacked or not self._borrows:
                return False
        self._whole |= seen
        return True

    def _is_packed(self, object_id: str) -> bool:
        for path in self._pack_files:
            if path.endswith(".idx") and path.removesuffix("idx") + "pack" in self._pack_files:
                if path not in self._indexes:
                    self._indexes[path] = self._read(path)
                # One that was not saved is the planner's to refuse, with that reason.
                if not self._indexes[path] or objects.is_in_pack(self._indexes[path], object_id):
                    return True
        return False

    @cached_property
    def _pack_files(self) -> set[str]:
        paths = {self._packs + name for name in self._draft.project.names(self._packs[:-1])}
        paths.update(path for path in self._requested if path.startswith(self._packs))
        return set(filter(self._draft.planned, paths))

    @cached_property
    def _borrows(self) -> bool:
        """From another repository, or from the remote of a partial clone. We look into neither."""
        alternates = self._draft.planned(join(self._common, "objects/info/alternates"))
        return alternates is not None or any(path.endswith(".promisor") for path in self._pack_files)

    @cached_property
    def _shallow(self) -> set[str]:
        """Commits whose parents were never fetched."""
        return set(self._read(join(self._common, "shallow")).decode(errors="replace").split())

    def _read(self, path: str) -> bytes:
        return self._draft.read(path, self._draft.planned(path), objects.SIZE_LIMIT) or b""
