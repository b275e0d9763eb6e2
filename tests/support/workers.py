"""A session's workers, as /proc shows them, and a way to run code of a test's own in them."""

import contextlib
import re
import textwrap
from pathlib import Path

import psutil

from tests.support.host import PYTHON, eventually, write

ROLES = ("observer", "recorder", "gateway")

_LAUNCHER = """
import sys
sys.path.append({folder!r})
{first}
import sandbox.session.entry
sandbox.session.entry.WORKERS = "altered_workers"
sys.argv.pop(0)
exec(open(sys.argv[0]).read())
"""


def worker(client, role):
    """The oldest process of that name below `sandbox run`: a worker's own helpers are younger."""

    def found():
        with contextlib.suppress(psutil.Error):
            below = psutil.Process(client.pid).children(recursive=True)
            return next((each for each in below if each.name() == f"sandbox-{role}"[:15]), None)

    return eventually(found)


def status(process):
    return dict(re.findall(r"(\w+):\s+(.*)", Path(f"/proc/{process.pid}/status").read_text()))


def holds(process, *wanted):
    """Whether any of these is anywhere in the memory that the process has written or been given."""
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            addresses, rights = line.split()[:2]
            start, end = (int(address, 16) for address in addresses.split("-"))
            if rights.startswith("rw"):
                memory.seek(start)
                data = memory.read(end - start)
                if any(each in data for each in wanted):
                    return True
    return False


def altered(host, code, in_launcher=""):
    """For `under=`: the workers' interpreter runs `code` first, as if it had been taken over."""
    folder = host.root / "altered"
    write(
        folder / "altered_workers.py", textwrap.dedent(code) + "\nfrom sandbox.session.workers import main\n"
    )
    return [PYTHON, "-c", _LAUNCHER.format(folder=str(folder), first=in_launcher)]
