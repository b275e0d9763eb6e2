"""Finds bubblewrap, and spells a plan as its arguments."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import within
from sandbox.core.linux.links import real_path
from sandbox.core.policy.cache import remembered
from sandbox.core.walls.mounts import Mount
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.planning import DEFAULT_PATH

INSTALL = "sudo apt install bubblewrap (or dnf install, or pacman -S)"

_REQUIRED = ("--args", "--block-fd", "--json-status-fd", "--perms", "--ro-bind-data", "--seccomp")
_NAMESPACES = ("user", "pid", "ipc", "uts", "cgroup", "net")
_BINDS = {"read": "--ro-bind", "write": "--bind", "device": "--dev-bind", "link": "--symlink"}
_MOST_ARGUMENTS = 8800  # bubblewrap takes 9,000, with the command's


class Bubblewrap(NamedTuple):
    path: str
    options: frozenset[str]


def find_bubblewrap(plan: MountPlan, folders: Folders, environ: Mapping[str, str]) -> Bubblewrap:
    path = _first_safe_on_path(plan, environ)
    status = os.stat(path)
    given = repr(("bwrap", path, status.st_ino, status.st_ctime_ns)).encode()
    options = frozenset(remembered(folders, given, lambda: _probe(path)))
    if missing := [option for option in _REQUIRED if option not in options]:
        raise SandboxError(
            f"{path} is too old: it lacks {', '.join(missing)}. Install 0.5 or later: {INSTALL}"
        )
    for mount in plan.view.mounts.values():
        if mount.kind == "cache" and mount.reason.source and "--overlay" not in options:
            raise SandboxError(
                f"{mount.reason.source}: a cache needs bubblewrap 0.11 or later, and {path} is older. "
                f"Upgrade it, or show the cache read-only: --read {mount.source}"
            )
    return Bubblewrap(path, options)


def _first_safe_on_path(plan: MountPlan, environ: Mapping[str, str]) -> str:
    """It runs on the host, so a copy that a sandbox could have written is never used."""
    for folder in environ.get("PATH", DEFAULT_PATH).split(":"):
        if folder.startswith("/") and os.access(f"{folder}/bwrap", os.X_OK):
            path = real_path(f"{folder}/bwrap")
            is_planted = plan.view.is_plantable(path) or plan.view.is_plantable(real_path(folder))
            if not is_planted or plan.project == "/":
                return path
    raise SandboxError(f"bubblewrap (bwrap) is not on PATH. Install it: {INSTALL}")


def left_to_graft(plan: MountPlan, bubblewrap: Bubblewrap) -> list[Mount]:
    """Before 0.11 it cannot mount a stage. We then mount the project ourselves, with all that is in it."""
    if plan.view.mounts[plan.project].kind != "overlay" or "--overlay" in bubblewrap.options:
        return []
    return [each for each in plan.view.ordered() if within(each.path, plan.project) and each.kind != "link"]


def _probe(path: str) -> list[str]:
    import subprocess

    usage = subprocess.run([path, "--help"], capture_output=True, text=True, env={}, timeout=30, check=False)
    return [word for word in usage.stdout.split() if word.startswith("--")]


def arguments(
    plan: MountPlan,
    bubblewrap: Bubblewrap,
    descriptor_of: Callable[[bytes], int],
    layers: Mapping[str, tuple[str, str]] = {},
) -> list[str]:
    """`descriptor_of` turns a generated file's content into a descriptor that bubblewrap inherits.

    `layers` has each cache's upper and work folders.
    """
    words = [f"--unshare-{name}" for name in _NAMESPACES]
    words += ["--die-with-parent", "--cap-drop", "ALL", "--chdir", plan.cwd]
    # The seccomp table refuses new user namespaces too, so older versions lose nothing.
    if "--disable-userns" in bubblewrap.options:
        words.append("--disable-userns")
    mounts = plan.view.ordered()
    if left := left_to_graft(plan, bubblewrap):
        mounts = [each for each in mounts if not within(each.path, plan.project)]
        mounts.append(Mount(plan.project, "empty", left[0].reason, mode=0o755))
    for mount in mounts:
        if mount.kind != "cache":
            words += _spell(mount, plan, descriptor_of)
        elif "--overlay" in bubblewrap.options and mount.path in layers:
            words += ["--overlay-src", mount.source, "--overlay", *layers[mount.path], mount.path]
        else:
            words += ["--ro-bind", mount.source, mount.path]
    for mount in mounts:
        if mount.kind == "empty":
            words += ["--remount-ro", mount.path]
    for name, value in plan.environment.items():
        words += ["--setenv", name, value]
    if len(words) > _MOST_ARGUMENTS:
        raise SandboxError(
            f"the policy needs {len(mounts):,} mounts, too many for bubblewrap; name folders, not files"
        )
    return words


def _spell(mount: Mount, plan: MountPlan, descriptor_of: Callable[[bytes], int]) -> Iterator[str]:
    path = mount.path
    match mount.kind:
        case "link" if plan.view.at(path).area == "home":
            return  # made beforehand, since the private home keeps it from run to run
        case "read" | "write" | "device" | "link":
            bind = (_BINDS[mount.kind], mount.source, path)
            # A folder cannot be renamed while anything is mounted on it, even under another mount.
            # Covering the pins keeps the project one mount, so that files move freely across it.
            if pins := sorted((pin for pin in plan.pins if plan.view.at(pin) is mount), reverse=True):
                yield from bind
                yield from (word for pin in pins for word in ("--tmpfs", pin))
            yield from bind
        case "held":
            yield from ("--bind", plan.source_of(mount), path)
        case "overlay":
            yield from ("--overlay-src", mount.source, "--overlay", *(plan.overlay or ()), path)
        case "proc" | "dev":
            yield from (f"--{mount.kind}", path)
        case "scratch":
            yield from ("--perms", "1777", "--tmpfs", path)
        case "empty" if path != "/":
            yield from ("--perms", f"{mount.mode:04o}", "--tmpfs", path)
            for file in mount.files:
                yield from ("--perms", f"{file.mode:04o}", "--file", str(descriptor_of(file.data)), file.path)
        case "data":
            data = str(descriptor_of(mount.data))
            yield from ("--perms", f"{mount.mode:04o}", "--ro-bind-data", data, path)
