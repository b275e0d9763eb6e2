"""Git's files, all of which a sandbox can write."""

import os
import struct
import subprocess
from contextlib import suppress

from fuzz.target import FuzzTarget
from sandbox.core.git import config, ignore, index, pointers
from sandbox.core.git.errors import GitFormatError

_CONFIG = b'[core]\n\tbare = false\n[remote "origin"]\n\turl = https://a.test/a\n'


def check_config(data: bytes) -> None:
    """Each value survives `quote`, and no new key that runs a command passes as harmless."""
    objection = config.objection(_CONFIG, data)
    try:
        entries = config.parse(data)
    except GitFormatError:
        assert objection
        return
    for value in {value for _, value in entries[:100] if value is not None and len(value) < 1000}:
        assert config.parse(os.fsencode(f"[a]\nb = {config.quote(value)}\n")) == [("a.b", value)]
    assert objection or not {"core.fsmonitor", "core.hookspath", "include.path"} & dict(entries).keys()


def check_config_with_git(data: bytes) -> None:
    """Where both accept a file, git finds the same keys and values."""
    try:
        ours = config.parse(data)
    except GitFormatError:
        return
    command = ["git", "config", "--file", "-", "--no-includes", "--list", "--null"]
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = subprocess.run(command, input=data, capture_output=True, env=environ, cwd="/", check=False)
    if git.returncode == 0:
        theirs = [os.fsdecode(entry).partition("\n") for entry in git.stdout.split(b"\0")[:-1]]
        # Before 2.45, git turned each blank within a value into a space.
        blanks = str.maketrans("\t\r", "  ")
        assert [(key, value and value.translate(blanks)) for key, value in ours] == [
            (key, value.translate(blanks) if has_value else None) for key, has_value, value in theirs
        ]


def config_seeds() -> list[bytes]:
    return [
        _CONFIG + b'[branch "a\\"b"] remote = origin ; note\n',
        _CONFIG + b'[Core]\nfsmonitor = "a\\n" b\\\n c # note\r\nhooksPath\n',
        b"\xef\xbb\xbf[a.B]\nc=\n[include]path=ext::x\n",
    ]


def _index_file(entries: list[tuple[bytes, bytes]], version: int, id_size: int) -> bytes:
    """Written from git's description of the format. Each path drops all of the one before it."""
    parts, last = [struct.pack(">4sII", b"DIRC", version, len(entries))], b""
    for path, staged in entries:
        head = bytes(24) + staged[:4] + bytes(12) + staged[4:]
        if version == 4:
            parts.append(head + _varint(len(last)) + path + b"\0")
        else:
            parts.append(head + path + bytes(8 - (len(head) + len(path)) % 8))
        last = path
    return b"".join(parts) + bytes(id_size)


def _varint(number: int) -> bytes:
    encoded = [number & 0x7F]
    while number := number >> 7:
        number -= 1
        encoded.insert(0, 0x80 | number & 0x7F)
    return bytes(encoded)


def check_index(data: bytes) -> None:
    """The paths stay in proportion to the file, and read the same once written out again."""
    if len(data) > 1 << 16 and data.startswith(b"DIRC"):
        data = data[:8] + b"\xff" * 4 + data[12:]  # an inflated input holds more entries than it says
    listed = []
    try:
        for entry in index.entries(data):
            listed.append(entry)
    except GitFormatError:
        assert not index.lists_the_same(data, data + b"\0")
    assert sum(len(path) for path, _ in listed) <= 16 * len(data) + (1 << 20)
    with suppress(GitFormatError):
        index.blob_of(data, b"a/b")
        assert all(path.startswith(b"a/") for path in index.paths_in(data, b"a"))
    if listed:
        size = index.hash_size(data)
        for version in (3, 4):
            again = _index_file(listed, version, size)
            with suppress(GitFormatError):  # a made-up index may fit both hashes, or neither
                assert index.hash_size(again) != size or list(index.entries(again)) == listed


def index_seeds() -> list[bytes]:
    def entry(path: bytes, id_size: int, extended: bytes = b"") -> tuple[bytes, bytes]:
        flags = min(len(path), 0xFFF) | (0x4000 if extended else 0)
        return path, (0o100644).to_bytes(4) + b"\7" * id_size + flags.to_bytes(2) + extended

    return [
        _index_file(
            [entry(b"a/b", size), entry(b"a/" + b"c" * 130, size), entry(b"d", size, extended)], version, size
        )
        for size in (20, 32)
        for version, extended in ((2, b""), (3, b"\x40\0"), (4, b"\x20\0"))
    ]


def check_pointer(data: bytes) -> None:
    """What a pointer names is a path that the system takes, and that stood in the file."""
    for path in ("/project/.git", "/project/.git/commondir"):
        with suppress(GitFormatError):
            if named := pointers.parse(data, path):
                assert os.path.isabs(named) and "\0" not in named
                assert os.fsencode(os.path.basename(named)) in data


def pointer_seeds() -> list[bytes]:
    return [b"gitdir: ../.git/worktrees/a\n", b"gitdir: /a\r\n", b"../..\n"]


def check_ignore(data: bytes) -> None:
    """Any rules give a verdict on any path, and a last rule overrides them all."""
    try:
        rules, overruled = ignore.parse(data), ignore.parse(data + b"\n!*")
    except GitFormatError:
        return
    assert overruled
    for path in ("a", "a/b.c", "a" * 255, "a/" * 100 + "b", "é\n\udcff"):
        for is_folder in (False, True):
            if rules:
                rules.ignores(path, is_folder)
            assert overruled.ignores(path, is_folder) is False


def ignore_seeds() -> list[bytes]:
    return [b"*.c\n!/a/\n# note\n\\#a\\ \r\n", b"**/a/**/b?\na/**\n", b"[!a-c][[:digit:]\\]]*[\n\xff[z-a]"]


TARGETS = {
    "git-config": FuzzTarget(check_config, config_seeds, config.SIZE_LIMIT),
    "git-config-real": FuzzTarget(check_config_with_git, config_seeds, 1 << 16),
    # The index may be 64 times as large. That would only show what this size does, and more slowly.
    "git-index": FuzzTarget(check_index, index_seeds, 8 << 20, timeout=30),
    "git-pointer": FuzzTarget(check_pointer, pointer_seeds, pointers.SIZE_LIMIT),
    # Beyond this, all but comments are refused unread.
    "git-ignore": FuzzTarget(check_ignore, ignore_seeds, 99_000, timeout=60),
}
