"""What `doctor` tries: the real launch path, in a scratch project with scratch state."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from sandbox import api
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import within
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.linux.landlock import abi_version
from sandbox.core.policy.options import Options
from sandbox.core.supervisor import limits
from sandbox.core.walls.kernel import NO_OVERLAYFS, require_kernel_features
from sandbox.session.prepare import survey

_BARE = Options(observe="basic", profile=["unguarded"])  # needs no paused calls
_PATIENCE = 30  # seconds
_MOUNTING_FIX = (
    "Fix: allow setns, open_tree, mount_setattr and move_mount in the seccomp filter or the security module "
    "around us (in Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined)"
)


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str = ""


def check_up() -> Iterator[Finding]:
    try:
        require_kernel_features()
    except SandboxError as error:
        yield Finding("FAIL", "kernel", str(error))
        return
    yield Finding("ok", "kernel", f"Linux {os.uname().release} on {os.uname().machine}")
    yield _landlock()
    folders = Folders.of()
    try:
        scratch = tempfile.mkdtemp(prefix="doctor-", dir=folders.made())
    except OSError as error:
        yield Finding(
            "FAIL", "state folder", f"{error}\nFix: set XDG_STATE_HOME to a folder that you can write"
        )
        return
    yield Finding("ok", "state folder", folders.state)
    try:
        yield from _launches(scratch)
    finally:
        remove_tree(scratch)
    yield Finding("ok", "limits", limits.method())
    try:
        cwd = os.getcwd()
        here = Options(project=cwd if within(folders.home, cwd) else None)
        yield Finding("ok", "profiles", ", ".join(survey([], here, cwd, os.environ).policy.layers))
    except SandboxError as error:
        yield Finding("FAIL", "profiles", str(error))


def _landlock() -> Finding:
    if abi := abi_version():
        return Finding("ok", "Landlock", f"ABI {abi}")
    return Finding(
        "note",
        "Landlock",
        "not available, so our own workers are confined by seccomp alone; no wall needs it\n"
        "To get it: boot Linux 5.13 or later, with landlock in its lsm= list",
    )


def _launches(scratch: str) -> Iterator[Finding]:
    os.mkdir(project := f"{scratch}/project")
    env = {"HOME": f"{scratch}/home", "PATH": os.environ.get("PATH", os.defpath)}

    def attempt(options: Options, confirmed: bool = False) -> str | None:
        remove_tree(f"{project}/probe")
        try:
            result = api.run(["sh", "-c", ": > probe"], options, cwd=project, env=env)
        except SandboxError as error:
            return str(error)
        if result.ending.status:
            return result.ending.message or result.stderr.decode(errors="replace").strip()
        seen = any(
            e["action"] == "create" and e["outcome"] == "done" and e["process"]
            for e in result.session.events()
        )
        return "the write ran, but the record does not show it" if confirmed and not seen else None

    if problem := attempt(_BARE):
        yield Finding("FAIL", "containment", problem)
        return
    yield Finding("ok", "containment", "namespaces, mounts and seccomp")
    problem = attempt(Options(), confirmed=True)
    yield _judged("the record and the guards", problem)
    base = _BARE if problem else Options()
    yield _judged("putting a wall back", _lift_a_wall(base, project, env))
    yield _judged("the network gateway", attempt(base._replace(net="allowlist")))
    problem = attempt(base._replace(stage=True))
    is_kernels_fault = NO_OVERLAYFS in (problem or "")
    yield _judged("staged runs", problem, "FAIL" if is_kernels_fault else "note")


def _lift_a_wall(base: Options, project: str, env: Mapping[str, str]) -> str | None:
    """Replaces a hidden file under a running sandbox, as an editor would, and waits until it is hidden."""
    secret, replacement = Path(project, "secret"), Path(project, "replacement")
    for file in (secret, replacement):
        file.write_text("shown\n")
    script = 'read replaced; while read line < secret && [ "$line" = shown ]; do sleep 0.05; done'
    options, nowhere = base._replace(hide=[str(secret)]), subprocess.DEVNULL
    try:
        with api.start(
            ["sh", "-c", script],
            options,
            cwd=project,
            env=env,
            stdin=subprocess.PIPE,
            stdout=nowhere,
            stderr=nowhere,
        ) as session:
            assert session.stdin
            replacement.replace(secret)
            session.stdin.close()
            ending = session.wait(_PATIENCE)
    except SandboxError as error:
        return str(error)
    except TimeoutError:
        return f"a hidden file that the host replaced stayed readable\n{_MOUNTING_FIX}"
    return f"{ending.message or f'status {ending.status}'}\n{_MOUNTING_FIX}" if ending.status else None


def _judged(subject: str, problem: str | None, otherwise: Literal["note", "FAIL"] = "FAIL") -> Finding:
    return Finding(otherwise, subject, problem) if problem else Finding("ok", subject)
