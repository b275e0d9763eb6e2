"""Files that sessions share. `store/<digest>` is one more hard link to a file that sessions hold.

A session never reads through the shared name, so to lose that name loses only the sharing. A blob with one
link is garbage, and removing it cannot hurt a session that is linking it at that moment. A blob is always a
file that we wrote, and is never written again. Its name is only a hint: a power cut can leave it empty, so
its bytes are compared before it stands in for anything.
"""

import errno
import os
from contextlib import suppress
from hashlib import sha256

from sandbox.changes.versions.file_slice import TEMPORARY

READ_ONLY = 0o400


def digest_of(data: bytes) -> str:
    return sha256(data).hexdigest()


class SharedBlobs:
    def __init__(self, path: str) -> None:
        self._path = path

    def may_have(self, digest: str) -> bool:
        return os.access(f"{self._path}/{digest}", os.F_OK)

    def link(self, digest: str, data: bytes, target: str) -> bool:
        """Gives the blob with these bytes a further name, if there is such a blob and it can take one."""
        blob = f"{self._path}/{digest}"
        try:
            fd = os.open(blob, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return False
        try:
            if os.read(fd, len(data) + 1) == data:
                _link_descriptor(fd, target)
                return True
        except FileExistsError:
            return True
        except OSError as error:
            if error.errno != errno.EMLINK:
                return False
        finally:
            os.close(fd)
        with suppress(OSError):
            os.unlink(blob)  # damaged, or at the limit of links: the next copy takes its name
        return False

    def publish(self, digest: str, path: str) -> None:
        """It fails if another session was first, without hard links, and under Landlock before Linux 5.19."""
        with suppress(OSError):
            os.link(path, f"{self._path}/{digest}")


def holds(path: str, data: bytes) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(len(data) + 1) == data
    except FileNotFoundError:
        return False


def create_whole(path: str, data: bytes) -> bool:
    """The name never holds a part of the bytes. False if it was taken."""
    try:
        # With no name until it is whole, it leaves nothing behind however we end.
        fd = os.open(path.rpartition("/")[0], os.O_WRONLY | os.O_TMPFILE, READ_ONLY)
        try:
            write_all(fd, data)
            _link_descriptor(fd, path)
        finally:
            os.close(fd)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
            raise
        return _create_by_renaming(path, data)
    return True


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def _create_by_renaming(path: str, data: bytes) -> bool:
    """For a file system with no O_TMPFILE, such as NFS."""
    temporary = f"{path}.{os.urandom(4).hex()}{TEMPORARY}"
    fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, READ_ONLY)
    try:
        write_all(fd, data)
        if os.path.exists(path):
            return False
        os.rename(temporary, path)
        return True
    finally:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _link_descriptor(fd: int, target: str) -> None:
    # Python follows the link only if it is given a folder's descriptor, which an absolute path ignores.
    os.link(f"/proc/self/fd/{fd}", target, src_dir_fd=fd)
