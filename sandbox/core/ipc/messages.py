"""What the supervisor and its workers say to each other. The unions at the end say who may hear what.

A worker is told all that it knows, so this file shows that only `GatewaySecrets` can carry a key. The
gateway gets the others when it needs them: see errands.py.
"""

import time
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from sandbox.core.ipc.events import About, Actor, SessionStart
from sandbox.core.ipc.notes import Batch
from sandbox.core.policy.model import (
    ClientHabits,
    CommandSettings,
    Level,
    NetworkSettings,
    RemoteAccess,
    Rules,
    Verdict,
)
from sandbox.core.walls.confinement import Confinement
from sandbox.core.walls.mounts import Area
from sandbox.core.walls.plan import PlanChange, PlanOutline

Role = Literal["observer", "recorder", "gateway"]
LONGEST_SUBJECT = 50_000  # characters of a command line that a person can be asked about


class _Message(Struct, tag=True):
    pass


class Preload(_Message):
    """To the spawner: this worker will be asked for."""

    role: Role
    command_rules: tuple[str, ...] = ()  # to parse beforehand; only shipped ones, which can hold no key


class Fork(_Message):
    """To the spawner, with the worker's channel, the session's lock and bubblewrap's pidfd."""

    role: Role
    bubblewrap_pid: int


class Forked(_Message):
    pid: int


class Fingerprint(NamedTuple):
    """Enough to recognise a secret in a text, and not enough to spell it."""

    name: str
    length: int  # in bytes
    shape: bytes
    digest: bytes


class Fingerprints(NamedTuple):
    salt: bytes
    secrets: list[Fingerprint]


class ObserverStart(_Message):
    """With the seccomp listener, a socket to the recorder, and one to the gateway or for `LookupSocket`.

    Where the gateway may start later, a fourth leads to it.
    """

    init_pid: int  # of the sandbox's first process, as the host numbers it
    confinement: Confinement
    plan: PlanOutline
    level: Level
    commands: CommandSettings
    numbers: dict[str, int]  # of the system calls
    own_execs: int  # that come before the command's
    has_gateway: bool
    secrets: Fingerprints
    session: str  # its folder
    originals_budget: int
    saved_areas: list[Area]
    agent: dict[str, Any]  # of the [agent] table, what tells its prompts and commands
    is_plain_shell: bool  # the command is a shell that reads commands from its standard input
    door_port: int | None  # of a gateway that is yet to start
    host_ports: tuple[int, ...]
    brokered_remotes: tuple[str, ...]  # a push to these is judged on the wire
    floor_hosts: Rules  # that the team's floor denies, so no flag is offered for them


class RecorderStart(_Message):
    """With a socket to the observer and one to the gateway."""

    init_pid: int
    confinement: Confinement
    plan: PlanOutline
    level: Level
    secrets: Fingerprints
    session: str
    first_event: SessionStart
    ignore_rules: bytes  # the user's global ones, for git


class BrokerKey(NamedTuple):
    name: str
    upstream: str  # empty if it has only hosts
    header: str
    key: str  # empty if `from_command` gives it
    stand_in: str
    port: int
    habits: ClientHabits = ClientHabits()
    hosts: tuple[str, ...] = ()  # as origins: https://HOST[:PORT]
    allow: tuple[str, ...] = ("* /**",)
    secret_fields: tuple[str, ...] = ()


class TlsTrust(NamedTuple):
    """One tool's own settings for reaching a server. Certificates and keys are PEM."""

    authorities: str = ""  # in place of the system's
    verifies: bool = True
    certificate: str = ""
    key: str = ""


class RegistryLogin(NamedTuple):
    client: str
    prefix: str  # of the URLs that get it
    authorization: str
    trust: TlsTrust = TlsTrust()
    named_by: str = ""  # a project's file, where only that ties the login to this address. It needs a yes


class TokenProvider(NamedTuple):
    """Where an agent signs in to a subscription."""

    name: str
    token_urls: tuple[str, ...]  # whose replies hold secrets
    hosts: tuple[str, ...]  # the origins that get them


class SignIns(NamedTuple):
    vault: str  # the file that has the real tokens
    providers: tuple[TokenProvider, ...]


LFS_STAND_IN = "sandbox-stand-in"  # as a user and a password. The broker drops it


class GitDoor(NamedTuple):
    """The port on the sandbox's loopback at which git's proxy, ssh and signer reach the broker."""

    port: int
    origins: tuple[str, ...]  # for which git inside has it as its proxy
    names: dict[str, str]  # of the project's remotes, by address
    carries_ssh: bool
    signs: bool


class LinkRequest(NamedTuple):
    """One step of giving the sandbox its network interface."""

    in_sandbox: bool  # else on the gateway's side
    optional: bool
    netlink: bytes


class GatewayStart(_Message):
    """With a socket for its secrets, one to the recorder and, where calls are paused, one to the observer.

    Before the last come one for errands and, with `has_open_door`, the listener of git's door.
    """

    init_pid: int
    confinement: Confinement
    helper_filter: bytes
    network: NetworkSettings
    link: list[LinkRequest]  # empty where no host can ever be allowed
    authorities: tuple[str, ...]
    door: GitDoor | None = None
    access: RemoteAccess = RemoteAccess()
    sign_ins: SignIns | None = None
    trusts_at_once: bool = False  # clients inside must know the session's authority before they start
    is_late: bool = False  # the session has no network, so it serves only git's door and granted ports
    has_open_door: bool = False


class GatewaySecrets(_Message):
    """Read only once the gateway has forked its helper and confined itself."""

    keys: list[BrokerKey]
    proxy_variables: dict[str, str]
    logins: tuple[RegistryLogin, ...] = ()


class PortPair(NamedTuple):
    host: int  # 0 asks for any free one
    inside: int


class Ready(_Message):
    """From a worker that has confined itself. The command waits for all of them."""

    published: tuple[PortPair, ...] = ()


class WantPorts(_Message):
    """To the gateway: serve these from now on. It replies with `PortsServed`."""

    host_ports: tuple[int, ...]
    published: tuple[PortPair, ...]


class PortsServed(_Message):
    published: tuple[PortPair, ...]
    error: str | None = None  # then nothing has changed


class Halt(_Message):
    """To the observer: reply with `Halted`, and judge no call until `PlanChanged`."""


class Halted(_Message):
    pass


class PlanChanged(_Message):
    """To the recorder, each change comes with a descriptor of its detour, and one of that's namespace."""

    changes: list[PlanChange]


class Joining(_Message):
    """To the observer: this process has a listener of its own. It stays outside, and its child goes in."""

    pid: int
    listener: int
    own_execs: int  # that come before the command's


class Listening(_Message):
    """From the observer: a program inside has begun to listen on a port that it chose."""

    port: int
    actor: Actor | None


class Finish(_Message):
    """The tree has ended. Send what is left to the recorder, and return."""


class TreeEnded(_Message):
    """`reason` is None if the session was interrupted."""

    status: int
    reason: str | None
    message: str | None
    cpu: float = 0
    peak_memory: int = 0


class RecordClosed(_Message):
    summary: str
    env_files: list[str]  # that the closing pass saw
    written_env_files: list[tuple[str, str, bool]]  # by the session alone: path, digest, whether it is new


class Failed(_Message):
    """From a worker that cannot go on. The session ends with the earliest such message."""

    message: str
    time_ns: int = field(default_factory=time.monotonic_ns)


class Exiting(_Message):
    """A worker's last word. The supervisor need not wait while the kernel takes its memory apart."""


class Question(_Message):
    """The supervisor sends back an `Answered` with the same number, perhaps at once."""

    number: int
    kind: About
    subject: str  # a command line, or host:port
    verdict: Verdict  # the rule that asks
    grant: str  # the rule that a lasting yes adds to `commands.allow` or `network.allow`
    actor: Actor | None  # who started it
    folder: str | None = None  # a command's working folder
    executable: str | None = None  # the file that would really run
    digest: str = ""  # of the arguments, which redaction can make look alike
    content: tuple[str, ...] = ()  # shown with it, and never recorded


class Answered(_Message):
    number: int
    allowed: bool
    reason: str  # such as "allowed once" or "nobody is attached"
    is_unheard: bool = False  # nobody answered


class Withdrawn(_Message):
    """The process that asked is gone, or a changed policy gives `verdict`."""

    number: int
    verdict: Verdict | None = None


class RulesChanged(_Message):
    """After a grant, a revocation or a reload."""

    commands: CommandSettings
    network: NetworkSettings
    access: RemoteAccess = RemoteAccess()
    brokered_remotes: tuple[str, ...] = ()


class ModelNotice(_Message):
    """To the observer, which hands it to the agent's next hook."""

    text: str


class Seal(_Message):
    """To the observer: put all that has happened into the journal. With a label, mark a checkpoint too."""

    label: str | None


class Sealed(_Message):
    checkpoint: int | None


class Cover(_Message):
    """From the observer, which waits for `Covered`: what is to be mounted on a path from now on.

    `source` is the one that the plan gives for it, and `nothing` means that the path is about to go.
    """

    path: str
    with_what: Literal["copy", "source", "nothing"]
    is_folder: bool = True


class Covered(_Message):
    is_done: bool


class LookupSocket(_Message):
    """With no gateway, the observer asks the supervisor at the first lookup. The reply brings the socket."""


class OpenDoor(_Message):
    """Likewise at the first connection to git's door. The reply says that it is open, if it can be."""


class Served(_Message):
    """Before the command starts: the gateway's TCP ports on the sandbox's loopback."""

    ports: frozenset[int]


class PortOwner(_Message):
    """What comes from this port of the sandbox is this process's."""

    kind: int  # SOCK_STREAM or SOCK_DGRAM
    port: int
    actor: Actor | None


class Leaving(_Message):
    """A paused call that connects to an address outside. It waits for `Resume`."""

    call: int
    owner: PortOwner
    address: str
    port: int


class Datagram(_Message):
    """One that was sent to an address outside. The route refuses it, and the gateway knows the name."""

    actor: Actor | None
    address: str
    port: int


class Resume(_Message):
    call: int
    error: int  # 0 lets the call go on


ToObserver = (
    ObserverStart
    | ModelNotice
    | Seal
    | Covered
    | Answered
    | RulesChanged
    | Finish
    | Halt
    | PlanChanged
    | Joining
)
ToGateway = GatewayStart | Answered | RulesChanged | WantPorts | Finish
ToRecorder = RecorderStart | Batch | PlanChanged | TreeEnded
# The observer and the gateway, to the supervisor.
FromGuard = (
    Ready | Failed | Exiting | Question | Withdrawn | Sealed | Cover | Halted | PortsServed | Listening
)
FromRecorder = Ready | Failed | Exiting | RecordClosed
ObserverToGateway = PortOwner | Leaving | Datagram
GatewayToObserver = Served | Resume
