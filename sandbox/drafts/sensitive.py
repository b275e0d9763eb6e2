"""Why a rule that `learn` suggests deserves a second look."""

import os

from sandbox.core import globs
from sandbox.core.policy.credential_names import names_credentials
from sandbox.core.policy.hosts import apparent_scope, parse_host
from sandbox.core.policy.invocation import read_command
from sandbox.core.policy.reasons import Reason

_CREDENTIAL_VERBS = ("auth", "login", "keygen")
_SYSTEM_FOLDERS = ("/bin", "/boot", "/etc", "/lib", "/lib64", "/nix", "/opt", "/run", "/sbin", "/usr")
_CREDENTIALS = "it may touch credentials"


def caution_for_path(path: str, project: str, home: str) -> str | None:
    """For a grant to write at `path`, which is real."""
    if globs.within(path, project):
        return _CREDENTIALS if names_credentials(path.removeprefix(project)) else None
    if globs.within(home, path):
        return "it holds your home, with its credentials"
    in_home = path.removeprefix(home + "/")
    if names_credentials(in_home if in_home != path else os.path.relpath(path, project)):
        return _CREDENTIALS
    if in_home.startswith(".") or any(globs.within(path, folder) for folder in _SYSTEM_FOLDERS):
        return "programs and settings there take effect on the host, and may hold credentials"
    if {".git", "bin"} & set(path.split("/")):
        return "what is written there can run on the host later"
    if globs.within(project, path) or path.count("/") == 1:
        return "a wide folder, which holds much else"
    return None


def caution_for_command(argv: list[str]) -> str | None:
    if any(names_credentials(word) or word in _CREDENTIAL_VERBS for word in argv):
        return _CREDENTIALS
    if read_command(argv[0], argv[1:])[-1].program.runs:
        return "it runs any code, and an allowed command vouches for all that it starts"
    return None


def caution_for_host(host: str, reason: Reason) -> str | None:
    was_refused_as_private = reason.kind in ("address", "private address", "own address")
    if apparent_scope(parse_host(host)) != "public" or was_refused_as_private:
        return "an address in a private network, where services may hand out credentials"
    return None
