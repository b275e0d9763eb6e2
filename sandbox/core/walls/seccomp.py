"""Compiles bwrap/seccomp.toml into two filters: the wall, and the one that pauses calls."""

import errno
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux.process import memfd_create
from sandbox.core.policy.cache import remembered, shipped_table
from sandbox.core.policy.model import Level

_USER_NOTIF = 0x7FC00000


class Filters(NamedTuple):
    deny: bytes
    pause: bytes  # empty at the basic level
    numbers: Mapping[str, int]  # of the paused calls that this architecture has, and of `seccomp`


def filters(folders: Folders, level: Level) -> Filters:
    table = shipped_table(folders, "seccomp.toml")
    given = repr(("filters", table, level, os.uname().machine)).encode()
    deny, pause, numbers = remembered(folders, given, lambda: _compile(table, level))
    return Filters(bytes.fromhex(deny), bytes.fromhex(pause), numbers)


def _compile(table: Mapping[str, Any], level: Level) -> tuple[str, str, dict[str, int]]:
    try:
        import pyseccomp
    except (RuntimeError, OSError):
        raise SandboxError(
            "libseccomp is missing. Install it: sudo apt install libseccomp2 (dnf, pacman: libseccomp)"
        ) from None

    def number_of(call: str) -> int:
        number = table["numbers"].get(call) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, call)
        if number == -1:
            raise SandboxError(f"libseccomp does not know {call}; upgrade it to 2.5.2 or later")
        return int(number)  # below zero where this architecture has no such call

    def conditions(row: Mapping[str, Any]) -> Iterator[list[Any]]:
        def test(*arguments: int) -> list[Any]:
            return [pyseccomp.Arg(row["argument"], *arguments)]

        if "argument" not in row:
            yield []
        yield from (test(pyseccomp.MASKED_EQ, bit, bit) for bit in row.get("any_bit", ()))
        yield from (test(pyseccomp.MASKED_EQ, 0xFFFFFFFF, value) for value in row.get("low32", ()))
        if allowed := row.get("except"):
            yield from (test(pyseccomp.EQ, value) for value in range(max(allowed)) if value not in allowed)
            yield test(pyseccomp.GT, max(allowed))

    def program(rows: list[Mapping[str, Any]], action: int | None) -> str:
        compiled = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        compiled.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.ENOSYS))
        compiled.set_attr(pyseccomp.Attr.CTL_OPTIMIZE, 2)
        for row in rows:
            answer = action or pyseccomp.ERRNO(getattr(errno, row.get("errno", "EPERM")))
            for number in map(number_of, row["calls"]):
                for condition in conditions(row) if number >= 0 else ():
                    compiled.add_rule(answer, number, *condition)
        with open(memfd_create("filter"), "w+b") as file:
            compiled.export_bpf(file)
            file.seek(0)
            return file.read().hex()

    paused = [row for row in table["pause"] if level in row["levels"]]
    calls = ["seccomp", "sched_setattr", *(call for row in paused for call in row["calls"])]
    numbers = {call: number for call in calls if (number := number_of(call)) >= 0}
    try:
        return program(table["deny"], None), program(paused, _USER_NOTIF) if paused else "", numbers
    except OSError as error:
        raise SandboxError(f"this kernel or libseccomp cannot build the seccomp filters: {error}") from None
