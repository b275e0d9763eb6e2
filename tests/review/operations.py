"""Seeded random file operations in the current folder. As a script: operations.py SEED COUNT."""

import contextlib
import ctypes
import errno
import mmap
import os
import random
import stat
import sys

NAMES = [
    b"a",
    b"b",
    b"c",
    b"d.txt",
    b"with space",
    b"new\nline",
    b'q"\\uote',
    b"\xff\xfe",
    "é☃".encode(),
    b"-rf",
]
NAMES += [b"tab\t", b"x" * 255, b"trailing "]
FILE_MODES = [0o644, 0o755, 0o600, 0o444, 0o000]
FOLDER_MODES = [0o755, 0o700, 0o750]

libc = ctypes.CDLL(None, use_errno=True)


class Operations:
    """`announce(action, path, target)` is called before each call, as the observer is."""

    def __init__(self, seed, announce=None, hard_links=True, plain=False):
        self.random = random.Random(seed)
        self.announce = announce or (lambda *_: contextlib.nullcontext())
        self.plain = plain  # only what a patch can say
        self.kinds = [self.create] * 3 + [self.mkdir, self.rename, self.move_folder] * 2
        self.kinds += [self.append, self.edit, self.rewrite, self.truncate, self.map, self.delete, self.chmod]
        self.kinds += [self.remove_folder, self.file_to_folder, self.folder_to_file, self.symlink, self.forge]
        self.kinds += [self.link] * hard_links + [self.fifo, self.rmdir, self.exchange] * (not plain)

    def run(self, count, kinds=None):
        for _ in range(count):
            with contextlib.suppress(OSError, IndexError, ValueError):
                self.random.choice(kinds or self.kinds)()

    def populate(self):
        extras = [kind for kind in self.kinds if kind in (self.link, self.fifo, self.symlink, self.chmod)]
        self.run(40, [self.create] * 7 + [self.mkdir] * 3 + extras)

    def pick(self, test=lambda mode: True):
        found = [os.path.join(top, n)[2:] for top, folders, files in os.walk(b".") for n in folders + files]
        return self.random.choice([path for path in sorted(found) if test(os.lstat(path).st_mode)])

    def name(self):
        folder = b""
        with contextlib.suppress(IndexError):
            folder = self.pick(stat.S_ISDIR) if self.random.random() < 0.7 else b""
        return os.path.join(folder, self.random.choice(NAMES))

    def data(self):
        if self.random.random() < 0.2:
            return self.random.randbytes(self.random.randrange(300)) + b"\0"
        lines = [b"line %d\n" % self.random.randrange(30) for _ in range(self.random.randrange(25))]
        return b"".join(lines) + self.random.choice([b"", b"", b"no end", b"crlf\r\n"])

    def call(self, action, function, path, *arguments, target=None):
        with self.announce(action, path, target):
            return function(path, *arguments)

    def open(self, path, flags):
        if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
            raise OSError
        act = "create" if not os.path.lexists(path) else "update" if flags & os.O_RDWR else "write"
        return self.call(act, os.open, path, flags, 0o644)

    def write(self, path, flags, data):
        with open(self.open(path, os.O_WRONLY | flags), "wb") as file:
            file.write(data)

    def create(self):
        self.write(self.name(), os.O_CREAT | os.O_TRUNC, self.data())

    def append(self):
        self.write(self.pick(stat.S_ISREG), os.O_APPEND, self.data())

    def edit(self):
        with open(path := self.pick(stat.S_ISREG), "rb") as file:
            lines = file.readlines()
        at = self.random.randrange(len(lines))
        lines[at : at + self.random.randrange(3)] = [b"edited\n"] * self.random.randrange(3)
        self.write(path, os.O_TRUNC, b"".join(lines))

    def rewrite(self):
        """As editors save: through a temporary file, and at times with the same bytes."""
        with open(path := self.pick(stat.S_ISREG), "rb") as file:
            self.write(
                b"temporary", os.O_CREAT | os.O_TRUNC, file.read() + self.random.choice([b"", b"more\n"])
            )
        self.move(b"temporary", path)

    def forge(self):
        """Other bytes, with the same size and time."""
        before = os.lstat(path := self.pick(stat.S_ISREG))
        self.write(path, 0, b"f" * before.st_size)
        self.call("attributes", lambda p: os.utime(p, ns=(0, before.st_mtime_ns)), path)

    def truncate(self):
        self.call("truncate", os.truncate, self.pick(stat.S_ISREG), self.random.randrange(40))

    def map(self):
        with (
            open(self.open(self.pick(stat.S_ISREG), os.O_RDWR), "r+b") as file,
            mmap.mmap(file.fileno(), 0) as m,
        ):
            m[0] ^= 1

    def mkdir(self):
        self.call("mkdir", os.mkdir, self.name())

    def delete(self):
        self.call("delete", os.unlink, self.pick())

    def rmdir(self):
        self.call("delete", os.rmdir, self.pick(stat.S_ISDIR))

    def remove_folder(self):
        path = self.pick(stat.S_ISDIR)
        for top, folders, files in os.walk(path, topdown=False):
            for name in folders + files:
                inner = os.path.join(top, name)
                self.call("delete", os.rmdir if stat.S_ISDIR(os.lstat(inner).st_mode) else os.unlink, inner)
        self.call("delete", os.rmdir, path)
        return path

    def folder_to_file(self):
        path = self.remove_folder()
        if self.random.random() < 0.5:
            self.call("mkdir", os.mkdir, path)
            path += b"/a"
        self.write(path, os.O_CREAT, self.data())

    def file_to_folder(self):
        self.call("delete", os.unlink, path := self.pick(stat.S_ISREG))
        self.call("mkdir", os.mkdir, path)
        self.write(path + b"/a", os.O_CREAT, self.data())

    def rename(self):
        self.move(self.pick(), self.name() if self.random.random() < 0.6 else self.pick())

    def move_folder(self):
        self.move(self.pick(stat.S_ISDIR), self.name())

    def move(self, path, target):
        try:
            self.call("rename", os.rename, path, target, target=target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # An overlay does not rename a folder that was there before, so do as `mv` does.
            if os.path.isdir(target):
                os.rmdir(target)
            os.mkdir(target)
            os.chmod(target, stat.S_IMODE(os.lstat(path).st_mode))
            for name in os.listdir(path):
                self.move(path + b"/" + name, target + b"/" + name)
            os.rmdir(path)

    def exchange(self):
        def swap(one, other):
            if libc.renameat2(-100, one, -100, other, 2):
                raise OSError

        test = stat.S_ISREG if os.environ.get("EXCHANGE_FILES_ONLY") else lambda mode: True
        other = self.pick(test)
        self.call("exchange", swap, self.pick(test), other, target=other)

    def chmod(self):
        path = self.pick(lambda mode: stat.S_ISREG(mode) or (stat.S_ISDIR(mode) and not self.plain))
        modes = FOLDER_MODES if os.path.isdir(path) else FILE_MODES[:2] if self.plain else FILE_MODES
        self.call("attributes", os.chmod, path, self.random.choice(modes))

    def link(self):
        source = self.pick(stat.S_ISREG)
        self.call("link", lambda path: os.link(source, path), self.name(), target=source)

    def symlink(self):
        target = self.random.choice([b"nowhere", b"../gone", b"/no/such/\xff", b"with space/x y"])
        self.call("link", lambda path: os.symlink(target, path), self.name())

    def fifo(self):
        self.call("node", os.mkfifo, self.name())


if __name__ == "__main__":
    Operations(int(sys.argv[1]), plain="plain" in sys.argv).run(int(sys.argv[2]))
