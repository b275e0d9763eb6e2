"""Long output: byte for byte into a pipe, and as inert text through a pager on a terminal."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from sandbox.core.text import printable

_HEADING, _ADDED, _REMOVED, _RANGE = "1", "32", "31", "36"
_COLOURS = {"+": _ADDED, "-": _REMOVED, "@": _RANGE, " ": "", "\\": ""}


def printable_with_tabs(line: str) -> str:
    return "\t".join(map(printable, line.split("\t")))


def patch_lines(patch: Iterable[bytes], colour: bool = True) -> Iterable[str]:
    """A patch's lines as a terminal may see them."""
    plain = not colour or bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    in_header = True
    for raw in patch:
        line = printable_with_tabs(os.fsdecode(raw).removesuffix("\n"))
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
        code = "" if plain else _HEADING if in_header else _COLOURS.get(line[:1], "")
        yield f"\x1b[{code}m{line}\x1b[m" if code else line


def page(lines: Iterable[str], wanted: bool = True) -> None:
    command = os.environ.get("PAGER", "less" if shutil.which("less") else "")
    if not wanted or not sys.stdout.isatty() or re.fullmatch(r"\s*(cat)?\s*", command):
        sys.stdout.writelines(line + "\n" for line in lines)
        return
    # Not in the project, where a relative PATH entry or a dotfile would be the sandbox's to choose.
    pager = subprocess.Popen(
        command, shell=True, stdin=subprocess.PIPE, cwd="/", env={"LESS": "FRX", **os.environ}
    )
    assert pager.stdin
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the pager's
    try:
        with suppress(BrokenPipeError), pager.stdin as pipe:
            pipe.writelines(line.encode() + b"\n" for line in lines)
    finally:
        pager.wait()
        signal.signal(signal.SIGINT, interrupt)
