"""The project's remotes and the user's signing -> git's door, and the settings that lead git inside to it."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.git.addresses import RemoteAddress, parse_remote, remote_urls, rewritten
from sandbox.core.git.config import Entries
from sandbox.core.git.repository import Repository
from sandbox.core.git.signing import SigningSettings
from sandbox.core.ipc.messages import LFS_STAND_IN, GitDoor
from sandbox.core.linux.links import real_path
from sandbox.core.policy import remotes
from sandbox.core.policy.model import NetworkSettings, RemoteAccess, RemoteSettings
from sandbox.core.policy.shapes import port_sides
from sandbox.core.walls.mounts import OURS, View
from sandbox.core.walls.user_files import read_user_file

DOOR_PORT = 61000  # above the ephemeral range, and below the credentials' ports
_SSH, _SIGNER, _SIGNERS = (f"{OURS}/git/{name}" for name in ("ssh", "sign", "allowed-signers"))
# Once a server has wanted a login, git-lfs sends nothing without one. It alone asks by `git credential`.
_HELPER = (
    '!f() { if [ "$1" != get ]; then :; elif grep -qzx credential /proc/$PPID/cmdline; then '
    f"echo username={LFS_STAND_IN}; echo password={LFS_STAND_IN}; else echo 'sandbox: "
    "the server wants a login, which takes a yes or --remote, and a credential helper "
    "in your global git config' >&2; fi; }; f"
)


class NamedRemote(NamedTuple):
    name: str
    written: str  # in the repository's config
    url: str  # after the user's own rewriting
    address: RemoteAddress


class GitPlan(NamedTuple):
    door: GitDoor
    repository: Repository | None
    user: Entries  # the user's own settings, as they apply here
    named: Sequence[NamedRemote]
    state: str  # our state folder
    has_own_rules: bool  # some credential has `allow` rules, which may say {repository}

    def access(self, settings: RemoteSettings) -> RemoteAccess:
        if not (settings.remotes or settings.push or self.has_own_rules):
            return RemoteAccess()
        return remotes.resolve(settings, by_name(self.users_own()))

    def users_own(self) -> list[NamedRemote]:
        """Without the remotes that were added or changed while a sandbox ran, which may be its work."""
        if not (self.repository and self.named):
            return []
        from sandbox.core.git.known import KnownContent

        known = KnownContent(self.state, self.repository.common_dir)
        return [each for each in self.named if not known.added_remote(each.name, each.written)]

    def problem_with(self, name: str) -> str | None:
        """Why a rule with this remote's name confirms no address."""
        if not (named := [each for each in self.named if each.name == name]):
            return f"this project has no remote {name!r} that is reached over HTTPS or ssh"
        if unconfirmed := [each.address.key for each in named if each not in self.users_own()]:
            flag = f"--remote {shlex.quote(unconfirmed[0])}"
            return f"{name} got its address while a sandbox ran. If that is right, confirm it: {flag}"
        return None

    def judged_on_the_wire(self, access: RemoteAccess) -> tuple[str, ...]:
        """The confirmed addresses that git inside reaches through the door."""
        confirmed = (pattern for pattern, _ in access.remotes if self.door.carries_ssh)
        return tuple(
            each
            for each in confirmed
            if not each.startswith("http")
            or f"{each}/".startswith(tuple(f"{origin}/" for origin in self.door.origins))
        )


def by_name(named: Sequence[NamedRemote]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for each in named:
        names.setdefault(each.name, []).append(each.address.key)
    return names


def named_remotes(entries: Entries, user: Entries) -> list[NamedRemote]:
    found = []
    for name, urls in remote_urls(entries).items():
        for written in urls:
            for url in dict.fromkeys((rewritten(written, user), rewritten(written, user, "pushinsteadof"))):
                if (address := parse_remote(url)) and (url != written or url == rewritten(written, user)):
                    found.append(NamedRemote(name, written, url, address))
    return found


def check_names(plan: GitPlan, settings: RemoteSettings) -> list[str]:
    """Notes on the rules that stand for nothing. A flag that names no remote at all is a mistake."""
    wanted = [(rule, rule.text) for rule in settings.remotes]
    wanted += [(rule, rule.text.rpartition(" ")[0]) for rule in settings.push]
    notes = []
    for rule, name in wanted:
        if name and remotes.is_name(name) and (problem := plan.problem_with(name)):
            if rule.origin == "flag" and name not in (each.name for each in plan.named):
                raise SandboxError(f"{rule.source}: {problem}")
            notes.append(f"{rule.source}: {problem}")
    notes += [
        f"{rule.source} takes a branch, and {rule.text} is a remote; did you mean '{rule.text} BRANCH'?"
        for rule in settings.push
        if rule.text in by_name(plan.named)
    ]
    return list(dict.fromkeys(notes))


def web_origins(
    plan: GitPlan, access: RemoteAccess, submodules: Sequence[str], network: NetworkSettings
) -> tuple[list[str], list[str]]:
    """Those that go through the door, and those that are left as they are because the rules allow them."""
    confirmed = [each for pattern, _ in access.remotes if (each := parse_remote(pattern.replace("*", "x")))]
    others = [*(each.address for each in plan.named), *filter(None, map(parse_remote, submodules))]
    through = [each.origin for each in confirmed if each.scheme != "ssh"]
    allowed: list[str] = []
    for origin in dict.fromkeys(each.origin for each in others if each.scheme != "ssh"):
        if origin not in through:
            (allowed if _is_allowed(network, origin) else through).append(origin)
    return list(dict.fromkeys(through)), allowed


def _is_allowed(network: NetworkSettings, origin: str) -> bool:
    if network.mode == "none" and not (network.host_ports or network.publish):
        return False
    from sandbox.core.policy.hosts import judge_host

    try:
        is_inside = any(origin.endswith(f":{port_sides(each)[1]}") for each in network.publish)
        return is_inside or judge_host(network, origin).decision == "allow"
    except SandboxError:
        return False


def settings_inside(
    plan: GitPlan, allowed: Sequence[str], trusted: Sequence[str], bundle: str
) -> list[tuple[str, str]]:
    """`trusted` are the origins at which git meets the session's authority."""
    door = plan.door
    config = [(f"http.{origin}/.proxy", f"http://127.0.0.1:{door.port}") for origin in door.origins]
    config += [(f"http.{origin}/.sslCAInfo", bundle) for origin in trusted]
    config += [(f"credential.{origin}.helper", _HELPER) for origin in door.origins]
    for origin in allowed:
        name = next((each.name for each in plan.named if each.address.origin == origin), "ADDRESS")
        line = shlex.quote(f"sandbox: your login for {origin} stays outside; to use it: --remote {name}")
        config.append((f"credential.{origin}.helper", f'!f() {{ [ "$1" != get ] || echo {line} >&2; }}; f'))
    if door.carries_ssh:
        config.append(("core.sshCommand", _SSH))
        for each in plan.named:
            authority = each.written.partition("://")[2].partition("/")[0]
            if each.url != each.written and "@" not in authority.rpartition(":")[0]:
                key = "insteadOf" if each.url == rewritten(each.written, plan.user) else "pushInsteadOf"
                config.append((f"url.{each.address}.{key}", each.written))
    return config + (_signing_inside(SigningSettings.of(plan.user)) if door.signs else [])


def _signing_inside(signing: SigningSettings) -> list[tuple[str, str]]:
    config = [("gpg.format", signing.format), ("user.signingKey", "the-key-stays-outside")]
    config += [(f"gpg.{name}.program", _SIGNER) for name in ("openpgp", "ssh", "x509")]
    config += [("gpg.ssh.allowedSignersFile", _SIGNERS)] if signing.allowed_signers else []
    return config + [(key, "true") for key in signing.switches]


def files_inside(plan: GitPlan, folders: Folders) -> dict[str, bytes]:
    with open(f"{os.path.dirname(__file__)}/git_client.py", "rb") as source:
        # To a shell the second line is a command, and to Python a few strings.
        start = f'#!/bin/sh\n"exec" "{real_path(sys.executable)}" "-IS" "$0" "{plan.door.port}" "$@"\n'
        program = os.fsencode(start) + source.read()
    files = {_SSH: program} if plan.door.carries_ssh else {}
    if plan.door.signs:
        files[_SIGNER] = program
        if signers := SigningSettings.of(plan.user).allowed_signers:
            path = folders.home + signers[1:] if signers.startswith("~/") else signers
            lines = read_user_file(View(folders), path).splitlines(keepends=True)
            files[_SIGNERS] = b"".join(line for line in lines if b" AAAA" in line)  # public keys alone
    return files


def variables_inside(plan: GitPlan, entries: Entries, environ: Mapping[str, str]) -> dict[str, str]:
    """The repository's own ssh command would outrank our setting. It never runs on the host."""
    is_outranked = plan.door.carries_ssh and any(key == "core.sshcommand" for key, _ in entries)
    return {"GIT_SSH_COMMAND": _SSH} if is_outranked and "GIT_SSH_COMMAND" not in environ else {}
