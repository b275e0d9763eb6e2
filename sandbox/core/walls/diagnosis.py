"""Says why bubblewrap could not build a sandbox, and the narrowest fix."""

import contextlib
import os
from collections.abc import Callable

from sandbox.core.folders import shipped
from sandbox.core.linux.process import memfd_create
from sandbox.core.walls.bubblewrap import Bubblewrap
from sandbox.core.walls.launch import BuildError, ProcessTree
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.seccomp import Filters


def diagnose(plan: MountPlan, bubblewrap: Bubblewrap, filters: Filters) -> str:
    """Builds it again, with nothing released, to hear what bubblewrap says."""
    with open(memfd_create("complaint"), "w+", errors="replace") as complaint, open(os.devnull) as nothing:
        stdio = (nothing.fileno(), complaint.fileno(), complaint.fileno())
        tree = ProcessTree(plan, bubblewrap, filters._replace(pause=b""), stdio, None)
        with contextlib.suppress(BuildError):
            os.close(tree.build())
        tree.wait()
        complaint.seek(0)
        said = complaint.read(2000).strip() or "it ended without a reason"
    return f"bubblewrap could not build the sandbox: {said}\n{advice(said, _setting)}"


def _setting(name: str) -> str | None:
    with contextlib.suppress(OSError), open(f"/proc/sys/{name.replace('.', '/')}") as file:
        return file.read().strip()
    return None


def advice(said: str, setting: Callable[[str], str | None]) -> str:
    about_namespaces = any(word in said for word in ("namespace", "uid map", "loopback", "unshare"))
    if about_namespaces and setting("user.max_user_namespaces") == "0":
        return "User namespaces are turned off. Fix: sudo sysctl user.max_user_namespaces=15000"
    if about_namespaces and setting("kernel.unprivileged_userns_clone") == "0":
        return "User namespaces are for root only. Fix: sudo sysctl kernel.unprivileged_userns_clone=1"
    if about_namespaces and setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor limits user namespaces. Fix, for bubblewrap alone: "
            f"sudo install -m 644 {shipped('bwrap')}/apparmor /etc/apparmor.d/sandbox-bwrap "
            "&& sudo apparmor_parser -r /etc/apparmor.d/sandbox-bwrap"
        )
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
    if "overlay" in said:
        return (
            "A stage needs Linux 5.11 or later, and a state folder that is outside the project and on a "
            "local file system. Fix: set XDG_STATE_HOME to such a folder, or run without --stage"
        )
    return "`sandbox explain` shows the mounts that were planned, and `sandbox doctor` checks this machine"
