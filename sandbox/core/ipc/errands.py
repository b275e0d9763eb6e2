"""What the gateway may have done for it on the host, where it can run no program and write no file.

Each errand has a socket and a process of its own. None names a program or a file: those come from the
user's settings, so a gateway that is taken over can ask only for what the session could use anyway.
"""

from msgspec import Struct

from sandbox.core.git.addresses import RemoteAddress
from sandbox.core.git.ancestry import Ancestry
from sandbox.core.git.pushes import RefUpdate
from sandbox.core.ipc.messages import TlsTrust

LONGEST_ERRAND = 8 << 20
MOST_ERRANDS = 32  # at once
# All that ssh may be told to run. The repository's path goes after the first word.
SSH_SERVICES = (
    "git-upload-pack", "git-upload-archive", "git-receive-pack",
    "git-lfs-authenticate download", "git-lfs-authenticate upload",
)  # fmt: skip


class _ErrandMessage(Struct, tag=True):
    pass


class FetchSecret(_ErrandMessage):
    """Runs a credential's `from_command`."""

    name: str


class FetchGitLogin(_ErrandMessage):
    """Asks the user's credential helper. The secret is USER:PASSWORD, or empty."""

    address: RemoteAddress


class FetchedSecret(_ErrandMessage):
    text: str


class ReadHttpSettings(_ErrandMessage):
    address: RemoteAddress


class HttpSettings(_ErrandMessage):
    trust: TlsTrust
    headers: list[str]
    proxy: str


class ResolveSsh(_ErrandMessage):
    address: RemoteAddress


class SshTarget(_ErrandMessage):
    host: str
    port: int


class RunSsh(_ErrandMessage):
    """With a socket for its input and output. The reply comes when it has ended well."""

    address: RemoteAddress
    service: str
    protocol: str = ""  # git's GIT_PROTOCOL


class SignObject(_ErrandMessage):
    payload: bytes


class Signature(_ErrandMessage):
    text: str


class ReadAncestry(_ErrandMessage):
    updates: list[RefUpdate]


class Ancestries(_ErrandMessage):
    each: list[Ancestry]


class PublishAuthority(_ErrandMessage):
    """Adds the session's certificate authority to the sandbox's trust stores."""

    certificate: str


class LockVault(_ErrandMessage):
    """The lock is held until the socket closes. `SaveVault` may follow."""


class SaveVault(_ErrandMessage):
    content: bytes


class ErrandDone(_ErrandMessage):
    pass


class ErrandFailed(_ErrandMessage):
    message: str  # one line, which may be shown inside


Errand = (
    FetchSecret | FetchGitLogin | ReadHttpSettings | ResolveSsh | RunSsh | SignObject | ReadAncestry
    | PublishAuthority | LockVault | SaveVault
)  # fmt: skip
ErrandReply = FetchedSecret | HttpSettings | SshTarget | Signature | Ancestries | ErrandDone | ErrandFailed
