"""What Jujutsu needs inside: the user's identity and settings, and the repository of a second workspace."""

import contextlib
import glob
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sandbox.core.folders import Folders
from sandbox.core.git.repository import Repository
from sandbox.core.globs import absolute, within
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import follow_partly, real_path_so_far
from sandbox.core.policy.cache import remembered
from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.grants import add_repository
from sandbox.core.walls.mounts import OURS, Mount, View
from sandbox.core.walls.user_files import read_user_file

_LARGEST = 1 << 20
_CARRIED = (
    "--when",
    "user",
    "revsets",
    "revset-aliases",
    "snapshot",
    "templates",
    "template-aliases",
    "colors",
)


class SharedRepository(NamedTuple):
    git: Repository | None = None
    fixed: Sequence[str] = ()  # the files in it that must stay read-only
    notes: Sequence[str] = ()


def add_shared_repository(view: View, project: str, folders: Folders) -> SharedRepository:
    """`.jj/repo` is the sandbox's to write, so what it names counts only if that lists this workspace."""
    if view.shows(shared := _repository_of(project)):
        return SharedRepository()
    advice = "if it is yours, add: --write FOLDER"
    if within(shared, folders.state) or not (shared.endswith("/.jj/repo") and _lists(shared, project)):
        return SharedRepository(notes=[f".jj/repo names a folder that does not point back here; {advice}"])
    is_colocated = _read(f"{shared}/store/git_target").strip() == b"../../../.git"
    git_dir = shared.removesuffix(".jj/repo") + ".git" if is_colocated else f"{shared}/store/git"
    if follow_partly(git_dir)[0].links or not os.path.isdir(git_dir):
        return SharedRepository(notes=[f"the git folder of {shared} is elsewhere; {advice}, for each"])
    for folder in (shared, *[git_dir] * is_colocated):
        add_repository(view, folder, writable=view.at(project).kind == "write")
    return SharedRepository(
        Repository(git_dir, git_dir), [f"{shared}/config.toml", f"{shared}/store/git_target"]
    )


def _repository_of(workspace: str) -> str:
    if not os.path.isfile(place := f"{workspace}/.jj/repo"):
        return place
    named = os.fsdecode(_read(place)).replace("\0", "")
    return real_path_so_far(absolute(named, f"{workspace}/.jj", "/"))


def _lists(shared: str, workspace: str) -> bool:
    """The list is protobuf, in which a path follows its field's tag and its length."""
    listed = _read(f"{shared}/workspace_store/index")
    paths = map(os.fsencode, (workspace, os.path.relpath(workspace, shared)))
    return any(b"\x12" + _varint(len(path)) + path in listed for path in paths)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def add_settings(view: View, project: str, folders: Folders, environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that lead to them. Keys come along by an allowlist, as git's do."""

    def add(source: str, path: str) -> None:
        if data := read_user_file(view, source):
            if path.endswith(".toml"):
                data = remembered(folders, b"jj settings" + data, lambda: _filtered(data)).encode()
            view.add(Mount(path, "data", OUTSIDE, data=data))

    home = folders.home
    folder = f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/jj"
    usual = [f"{home}/.jjconfig.toml", f"{folder}/config.toml", f"{folder}/conf.d"]
    places = environ["JJ_CONFIG"].split(":") if "JJ_CONFIG" in environ else usual
    files = (
        path for place in places for path in sorted(glob.glob(f"{glob.escape(place)}/*.toml")) or [place]
    )
    for number, source in enumerate(files):
        add(source, f"{OURS}/jj/{number:03}.toml")
    # It keeps a repository's and a workspace's own settings beside the user's, under an id.
    ids = {
        "repos": f"{_repository_of(project)}/config-id",
        "workspaces": f"{project}/.jj/workspace-config-id",
    }
    for kind, named in ids.items():
        if re.fullmatch("[0-9a-f]{20}", own := os.fsdecode(_read(named)).strip()):
            for name in ("config.toml", "metadata.binpb"):
                add(f"{folder}/{kind}/{own}/{name}", f"{home}/.config/jj/{kind}/{own}/{name}")
    identity = {name: environ[name] for name in ("JJ_USER", "JJ_EMAIL") if name in environ}
    return {"JJ_CONFIG": f"{OURS}/jj", **identity}


def _filtered(data: bytes) -> str:
    import tomllib

    import tomlkit

    def carried(table: Mapping[str, Any]) -> dict[str, Any]:
        scopes = [carried(scope) for scope in table.get("--scope", ())]
        return {key: table[key] for key in _CARRIED if key in table} | ({"--scope": scopes} if scopes else {})

    with contextlib.suppress(ValueError, TypeError, AttributeError):  # jj would not start on the host either
        return tomlkit.dumps(carried(tomllib.loads(data.decode("utf-8-sig"))))
    return ""


def mask_notes(view: View, project: str) -> list[str]:
    """It has no filters, and its ignore rules do not cover what it tracks."""
    masks = [m for m in view.mounts.values() if m.hidden and within(m.path, project)]
    exposed = [os.path.relpath(m.path, project) for m in masks if m.data or m.reason.source]
    note = "jj would commit the mask of {} if it tracks that; the summary will say so if it does"
    return [note.format(", ".join(exposed[:3]))] if exposed else []


def _read(path: str) -> bytes:
    try:
        return read_file(path, _LARGEST)
    except OSError:
        return b""
