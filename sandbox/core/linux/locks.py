"""flock(2). The kernel drops a lock with its last descriptor, however the holder ends."""

import fcntl
import os


def hold(path: str, wait: bool = True) -> int:
    """Returns the descriptor that holds the lock. Without `wait`, a taken lock raises BlockingIOError."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    return _lock_or_close(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def is_held(path: str, wait: bool = False) -> bool:
    """With `wait`, returns only once the lock is free."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def hold_folder(path: str, alone: bool) -> int:
    """To hold it `alone` is tried once, and raises BlockingIOError. Otherwise it waits, and is shared."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    return _lock_or_close(fd, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)


def _lock_or_close(fd: int, operation: int) -> int:
    try:
        fcntl.flock(fd, operation)
    except OSError:
        os.close(fd)
        raise
    return fd


def share(fd: int) -> None:
    """Waits while somebody holds it alone."""
    fcntl.flock(fd, fcntl.LOCK_SH)
