"""What `doctor` tries: the real launch path, in a scratch project with scratch state."""

import os
import tempfile
from collections.abc import Iterator
from typing import Literal, NamedTuple

from sandbox import api
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import within
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.policy.options import Options
from sandbox.core.supervisor import limits
from sandbox.session.prepare import survey

_BARE = Options(observe="basic", profile=["unguarded"])  # needs no paused calls


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str = ""


def check_up() -> Iterator[Finding]:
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
    if problem := attempt(Options(), confirmed=True):
        yield Finding("FAIL", "the record and the guards", problem)
    else:
        yield Finding("ok", "the record and the guards")
    base = _BARE if problem else Options()
    features = {
        "the network gateway": base._replace(net="allowlist"),
        "staged runs": base._replace(stage=True),
    }
    for subject, options in features.items():
        problem = attempt(options)
        yield Finding("note" if problem else "ok", subject, problem or "")
