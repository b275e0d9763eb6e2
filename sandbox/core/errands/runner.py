"""One errand's process. It has the user's rights and environment, and ends when the gateway hangs up."""

import os
import select
import signal
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, write_atomically
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.git.addresses import RemoteAddress, checked
from sandbox.core.git.config import Entries
from sandbox.core.ipc import errands
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.errands import LONGEST_ERRAND, Errand, ErrandDone, ErrandFailed, ErrandReply
from sandbox.core.linux import locks, process
from sandbox.core.linux.polling import poll_one
from sandbox.core.walls.plan import MountPlan

if TYPE_CHECKING:
    from sandbox.core.errands.programs import HostPrograms


class ErrandGround(NamedTuple):
    """All that an errand goes by. It is fixed at the launch."""

    network: NetworkPlan
    mounts: MountPlan
    folders: Folders
    environ: Mapping[str, str]
    seconds: float
    init_pid: int


def run_errand(ground: ErrandGround, descriptors: Sequence[int]) -> NoReturn:
    """In a new fork of the supervisor. The first descriptor leads to the gateway."""
    try:
        os.setsid()
        process.set_name("sandbox-errand")
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        process.close_all_but(descriptors)
        for fd in descriptors:
            os.set_inheritable(fd, False)
        threading.Thread(target=_end_with, args=[descriptors[0]], daemon=True).start()
        gateway, runner = (
            Channel[Errand](descriptors[0], Errand, LONGEST_ERRAND),
            _ErrandRunner(ground, descriptors[1:]),
        )
        while True:
            errand = gateway.wait()
            try:
                gateway.send(runner.run(errand))
            except (SandboxError, OSError) as error:
                gateway.send(ErrandFailed(str(error)))
            if descriptors[1:]:
                break  # the stream's reader waits for its end
    finally:
        _end_with(None)


def _end_with(gateway: int | None) -> NoReturn:
    if gateway is not None:
        poll_one(gateway, select.POLLRDHUP, None)
    try:
        os.killpg(os.getpid(), signal.SIGKILL)
    finally:
        os._exit(1)


class _ErrandRunner:
    def __init__(self, ground: ErrandGround, streams: Sequence[int]) -> None:
        self._ground, self._streams = ground, streams
        self._locked: str | None = None

    @cached_property
    def _programs(self) -> "HostPrograms":
        from sandbox.core.errands.programs import HostPrograms

        ground = self._ground
        return HostPrograms(ground.mounts.view, ground.folders, ground.environ, ground.seconds)

    def run(self, errand: Errand) -> ErrandReply:
        ground, network = self._ground, self._ground.network
        match errand:
            case errands.PublishAuthority(certificate):
                from sandbox.core.errands.trust import publish

                publish(ground.mounts.trust_stores, ground.mounts.trust_folder, certificate)
            case errands.LockVault() if network.sign_ins:
                locks.hold(f"{network.sign_ins.vault}.lock")
                self._locked = network.sign_ins.vault
            case errands.SaveVault(content) if self._locked:
                write_atomically(self._locked, content, durable=True)
            case errands.FetchSecret(name):
                return self._fetch_secret(name)
            case errands.ReadAncestry(updates):
                from sandbox.core.errands.histories import read_ancestries

                return errands.Ancestries(read_ancestries(ground.init_pid, ground.mounts.project, updates))
            case errands.SignObject(payload) if network.git and network.git.door.signs:
                from sandbox.core.errands.signing import sign
                from sandbox.core.git.signing import SigningSettings

                return sign(self._programs, SigningSettings.of(network.git.user), payload)
            case errands.FetchGitLogin() | errands.ReadHttpSettings() if errand.address.scheme in (
                "https",
                "http",
            ):
                return self._ask_git(errand)
            case errands.ResolveSsh() | errands.RunSsh() if errand.address.scheme == "ssh":
                return self._use_ssh(errand)
            case _:
                raise SandboxError("this session has no use for that errand")
        return ErrandDone()

    def _fetch_secret(self, name: str) -> errands.FetchedSecret:
        what = f"credentials.{name}.from_command"
        brokered = self._ground.network.brokered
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
        """The user's as of the launch, and the address as the project spells it, with any user's name."""
        git = self._ground.network.git
        if not (git and git.door.carries_ssh and checked(address) == address):
            raise SandboxError("this session has no use for that errand")
        return git.user, next(
            (each.url for each in git.named if each.address.key == address.key), str(address)
        )
