"""What the supervisor is given from outside the core. None of it decides what the sandbox may do."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from sandbox.core.folders import Folders
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.ipc.control_messages import FromTerminal
from sandbox.core.ipc.messages import Fingerprints
from sandbox.core.policy.model import FilesystemSettings, Policy
from sandbox.core.supervisor.peer import ControlPeer
from sandbox.core.walls.plan import MountPlan


class LaunchPlan(NamedTuple):
    """All that was decided before anything starts."""

    policy: Policy
    mounts: MountPlan
    network: NetworkPlan
    secrets: Fingerprints
    folders: Folders
    environ: Mapping[str, str]
    notes: list[str]  # for the caller
    read_policy: Callable[[], Policy]  # from its files, again
    plan_with: Callable[[FilesystemSettings, Sequence[str]], MountPlan]  # other grants, and those to search
    pipes: tuple[int, ...] = ()  # descriptors for the command, beside its standard streams


class SessionFiles(Protocol):
    """A session's folder, and what else is kept on disk while it runs."""

    id: str
    path: str
    shared_store: str  # the saved content of all sessions
    lock: int  # every process of the session holds it
    stage: str | None

    def tick(self) -> None: ...
    def store_problem(self) -> str | None: ...
    def settle_restore(self) -> str | None:
        """Finishes or rolls back each part of a rewind that was killed. Returns a line about it, if any."""

    def release_home(self) -> None: ...
    def prepare_to_close(self) -> None:
        """Called while the supervisor waits for the recorder to close."""

    def mark_failed(self, message: str) -> None: ...
    def close(self) -> list[str]:
        """Returns notes for the caller."""


class SharedTerminal(Protocol):
    """The session's pseudo-terminal, and the terminals that are attached to it."""

    slave: int
    pasted_at: float  # when the user last pressed the paste key, by the monotonic clock

    def handle(self, peer: ControlPeer, message: FromTerminal) -> None: ...
    def detach(self, peer: ControlPeer) -> bool:
        """True if it was the last terminal."""

    def is_attached(self) -> bool: ...
    def has_keyboard(self) -> bool: ...
    def check_mode(self) -> None: ...
    def announce_stop(self) -> None: ...
    def drain(self) -> None: ...
    def close(self) -> None: ...


class Plugins(Protocol):
    def start(self) -> None: ...
    def answer_timeout(self) -> float:
        """How long a request waits for them when no person could answer it."""

    def close(self) -> list[str]: ...
