"""Signs a commit or a tag with the user's own key, as git itself would have it done."""

import shlex
import tempfile
from pathlib import Path

from sandbox.core.errands.programs import HostPrograms, ProgramResult
from sandbox.core.errors import SandboxError
from sandbox.core.git.signable import signable
from sandbox.core.git.signing import SigningSettings
from sandbox.core.ipc.errands import Signature
from sandbox.core.text import shorten


def sign(programs: HostPrograms, settings: SigningSettings, payload: bytes) -> Signature:
    if problem := settings.problem():
        raise SandboxError(f"cannot sign: {problem}")
    if not signable(payload):
        raise SandboxError("cannot sign: it is neither a commit nor a tag")
    if settings.format == "ssh":
        result = _with_ssh(programs, settings, payload)
    else:
        argv = [settings.program, "--status-fd=2", "-bsau", settings.key or settings.person]
        result = programs.run(argv, "your signing program", payload)
    if result.status or not result.output.startswith(b"-----BEGIN "):
        said = [
            line for line in result.errors.splitlines() if line.strip() and not line.startswith("[GNUPG:]")
        ]
        why = shorten(said[-1], 200) if said else f"it ended with status {result.status}"
        raise SandboxError(
            f"cannot sign: {why}. A key with a passphrase must be unlocked in its agent, on the host"
        )
    return Signature(result.output.decode(errors="replace").replace("\r", ""))


def _with_ssh(programs: HostPrograms, settings: SigningSettings, payload: bytes) -> ProgramResult:
    """From a file, because a signer other than ssh-keygen may take nothing else."""
    key = settings.key or _default_key(programs, settings.key_command)
    with tempfile.TemporaryDirectory(dir=programs.scratch()) as folder:
        Path(folder, "payload").write_bytes(payload)
        if key.startswith(("key::", "ssh-")):  # the public key itself, whose private half an agent has
            Path(folder, "key").write_bytes(key.removeprefix("key::").encode())
            named = [f"{folder}/key", "-U"]
        else:
            named = [programs.expanded(key, "user.signingKey")]
        argv = [settings.program, "-Y", "sign", "-n", "git", "-f", *named, f"{folder}/payload"]
        result = programs.run(argv, "your signing program")
        return result if result.status else result._replace(output=Path(folder, "payload.sig").read_bytes())


def _default_key(programs: HostPrograms, command: str) -> str:
    what = "gpg.ssh.defaultKeyCommand"
    programs.check_paths_in(command, what)
    line = programs.run(shlex.split(command), what).output.decode().partition("\n")[0]
    return f"key::{line.removeprefix('key::')}"
