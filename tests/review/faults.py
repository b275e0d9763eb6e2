"""Runs a function in a fork, and kills it or fills its disk at its nth call that changes a file."""

import errno
import os
import signal
import sys
import traceback
import warnings

from sandbox.core.linux.libc import libc

NOT_REACHED, KILLED = 99, -signal.SIGKILL

_TAKING_ROOM = {"os.rename", "os.link", "os.mkdir", "os.symlink", "os.setxattr", "open", "injected"}
_CHANGING = _TAKING_ROOM | {"os.remove", "os.rmdir", "os.chmod", "os.truncate", "os.removexattr"}


def with_fault(fault, nth, function):
    """`fault` is `kill`, `full once`, or `full` from then on. Returns the function's status, or one above."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        calls = _inject(fault, nth)
        status = function()
        os._exit(status if len(calls) > nth else NOT_REACHED)
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(98)


def _inject(fault, nth):
    calls = []

    def hook(event, arguments):
        if event not in (_CHANGING if fault == "kill" else _TAKING_ROOM):
            return
        if event == "open" and (not arguments[2] & os.O_CREAT or str(arguments[0]).endswith("lock")):
            return
        calls.append(event)
        if len(calls) == nth + 1 or (fault == "full" and len(calls) > nth):
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def audited(function):
        return lambda *arguments: sys.audit("injected") or function(*arguments)

    libc.renameat2, libc.copy_file_range = audited(libc.renameat2), audited(libc.copy_file_range)
    os.posix_fallocate, os.fsync = audited(os.posix_fallocate), audited(os.fsync)
    sys.addaudithook(hook)
    return calls
