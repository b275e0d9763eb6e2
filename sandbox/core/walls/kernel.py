"""Refuses a kernel on which a wall or a guard would fail only later, in the middle of a session.

Features are tried, and the version is never read: distributions backport calls, and containers filter them.
"""

import errno
import os

from sandbox.core.errors import SandboxError
from sandbox.core.linux import probes

_PUT_BACK = "a wall that the host lifts, by replacing a file, could not be put back"
_WITHOUT = {
    "mount_setattr": _PUT_BACK,
    "move_mount": _PUT_BACK,
    "open_tree": _PUT_BACK,
    "openat2": "a planted link could not be told from a folder",
    "pidfd_open": "the sandbox could not be ended reliably",
    "pidfd_send_signal": "the sandbox could not be ended reliably",
    "pidfd_getfd": "the sandbox's sockets could not be judged",
    "inotify_init1": "changes to files could not be seen",
}
_BUILD_OPTIONS = {
    "ns/user": "CONFIG_USER_NS",
    "ns/pid": "CONFIG_PID_NS",
    "ns/net": "CONFIG_NET_NS",
    "ns/ipc": "CONFIG_IPC_NS",
    "ns/uts": "CONFIG_UTS_NS",
    "ns/cgroup": "CONFIG_CGROUPS",
    "children": "CONFIG_PROC_CHILDREN",
}
_UNFILTER = "allow the call in the seccomp filter around us (in Docker: --security-opt seccomp=unconfined)"
_UNOBSERVED = "To go on with a coarser record and no guards, add: --observe basic -p unguarded"


def require_kernel_features() -> None:
    if not os.path.exists("/proc/thread-self"):
        raise SandboxError("/proc is not mounted. Fix: sudo mount -t proc proc /proc")
    for entry, option in _BUILD_OPTIONS.items():
        if not os.path.lexists(f"/proc/thread-self/{entry}"):
            raise SandboxError(f"this kernel has no /proc/PID/{entry}. Fix: boot one built with {option}")
    if not probes.has_seccomp_filters():
        raise SandboxError(
            "seccomp filters cannot be installed here. Fix: boot a kernel built with CONFIG_SECCOMP_FILTER"
        )
    for call, answer in probes.unusable_calls():
        if answer == errno.ENOSYS:
            raise SandboxError(
                f"this kernel ({os.uname().release}) has no {call}, so {_WITHOUT[call]}. "
                f"Fix: boot a stock Linux 5.12 or later; if this is one, {_UNFILTER}"
            )
        raise SandboxError(
            f"{call} is refused here ({os.strerror(answer)}), so {_WITHOUT[call]}. Fix: {_UNFILTER}"
        )


def require_readable_memory(init_pid: int) -> None:
    """A paused call's arguments are read with the permission that ptrace needs.

    Yama's scopes 1 and 2 still give it to the owner of the sandbox's user namespace, which we are.
    """
    answer = probes.memory_errno(init_pid)
    if answer in (0, errno.ESRCH):  # a sandbox that has died already is reported as that
        return
    if answer == errno.ENOSYS:
        cause = "this kernel has no process_vm_readv"
        fix = f"boot one built with CONFIG_CROSS_MEMORY_ATTACH; if this is one, {_UNFILTER}"
    elif sysctl("kernel.yama.ptrace_scope") == "3":
        cause = "Yama forbids it (kernel.yama.ptrace_scope is 3)"
        fix = "set that to 2 or less in /etc/sysctl.d, and reboot, since 3 cannot be lowered"
    else:
        cause = f"process_vm_readv is refused ({os.strerror(answer)})"
        fix = f"{_UNFILTER}; with SELinux: sudo setsebool -P deny_ptrace off"
    raise SandboxError(f"the arguments of paused calls cannot be read: {cause}. Fix: {fix}. {_UNOBSERVED}")


NO_OVERLAYFS = (
    "This kernel has no overlay file system, which a stage needs. Fix: sudo modprobe overlay "
    "(if the kernel was upgraded since it booted, reboot), or run without --stage"
)


def has_overlayfs() -> bool:
    """Ask after a mount was tried, which loads the module if there is one."""
    with open("/proc/filesystems") as file:
        return "overlay" in file.read().split()


def sysctl(name: str) -> str | None:
    """Only for advice: None also stands for a setting that cannot be read."""
    try:
        with open(f"/proc/sys/{name.replace('.', '/')}") as file:
            return file.read().strip()
    except OSError:
        return None
