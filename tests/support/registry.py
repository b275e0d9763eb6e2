"""A package registry that wants a login, with one package `tiny` each for Python, npm and cargo."""

import hashlib
import io
import json
import tarfile
import zipfile
from urllib.parse import unquote

from tests.support.forge import BASIC, PASSWORD

WHEEL = "tiny-1.0-py3-none-any.whl"


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "installed = True\n")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    return data.getvalue()


def _tarball(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def private_registry(internet, name, authority=None):
    """Serves /python/simple/, /npm/ and /cargo/index/."""
    package = {"name": "@corp/tiny", "version": "1.0.0"}
    packed = _tarball({"package/package.json": json.dumps(package)})
    dist = {"tarball": f"https://{name}/npm/tiny.tgz", "shasum": hashlib.sha1(packed).hexdigest()}
    versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package | {"dist": dist}}}
    manifest = '[package]\nname = "tiny"\nversion = "1.0.0"\n'
    crate = _tarball({"tiny-1.0.0/Cargo.toml": manifest, "tiny-1.0.0/src/lib.rs": ""})
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}}
    documents = {
        "/npm/@corp/tiny": package | versions,
        "/cargo/index/config.json": {"dl": f"https://{name}/cargo/crates", "auth-required": True},
        "/cargo/index/ti/ny/tiny": entry | {"cksum": hashlib.sha256(crate).hexdigest()},
    }
    files = {path: json.dumps(document).encode() for path, document in documents.items()} | {
        "/python/simple/tiny/": f'<a href="/python/files/{WHEEL}">{WHEEL}</a>'.encode(),
        f"/python/files/{WHEEL}": wheel(),
        "/npm/tiny.tgz": packed,
        "/cargo/crates/tiny/1.0.0/download": crate,
    }

    def respond(request):
        if request.headers["Authorization"] not in (BASIC, f"Bearer {PASSWORD}", PASSWORD):
            return 401, {"WWW-Authenticate": "Basic"}, b""
        path = unquote(request.path)
        kind = "text/html" if path.endswith("/") else "application/json"
        return (200, {"Content-Type": kind}, files[path]) if path in files else (404, {}, b"")

    return internet.web(name, respond, (443,), authority)
