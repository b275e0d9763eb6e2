"""`with_etc.py FOLDER COMMAND…` runs the command in a mount namespace of its own, with FOLDER as /etc."""

import ctypes
import os
import sys

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result:
        sys.exit(f"cannot replace /etc: {os.strerror(ctypes.get_errno())}")


def main(folder, *command):
    uid, gid = os.getuid(), os.getgid()
    check(libc.unshare(CLONE_NEWNS | (CLONE_NEWUSER if uid else 0)))
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items() if uid else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    check(libc.mount(b"none", b"/", None, MS_REC | MS_PRIVATE, None))
    # The product's cache is good only with this very file.
    check(libc.mount(b"/etc/ld.so.cache", os.fsencode(f"{folder}/ld.so.cache"), None, MS_BIND, None))
    check(libc.mount(os.fsencode(folder), b"/etc", None, MS_BIND | MS_REC, None))
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
