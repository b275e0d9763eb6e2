"""The system folders, the private ones, and the generated files in /etc."""

import contextlib
import os
import pwd
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from sandbox.core.linux.links import follow, follow_if_reachable
from sandbox.core.policy.reasons import OUTSIDE, Reason
from sandbox.core.walls.mounts import OURS, Mount, View
from sandbox.core.walls.user_files import read_user_file

EMPTY_FILE = f"{OURS}/empty"


def add_system(view: View, table: Mapping[str, Any], gpu: bool) -> None:
    for path in table["scratch"]:
        view.add(Mount(path, "scratch", Reason("private"), area="scratch"))
    view.add(Mount("/proc", "proc", Reason("private")))
    view.add(Mount("/dev", "dev", Reason("private"), area="scratch"))
    view.add(Mount(EMPTY_FILE, "data", OUTSIDE))
    for path in (table["gpu_system"] if gpu else []) + table["system"] + table["linked"]:
        trail = follow_if_reachable(path)
        if trail and os.path.exists(trail.real):
            view.add_links(trail)
            if not view.shows(trail.real):
                view.add(Mount(trail.real, "read", OUTSIDE, trail.real))
    for name in os.listdir("/dev") if gpu else ():
        if name.startswith(tuple(table["gpu_devices"])):
            view.add(
                Mount(f"/dev/{name}", "device", Reason("rule", "filesystem.gpu"), f"/dev/{name}", "granted")
            )


def add_generated(view: View, table: Mapping[str, Any], home: str) -> None:
    facts = {"uid": os.getuid(), "gid": os.getgid(), "home": home, "hostname": os.uname().nodename}
    try:
        user = pwd.getpwuid(os.getuid())
        facts |= {"user": user.pw_name, "shell": user.pw_shell}
    except KeyError:
        facts |= {"user": "user", "shell": "/bin/sh"}
    files = {path: text.format_map(facts).encode() for path, text in table["generated"].items()}
    for folder in filter(os.path.isdir, table["owner_checked"]):
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                if entry.stat().st_mode & stat.S_IROTH and not view.has_planted_link(follow(entry.path)):
                    files[entry.path] = read_user_file(view, entry.path)
    for path, data in files.items():
        trail = follow_if_reachable(path)
        # A mount needs a file to cover, unless the folder is one of ours.
        if trail and (os.path.isfile(trail.real) or not view.shows(trail.real)):
            view.add_links(trail)
            view.add(Mount(trail.real, "data", OUTSIDE, data=data))


def root_secrets(folder: str = "/etc") -> Iterator[str]:
    """What others cannot read. Root has no capabilities inside, but it still owns these."""
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif entry.is_dir():
                yield from root_secrets(entry.path)
