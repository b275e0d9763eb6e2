"""A stage: the upper layer of an overlay on the project, which outlives the runs that write to it."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from stat import S_IMODE
from typing import NamedTuple

from sandbox.changes.stage.overlay import copy_layer
from sandbox.changes.versions.attributes import set_attributes_and_mode
from sandbox.changes.versions.tree import TOP, FileTree
from sandbox.core import versioned
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.git import index
from sandbox.core.linux import locks
from sandbox.core.linux.beneath import remove_tree
from sandbox.record.sessions import Info, SessionFolder

VERSION = 1
BASELINE = "baseline"  # in the folder of each session that ran in a stage


class Stage(NamedTuple):
    path: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def upper(self) -> str:
        return f"{self.path}/upper"

    @property
    def work(self) -> str:
        return f"{self.path}/work"

    @property
    def lock(self) -> str:
        return f"{self.path}/lock"

    @property
    def first_index(self) -> str:
        """A copy of the project's git index as the stage found it."""
        return f"{self.path}/index"

    def exists(self) -> bool:
        """True also if we cannot look, so that nothing takes the stage for gone."""
        try:
            os.lstat(f"{self.path}/stage.json")
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)
        return True

    def history(self) -> "StageHistory":
        return versioned.load(f"{self.path}/stage.json", VERSION, StageHistory)

    def save(self, history: "StageHistory") -> None:
        versioned.save(f"{self.path}/stage.json", VERSION, history._asdict())


class StageHistory(NamedTuple):
    started: float
    sessions: list[str]  # that wrote to it, the latest last
    apart: bool = False  # later runs get a copy


def location(folders: Folders, name: str) -> str:
    return f"{folders.state}/stages/{name}"


def stage_of(folder: SessionFolder, name: str) -> Stage:
    return Stage(os.path.normpath(f"{folder.path}/../../stages/{name}"))


def open_stage(
    folders: Folders,
    project: str,
    session_id: str,
    earlier: SessionFolder | None,
    ensure_ledger: Callable[[SessionFolder], None],
) -> Stage:
    """`ensure_ledger` gets the last session of a stage that goes on, before the stage can change."""
    if earlier is None:
        return _begin(folders, project, session_id)
    stage = require(earlier)
    if earlier.info().project != project:
        raise SandboxError(
            f"the stage of session {earlier.id} is for another project: {earlier.info().project}"
        )
    with open(locks.hold(stage.lock)):
        history = require(earlier).history()  # again: it may have been applied while we waited
        latest = earlier.sibling(history.sessions[-1])
        if locks.is_held(latest.lock):
            raise SandboxError(
                f"session {latest.id} is running in that stage; wait for it, or `sandbox stop` it"
            )
        if os.path.exists(latest.store):
            ensure_ledger(latest)
        if history.apart:
            source, stage = stage, _make(folders, session_id)
            copy_layer(source.upper, stage.upper)
            if os.path.exists(source.first_index):
                os.link(source.first_index, stage.first_index)
        stage.save(StageHistory(history.started, [*history.sessions, session_id]))
    return stage


def _begin(folders: Folders, project: str, session_id: str) -> Stage:
    stage = _make(folders, session_id)
    mode = os.stat(project).st_mode
    with FileTree(project, 0) as tree, open(stage.first_index, "wb") as copy:
        # The overlay's top shows the upper's mode, and passes on the upper's default ACL.
        with FileTree(stage.upper, 0) as upper, suppress(OSError):
            set_attributes_and_mode(upper.fileno(), tree.attributes(TOP), mode)
        os.chmod(stage.upper, S_IMODE(mode))
        copy.write(tree.read(index.PATH, index.SIZE_LIMIT) or b"")
    stage.save(StageHistory(time.time(), [session_id]))
    return stage


def require(folder: SessionFolder) -> Stage:
    name = folder.info().stage
    if name is None:
        raise SandboxError(
            f"session {folder.id} was not staged, and holds nothing: it wrote to the project itself; "
            "see `sandbox undo`"
        )
    stage = stage_of(folder, name)
    if not stage.exists():
        raise SandboxError(
            f"the stage of session {folder.id} was already applied or discarded, or became a branch; "
            f"`sandbox diff {folder.id}` still prints its changes"
        )
    return stage


def keep_apart(folders: Folders, name: str) -> None:
    """From now on a run that goes on in this stage gets a copy of it, and leaves it as it is."""
    stage = Stage(location(folders, name))
    stage.save(stage.history()._replace(apart=True))


def is_pending(folders: Folders, info: Info) -> bool:
    if info.stage is None or not (stage := Stage(location(folders, info.stage))).exists():
        return False
    try:
        return bool(os.listdir(stage.upper))
    except PermissionError:
        return True
    except FileNotFoundError:
        return False


def remove(folders: Folders, name: str) -> None:
    drop(Stage(location(folders, name)))


def drop(stage: Stage) -> None:
    sessions: list[str] = []
    with suppress(SandboxError, ValueError):  # a copy leaves the earlier sessions' files to their own stage
        sessions = (every := stage.history().sessions)[every.index(stage.name) :]
    remove_tree(f"{stage.path}/stage.json")  # first, so that half a stage is never taken for one
    remove_tree(stage.path)
    for session in sessions:
        remove_tree(os.path.normpath(f"{stage.path}/../../sessions/{session}/{BASELINE}"))


def _make(folders: Folders, name: str) -> Stage:
    folders.made("stages", name, "upper")
    folders.made("stages", name, "work")
    return Stage(location(folders, name))
