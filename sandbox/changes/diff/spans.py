"""The changes between two checkpoints. It reads only that part of the timeline."""

import os
from itertools import chain

from sandbox.changes.diff.ledger_builder import LedgerBuilder, in_batches
from sandbox.changes.diff.net_changes import NetChanges
from sandbox.changes.timeline.timeline import CheckpointSpan, Timeline
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.tree import FileTree
from sandbox.core.folders import Folders
from sandbox.core.git.user import global_excludes


def entries_of(
    timeline: Timeline, span: CheckpointSpan, project: FileTree, contents: ContentFinder
) -> list[LedgerEntry]:
    source = NetChanges(timeline, timeline.steps(span), project, contents, until_now=False)
    excludes = global_excludes(Folders.of().home, os.environ)
    builder = LedgerBuilder(timeline.folder, project, None, source, contents, excludes)
    return list(
        chain.from_iterable(builder.complete(batch, contents) for batch in in_batches(source.entries()))
    )
