"""A file's extended attributes and ACLs, packed into bytes that are equal when the attributes are."""

import errno
import os
import struct
from contextlib import suppress
from stat import S_IMODE, S_ISLNK, S_IWUSR

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_CAPABILITY = "security.capability"
_OF_OVERLAYS = ("user.overlay.", "user.fuseoverlayfs.")
_LENGTHS = struct.Struct("<BI")  # of the name and the value that follow


def read_attributes(path: str, follow: bool = False) -> bytes:
    """One system call if there are none. PermissionError if the file's mode keeps us from their values."""
    if not (names := _names(path, follow)):
        return b""
    return b"".join(_pack(os.fsencode(name), value) for name, value in _read(path, names, follow).items())


def unpack(packed: bytes) -> dict[str, bytes]:
    found, at = {}, 0
    while at + _LENGTHS.size <= len(packed):
        name_size, value_size = _LENGTHS.unpack_from(packed, at)
        value_at = at + _LENGTHS.size + name_size
        at = value_at + value_size
        found[os.fsdecode(packed[value_at - name_size : value_at])] = packed[value_at:at]
    return found


def set_attributes_and_mode(fd: int, packed: bytes, mode: int) -> None:
    """Leaves exactly these attributes, so an inherited ACL goes. `fd` may be an O_PATH descriptor.

    Call it after any write and chown, which clear a capability and the set-id bits. It raises if an ACL
    cannot be set, since the mode alone would give the group what the ACL gave only to some.
    """
    path, present = f"/proc/self/fd/{fd}", os.fstat(fd).st_mode
    if S_ISLNK(present):
        return
    if packed or _names(path, True):
        if ~present & 0o600:  # `user.` attributes are read and written under the file's own mode
            os.chmod(path, S_IMODE(present) | 0o400 | S_IWUSR)
        try:
            _replace(path, {name: value for name, value in unpack(packed).items() if _is_kept(name)})
        except OSError:
            with suppress(OSError):
                os.chmod(path, S_IMODE(present))
            raise
        present = os.fstat(fd).st_mode
    # Last, because setting an ACL changes the mode. The group's bits are the ACL's mask, so it stays as set.
    if S_IMODE(present) != S_IMODE(mode):
        os.chmod(path, S_IMODE(mode))


def _replace(path: str, wanted: dict[str, bytes]) -> None:
    present = _read(path, _names(path, True), True)
    # ACLs last: one can take away our own right to write the others.
    for name in sorted(present.keys() | wanted.keys(), key=_ACLS.__contains__):
        try:
            if name not in wanted:
                os.removexattr(path, name)
            elif present.get(name) != wanted[name]:
                os.setxattr(path, name, wanted[name])
        except PermissionError:
            if name != _CAPABILITY:  # only root may set one, and without it the file can do less
                raise


def _read(path: str, names: list[str], follow: bool) -> dict[str, bytes]:
    found = {}
    for name in sorted(names):
        try:
            found[name] = os.getxattr(path, name, follow_symlinks=follow)
        except OSError as error:
            if error.errno != errno.ENODATA:  # it was removed just now
                raise
    return found


def _names(path: str, follow: bool) -> list[str]:
    try:
        names = os.listxattr(path, follow_symlinks=follow)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []
    return names and list(filter(_is_kept, names))


def _is_kept(name: str) -> bool:
    """Not the labels of security modules, which the system's policy gives, nor an overlay's bookkeeping."""
    if name.startswith("user."):
        return not name.startswith(_OF_OVERLAYS)
    return name in _ACLS or name == _CAPABILITY


def _pack(name: bytes, value: bytes) -> bytes:
    return _LENGTHS.pack(len(name), len(value)) + name + value
