"""The oldest bubblewrap that the distribution offers: `python -m tests.support.old_bubblewrap`.

Where that is no Debian 12 or Ubuntu up to 24.04, put one older than 0.11 at PROGRAM yourself.
"""

import subprocess
import tempfile
from pathlib import Path

from tests.support.node import CACHE

PREFIX = CACHE / "old-bubblewrap"
PROGRAM = PREFIX / "usr/bin/bwrap"


def use_old_bubblewrap(host):
    assert "--overlay" not in host.outside(PROGRAM, "--help", check=True).stdout, "run: make test-setup"
    host.env["PATH"] = f"{PROGRAM.parent.resolve()}:{host.env['PATH']}"


def install():
    with tempfile.TemporaryDirectory() as folder:

        def apt(program, *arguments):
            own = (
                "-o",
                f"Dir::State::Lists={folder}",
                "-o",
                f"Dir::Cache={folder}",
                "-o",
                "APT::Sandbox::User=root",
            )
            return subprocess.check_output([program, "-q", *own, *arguments], cwd=folder, text=True)

        apt("apt-get", "update")
        oldest = apt("apt-cache", "madison", "bubblewrap").splitlines()[-1].split("|")[1].strip()
        apt("apt-get", "download", f"bubblewrap={oldest}")
        subprocess.run(["dpkg-deb", "--extract", *Path(folder).glob("*.deb"), PREFIX], check=True)


if __name__ == "__main__" and not PROGRAM.exists():
    install()
