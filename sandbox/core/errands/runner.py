"""One errand's process. It has the user's rights and environment, and ends when the gateway hangs up."""

import os
import select
import signal
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from sandbox.core.errands.forks import detach
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, write_atomically
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.git.addresses import RemoteAddress, checked
from sandbox.core.git.config import Entries
from sandbox.core.ipc import errands
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.errands import LONGEST_ERRAND, Errand, ErrandDone, ErrandFailed, ErrandReply
from sandbox.core.linux import locks
from sandbox.core.linux.polling import poll_one
from sandbox.core.walls.plan import MountPlan

if TYPE_CHECKING:
    from sandbox.core.errands.programs import HostPrograms

_HTTP = ("https", "http")
_NOT_NEEDED = "this session has no use for that errand"


class ErrandContext(NamedTuple):
    """All that an errand knows of its session. It is fixed at the launch."""

    network: NetworkPlan
    mounts: MountPlan
    folders: Folders
    environ: Mapping[str, str]
    timeout: float  # in seconds, for each host program
    init_pid: int


def run_errand(context: ErrandContext, descriptors: Sequence[int]) -> NoReturn:
    """In a new fork of the supervisor. The descriptors are the gateway's socket and, for ssh, its stream."""
    try:
        detach("sandbox-errand", descriptors)
        for fd in descriptors:
            os.set_inheritable(fd, False)
        line, *streams = descriptors
        threading.Thread(target=_end_at_hangup, args=[line], daemon=True).start()
        gateway, runner = Channel[Errand](line, Errand, LONGEST_ERRAND), _ErrandRunner(context, streams)
        while True:
            errand = gateway.wait()
            try:
                gateway.send(runner.run(errand))
            except (SandboxError, OSError) as error:
                gateway.send(ErrandFailed(str(error)))
            if streams:
                break  # the stream's reader waits for its end
    finally:
        _end_group()


def _end_at_hangup(gateway: int) -> NoReturn:
    poll_one(gateway, select.POLLRDHUP, None)
    _end_group()


def _end_group() -> NoReturn:
    """This process, and the programs that it has started."""
    try:
        os.killpg(os.getpid(), signal.SIGKILL)
    finally:
        os._exit(1)


class _ErrandRunner:
    def __init__(self, context: ErrandContext, streams: Sequence[int]) -> None:
        self._context, self._streams = context, streams
        self._locked: str | None = None

    @cached_property
    def _programs(self) -> "HostPrograms":
        from sandbox.core.errands.programs import HostPrograms

        context = self._context
        return HostPrograms(context.mounts.view, context.folders, context.environ, context.timeout)

    def run(self, errand: Errand) -> ErrandReply:
        context, network = self._context, self._context.network
        match errand:
            case errands.PublishAuthority(certificate):
                from sandbox.core.errands.trust import publish

                publish(context.mounts.trust_stores, context.mounts.trust_folder, certificate)
            case errands.LockVault() if network.sign_ins:
                locks.hold(f"{network.sign_ins.vault}.lock")
                self._locked = network.sign_ins.vault
            case errands.SaveVault(content) if self._locked:
                write_atomically(self._locked, content, durable=True)
            case errands.FetchSecret(name):
                return self._fetch_secret(name)
            case errands.ReadAncestry(updates):
                from sandbox.core.errands.histories import read_ancestries

                return errands.Ancestries(read_ancestries(context.init_pid, context.mounts.project, updates))
            case errands.SignObject(payload) if network.git and network.git.door.signs:
                from sandbox.core.errands.signing import sign
                from sandbox.core.git.signing import SigningSettings

                return sign(self._programs, SigningSettings.of(network.git.user), payload)
            case errands.FetchGitLogin() | errands.ReadHttpSettings() if errand.address.scheme in _HTTP:
                return self._ask_git(errand)
            case errands.ResolveSsh() | errands.RunSsh() if errand.address.scheme == "ssh":
                return self._use_ssh(errand)
            case _:
                raise SandboxError(_NOT_NEEDED)
        return ErrandDone()

    def _fetch_secret(self, name: str) -> errands.FetchedSecret:
        what = f"credentials.{name}.from_command"
        brokered = self._context.network.brokered
        if not (argv := next((each.settings.from_command for each in brokered if each.name == name), ())):
            raise SandboxError(f"{what} is not set")
        self._programs.check_paths_in(" ".join(argv[1:]), what)
        result = self._programs.run(argv, what)
        secret = result.output.decode("utf-8-sig", "replace").strip()
        if result.status or not (secret and secret.isascii() and secret.isprintable()):
            # What it said stays here, since it may hold a secret.
            fault = (
                f"ended with status {result.status}"
                if result.status
                else "did not print one line with a secret"
            )
            raise SandboxError(f"{what} ({os.path.basename(argv[0])}) {fault}; run it on the host to see why")
        return errands.FetchedSecret(secret)

    def _ask_git(self, errand: errands.FetchGitLogin | errands.ReadHttpSettings) -> ErrandReply:
        from sandbox.core.errands import git_logins

        user, url = self._settings_for(errand.address)
        if isinstance(errand, errands.FetchGitLogin):
            return git_logins.fetch_login(self._programs, user, errand.address, url)
        return git_logins.read_http_settings(self._programs, user, url)

    def _use_ssh(self, errand: errands.ResolveSsh | errands.RunSsh) -> ErrandReply:
        from sandbox.core.errands import ssh

        user, _ = self._settings_for(errand.address)
        if isinstance(errand, errands.ResolveSsh):
            return ssh.resolve(self._programs, user, errand.address)
        ssh.run(self._programs, user, errand, self._streams[0])
        return ErrandDone()

    def _settings_for(self, address: RemoteAddress) -> tuple[Entries, str]:
        """The user's git config as of the launch, and the URL as the project has it, with any user name."""
        git = self._context.network.git
        if not (git and git.door.carries_ssh and checked(address) == address):
            raise SandboxError(_NOT_NEEDED)
        return git.user, next(
            (each.url for each in git.named if each.address.key == address.key), str(address)
        )
