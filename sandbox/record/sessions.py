"""The sessions on disk: one folder each, with a small file that lists them without opening their stores."""

import contextlib
import os
from typing import Literal, NamedTuple

from sandbox.core import versioned
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux import locks
from sandbox.core.policy.project import find_project

INFO_VERSION = 1

SessionState = Literal["running", "ended", "interrupted"]


class Info(NamedTuple):
    id: str
    project: str
    command: list[str]  # secrets redacted
    started: float
    name: str | None = None
    observe: str = "full"
    stage: str | None = None  # the stage's folder name, for a staged run
    agent: str | None = None
    ended: float | None = None  # stays None if the session was interrupted
    status: int | None = None
    reason: str | None = None  # exited, stopped, timeout, memory, processes, hangup or failed
    message: str | None = None  # the cause, when the reason is not `exited`
    events: int | None = None
    head: str | None = None  # of the hash chain


class SessionFolder(NamedTuple):
    path: str

    @property
    def id(self) -> str:
        return os.path.basename(self.path)

    @property
    def store(self) -> str:
        return f"{self.path}/events.db"

    @property
    def state_folder(self) -> str:
        return os.path.dirname(os.path.dirname(self.path))

    @property
    def shared_store(self) -> str:
        """The saved content of all sessions, by digest."""
        return f"{self.state_folder}/store"

    @property
    def lock(self) -> str:
        """Locked for as long as a process of the session lives."""
        return f"{self.path}/lock"

    @property
    def discarded(self) -> str:
        """An empty file, there once the session's stage has been dropped."""
        return f"{self.path}/discarded"

    @property
    def restoring(self) -> str:
        """There from the start of an undo or apply until it is settled."""
        return f"{self.state_folder}/restoring/{self.id}"

    def sibling(self, session_id: str) -> "SessionFolder":
        return SessionFolder(f"{os.path.dirname(self.path)}/{session_id}")

    def info(self) -> Info:
        return versioned.load(f"{self.path}/session.json", INFO_VERSION, Info)

    def save(self, info: Info) -> None:
        versioned.save(f"{self.path}/session.json", INFO_VERSION, info._asdict())

    def state(self) -> SessionState:
        # The lock first: a session records its end before it lets go.
        if locks.is_held(self.lock):
            return "running"
        return "interrupted" if self.info().ended is None else "ended"


def create(folders: Folders) -> tuple[SessionFolder, int]:
    """A new session's folder, and the descriptor that marks it as running."""
    folder = SessionFolder(folders.made("sessions", os.urandom(6).hex()))
    return folder, locks.hold(folder.lock)


def every(folders: Folders) -> list[tuple[SessionFolder, Info]]:
    """Newest first. A folder whose info cannot be read is left out."""
    found = []
    for folder in folders_of(folders):
        try:
            found.append((folder, folder.info()))
        except SandboxError:
            continue
    return sorted(found, key=lambda pair: pair[1].started, reverse=True)


def project_at(folders: Folders, cwd: str) -> str:
    """The project whose sessions a command in `cwd` means, also in a subfolder of one that has no git."""
    return find_project(cwd, folders.home, {info.project for _, info in every(folders)})


def choose(folders: Folders, wanted: str | None, cwd: str, prefer_running: bool) -> SessionFolder:
    if wanted and wanted.isalnum() and os.path.exists(f"{folder_of(folders, wanted).path}/session.json"):
        return folder_of(folders, wanted)
    project = project_at(folders, cwd)
    if wanted is None and prefer_running:
        for folder, info in every(folders):
            if info.project == project and info.ended is None and folder.state() == "running":
                return folder
    return find(folders, wanted, project)


def find(folders: Folders, wanted: str | None, project: str) -> SessionFolder:
    """By id, name or unique prefix; with none given, the project's latest."""
    if wanted is None:
        for folder, info in every(folders):
            if info.project == project:
                return folder
        raise SandboxError(f"no session has run in {project}; `sandbox ls --all` lists other projects'")
    prefixed = [folder for folder in folders_of(folders) if wanted and folder.id.startswith(wanted)]
    if prefixed and prefixed[0].id == wanted:
        return prefixed[0]
    named = [(info.project != project, folder) for folder, info in every(folders) if info.name == wanted]
    if named:
        return min(named, key=lambda pair: pair[0])[1]
    if len(prefixed) > 1:
        raise SandboxError(f"{wanted!r} starts several sessions: {', '.join(f.id for f in prefixed[:6])}")
    if not prefixed:
        raise SandboxError(f"no session {wanted!r}; `sandbox ls --all` lists them")
    return prefixed[0]


def folder_of(folders: Folders, session_id: str) -> SessionFolder:
    return SessionFolder(f"{folders.state}/sessions/{session_id}")


def folders_of(folders: Folders) -> list[SessionFolder]:
    root = f"{folders.state}/sessions"
    return [folder_of(folders, name) for name in os.listdir(root)] if os.path.isdir(root) else []


def restoring(folders: Folders) -> list[SessionFolder]:
    """Those with an undo or apply that is under way, or was interrupted."""
    try:
        return [folder_of(folders, name) for name in os.listdir(f"{folders.state}/restoring")]
    except FileNotFoundError:
        return []


def disk_usage(path: str) -> int:
    """Bytes in use below a folder. It follows no link, and passes over what vanishes or cannot be opened."""
    total, pending = 0, [path]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                total += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return total
