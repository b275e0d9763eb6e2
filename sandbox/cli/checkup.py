"""What `doctor` tries: the real launch path, in a scratch project with scratch state."""

import os
import shlex
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from sandbox import api
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, shipped
from sandbox.core.globs import within
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.linux.landlock import abi_version
from sandbox.core.policy.floor import binding, hold_to
from sandbox.core.policy.layers import read_floor
from sandbox.core.policy.model import Floor, Policy
from sandbox.core.policy.options import Options
from sandbox.core.policy.reasons import FLOOR_FILE
from sandbox.core.supervisor import limits
from sandbox.core.walls.kernel import NO_OVERLAYFS, require_kernel_features
from sandbox.session.prepare import require_plugins, survey

_BARE = Options(observe="basic", profile=["unguarded"])  # needs no paused calls
_USUAL_DEFAULTS = 'filesystem.project = "write"\ncommands.default = "allow"\n'  # in place of a team's
_TIMEOUT = 30  # seconds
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
    try:
        yield Finding("ok", "state folder", folders.state)
        yield (team := _team_policy(folders))
        if team.verdict == "FAIL":  # so would every launch
            return
        yield from _launches(scratch, read_floor(folders))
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


def _team_policy(folders: Folders) -> Finding:
    try:
        if not (floor := read_floor(folders)):
            return Finding("ok", "team policy", f"none; it would be {FLOOR_FILE}")
        require_plugins(hold_to(floor, Policy()))
    except SandboxError as error:
        return Finding("FAIL", "team policy", f"{error}\nNo run starts until that is mended")
    binds = f"{FLOOR_FILE} binds {', '.join(binding(floor)) or 'nothing, and only gives defaults'}"
    own_files = [file for file in floor.files if not within(file, shipped("profiles"))]
    for path in (each for file in own_files for each in (file, os.path.dirname(file))):
        if (status := os.stat(path)).st_mode & (stat.S_IWGRP | stat.S_IWOTH) or status.st_uid:
            fix = f"Fix: sudo chown root {shlex.quote(path)} && sudo chmod go-w {shlex.quote(path)}"
            return Finding("note", "team policy", f"{binds}, but not only root can change {path}\n{fix}")
    return Finding("ok", "team policy", binds)


def _launches(scratch: str, floor: Floor | None) -> Iterator[Finding]:
    os.mkdir(project := f"{scratch}/project")
    bare = _BARE._replace(observe=None) if floor else _BARE  # a floor may need the guards
    if floor:
        os.makedirs(config := f"{scratch}/home/.config/sandbox")
        Path(config, "config.toml").write_text(_USUAL_DEFAULTS)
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

    if problem := attempt(bare):
        yield Finding("FAIL", "containment", problem)
        return
    yield Finding("ok", "containment", "namespaces, mounts and seccomp")
    problem = attempt(Options(), confirmed=True)
    yield _finding("the record and the guards", problem)
    base = bare if problem else Options()
    yield _finding("putting a wall back", _lift_a_wall(base, project, env))
    yield _finding("the network gateway", attempt(base._replace(net="allowlist")))
    problem = attempt(base._replace(stage=True))
    is_kernels_fault = NO_OVERLAYFS in (problem or "")
    yield _finding("staged runs", problem, "FAIL" if is_kernels_fault else "note")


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
            ending = session.wait(_TIMEOUT)
    except SandboxError as error:
        return str(error)
    except TimeoutError:
        return f"a hidden file that the host replaced stayed readable\n{_MOUNTING_FIX}"
    return f"{ending.message or f'status {ending.status}'}\n{_MOUNTING_FIX}" if ending.status else None


def _finding(subject: str, problem: str | None, otherwise: Literal["note", "FAIL"] = "FAIL") -> Finding:
    return Finding(otherwise, subject, problem) if problem else Finding("ok", subject)
