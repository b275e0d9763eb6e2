"""Each call is harmless, and its errno shows who answered."""

import errno
import json
import platform

import pytest

from tests.support.host import PYTHON, write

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
    """The i386 getpid on x86-64. On arm64, another ABI needs another binary, so the native one is checked."""
    source = 'int main(void) { long r = 20; __asm__("int $0x80" : "+a"(r)); return (int) r == -38; }'
    foreign = platform.machine() == "x86_64"
    write(host.project / "abi.c", source if foreign else "int main(void) { return 0; }")
    host.outside("cc", "-o", "abi", "abi.c", check=True)
    outside = host.outside("./abi").returncode
    assert outside in (0, -11)  # a kernel without the i386 ABI answers with SIGSEGV
    assert host.run("./abi").returncode == (139 if outside else int(foreign))
