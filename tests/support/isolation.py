"""Moves the test process into namespaces of its own, with no way out, before any test runs."""

import ctypes
import fcntl
import os
import pwd
import socket
import stat
import struct
import sys
import tempfile
from pathlib import Path

import prctl
from pyroute2 import IPRoute

CHECKOUT = Path(__file__).resolve().parents[2]
UNPRIVILEGED_ID = 4242

# Addresses that lead to this namespace's loopback, for servers of the tests' own. They exist nowhere else:
# the public ones are the retired 6to4 relay range and a corner of IPv6 that was never handed out.
PUBLIC_RANGE, PUBLIC_RANGE_V6, PRIVATE_RANGE = "192.88.99.0/24", "3000::/64", "10.77.0.0/24"
OWN_ADDRESS = "192.88.99.254"  # the one that an interface holds, so the host's own
SERVER_NAME, SERVER_ADDRESS = "server.test", "192.88.99.253"  # in /etc/hosts; needs no resolver
RESOLVER_ADDRESS = "127.0.0.53"  # where tests.support.servers answers

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 47, 2
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

libc = ctypes.CDLL(None, use_errno=True)


def isolate(unprivileged, tmpfs_at=None):
    """Root becomes an ordinary user if asked. Anyone else keeps their id, inside a user namespace."""
    uid = os.getuid()
    _unshare()
    mount("none", "/", flags=MS_REC | MS_PRIVATE)
    if tmpfs_at:
        mount("tmpfs", tmpfs_at, "tmpfs", data="mode=1777")
    with socket.socket() as probe:
        fcntl.ioctl(probe, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    # Or the closed connections of a load test would keep later tests from binding their ports.
    Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")
    _add_addresses()
    replace_file("/etc/hosts", f"127.0.0.1 localhost\n::1 localhost\n{SERVER_ADDRESS} {SERVER_NAME}\n")
    replace_file("/etc/resolv.conf", f"nameserver {RESOLVER_ADDRESS}\n")
    if os.path.isdir("/etc/sandbox"):  # this machine's own team policy
        mount("tmpfs", "/etc/sandbox", "tmpfs", data="mode=755")
    if uid:
        prctl.cap_inheritable.limit()
        prctl.cap_effective.limit()
        prctl.cap_permitted.limit()
    elif unprivileged:
        _become_ordinary_user()


def prepare_for_workers():
    """For pytest-xdist's controller, whose workers each call `isolate`.

    A worker has a second thread by then. It can still unshare mounts and the network, but no user namespace.
    So it inherits ours, with the capabilities that it needs there.
    """
    _unshare()
    if os.getuid():
        prctl.cap_inheritable.sys_admin = prctl.cap_inheritable.net_admin = True
        for capability in (prctl.CAP_SYS_ADMIN, prctl.CAP_NET_ADMIN):
            _check(libc.prctl(PR_CAP_AMBIENT, *map(ctypes.c_ulong, (PR_CAP_AMBIENT_RAISE, capability, 0, 0))))


def _unshare():
    uid, gid = os.getuid(), os.getgid()
    if uid and not prctl.cap_effective.sys_admin:
        _check(libc.unshare(CLONE_NEWUSER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    _check(libc.unshare(CLONE_NEWNS | CLONE_NEWNET))


def mount(source, target, kind="", flags=0, data=""):
    _check(libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, data.encode()))


def replace_file(path, text):
    """Changes what this namespace sees at `path`."""
    # The file stays linked in a tmpfs of its own, because nothing can be mounted over a deleted one.
    with tempfile.TemporaryDirectory() as folder:
        mount("tmpfs", folder, "tmpfs")
        file = Path(folder, "file")
        file.write_text(text)
        file.chmod(0o644)
        mount(file, path, flags=MS_BIND)
        _check(libc.umount(os.fsencode(folder)))


def _add_addresses():
    """With netlink, because `ip` would lose the capabilities of an ordinary user's namespace."""
    with IPRoute() as netlink:
        loopback = socket.if_nametoindex("lo")
        netlink.addr("add", index=loopback, address=OWN_ADDRESS, prefixlen=32)
        for network in (PUBLIC_RANGE, PUBLIC_RANGE_V6, PRIVATE_RANGE):
            netlink.route("add", dst=network, oif=loopback, table=255, type="local", scope="host")
    Path("/proc/sys/net/ipv6/ip_nonlocal_bind").write_text("1")


def _become_ordinary_user():
    for needed in (CHECKOUT, Path(sys.base_prefix)):
        _open_the_way_to(needed)
    if UNPRIVILEGED_ID not in {user.pw_uid for user in pwd.getpwall()}:
        entry = f"tester:x:{UNPRIVILEGED_ID}:{UNPRIVILEGED_ID}::/nonexistent:/bin/sh\n"
        replace_file("/etc/passwd", Path("/etc/passwd").read_text() + entry)
    _offer_fuse()
    os.setgroups([UNPRIVILEGED_ID + 1])  # a second group, as most users have
    os.setgid(UNPRIVILEGED_ID)
    os.setuid(UNPRIVILEGED_ID)
    prctl.set_dumpable(True)
    os.environ.update(HOME="/nonexistent", USER="tester", LOGNAME="tester", PATH="/usr/sbin:/usr/bin:/bin")


def _offer_fuse():
    """Distributions let every user open /dev/fuse. So does this namespace, where the machine has it."""
    if os.path.exists("/dev/fuse"):
        with tempfile.TemporaryDirectory() as folder:
            mount("tmpfs", folder, "tmpfs")
            os.mknod(node := Path(folder, "fuse"), stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
            node.chmod(0o666)
            mount(node, "/dev/fuse", flags=MS_BIND)
            _check(libc.umount(os.fsencode(folder)))


def _open_the_way_to(path):
    """Covers a closed ancestor, in this namespace only, with a folder that holds nothing but `path`."""
    closed = [folder for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH]
    if closed:
        fd = os.open(path, os.O_PATH)
        mount("tmpfs", closed[-1], "tmpfs", data="mode=755")
        path.mkdir(parents=True)
        mount(f"/proc/self/fd/{fd}", path, flags=MS_BIND | MS_REC)
        os.close(fd)


def _check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), f"cannot isolate the tests: {os.strerror(ctypes.get_errno())}")
