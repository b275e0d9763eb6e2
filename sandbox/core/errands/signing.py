"""Signs a commit or a tag with the user's own key, as git itself would have it done."""

import shlex
import tempfile

from sandbox.core.errands.programs import HostPrograms, ProgramResult
from sandbox.core.errors import SandboxError
from sandbox.core.git.signable import signable
from sandbox.core.git.signing import SigningSettings
from sandbox.core.ipc.errands import Signature
from sandbox.core.text import shorten


def sign(programs: HostPrograms, settings: SigningSettings, payload: bytes) -> Signature:
    if problem := settings.problem() or (not signable(payload) and "it is neither a commit nor a tag"):
        raise SandboxError(f"cannot sign: {problem}")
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
    key = settings.key
    if not key:
        programs.check_paths_in(settings.key_command, what := "gpg.ssh.defaultKeyCommand")
        key = (
            "key::" + programs.run(shlex.split(settings.key_command), what).output.decode().partition("\n")[0]
        )
    with tempfile.TemporaryDirectory(dir=programs.scratch()) as folder:
        is_literal = key.startswith(("key::", "ssh-"))
        files = {
            "payload": payload,
            "key": key.removeprefix("key::").removeprefix("key::").encode() * is_literal,
        }
        for name, data in files.items():
            with open(f"{folder}/{name}", "wb") as file:
                file.write(data)
        named = [f"{folder}/key", "-U"] if is_literal else [programs.expanded(key, "user.signingKey")]
        argv = [settings.program, "-Y", "sign", "-n", "git", "-f", *named, f"{folder}/payload"]
        result = programs.run(argv, "your signing program")
        if result.status:
            return result
        with open(f"{folder}/payload.sig", "rb") as signature:
            return result._replace(output=signature.read())
