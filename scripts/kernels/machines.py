"""The machines, and booting one under qemu: emulated, with no network device and no lasting change."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from kernels.images import CPU_NAMES, Images, working_tree


class Machine(NamedTuple):
    release: str  # whose kernel it has
    architecture: str


MACHINES = {
    "6.1": Machine("bookworm", "amd64"),
    "6.12": Machine("trixie", "amd64"),
    "arm64": Machine("trixie", "arm64"),
    "5.10": Machine("bullseye", "amd64"),
}

# Old CPUs, since wide vectors and pointer authentication are slow to emulate.
_BOARDS = {
    "amd64": (["-machine", "q35", "-cpu", "qemu64"], "ttyS0"),
    "arm64": (["-machine", "virt", "-cpu", "cortex-a72"], "ttyAMA0"),
}
# With fixed addresses, qemu can reuse what it translated for an earlier process.
_FOR_SPEED = "norandmaps nokaslr transparent_hugepage=never mitigations=off init_on_alloc=0 cryptomgr.notests"
# While it works, the guest's clock counts instructions. So it seems to itself a 1 GHz machine, and no
# timeout in a test or in the product depends on the speed of emulation or on this machine's load.
_EMULATION = ["-accel", "tcg", "-icount", "shift=0"]


def boot(machine: Machine, job: str, cache: Path) -> tuple[int | None, str]:
    """Shows the console, and returns the job's status, if it came to its end, and the console's text."""
    images, (board, console) = Images(cache), _BOARDS[machine.architecture]
    kernel = images.kernel(*machine)
    system, venv = images.system(machine.architecture), images.venv(machine.architecture)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        qemu = [f"qemu-system-{CPU_NAMES[machine.architecture]}", *board, *_EMULATION]
        qemu += ["-m", "2G", "-nodefaults", "-nic", "none", "-display", "none"]
        qemu += ["-serial", "stdio", "-no-reboot", "-snapshot", "-device", "virtio-rng-pci"]
        for disk in (system, kernel / "disk", working_tree(Path(scratch), job), venv):
            qemu += ["-drive", f"file={str(disk).replace(',', ',,')},format=raw,if=virtio"]
        qemu += ["-kernel", str(kernel / "vmlinuz"), "-initrd", str(kernel / "initrd")]
        qemu += ["-append", f"console={console} loglevel=2 panic=-1 test-kernels {_FOR_SPEED}"]
        said = _show(["setpriv", "--pdeathsig", "KILL", *qemu])
    status = re.search(r"The guest's status is (\d+)$", said, re.M)
    return int(status[1]) if status else None, said


def _show(command: list[str]) -> str:
    said = bytearray()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=0) as process:
        while chunk := process.stdout.read(4096):
            said += chunk
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
    return said.decode(errors="replace")
