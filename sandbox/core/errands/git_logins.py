"""Asks the user's own git for a login and for its HTTP settings, from a folder that is no repository."""

import os
import re

from sandbox.core.errands.programs import HostPrograms, ProgramResult
from sandbox.core.errors import SandboxError
from sandbox.core.gateway.authorities import certificates_in, may_vouch, pem_blocks
from sandbox.core.gateway.netrc_logins import netrc_login
from sandbox.core.gateway.urls import parse_url
from sandbox.core.git.addresses import RemoteAddress
from sandbox.core.git.config import Entries
from sandbox.core.git.user import is_true
from sandbox.core.ipc.errands import FetchedSecret, HttpSettings
from sandbox.core.ipc.messages import TlsTrust
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import follow

_VARIABLES = {
    "sslcainfo": "GIT_SSL_CAINFO",
    "sslcapath": "GIT_SSL_CAPATH",
    "sslcert": "GIT_SSL_CERT",
    "sslkey": "GIT_SSL_KEY",
}
_HELPER = "your git credential helper"


def _git(
    programs: HostPrograms, user: Entries, what: str, *arguments: str, given: bytes = b""
) -> ProgramResult:
    """Git reads no file of settings, and gets the user's as they apply to the project."""
    wanted = [
        (key, value)
        for key, value in user
        if key.lower().startswith(("credential.", "http.", "core.askpass"))
    ]
    variables = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    variables |= {"GIT_DIR": os.devnull, "GIT_CONFIG_COUNT": str(len(wanted))}
    for number, (key, value) in enumerate(wanted):
        variables |= {
            f"GIT_CONFIG_KEY_{number}": key,
            f"GIT_CONFIG_VALUE_{number}": "true" if value is None else value,
        }
    return programs.run(["git", *arguments], what, given, variables)


def _matching(programs: HostPrograms, user: Entries, section: str, url: str) -> dict[str, str | None]:
    listed = _git(programs, user, "git", "config", "--null", "--get-urlmatch", section, url).output
    entries = (each.partition("\n") for each in os.fsdecode(listed).split("\0") if each)
    return {
        key.removeprefix(f"{section}."): value if has_value else None for key, has_value, value in entries
    }


def fetch_login(programs: HostPrograms, user: Entries, address: RemoteAddress, url: str) -> FetchedSecret:
    """The helper is never told to store or to erase: a refusal here must not cost the user their login."""
    for key, value in user:
        if value and re.fullmatch(r"credential\.(.*\.)?helper|core\.askpass", key.lower()):
            programs.check_paths_in(value, _HELPER)
    if login := netrc_login(programs.expanded("~/.netrc", "your netrc file"), address.host):
        return FetchedSecret(login)
    result = _git(programs, user, _HELPER, "credential", "fill", given=os.fsencode(f"url={url}\n\n"))
    fields = dict(line.partition("=")[::2] for line in os.fsdecode(result.output).split("\n"))
    if result.status == 0 and "password" in fields:
        return FetchedSecret(f"{fields.get('username', '')}:{fields['password']}")
    if not _matching(programs, user, "credential", url).get("helper"):
        return FetchedSecret("")
    # What the helper said stays here, since it may hold a secret.
    raise SandboxError(
        f"{_HELPER} gave no login for {address.origin}; to see why, run on the host: git ls-remote {address}"
    )


def read_http_settings(programs: HostPrograms, user: Entries, url: str) -> HttpSettings:
    given = _matching(programs, user, "http", url)
    named = {key: programs.environ.get(variable) or given.get(key) for key, variable in _VARIABLES.items()}
    paths = {key: programs.expanded(path, f"http.{key}") for key, path in named.items() if path}
    try:
        authorities = "".join(
            _authorities(programs, paths[key]) for key in ("sslcainfo", "sslcapath") if key in paths
        )
        certificate = certificates_in(paths["sslcert"]) if "sslcert" in paths else ""
        key_file = read_file(paths.get("sslkey") or paths["sslcert"], 1 << 16) if certificate else b""
    except OSError as error:
        raise SandboxError(
            f"a file that your git's TLS settings name cannot be read: {error.strerror}"
        ) from None
    verifies = "GIT_SSL_NO_VERIFY" not in programs.environ and is_true(given.get("sslverify"))
    trust = TlsTrust(authorities, verifies, certificate, "".join(pem_blocks(key_file, "PRIVATE KEY")))
    return HttpSettings(
        trust, list(filter(None, [given.get("extraheader")])), _proxy(given.get("proxy") or "")
    )


def _authorities(programs: HostPrograms, path: str) -> str:
    """`path` is outside this project already, but may lie in another."""
    reasons: list[str] = []
    if not may_vouch(follow(path), programs.folders, None, reasons):
        raise SandboxError(reasons[0])
    return certificates_in(path)


def _proxy(text: str) -> str:
    try:
        if not text or parse_url(text := text if "://" in text else f"http://{text}").scheme == "http":
            return text
    except ValueError:
        pass
    raise SandboxError("your git's http.proxy is not an http:// proxy, the only kind supported")
