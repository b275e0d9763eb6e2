"""The host's CA settings, carried inside so that TLS verifies there as it does outside."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import real_path

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO")
# The broker trusts these. The others belong to one tool each, and the broker ignores them.
GENERAL_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
VARIABLES = (
    *GENERAL_VARIABLES,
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


class Authorities(NamedTuple):
    environment: dict[str, str]
    read: list[str]
    notes: list[str]


def find_authorities(environ: Mapping[str, str]) -> Authorities:
    found = Authorities({}, [], [])
    settings = dict.fromkeys(_BUNDLE_VARIABLES, "" if "SSL_CERT_FILE" in environ else _displaced_bundle())
    settings |= {variable: environ[variable] for variable in VARIABLES if variable in environ}
    for variable, value in settings.items():
        if not value:
            continue
        try:
            paths = [real_path(path) for path in value.split(":")]
            read = [needed for path in paths for needed in _needed_for(path)]
        except (OSError, ValueError) as error:
            found.notes.append(f"{variable} is not passed in: {error}")
        else:
            found.environment[variable] = ":".join(paths)
            found.read.extend(path for path in read if not path.startswith(_SHOWN_ANYWAY))
    return found


def _displaced_bundle() -> str:
    """The system's bundle, if it is a link that would dangle inside."""
    path = next(filter(os.path.exists, SYSTEM_BUNDLES), None)
    return path if path and not real_path(path).startswith(_SHOWN_ANYWAY) else ""


def _needed_for(path: str) -> list[str]:
    """A setting may lead through a link that a sandbox planted, so only certificates are ever shown."""
    if path.startswith(_SHOWN_ANYWAY):
        return [path]
    if not os.path.isdir(path):
        _check_certificates(path)
        return [path]
    files = sorted({real_path(f"{path}/{name}") for name in os.listdir(path)})
    for file in files:
        _check_certificates(file)
    return [path, *(file for file in files if os.path.dirname(file) != path)]


def certificates_in(path: str) -> str:
    """Of a file or a folder, as PEM. Raises OSError or ValueError."""
    files = [f"{path}/{name}" for name in os.listdir(path)] if os.path.isdir(path) else [path]
    return "".join(
        block for file in files for block in pem_blocks(read_file(file, _LARGEST_BUNDLE), "CERTIFICATE")
    )


def pem_blocks(data: bytes, ending: str) -> list[str]:
    block = rb"-----BEGIN ([A-Z ]*%s)-----[\s!-,.-~]*+-----END \1-----" % ending.encode()
    return [match[0].decode() + "\n" for match in re.finditer(block, data)]


def _check_certificates(path: str) -> None:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a file")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        data = file.read(_LARGEST_BUNDLE)
    if b"PRIVATE KEY-----" in data:
        raise ValueError(f"{path} holds a private key")
    if b"CERTIFICATE-----" not in data or len(data) == _LARGEST_BUNDLE:
        raise ValueError(f"{path} is not a bundle of PEM certificates")
