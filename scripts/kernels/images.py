"""The guest's four disks. Three are cached under a digest of what they are made from.

The guest's programs are those of this machine's Debian release, so its Python is this machine's version.
All bytecode can therefore be compiled here, where that is some twenty times quicker.
"""

import fcntl
import hashlib
import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path

from kernels.debian import Archive, own_release

CHECKOUT = Path(__file__).resolve().parents[2]
CPU_NAMES = {"amd64": "x86_64", "arm64": "aarch64"}

_HERE = Path(__file__).parent
_PYTHON = f"python3.{sys.version_info.minor}"
_PACKAGES = """
    base-files bash bsdutils coreutils dash diffutils findutils grep gzip hostname kmod libc-bin mawk mount
    ncurses-base ncurses-bin netbase procps sed tar util-linux
    bubblewrap git libseccomp2 python3 python3-venv
    busybox-static ca-certificates chromium curl g++ gdb iproute2 make nodejs openssh-client
    npm openssh-server socat strace tmux zsh
""".split()  # noqa: SIM905
_ALTERNATIVES = {"awk": "mawk", "cc": "gcc", "c++": "g++", "which": "which.debianutils"}
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n",
    "etc/group": "root:x:0:\ntty:x:5:\nuser:x:1000:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_LINTERS = {"import-linter", "mypy", "ruff"}  # large, and no test runs them
_WITHOUT_WHEELS = {"python-prctl": "python3-prctl"}  # Debian has built these for each architecture
_BOOT_MODULES = ("virtio_pci", "virtio_blk", "crc32c_generic", "ext4")
_HARDWARE = ("sound", "drivers/gpu", "drivers/media", "drivers/net/ethernet", "drivers/net/wireless")


class Images:
    def __init__(self, cache: Path) -> None:
        self._cache = cache

    def kernel(self, release: str, architecture: str) -> Path:
        """A folder with `vmlinuz`, `initrd` and the modules' `disk`."""
        inputs = (release, architecture, _BOOT_MODULES, (_HERE / "initrd-init").read_text())
        return self._cached(f"kernel-{release}-{architecture}", inputs, _make_kernel)

    def system(self, architecture: str) -> Path:
        inputs = (own_release(), architecture, _PACKAGES, _ALTERNATIVES, _FILES)
        return self._cached(f"system-{architecture}", inputs, _make_system) / "disk"

    def venv(self, architecture: str) -> Path:
        project = _project()
        requirements = sorted(
            {"pip", *project["dependencies"], *project["optional-dependencies"]["test"]} - _LINTERS
        )
        inputs = (own_release(), architecture, requirements, (CHECKOUT / "constraints.txt").read_text())
        return self._cached(f"venv-{architecture}", inputs, _make_venv) / "disk"

    def _cached(self, name: str, inputs: tuple, make: Callable[..., None]) -> Path:
        folder = self._cache / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
        with open(self._cache / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                print(f"Making {folder}", flush=True)
                with tempfile.TemporaryDirectory(dir=self._cache) as scratch:
                    (result := Path(scratch, "result")).mkdir()
                    make(result, Path(scratch), *inputs)
                    result.rename(folder)
        return folder


def working_tree(scratch: Path, job: str) -> Path:
    """The checkout as it is now, with what is not committed, and the shell commands for the guest's root."""
    tree = scratch / "tree"
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0")[:-1]:
        if os.path.lexists(CHECKOUT / name):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, tree / name, follow_symlinks=False)
    (tree / ".venv").mkdir()
    (tree / ".job").write_text(job)
    subprocess.run(["chmod", "-R", "a+rX", tree], check=True)
    _compile(tree, tree, "/checkout")
    _make_disk(tree, scratch / "disk", "1G")
    return scratch / "disk"


def _make_kernel(
    result: Path, scratch: Path, release: str, architecture: str, boot_modules: tuple[str, ...], init: str
) -> None:
    archive, root, initrd = Archive(scratch, release, architecture), scratch / "root", scratch / "initrd"
    archive.unpack(root, [*archive.dependencies(f"linux-image-{architecture}"), "busybox-static"])
    (modules,) = (root / "lib/modules").iterdir()
    for folder in _HARDWARE:
        shutil.rmtree(modules / "kernel" / folder)
    subprocess.run(["depmod", "--basedir", root, modules.name], check=True)
    shutil.copy(root / f"boot/vmlinuz-{modules.name}", result / "vmlinuz")
    _make_disk(modules.parent, result / "disk", "1G")

    initrd.mkdir()
    shutil.copy(root / "bin/busybox", initrd)
    _write_program(initrd / "init", init)
    query = ["modprobe", "--dirname", root, "--set-version", modules.name, "--show-depends", "--all"]
    needed = re.findall(r"^insmod (\S+)", subprocess.check_output([*query, *boot_modules], text=True), re.M)
    for place, module in enumerate(dict.fromkeys(needed)):
        data = Path(module).read_bytes()
        (initrd / f"{place:02}.ko").write_bytes(lzma.decompress(data) if module.endswith(".xz") else data)
    pack = ["cpio", "--quiet", "--create", "--format=newc", "--owner=0:0", "-O", result / "initrd"]
    subprocess.run(pack, input="\n".join(os.listdir(initrd)), text=True, cwd=initrd, check=True)


def _make_system(
    result: Path,
    scratch: Path,
    release: str,
    architecture: str,
    packages: list[str],
    alternatives: dict[str, str],
    files: dict[str, str],
) -> None:
    root = scratch / "root"
    Archive(scratch, release, architecture).unpack(root, packages, with_dependencies=True)
    for name, program in alternatives.items():
        (root / "usr/bin" / name).symlink_to(program)
    for name, text in files.items():
        (root / name).write_text(text)
    for folder in ("checkout", "home/user", "usr/lib/modules", "usr/local/bin"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    # Unchecked, because sitecustomize.py is a link into /etc, and so is compiled from this machine's.
    _compile(root / "usr/lib" / _PYTHON, root, "/", "--invalidation-mode=unchecked-hash")
    _make_disk(root, result / "disk", "8G")


def _make_venv(
    result: Path, scratch: Path, release: str, architecture: str, requirements: list[str], constraints: str
) -> None:
    venv = scratch / "venv"
    site = venv / "lib" / _PYTHON / "site-packages"
    (scratch / "constraints.txt").write_text(constraints)
    install = [CHECKOUT / ".venv/bin/python", "-m", "pip", "-qq", "install", "--no-compile"]
    install += ["--only-binary=:all:", f"--python-version=3.{sys.version_info.minor}", "--target", site]
    install += [
        f"--platform=manylinux{libc}_{CPU_NAMES[architecture]}" for libc in ("2014", "_2_28", "_2_34")
    ]
    install += ["--no-warn-conflicts", "--constraint", scratch / "constraints.txt"]
    subprocess.run([*install, *(each for each in requirements if each not in _WITHOUT_WHEELS)], check=True)
    if built := [_WITHOUT_WHEELS[each] for each in requirements if each in _WITHOUT_WHEELS]:
        Archive(scratch, release, architecture).unpack(scratch / "debian", built)
        shutil.copytree(scratch / "debian/usr/lib/python3/dist-packages", site, dirs_exist_ok=True)

    # As `pip install -e` leaves it, but with no need to run the guest's Python.
    (site / "checkout.pth").write_text("/checkout\n")
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    (venv / "bin").mkdir()
    for name in ("python", "python3"):
        (venv / "bin" / name).symlink_to("/usr/bin/python3")
    for name, entry in _project()["scripts"].items():
        module, function = entry.split(":")
        lines = f"import sys\nfrom {module} import {function}\nsys.exit({function}())\n"
        _write_program(venv / "bin" / name, f"#!/checkout/.venv/bin/python\n{lines}")
    _compile(site, venv, "/checkout/.venv")
    _make_disk(venv, result / "disk", "2G")


def _project() -> dict:
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def _write_program(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


def _compile(folder: Path, here: Path, in_guest: str, *more: str) -> None:
    """A file that does not compile is left for the guest to complain of, if it ever imports it."""
    options = ["-qq", "-j0", "-s", here, "-p", in_guest, *more]
    subprocess.run([sys.executable, "-m", "compileall", *options, folder], check=False)


def _make_disk(folder: Path, disk: Path, size: str) -> None:
    as_root = ["unshare", "--map-root-user"] if os.getuid() else []  # so that the guest's root owns the files
    make = ["mke2fs", "-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-d", folder, disk, size]
    subprocess.run([*as_root, *make], stdout=subprocess.DEVNULL, check=True)
