"""Compiles bwrap/seccomp.toml and workers.toml: the wall, the filter that pauses calls, and the workers'."""

import errno
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux.process import memfd_create
from sandbox.core.policy.cache import remembered, shipped_table
from sandbox.core.policy.model import Level

_SECCOMP_RET_USER_NOTIF = 0x7FC00000


class Filters(NamedTuple):
    deny: bytes
    pause: bytes  # empty at the basic level
    numbers: Mapping[str, int]  # of the paused calls that this architecture has, and of `seccomp`
    workers: Mapping[str, bytes]


def filters(folders: Folders, level: Level) -> Filters:
    table = shipped_table(folders, "seccomp.toml")
    table["allow"] = shipped_table(folders, "workers.toml")["allow"]
    given = repr(("filters", table, level, os.uname().machine)).encode()
    deny, pause, numbers, workers = remembered(folders, given, lambda: _compile(table, level))
    return Filters(
        bytes.fromhex(deny),
        bytes.fromhex(pause),
        numbers,
        {name: bytes.fromhex(text) for name, text in workers.items()},
    )


def _compile(table: Mapping[str, Any], level: Level) -> tuple[str, str, dict[str, int], dict[str, str]]:
    try:
        import pyseccomp
    except (RuntimeError, OSError):
        raise SandboxError(
            "libseccomp is missing. Install it: sudo apt install libseccomp2 (dnf, pacman: libseccomp)"
        ) from None

    def number_of(call: str) -> int:
        number = table["numbers"].get(call) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, call)
        if number == -1:
            raise SandboxError(f"libseccomp does not know {call}; upgrade it to 2.5 or later")
        return int(number)  # below zero where this architecture has no such call

    def conditions(row: Mapping[str, Any]) -> Iterator[list[Any]]:
        def test(*arguments: int) -> list[Any]:
            return [pyseccomp.Arg(row["argument"], *arguments)]

        if "argument" not in row:
            yield []
        yield from (test(pyseccomp.MASKED_EQ, bit, bit) for bit in row.get("any_bit", ()))
        yield from (test(pyseccomp.MASKED_EQ, 0xFFFFFFFF, value) for value in row.get("low32", ()))
        yield from (test(pyseccomp.MASKED_EQ, 0xFFFF, value) for value in row.get("low16", ()))
        if "no_bit" in row:
            yield test(pyseccomp.MASKED_EQ, row["no_bit"], 0)
        if allowed := row.get("except"):
            yield from (test(pyseccomp.EQ, value) for value in range(max(allowed)) if value not in allowed)
            yield test(pyseccomp.GT, max(allowed))

    def program(rows: list[Mapping[str, Any]], action: int | None, default: int = pyseccomp.ALLOW) -> str:
        compiled = pyseccomp.SyscallFilter(default)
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
    allowed: dict[str, list[Mapping[str, Any]]] = {}
    for row in table["allow"]:
        for worker in row["workers"]:
            allowed.setdefault(worker, []).append(row)
    try:
        unknown = pyseccomp.ERRNO(errno.ENOSYS)
        workers = {worker: program(rows, pyseccomp.ALLOW, unknown) for worker, rows in allowed.items()}
        pause = program(paused, _SECCOMP_RET_USER_NOTIF) if paused else ""
        return program(table["deny"], None), pause, numbers, workers
    except OSError as error:
        raise SandboxError(f"this kernel or libseccomp cannot build the seccomp filters: {error}") from None
