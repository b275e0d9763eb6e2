"""The `.env` files that hold nothing but what the session wrote."""

from collections.abc import Iterator

from sandbox.changes.versions import ledger
from sandbox.changes.versions.contents import open_unchanged
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.tree import FileTree, is_outside
from sandbox.core.digests import sha256
from sandbox.core.walls.own_env_files import LARGEST
from sandbox.core.walls.search import is_env_file
from sandbox.record.sessions import SessionFolder


def written_env_files(folder: SessionFolder, project: str) -> Iterator[tuple[str, str, bool]]:
    """Each path with its digest, and whether it is new. One that was renamed is not."""
    with FileTree(project, 0) as tree:
        for entry in (entry for batch in ledger.read_batches(folder) for entry in batch):
            after, is_own = entry.after, entry.owner == "session" and not (entry.overwrote or entry.origin)
            is_env = is_env_file(entry.path) and not is_outside(entry.path)
            if not (is_own and is_env and after and is_file(after) and after.size <= LARGEST):
                continue
            if content := open_unchanged(tree, entry.path, after):
                with content:
                    yield f"{project}/{entry.path}", sha256(content.read()).hexdigest(), entry.before is None
