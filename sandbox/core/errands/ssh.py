"""Runs the user's own ssh, with their settings and keys, and a command that is built here."""

import re
import shlex
from collections.abc import Mapping

from sandbox.core.errands.programs import HostPrograms, ProgramResult
from sandbox.core.errors import SandboxError
from sandbox.core.git.addresses import RemoteAddress
from sandbox.core.git.config import Entries
from sandbox.core.ipc.errands import SSH_SERVICES, RunSsh, SshTarget
from sandbox.core.text import shorten

# It asks nothing, since no terminal is its own, and gives the server nothing but the one command.
_OPTIONS = (
    "BatchMode=yes", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "PermitLocalCommand=no",
    "RequestTTY=no", "RemoteCommand=none", "Tunnel=no", "LogLevel=ERROR", "ConnectTimeout=30",
    "ServerAliveInterval=30", "SendEnv=GIT_PROTOCOL",
)  # fmt: skip


def _ssh(
    programs: HostPrograms,
    user: Entries,
    address: RemoteAddress,
    *command: str,
    variables: Mapping[str, str] = {},
    stream: int | None = None,
) -> ProgramResult:
    """With no command, it prints its settings. The program is chosen as git chooses it."""
    configured = [value for key, value in user if key.lower() == "core.sshcommand" and value]
    program = [programs.environ.get("GIT_SSH", "ssh")]
    if line := programs.environ.get("GIT_SSH_COMMAND") or next(reversed(configured), None):
        programs.check_paths_in(line, "your ssh command")
        program = ["/bin/sh", "-c", f'{line} "$@"', "sh"]
    options = [word for option in _OPTIONS for word in ("-o", option)] + ([] if command else ["-G"])
    options += ["-p", str(address.port)] if address.port else []
    return programs.run([*program, *options, _destination(address), *command], "ssh", b"", variables, stream)


def _destination(address: RemoteAddress) -> str:
    return f"{address.user}@{address.host}" if address.user else address.host


def resolve(programs: HostPrograms, user: Entries, address: RemoteAddress) -> SshTarget:
    lines = _ssh(programs, user, address).output.decode(errors="replace").splitlines()
    settings = dict(line.partition(" ")[::2] for line in lines)
    port = settings.get("port", "")
    return SshTarget(
        settings.get("hostname", address.host), int(port) if port.isdecimal() else address.port or 22
    )


def run(programs: HostPrograms, user: Entries, errand: RunSsh, stream: int) -> None:
    if errand.service not in SSH_SERVICES:
        raise SandboxError("ssh runs only git's own commands")
    program, *more = errand.service.split()
    # As each client does: git always quotes the path, and git-lfs only if it must. Some servers rely on that.
    path = shlex.quote(errand.address.path) if more else f"'{errand.address.path}'"
    variables = {"GIT_PROTOCOL": errand.protocol if re.fullmatch("version=[0-9]", errand.protocol) else ""}
    result = _ssh(
        programs, user, errand.address, " ".join([program, path, *more]), variables=variables, stream=stream
    )
    if result.status:
        raise SandboxError(_explained(result, errand.address))


def _explained(result: ProgramResult, address: RemoteAddress) -> str:
    port = f"-p {address.port} " if address.port else ""
    connect = f"ssh {port}{_destination(address)}"
    if "IDENTIFICATION HAS CHANGED" in result.errors:
        return f"the host key of {address.host} has changed; to see more, run on the host: {connect}"
    if "Host key verification failed" in result.errors:
        return (
            f"the host key of {address.host} is not known; check and accept it once, on the host: {connect}"
        )
    if "Permission denied (" in result.errors:
        return f"{address.host} took none of your ssh keys; one with a passphrase needs ssh-add on the host"
    said = " ".join(line.strip() for line in result.errors.splitlines()[-4:] if line.strip())
    return f"ssh to {address.host} ended with status {result.status}" + (said and f": {shorten(said, 300)}")
