"""Each call is harmless, and its errno shows who answered."""

import errno
import json
import operator
import struct

import pyseccomp
import pytest

from sandbox.core.folders import Folders
from sandbox.core.walls.seccomp import filters
from tests.support.host import PYTHON, write

X32_BIT = 0x40000000

PROBE = """
import ctypes, json, sys, pyseccomp
libc = ctypes.CDLL(None, use_errno=True)
name, *arguments = json.loads(sys.argv[1])
number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
print(ctypes.get_errno() if libc.syscall(number, *map(ctypes.c_ulong, arguments + [0] * 5)) < 0 else 0)
"""

CALLS = [
    (["io_uring_setup", 1, 0], errno.ENOSYS),
    (["mount", 1, 1, 1], errno.EPERM),
    (["open_tree", 0, 1], errno.EPERM),
    (["chroot", 1], errno.EPERM),
    (["unshare", 0], errno.EPERM),
    (["setns", 999], errno.EPERM),
    (["clone", 0x10000000 | 0x200], errno.EPERM),
    (["clone3", 0, 0], errno.ENOSYS),
    (["keyctl", 9999], errno.EPERM),
    (["bpf", 9999, 1, 1 << 20], errno.EPERM),
    (["perf_event_open", 0, 0, 0, 0, 1 << 40], errno.EPERM),
    (["ioctl", 999, 0x5412], errno.EPERM),
    (["ioctl", 999, 0x5412 | 1 << 32], errno.EPERM),
    (["ioctl", 999, 0x541C], errno.EPERM),
    (["ioctl", 999, 0x541C | 1 << 40], errno.EPERM),
    (["ioctl", 999, 0x5000940E], errno.EPERM),  # BTRFS_IOC_SUBVOL_CREATE
    (["ioctl", 999, 0x50009417], errno.EPERM),  # BTRFS_IOC_SNAP_CREATE_V2
    (["ioctl", 999, 0x5000943F], errno.EPERM),  # BTRFS_IOC_SNAP_DESTROY_V2
    (["ioctl", 999, 0x4020BC10], errno.EPERM),  # BCH_IOCTL_SUBVOLUME_CREATE
    (["socket", 40, 1 << 12], errno.EAFNOSUPPORT),
    (["socket", 40 | 1 << 32, 1 << 12], errno.EAFNOSUPPORT),
]


@pytest.mark.parametrize(("call", "expected"), CALLS, ids=lambda value: str(value))
def test_denied_calls(host, call, expected):
    probe = [PYTHON, "-c", PROBE, json.dumps(call)]
    assert int(host.outside(*probe, check=True).stdout) != expected
    assert int(host.sandbox("run", *probe, check=True).stdout) == expected


def test_no_nested_user_namespace(host):
    host.outside("unshare", "-Ur", "true", check=True)
    assert host.run("unshare -Ur true").returncode != 0


def test_other_abis_get_nothing(host):
    """Runs the compiled wall on a call from each foreign ABI, and then a real program of the 32-bit one."""
    wall = filters(Folders.of(host.env), "full").deny
    native = pyseccomp.system_arch()
    getpid = pyseccomp.resolve_syscall(native, "getpid")
    assert verdict(wall, native, getpid) == pyseccomp.ALLOW
    known = {pyseccomp.Arch.X86, pyseccomp.Arch.X86_64, pyseccomp.Arch.ARM, pyseccomp.Arch.AARCH64}
    for foreign in known - {native}:
        assert verdict(wall, foreign, 20) == pyseccomp.ERRNO(errno.ENOSYS)
    if native == pyseccomp.Arch.X86_64:
        assert verdict(wall, native, X32_BIT | getpid) == pyseccomp.ERRNO(errno.ENOSYS)
    {pyseccomp.Arch.X86_64: call_as_i386, pyseccomp.Arch.AARCH64: call_as_arm32}[native](host)


def call_as_i386(host):
    source = 'int main(void) { long r = 20; __asm__("int $0x80" : "+a"(r)); return (int) r == -38; }'
    write(host.project / "abi.c", source)
    host.outside("cc", "-o", "abi", "abi.c", check=True)
    outside = host.outside("./abi").returncode
    assert outside in (0, -11)  # a kernel without the i386 ABI answers with SIGSEGV
    assert host.run("./abi").returncode == (139 if outside else 1)


def call_as_arm32(host):
    """Only a 32-bit program can, and no compiler for one is at hand. If refused, it cannot even exit."""
    code = struct.pack(
        "<8I",
        0xE3A07014,  # mov r7, #20 (getpid)
        0xEF000000,  # svc 0
        0xE3700026,  # cmn r0, #38 (ENOSYS)
        0x1A000000,  # bne past the next
        0xE7F000F0,  # udf, for SIGILL
        0xE3A00000,  # mov r0, #0
        0xE3A07001,  # mov r7, #1 (exit)
        0xEF000000,  # svc 0
    )
    base, start, size = 0x100000, 84, 84 + len(code)
    header = struct.pack("<2H5I6H", 2, 40, 1, base + start, 52, 0, 0x5000000, 52, 32, 1, 0, 0, 0)  # EABI 5
    segment = struct.pack("<8I", 1, 0, base, base, size, size, 5, 0x10000)  # PT_LOAD, to read and execute
    (host.project / "abi").write_bytes(b"\x7fELF\1\1\1".ljust(16, b"\0") + header + segment + code)
    (host.project / "abi").chmod(0o755)
    script = "./abi; echo $?"
    outside = host.outside("sh", "-c", script).stdout
    assert outside in ("0\n", "126\n")  # a CPU without the 32-bit mode cannot start it
    assert host.run(script).stdout == ("132\n" if outside == "0\n" else outside)


def verdict(program, architecture, number):
    """The part of classic BPF that comes before any argument is looked at."""
    instructions, place, value = list(struct.iter_unpack("HBBI", program)), 0, 0
    while True:
        code, if_true, if_false, constant = instructions[place]
        place += 1
        if code == 0x06:
            return constant
        if code == 0x20:
            value = {0: number, 4: architecture}[constant]
        elif code == 0x05:
            place += constant
        else:
            compare = {0x15: operator.eq, 0x25: operator.gt, 0x35: operator.ge}[code]
            place += if_true if compare(value, constant) else if_false


def test_the_filters_need_no_name_that_libseccomp_2_5_0_lacks(host, monkeypatch):
    """Every call from 424 on has one number on all architectures, and the table gives it."""
    resolve = pyseccomp.resolve_syscall
    monkeypatch.setattr(
        pyseccomp, "resolve_syscall", lambda *call: -1 if resolve(*call) >= 424 else resolve(*call)
    )
    folders = Folders.of(host.env)
    assert filters(folders._replace(state=str(host.root / "empty")), "full").deny
