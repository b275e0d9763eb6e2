"""Unpacks Debian's packages, of any release and architecture, from this machine's own mirror.

Nothing is installed and no package's script runs, so it needs neither root nor a foreign CPU.
"""

import platform
import subprocess
from pathlib import Path

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_UNWANTED = [f"--exclude=./usr/share/{folder}" for folder in ("doc", "man", "info", "locale")]


def own_release() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def mirrors(label: str) -> list[str]:
    """The addresses that apt uses here for the archive with this label."""
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}"]
    return subprocess.check_output(listing, text=True).split()


class Archive:
    """apt, with sources, lists and an empty set of installed packages, all of its own."""

    def __init__(self, scratch: Path, release: str, architecture: str) -> None:
        self._downloads = scratch / "archives"
        for folder in ("archives/partial", "lists/partial", "none"):
            (scratch / folder).mkdir(parents=True)
        sources = [(mirror, release) for mirror in mirrors("Debian")[:1]]
        if release == own_release():
            sources += [(mirror, f"{release}-security") for mirror in mirrors("Debian-Security")[:1]]
        lines = (f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n" for mirror, suite in sources)
        (scratch / "sources.list").write_text("".join(lines))
        (scratch / "status").touch()
        settings = {
            "Dir::Etc::SourceList": scratch / "sources.list",
            "Dir::Etc::SourceParts": scratch / "none",
            "Dir::Etc::PreferencesParts": scratch / "none",
            "Dir::State::Lists": scratch / "lists",
            "Dir::State::Status": scratch / "status",
            "Dir::Cache": scratch,
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
        }
        self._options = ["-qq", *(f"--option={name}={value}" for name, value in settings.items())]
        self._apt("apt-get", "update", "--error-on=any")

    def dependencies(self, package: str) -> list[str]:
        lines = self._apt("apt-cache", "depends", package).splitlines()
        return [line.split()[1] for line in lines if line.strip().startswith("Depends:")]

    def unpack(self, root: Path, packages: list[str], with_dependencies: bool = False) -> None:
        if with_dependencies:
            self._apt("apt-get", "install", "--yes", "--download-only", "--no-install-recommends", *packages)
        else:
            self._apt("apt-get", "download", *packages)
        for folder in ("bin", "sbin", "lib", "lib64"):
            if not (root / folder).is_symlink():
                (root / "usr" / folder).mkdir(parents=True)
                (root / folder).symlink_to(f"usr/{folder}")
        for package in sorted(self._downloads.glob("*.deb")):
            files = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package])
            extract = ["tar", "-xp", "--no-same-owner", "--keep-directory-symlink", *_UNWANTED]
            subprocess.run(extract, input=files, cwd=root, check=True)
            package.unlink()

    def _apt(self, program: str, *arguments: str) -> str:
        return subprocess.check_output([program, *self._options, *arguments], cwd=self._downloads, text=True)
