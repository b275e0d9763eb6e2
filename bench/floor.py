"""The floor: it pauses the calls that the level `full` does, and only answers them. `floor.py COMMAND...`"""

import ctypes
import fcntl
import os
import signal
import struct
import sys

from sandbox.core.folders import Folders
from sandbox.core.linux import notify
from sandbox.core.linux.libc import plain_libc
from sandbox.core.linux.process import pidfd_getfd
from sandbox.core.walls.seccomp import filters

PR_SET_NO_NEW_PRIVS = 38


def main():
    compiled, (theirs, ours) = filters(Folders.of(), "full"), os.pipe()
    if not (child := os.fork()):
        plain_libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        os.write(ours, b"%d" % notify.install(compiled.numbers["seccomp"], compiled.pause))
        os.execvp(sys.argv[1], sys.argv[1:])
    signal.signal(signal.SIGCHLD, lambda *_: os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    listener = notify.Listener(pidfd_getfd(child, int(os.read(theirs, 16)))).fd
    call, blank, go_on = bytearray(80), bytes(80), struct.pack("qiI", 0, 0, 1)
    receiving = listener, ctypes.c_ulong(notify.RECV), (ctypes.c_char * 80).from_buffer(call)
    while True:
        call[:] = blank
        if not plain_libc.ioctl(*receiving):
            try:  # noqa: SIM105 (a context manager would raise the floor)
                fcntl.ioctl(listener, notify.SEND, bytes(call[:8]) + go_on)
            except FileNotFoundError:
                pass


main()
