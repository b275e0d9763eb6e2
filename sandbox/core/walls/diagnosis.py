"""Says why bubblewrap could not build a sandbox, and the narrowest fix."""

import contextlib
import os
import re
import shlex
import stat
from collections.abc import Callable

from sandbox.core.folders import shipped
from sandbox.core.globs import lineage
from sandbox.core.linux.process import memfd_create
from sandbox.core.walls.bubblewrap import INSTALL, Bubblewrap
from sandbox.core.walls.kernel import NO_OVERLAYFS, has_overlayfs, sysctl
from sandbox.core.walls.launch import BuildError, ProcessTree
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.seccomp import Filters

_SYSTEM_BWRAP = "/usr/bin/bwrap"  # the path in the shipped AppArmor profile
_INSTALLED_PROFILE = "/etc/apparmor.d/sandbox-bwrap"


def diagnose(plan: MountPlan, bubblewrap: Bubblewrap, filters: Filters) -> str:
    """Builds it again, with nothing released, to hear what bubblewrap says."""
    with open(memfd_create("complaint"), "w+", errors="replace") as complaint, open(os.devnull) as nothing:
        stdio = (nothing.fileno(), complaint.fileno(), complaint.fileno())
        tree = ProcessTree(plan, bubblewrap, filters._replace(pause=b""), stdio, None)
        with contextlib.suppress(BuildError):
            tree.let_bubblewrap_build()
        tree.wait()
        complaint.seek(0)
        said = complaint.read(2000).strip() or "it ended without a reason"
    return f"bubblewrap could not build the sandbox: {said}\n{advice(said, sysctl, bubblewrap.path)}"


def advice(said: str, setting: Callable[[str], str | None], bwrap: str = _SYSTEM_BWRAP) -> str:
    about_namespaces = any(word in said for word in ("namespace", "uid map", "loopback", "unshare"))
    if about_namespaces and setting("user.max_user_namespaces") == "0":
        return "User namespaces are turned off. Fix: sudo sysctl user.max_user_namespaces=15000"
    if about_namespaces and setting("kernel.unprivileged_userns_clone") == "0":
        return "User namespaces are for root only. Fix: sudo sysctl kernel.unprivileged_userns_clone=1"
    if about_namespaces and setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return f"AppArmor limits user namespaces. {apparmor_fix(bwrap)}"
    if about_namespaces and ("ENOSPC" in said or "No space" in said):
        return "A limit on namespaces is used up. Fix: raise the one that `sysctl user` shows too low"
    if about_namespaces:
        return (
            "Something around us forbids user namespaces, such as a container or another sandbox. "
            "Fix, in Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
        )
    if "mount proc" in said:
        return (
            "Parts of /proc are masked, as in a container, so the kernel refuses a fresh one. "
            "Fix, in Docker: --security-opt systempaths=unconfined (Podman: --security-opt unmask=/proc/*)"
        )
    if "overlay" in said and not has_overlayfs():
        return NO_OVERLAYFS
    if "overlay" in said:
        return (
            "A stage needs a state folder that is outside the project and on a local file system. "
            "Fix: set XDG_STATE_HOME to such a folder, or run without --stage"
        )
    return "`sandbox explain` shows the mounts that were planned, and `sandbox doctor` checks this machine"


def apparmor_fix(bwrap: str) -> str:
    """A profile is attached to a path, so whoever can put a program there gets what the profile allows."""
    if not re.fullmatch(r"[\w/.+-]+", bwrap, re.ASCII):
        objection = "its path has characters that a profile could take for a pattern"
    elif writable := next(filter(_is_open_to_users, lineage(bwrap)), None):
        objection = f"not only root can change {writable}, so any program could be put in its place"
    else:
        profile = shlex.quote(f"{shipped('bwrap')}/apparmor")
        return (
            f"Fix, for {bwrap} alone: sed 's|{_SYSTEM_BWRAP}|{bwrap}|' {profile} "
            f"| sudo tee {_INSTALLED_PROFILE} && sudo apparmor_parser -r {_INSTALLED_PROFILE}"
        )
    return (
        f"No profile is offered for {bwrap}: {objection}. Fix: {INSTALL}, "
        "put the folder of that bwrap first on PATH, and run `sandbox doctor` for its profile"
    )


def _is_open_to_users(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return True
    return status.st_uid != 0 or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
