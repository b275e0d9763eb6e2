"""The host's CA settings, carried inside so that TLS verifies there as it does outside."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from sandbox.core.folders import Folders
from sandbox.core.globs import within
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import ResolvedPath, follow, real_path
from sandbox.core.walls.user_files import planted_link, planted_part, read_real

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO")
# The broker trusts these. The others belong to one tool each, and the broker ignores them.
_GENERAL_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
VARIABLES = (
    *_GENERAL_VARIABLES,
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "PIP_CERT",
    "npm_config_cafile",
)
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_SHOWN_ANYWAY = ("/etc/", "/usr/")
_LARGEST_BUNDLE = 8 << 20
_CERTIFICATE_OR_COMMENT = rb"(?m)^#.*|-----BEGIN CERTIFICATE-----[\s\w+/=]*+-----END CERTIFICATE-----"


class Authorities(NamedTuple):
    environment: dict[str, str]
    read: list[str]
    trusted: list[str]  # by the broker
    notes: list[str]


def find_authorities(environ: Mapping[str, str], folders: Folders, project: str | None = None) -> Authorities:
    found = Authorities({}, [], [], [])
    settings = dict.fromkeys(_BUNDLE_VARIABLES, "" if "SSL_CERT_FILE" in environ else _displaced_bundle())
    settings |= {variable: environ[variable] for variable in VARIABLES if variable in environ}
    for variable, value in settings.items():
        if not value:
            continue
        try:
            trails = [follow(path) for path in value.split(":")]
            read = [needed for trail in trails for needed in _needed_for(trail, folders)]
            general = trails if variable in _GENERAL_VARIABLES else []
            found.trusted.extend(
                each.real for each in general if may_vouch(each, folders, project, found.notes)
            )
        except (OSError, ValueError) as error:
            found.notes.append(f"{variable} is not passed in: {error}")
        else:
            found.environment[variable] = ":".join(trail.real for trail in trails)
            found.read.extend(path for path in read if not path.startswith(_SHOWN_ANYWAY))
    return found


def _displaced_bundle() -> str:
    """The system's bundle, if it is a link that would dangle inside."""
    path = next(filter(os.path.exists, SYSTEM_BUNDLES), None)
    return path if path and not real_path(path).startswith(_SHOWN_ANYWAY) else ""


def _needed_for(trail: ResolvedPath, folders: Folders) -> list[str]:
    """A setting may lead through a link that a sandbox planted, so only certificates are ever shown."""
    path, link = trail.real, planted_link(folders, trail)
    if not os.path.isdir(path):
        _check_certificates(path, link)
        return [path]
    if path.startswith(_SHOWN_ANYWAY):  # a folder is never copied, so its masks hold
        return [path]
    files = [follow(f"{path}/{name}") for name in sorted(os.listdir(path))]
    for file in files:
        _check_certificates(file.real, link or planted_link(folders, file))
    return [path, *sorted({file.real for file in files if os.path.dirname(file.real) != path})]


def may_vouch(bundle: ResolvedPath, folders: Folders, project: str | None, notes: list[str]) -> bool:
    """Whoever writes a file or folder that the broker trusts chooses where a key may go. Raises OSError."""
    trails, path = [bundle], bundle.real
    if os.path.isdir(path) and not path.startswith(_SHOWN_ANYWAY):
        trails += [follow(f"{path}/{name}") for name in os.listdir(path)]
    for trail in trails:
        if part := planted_part(folders, trail) or (project and within(trail.real, project) and trail.real):
            notes.append(f"the broker does not trust {part}, which a sandbox could write; keep it elsewhere")
            return False
    return True


def certificates_in(path: str) -> str:
    """Of a file or a folder, as PEM. Raises OSError or ValueError."""
    files = [f"{path}/{name}" for name in os.listdir(path)] if os.path.isdir(path) else [path]
    return "".join(
        block for file in files for block in pem_blocks(read_file(file, _LARGEST_BUNDLE), "CERTIFICATE")
    )


def pem_blocks(data: bytes, ending: str) -> list[str]:
    block = rb"-----BEGIN ([A-Z ]*%s)-----[\s!-,.-~]*+-----END \1-----" % ending.encode()
    return [match[0].decode() + "\n" for match in re.finditer(block, data)]


def _check_certificates(path: str, planted: str | None) -> None:
    """Behind a `planted` link it may be any file that quotes a certificate, such as a VPN's settings."""
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a file")
    data = read_real(path, _LARGEST_BUNDLE)
    if b"PRIVATE KEY-----" in data:
        raise ValueError(f"{path} holds a private key")
    if b"CERTIFICATE-----" not in data:
        raise ValueError(f"{path} is not a bundle of PEM certificates")
    if planted and re.sub(_CERTIFICATE_OR_COMMENT, b"", data).strip():
        raise ValueError(
            f"{planted} is a link that a sandbox could have planted, and {path} holds more than certificates"
        )
