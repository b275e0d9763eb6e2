"""Decodes the paused calls that touch the file tree."""

import os
import struct
from collections.abc import Callable

from sandbox.core.guards.context import INT, Call, CallContext, CallHandler
from sandbox.core.guards.files import Files
from sandbox.core.guards.paths import AT_FDCWD, AtPath
from sandbox.core.guards.tasks import Task
from sandbox.core.linux.notify import CONTINUE

_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = 0x100, 0x400, 0x1000
_AT_REMOVEDIR = 0x200
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_RESOLVE_IN_ROOT = 0x10


def file_handlers(context: CallContext, files: Files) -> dict[str, CallHandler]:
    string, read = context.memory.string, context.memory.read
    own_user, own_group = (INT, os.getuid()), (INT, os.getgid())

    def plain(call: Call, index: int) -> AtPath:
        return AT_FDCWD, string(call[1], call[3 + index])

    def at(call: Call, index: int) -> AtPath:
        return call[3 + index] & INT, string(call[1], call[4 + index])

    def openat2(task: Task, call: Call) -> int:
        flags, mode, resolve = struct.unpack("QQQ", read(call[1], call[5], 24).ljust(24, b"\0"))
        fd, path = at(call, 0)
        return files.open(task, fd, path.lstrip(b"/") if resolve & _RESOLVE_IN_ROOT else path, flags, mode)

    def bind(task: Task, call: Call) -> int:
        address = read(call[1], call[4], min(call[5] & INT, 110))
        path = address[2:].partition(b"\0")[0]
        return files.make(task, AT_FDCWD, path, "node") if address[:2] == b"\1\0" and path else CONTINUE

    def attributes(
        task: Task, place: AtPath, flags: int = 0, likely: bool = True, mode: int | None = None
    ) -> int:
        if not place[1] and flags & _AT_EMPTY_PATH:
            return files.alter_descriptor(task, place[0], likely)
        return files.alter(task, *place, "attributes", not flags & _AT_SYMLINK_NOFOLLOW, likely, mode)

    def times(task: Task, call: Call, flags: int) -> int:
        return (
            attributes(task, at(call, 0), flags)
            if call[4]
            else files.alter_descriptor(task, call[3] & INT, True)
        )

    def is_own(call: Call, index: int) -> bool:
        """No other owner exists in the sandbox's user namespace."""
        return call[3 + index] & INT in own_user and call[4 + index] & INT in own_group

    def rename(task: Task, source: AtPath, target: AtPath, flags: int = 0) -> int:
        return files.rename(
            task, source, target, bool(flags & _RENAME_EXCHANGE), bool(flags & _RENAME_NOREPLACE)
        )

    def each(calls: str, handler: CallHandler) -> dict[str, CallHandler]:
        return dict.fromkeys(calls.split(), handler)

    open_file: Callable[[Task, int, bytes, int, int], int] = files.open
    return {
        "openat": lambda task, call: open_file(
            task, call[3] & INT, string(call[1], call[4]), call[5], call[6]
        ),
        "open": lambda task, call: open_file(task, *plain(call, 0), call[4], call[5]),
        "creat": lambda task, call: open_file(
            task, *plain(call, 0), os.O_CREAT | os.O_WRONLY | os.O_TRUNC, call[4]
        ),
        "openat2": openat2,
        "truncate": lambda task, call: files.alter(task, *plain(call, 0), "truncate", True, True, None),
        "mknod": lambda task, call: files.make(task, *plain(call, 0), "node"),
        "mknodat": lambda task, call: files.make(task, *at(call, 0), "node"),
        "bind": bind,
        "ioctl": lambda task, call: files.refuse_flags(task, call[3] & INT),
        "mkdir": lambda task, call: files.make(task, *plain(call, 0), "mkdir"),
        "mkdirat": lambda task, call: files.make(task, *at(call, 0), "mkdir"),
        "unlink": lambda task, call: files.delete(task, *plain(call, 0), False),
        "rmdir": lambda task, call: files.delete(task, *plain(call, 0), True),
        "unlinkat": lambda task, call: files.delete(
            task, call[3] & INT, string(call[1], call[4]), call[5] & _AT_REMOVEDIR
        ),
        "rename": lambda task, call: rename(task, plain(call, 0), plain(call, 1)),
        "renameat": lambda task, call: rename(task, at(call, 0), at(call, 2)),
        "renameat2": lambda task, call: rename(task, at(call, 0), at(call, 2), call[7]),
        "link": lambda task, call: files.link(task, plain(call, 0), plain(call, 1), False),
        "linkat": lambda task, call: files.link(
            task, at(call, 0), at(call, 2), bool(call[7] & _AT_SYMLINK_FOLLOW)
        ),
        "symlink": lambda task, call: files.symlink(task, plain(call, 0)[1], *plain(call, 1)),
        "symlinkat": lambda task, call: files.symlink(task, plain(call, 0)[1], *at(call, 1)),
        "chmod": lambda task, call: attributes(task, plain(call, 0), mode=call[4]),
        "fchmodat": lambda task, call: attributes(task, at(call, 0), mode=call[5]),
        "fchmodat2": lambda task, call: attributes(task, at(call, 0), call[6], mode=call[5]),
        "chown": lambda task, call: attributes(task, plain(call, 0), 0, is_own(call, 1)),
        "lchown": lambda task, call: attributes(task, plain(call, 0), _AT_SYMLINK_NOFOLLOW, is_own(call, 1)),
        "fchown": lambda task, call: files.alter_descriptor(task, call[3] & INT, is_own(call, 1)),
        "fchownat": lambda task, call: attributes(task, at(call, 0), call[7], is_own(call, 2)),
        "futimesat": lambda task, call: times(task, call, 0),
        "utimensat": lambda task, call: times(task, call, call[6]),
        **each("utime utimes setxattr removexattr", lambda task, call: attributes(task, plain(call, 0))),
        **each(
            "lsetxattr lremovexattr",
            lambda task, call: attributes(task, plain(call, 0), _AT_SYMLINK_NOFOLLOW),
        ),
        **each(
            "fchmod fsetxattr fremovexattr",
            lambda task, call: files.alter_descriptor(task, call[3] & INT, True),
        ),
    }
